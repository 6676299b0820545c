//! Turns a patch's `fields` into what it sets.

use serde_json::{Map, Value};

use super::holding::{Holding, part_of};
use super::{Site, loss};
use crate::expr::{Rendered, Root, merge};
use crate::object::fields::is_empty;
use crate::object::patch::{DATA_PREFIX, Record, is_patchable};
use crate::object::stamp::Stamp;
use crate::object::{Object, drawn, field_path, tracking};
use crate::plan::destroy::{Evidence, stamp, worth, writers};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::Trail;
use crate::plan::steps::child::manifest::{MAX_DRAWN, decode, fold_string_data, into_map, with_string_data};
use crate::plan::{Failure, nesting};

pub(super) struct Wanted {
    pub fields: Value,
    /// This is what the target is to say of the patch, apart from its claims.
    pub record: Record,
    pub earlier: Option<Record>,
    /// `replaceWhen` holds, and the guard lets it replace the earlier values.
    pub is_renewal: bool,
    /// The record gets this with the next change of the fields. Until then an earlier stamp may do.
    pub stamp: Option<Stamp>,
    trail: Trail,
}

impl Wanted {
    /// Tells why the fields are not as the patch last set them.
    pub fn evidence(&self, pass: &Pass, site: &Site, live: &Object) -> Evidence {
        if self.earlier.is_none() && self.trail.has_read_any(&site.patch.basis) {
            return Evidence::of_new_patch();
        }
        Evidence::of_change(
            pass,
            &site.patch.basis,
            &self.trail,
            &loss::witness(pass, live, &site.author, self.earlier.as_ref()),
        )
    }

    pub fn is_empty(&self) -> bool {
        is_empty(&self.fields)
    }
}

/// `inherited` has the fields that the patch has set under any of its names.
pub(super) fn wanted(pass: &Pass, site: &Site, holding: &Holding, inherited: &Value) -> Result<Wanted, Halt> {
    let live = &holding.live;
    let due = if is_empty(inherited) { None } else { super::due(site, live)? };
    let is_renewal = due.map_or(Ok(false), |trail| loss::may_renew(pass, site, live, trail))?;
    let mut seen = live.value().clone();
    for path in field_path::leaves(inherited).iter().filter(|_| is_renewal) {
        if !field_path::is_item_key(path) {
            field_path::remove(&mut seen, path);
        }
    }
    let previous = live.is_secret().then(|| with_string_data(&seen));
    let subject = site.scope.pass.typed(&seen);
    let scope = site.scope.with(&[(&Root::Subject, &subject)]);
    let Rendered { value, mut once, mut drawn } =
        scope.render(&site.patch.fields, Some(previous.as_ref().unwrap_or(&seen)))?;
    let mut fields = into_map(Some(value), "`fields`")?;
    if live.is_secret() {
        fold_string_data(&mut fields, once.iter_mut().chain(&mut drawn))?;
    }
    let mut fields = patchable(fields)?;
    let held = part_of(live.value(), inherited);
    once.iter().for_each(|pointer| leave_to_its_owner(&mut fields, pointer, &seen, &held));
    for pointer in ["/metadata/labels", "/metadata/annotations", "/metadata/finalizers", "/metadata", "/data"]
    {
        if fields.pointer(pointer).is_some_and(is_empty) {
            remove(&mut fields, pointer);
        }
    }
    nesting::check_output(live.key(), &fields, 0)?;
    let data = fields["data"].as_object().filter(|_| live.is_secret()).into_iter().flat_map(Map::values);
    pass.progress.scope.secrets.borrow_mut().extend(data.filter_map(decode));

    let earlier = holding.copy.clone();
    // A value stays drawn for as long as it is kept, by whatever means.
    let kept = earlier.iter().flat_map(|earlier| &earlier.drawn).cloned();
    let kept = kept.filter(|address| drawn::find(&fields, address) == drawn::find(&held, address));
    let mut drawn: Vec<_> =
        drawn.iter().map(|pointer| drawn::address(&fields, pointer)).chain(kept).collect();
    drawn.retain(|address| drawn::find(&fields, address).is_some());
    drawn.sort();
    drawn.dedup();
    drawn.truncate(MAX_DRAWN);
    let (trail, manager) = (scope.trail(), site.author.parent.is_none().then(|| site.author.manager()));
    let first_list = || if earlier.is_some() { writers::late_list(pass, live) } else { Default::default() };
    let unasked = earlier.as_ref().and_then(|earlier| earlier.unasked.clone());
    let becomes_parent = || {
        let mut patched = live.value().clone();
        merge(&mut patched, fields.clone());
        worth::is_parent(pass, &patched.into())
    };
    let is_parent =
        || worth::is_parent(pass, live) || pass.facts.peers.have_parents_of(&live.kind()) && becomes_parent();
    let unasked = unasked.or_else(|| is_parent().then(first_list));
    let can_do_harm =
        !drawn.is_empty() || unasked.is_some() || worth::deletes_claims(live.value(), "whenScaled");
    let stamp = can_do_harm.then(|| stamp::of(pass, &site.patch.basis, &trail, manager.as_deref(), true));
    let on_record = earlier.as_ref().and_then(|earlier| earlier.stamp.clone());
    let birth = match earlier.as_ref().filter(|earlier| !earlier.drawn.is_empty() && !is_renewal) {
        Some(earlier) => earlier.birth.clone(),
        None => {
            stamp::birth(pass, [&site.patch.basis, &site.patch.replacement], manager.as_deref(), is_renewal)
                .filter(|_| !drawn.is_empty())
        }
    };
    let record = Record {
        author: site.author.clone(),
        keep: site.patch.keep,
        stamp: on_record
            .filter(|old| Some(old.essence()) == stamp.as_ref().map(Stamp::essence))
            .or_else(|| stamp.clone()),
        unasked,
        birth,
        written_by: earlier.as_ref().and_then(|earlier| earlier.written_by.clone()),
        drawn,
        ..Record::default()
    };
    Ok(Wanted { fields, record, earlier, is_renewal, stamp, trail })
}

