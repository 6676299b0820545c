//! Follows a patch from one version of its target's kind to another.
//!
//! A claim names its field as one version spells it. To restate the claims, this works out what the target would be without
//! the patch, converts that, and claims the difference. Nothing is written for it: a target that lost its patch even for a
//! moment could lose its children too.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::change::Planner;
use super::holding::Holding;
use super::wishes::{self, Wish};
use crate::expr::merge;
use crate::object::claim::{Claim, digest};
use crate::object::field_path::{self, FieldPath};
use crate::object::patch::{Owner, is_manager};
use crate::object::topology::Topology;
use crate::object::tracking::KEPT_ANNOTATION;
use crate::object::{Kind, Object, ObjectKey, Query, drawn, items};
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::target;
use crate::plan::{Failure, Read, Verb, record};
use crate::rule::define::conversion::{Converter, DECLARATION};

/// Returns the holding with its claims in its target's version. If krule cannot convert the kind and the claims do not carry
/// over as they are, returns the holding on the target in the version that they were written in.
pub(super) fn restate(pass: &Pass, holding: Holding) -> Result<Holding, Halt> {
    let Some(former) = former_kind(&holding) else { return Ok(holding) };
    let kind = holding.live.kind();
    let versions = [former.version(), kind.version()];
    let knows_both = |converter: &Arc<Converter>| versions.iter().all(|version| converter.has(version));
    let converter = match known_converters(pass, &kind).into_iter().find(knows_both) {
        None => declared_converter(pass, &kind)?.map(Arc::new).filter(knows_both),
        known => known,
    };
    match converter {
        Some(converter) => converted(pass, holding, &converter, &former),
        None => unconverted(pass, holding, former),
    }
}

/// Lists those of the rules that run here, with the pass's own first.
pub(super) fn known_converters(pass: &Pass, kind: &Kind) -> Vec<Arc<Converter>> {
    let own = pass.rule.converter().filter(|_| pass.rule.parent.kind.is(kind.group(), kind.name()));
    own.into_iter().chain(pass.facts.peers.converters(kind)).cloned().collect()
}

/// The copy is written after the record, so it has the last word.
pub(super) fn former_kind(Holding { live, copy, entry, .. }: &Holding) -> Option<Kind> {
    let (kind, copied) = (live.kind(), copy.as_ref().and_then(|copy| copy.api_version.as_deref()));
    let version = copied.or(entry.as_ref().map(|entry| entry.target.kind.api_version()))?;
    let is_kept = copy.as_ref().is_some_and(|copy| copy.keep);
    // Whoever can write the target can write its copy, which must not lead to another group.
    Some(Kind::new(version, kind.name()))
        .filter(|former| *former != kind && former.group() == kind.group() && !is_kept)
}

/// A rule that only patches a kind may have no right to read its CRD.
fn declared_converter(pass: &Pass, kind: &Kind) -> Result<Option<Converter>, Halt> {
    let Some(info) = pass.kind(kind).ok().filter(|_| kind.is_custom()) else { return Ok(None) };
    let name = format!("{}.{}", info.plural, kind.group());
    let key = ObjectKey::from(["apiextensions.k8s.io/v1".into(), "CustomResourceDefinition".into(), name]);
    let found = pass.read(None, Read { query: Query::one(&key), fresh: true, watch: None })?.ok();
    let crd = found.and_then(|found| found.first()).filter(|crd| crd.annotation(DECLARATION).is_some());
    Ok(crd.and_then(|crd| Converter::of_crd(crd.value()).ok()))
}

