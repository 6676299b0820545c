//! Deletes and creates a child whose change cannot be made in place, if the guard lets it.

use std::sync::Arc;

use serde_json::Value;

use super::Site;
use crate::object::hold::{Act, Cause};
use crate::object::tracking::{self, MARKS_MANAGER};
use crate::object::{ApiError, Object, ObjectKey, Query, fields, once_backup};
use crate::plan::destroy::worth::deletes_claims;
use crate::plan::destroy::{self, Evidence, Ruling};
use crate::plan::pass::{Halt, Pass};
use crate::plan::{Failure, Operation, Read, Verb, Written};
use crate::rule::StepId;

/// What a recreation would need, kept while the apply that may call for one is under way.
pub struct Fallback {
    pub manifest: Value,
    /// This tells why the manifest is not what the live object holds.
    pub evidence: Evidence,
}

/// Recreates the child, or returns `None` if the guard holds it. `refusal` is the server's answer to the
/// update.
pub fn recreate<'a>(
    pass: &Pass<'a>,
    site: &Site,
    live: &Arc<Object>,
    Fallback { manifest, evidence }: &Fallback,
    refusal: &ApiError,
) -> Result<Option<&'a Written>, Halt> {
    let cause = match blame(evidence.cause(), &contested(live, manifest), &refusal.fields) {
        // The author wants the claims kept from now on, and the old object would still take them along.
        Cause::Asked
            if deletes_claims(live.value(), "whenDeleted") && !deletes_claims(manifest, "whenDeleted") =>
        {
            Cause::Unknown
        }
        cause => cause,
    };
    let evidence = evidence.clone().blaming(cause);
    match destroy::ask(pass, super::change::request(site.at, site.child, live, Act::Recreate), &evidence)? {
        Ruling::Go(permit) => {
            let operation = Operation::Recreate {
                permit,
                manifest: manifest.clone(),
                once_backup: once_backup(pass, site),
            };
            pass.write(Some(site.at), live, operation, false).map(Some)
        }
        Ruling::Report => {
            let message = format!(
                "{refusal}. Another writer changed it, so it is not recreated: make the rule or the parent \
                     agree with it, or delete it"
            );
            Err(Failure::new(Verb::Update, &refusal.reason, message).into())
        }
        Ruling::Hold | Ruling::Leave => Ok(None),
    }
}

pub fn once_backup(pass: &Pass, site: &Site) -> Option<ObjectKey> {
    site.child.needs_once_backup().then(|| once_backup::key(pass.facts.parent.uid(), site.key))
}

/// Returns what was to be created when a recreation was cut short.
pub fn interrupted(pass: &Pass, at: StepId, once_backup: &ObjectKey) -> Result<Option<Object>, Halt> {
    let found = pass.get(Some(at), Read { query: Query::one(once_backup), fresh: true, watch: None })?;
    let Some(secret) = found.first() else { return Ok(None) };
    let manifest =
        once_backup::manifest_in(secret).ok_or_else(|| unusable(once_backup, "holds no manifest"))?;
    Ok(Some(manifest.into()))
}

pub fn unusable(once_backup: &ObjectKey, why: &str) -> Failure {
    let message = format!("{once_backup} {why}: delete it, and the `$once` values are generated anew");
    Failure::new(Verb::Get, "InvalidKeepsake", message)
}

/// Returns the fields of the manifest that another writer has set to something else.
fn contested(live: &Object, manifest: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for entry in live.managed_entries() {
        let manager = entry["manager"].as_str().unwrap_or_default();
        if manager != MARKS_MANAGER && !tracking::is_rule_manager(manager) {
            fields::contested(&entry["fieldsV1"], manifest, live.value(), "", &mut found);
        }
    }
    found
}

/// An update can be refused for a drift that it would undo, while the change that set it off is harmless.
fn blame(cause: Cause, contested: &[String], refused: &[String]) -> Cause {
    let segments = |path: &String| -> Vec<String> {
        let is_key = |segment: &&str| !segment.is_empty() && segment.parse::<usize>().is_err();
        path.split(['.', '[', ']']).filter(is_key).map(Into::into).collect()
    };
    let [contested, refused] =
        [contested, refused].map(|paths| paths.iter().map(segments).collect::<Vec<_>>());
    let is_drifted = |field: &Vec<String>| contested.iter().any(|path| field.starts_with(path));
    // The server often names no more than `spec`, and a webhook names nothing.
    let may_be_drifted =
        |field: &Vec<String>| is_drifted(field) || contested.iter().any(|path| path.starts_with(field));
    match cause {
        _ if contested.is_empty() => cause,
        _ if !refused.is_empty() && refused.iter().all(is_drifted) => Cause::Drift,
        Cause::Asked if refused.is_empty() || refused.iter().any(may_be_drifted) => Cause::Unknown,
        _ => cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_blamed_on_the_drift_that_it_names() {
        const SIZE: &str = "spec.resources.requests.storage";
        for (cause, contested, refused, expected) in [
            (Cause::Asked, &[][..], &[SIZE][..], Cause::Asked),
            (Cause::Asked, &[SIZE], &[SIZE], Cause::Drift),
            (Cause::Rule, &["spec.ports[].port"], &["spec.ports[0].port"], Cause::Drift),
            (Cause::Asked, &[SIZE], &["spec", SIZE], Cause::Unknown),
            (Cause::Asked, &[SIZE], &[], Cause::Unknown),
            (Cause::Rule, &[SIZE], &["spec"], Cause::Rule),
            (Cause::Asked, &["spec.replicas"], &["spec.selector"], Cause::Asked),
        ] {
            let [contested, refused] =
                [contested, refused].map(|paths| paths.iter().map(ToString::to_string).collect::<Vec<_>>());
            assert_eq!(blame(cause, &contested, &refused), expected, "{contested:?} {refused:?}");
        }
    }
}
