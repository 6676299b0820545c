//! Carries out a change to a target: the record first, then the fields with their marks, then who owns what.

use std::sync::Arc;

use serde_json::{Value, json};

use super::change::Change;
use super::holding::Holding;
use super::{defaults, store};
use crate::object::claim::Claim;
use crate::object::patch::Record;
use crate::object::stamp::Unasked;
use crate::object::tracking::UNASKED_ANNOTATION;
use crate::object::{Footprint, Object, ObjectKey, merge_patch_between};
use crate::plan::destroy::Permit;
use crate::plan::pass::{Halt, Pass};
use crate::plan::{Operation, Stage, Written};
use crate::rule::StepId;

/// A change, and the version of its target that it was worked out from.
pub(super) struct Draft {
    pub holding: Holding,
    pub change: Change,
    /// The parts that the change needs.
    pub parts: Vec<(ObjectKey, Value)>,
    pub keep: bool,
    /// An edit of the target can change the draft only within these fields.
    pub rests_on: Arc<Footprint>,
}

/// What a target is to say of a patch, besides its claims.
pub(super) struct Marks {
    /// With none, the patch leaves no marks.
    pub record: Option<Record>,
    pub unasked: Unasked,
}

impl Draft {
    /// Returns the target as it is afterwards.
    pub fn carry_out(
        &self,
        pass: &Pass,
        at: Option<StepId>,
        marks: &Marks,
        permit: Permit,
    ) -> Result<Arc<Object>, Halt> {
        let Self { holding, change, .. } = self;
        let (drawn, has_marks) =
            (marks.record.as_ref().map_or(&[][..], |record| &record.drawn), marks.record.is_some());
        let announced = &pass.progress.patches.announced;
        let id = store::id(&holding.author, &holding.live.key());
        if !self.keep && !announced.borrow().contains(&id) {
            store::announce(pass, at, holding, (&change.claims, drawn), &self.parts)?;
            announced.borrow_mut().insert(id);
        }
        let mut body = self.body(pass, holding.live.value(), change.result.clone(), marks, &change.claims);
        // Once the marks are the patch's own again, nothing would tell that the restorer has not chosen the values.
        if holding.owners.has_restorer() || holding.owners.is_empty() && has_marks && body != json!({}) {
            let held: Vec<Claim> = holding.claims.values().cloned().collect();
            set_managers(&mut body, holding.owners.settled(&held, &[], true));
        }
        let changed = self.send(pass, at, &holding.live, Stage::Change, body, permit)?;
        let after = Holding::bare(pass, &changed, &holding.author);
        let claims = defaults::confirmed(&after, &change.claims);
        let mut body = self.body(pass, changed.value(), changed.value().clone(), marks, &claims);
        set_managers(&mut body, after.owners.settled(&claims, &change.given_up, has_marks));
        let tidied = self.send(pass, at, &changed, Stage::Tidy, body, permit)?;
        match self.keep {
            true => store::settle(pass, holding, &[], &[], false)?,
            false => store::settle(pass, holding, &claims, drawn, has_marks)?,
        }
        let Some(path) = &change.unknown else { return Ok(tidied) };
        Err(super::unknown_former_value(path, &tidied.key()))
    }

    /// Returns the merge patch from `live` to `result` with its marks.
    fn body(&self, pass: &Pass, live: &Value, mut result: Value, marks: &Marks, claims: &[Claim]) -> Value {
        match &marks.record {
            Some(record) => {
                let same = self.holding.copy.as_ref().filter(|copy| copy.claims == claims);
                let at = same.and_then(|copy| copy.at).or(Some(pass.facts.now.as_millisecond()));
                let kind = self.holding.live.kind();
                // A copy from an earlier release is not written only to add its version.
                let is_noted = kind.is_custom() && same.is_none_or(|copy| copy.api_version.is_some());
                let api_version = is_noted.then(|| kind.api_version().into());
                Record { at, claims: claims.into(), api_version, ..record.clone() }.put_on(&mut result);
            }
            None => Record::take_off(&mut result, &self.holding.author),
        }
        if !marks.unasked.is_empty() {
            result["metadata"]["annotations"][UNASKED_ANNOTATION] = json!(marks.unasked).to_string().into();
        }
        merge_patch_between(live, &result)
    }

    fn send(
        &self,
        pass: &Pass,
        at: Option<StepId>,
        live: &Arc<Object>,
        stage: Stage,
        body: Value,
        permit: Permit,
    ) -> Result<Arc<Object>, Halt> {
        if body == json!({}) {
            return Ok(live.clone());
        }
        let mut rests_on = Footprint::clone(&self.rests_on);
        match body["metadata"].get("managedFields") {
            Some(_) => _ = rests_on.0.insert(Vec::new()),
            None => note_fields(&body, Vec::new(), &mut rests_on),
        }
        let (author, rests_on) = (self.holding.author.clone(), Arc::new(rests_on));
        match pass.write(at, live, Operation::Fields { permit, stage, author, body, rests_on }, false)? {
            Written::Stored(object) => Ok(object.clone()),
            _ => Err(pass.stale()),
        }
    }
}

fn set_managers(body: &mut Value, entries: Option<Vec<Value>>) {
    if let Some(entries) = entries {
        body["metadata"]["managedFields"] = entries.into();
    }
}

/// Adds each field that a merge patch replaces.
fn note_fields(body: &Value, keys: Vec<String>, fields: &mut Footprint) {
    match body.as_object() {
        Some(map) => map.iter().for_each(|(key, inner)| {
            note_fields(inner, [&keys[..], std::slice::from_ref(key)].concat(), fields)
        }),
        None => _ = fields.0.insert(keys),
    }
}