fn converted(
    pass: &Pass,
    mut holding: Holding,
    converter: &Converter,
    former: &Kind,
) -> Result<Holding, Halt> {
    // The rule reads its parent without what is only kept for former versions, which the patch may have set.
    if holding.live.key() == pass.facts.parent.key() && converter.keeps_fields_of(former.version()) {
        let stored = record::fetch(pass, None, &holding.live.key())?;
        if let Some(note) = stored.and_then(|stored| stored.annotation(KEPT_ANNOTATION)) {
            let noted = json!({"metadata": {"annotations": {KEPT_ANNOTATION: note}}});
            holding.live = holding.live.edited(|parent| merge(parent, noted)).into();
        }
    }
    let (live, author) = (holding.live.clone(), holding.author.clone());
    let convert = |object: Value, kind: &Kind| -> Result<Object, Halt> {
        let converted = converter.convert(object, kind.version()).map_err(Failure::render)?;
        // A manager in another version may have a field of the same name that is not the same.
        let mut entries = live.managed_entries();
        entries.retain(|it| {
            it["apiVersion"] == kind.api_version() || it["manager"].as_str().is_some_and(is_manager)
        });
        Ok(Object::from(converted).with_managed_entries(&entries))
    };
    let before = Holding::as_written(pass, &convert(live.value().clone(), former)?.into(), &author)?;
    let undone = Planner { pass, at: None, holding: &before, wishes: &[], keep: false }.plan()?;
    let unpatched = convert(undone.result.clone(), &live.kind())?;
    if before.live.value()["spec"] == live.value()["spec"]
        && undone.result["spec"] == unpatched.value()["spec"]
    {
        return Ok(holding);
    }
    if let Some(path) = undone.unknown {
        return Err(super::unknown_former_value(&path, &live.key()));
    }
    let is_outside = |claim: &Claim| claim.path.first().is_none_or(|first| first != "f:spec");
    holding.claims.retain(|_, claim| is_outside(claim));
    holding.lapsed.retain(is_outside);
    if let Some(note) =
        live.annotation(KEPT_ANNOTATION).filter(|note| unpatched.annotation(KEPT_ANNOTATION) != Some(note))
    {
        let path: FieldPath =
            ["metadata", "annotations", KEPT_ANNOTATION].map(|key| format!("f:{key}")).into();
        let (set, was) = (digest(Some(&note.into())), unpatched.annotation(KEPT_ANNOTATION).map(Value::from));
        holding
            .claims
            .insert(path.clone(), Claim { path, set, added: was.is_none().into(), was, ..Claim::default() });
    }
    for mut claim in difference(pass, &Holding::bare(pass, &unpatched.into(), &author), live.value())? {
        if claim.added == 0 && claim.list == 0 {
            claim.owners = owners_of(&claim, &before);
        }
        if holding.is_in_effect(&claim, true) {
            holding.claims.insert(claim.path.clone(), claim);
        }
    }
    for address in holding.copy.iter_mut().flat_map(|copy| &mut copy.drawn) {
        let value = drawn::find(before.live.value(), address)
            .filter(|it| drawn::find(live.value(), address) != Some(it));
        if let Some(pointer) = value.and_then(|value| pointer_to(value, &live.value()["spec"])) {
            *address = drawn::address(live.value(), &format!("/spec{pointer}"));
        }
    }
    Ok(holding)
}

/// Returns the claims that a patch would have, had it made this spec of the bare target's.
fn difference(pass: &Pass, bare: &Holding, patched: &Value) -> Result<Vec<Claim>, Halt> {
    let (key, no_choices) = (bare.live.key(), BTreeMap::new());
    let choices = super::step_of(pass, &bare.author, &key).map_or(&no_choices, |(_, patch)| &patch.merge);
    let topology =
        Topology::of(&key.kind, pass.facts.topologies.get(&key.kind).map_or(&Value::Null, |it| it));
    let plan = |wishes: &[Wish]| Planner { pass, at: None, holding: bare, wishes, keep: false }.plan();
    let exact = plan(&wishes::of(&json!({"spec": patched["spec"]}), bare, topology, choices))?;
    if exact.result["spec"] == patched["spec"] {
        return Ok(exact.claims);
    }
    let mut wishes = Vec::new();
    replacements(&bare.live.value()["spec"], &patched["spec"], vec!["f:spec".into()], &mut wishes);
    Ok(plan(&wishes)?.claims)
}