/// Nothing that is copied from a parent may rename the target, give it an owner or forge krule's marks.
fn patchable(mut fields: Map<String, Value>) -> Result<Value, Halt> {
    fields.retain(|key, _| key != "apiVersion" && key != "kind");
    let mut metadata = into_map(fields.remove("metadata"), "`metadata`")?;
    let mut keys = fields.keys().map(|key| (key, false)).chain(metadata.keys().map(|key| (key, true)));
    if let Some((key, _)) = keys.find(|(key, in_metadata)| !is_patchable(key, *in_metadata)) {
        return Err(Failure::render(format!("a patch cannot set `{key}`")).into());
    }
    for field in ["labels", "annotations"] {
        let mut map = into_map(metadata.remove(field), &format!("`{field}`"))?;
        map.retain(|key, _| !tracking::is_mark(key));
        metadata.insert(field.into(), map.into());
    }
    if let Some(Value::Object(data)) = fields.get_mut("data") {
        data.retain(|key, _| !key.starts_with(DATA_PREFIX));
    }
    fields.insert("metadata".into(), metadata.into());
    Ok(fields.into())
}

/// A `$once` that has kept somebody else's value must not make it the patch's. In a list it has to, since the list
/// may be replaced whole.
fn leave_to_its_owner(fields: &mut Value, pointer: &str, live: &Value, held: &Value) {
    let is_in_list = |(at, _): (usize, &str)| fields.pointer(&pointer[..at]).is_some_and(Value::is_array);
    if pointer.match_indices('/').any(is_in_list) || live.pointer(pointer).is_none_or(is_empty) {
        return;
    }
    match (held.pointer(pointer), fields.pointer_mut(pointer)) {
        (Some(ours), Some(field)) => field.clone_from(ours),
        _ => remove(fields, pointer),
    }
}

/// Removes a key, and then each map around it that this leaves empty.
fn remove(fields: &mut Value, pointer: &str) {
    let Some((outer, key)) = pointer.rsplit_once('/') else { return };
    let Some(Value::Object(map)) = fields.pointer_mut(outer) else { return };
    map.remove(&drawn::unescape(key));
    if map.is_empty() {
        remove(fields, outer);
    }
}