/// Unlike a patch's own fields, these can take a key or an item away. Each list counts whole.
fn replacements(before: &Value, after: &Value, path: FieldPath, wishes: &mut Vec<Wish>) {
    if let (Some(old), Some(new)) = (before.as_object(), after.as_object()) {
        for key in new.keys().chain(old.keys().filter(|key| !new.contains_key(*key))) {
            replacements(&before[key], &after[key], [&path[..], &[format!("f:{key}")]].concat(), wishes);
        }
    } else if before != after {
        wishes.push(Wish { path, value: after.clone(), list: 0, is_whole: before.is_array() });
    }
}

/// A field that was only renamed has displaced the same value. Any other may have been made from all that the patch displaced.
fn owners_of(claim: &Claim, before: &Holding) -> Vec<Owner> {
    let displaced = || before.claims.values().filter(|old| old.added == 0);
    let is_renamed = displaced().any(|old| old.was == claim.was);
    let mut owners: Vec<Owner> = Vec::new();
    for owner in displaced().filter(|old| !is_renamed || old.was == claim.was).flat_map(|old| &old.owners) {
        owners.extend((!owners.contains(owner)).then(|| owner.clone()));
    }
    owners
}

fn pointer_to(wanted: &Value, value: &Value) -> Option<String> {
    let fields = value.as_object().into_iter().flatten().map(|(key, inner)| (drawn::escape(key), inner));
    let mut inside = fields.chain(items(value).iter().enumerate().map(|(at, item)| (at.to_string(), item)));
    let deeper = || inside.find_map(|(step, inner)| Some(format!("/{step}{}", pointer_to(wanted, inner)?)));
    (value == wanted).then(String::new).or_else(deeper)
}

fn unconverted(pass: &Pass, holding: Holding, kind: Kind) -> Result<Holding, Halt> {
    let Holding { live, author, copy, entry, .. } = &holding;
    let is_hidden = |claim: &Claim| !holding.claims.contains_key(&claim.path);
    let copied = || copy.iter().flat_map(|copy| &copy.claims);
    if !copied().chain(entry.iter().flat_map(|entry| &entry.claims)).any(is_hidden) {
        return Ok(holding);
    }
    let former = ObjectKey { kind, name: live.name() };
    let found = match pass.read(None, Read { query: Query::one(&former), fresh: true, watch: None })? {
        Err(error) if error.is_not_served() => {
            // To go on would forget the value that the patch has displaced.
            let is_lost = |claim: &&Claim| {
                claim.added == 0
                    && !claim.is_eviction()
                    && field_path::get(live.value(), &claim.path).is_none()
            };
            let Some(claim) = copied().find(is_lost) else { return Ok(holding) };
            let message = format!(
                "`{}` of {former} was patched in {}, which is no longer served. Serve that version again, so that the field \
                 can get its former value back. To do without that value, remove the annotation {}",
                field_path::describe(&claim.path),
                former.kind.api_version(),
                author.annotation(),
            );
            return Err(Failure::new(Verb::Update, super::UNKNOWN_FORMER_VALUE, message).into());
        }
        found => found.map_err(|error| Failure::api(Verb::Get, error))?.first(),
    };
    let found = found.filter(|found| found.uid() == live.uid()).ok_or_else(|| pass.stale())?;
    let behind = Holding::as_written(pass, &target::newest(pass, found), author)?;
    Ok(if behind.claims.values().any(is_hidden) { behind } else { holding })
}

/// Fails for a holding that [`restate`] has left in a former version.
pub(super) fn check(holding: &Holding, key: &ObjectKey) -> Result<(), Halt> {
    let (former, wanted) = (holding.live.kind(), key.kind.api_version());
    if former == key.kind {
        return Ok(());
    }
    let message = format!(
        "{key} was patched in {}, and krule cannot convert what those fields were before to {wanted}. Write the former \
         version in `target` again, and change it once the patch has ended",
        former.api_version()
    );
    Err(Failure::new(Verb::Update, super::UNKNOWN_FORMER_VALUE, message).into())
}
