//! Notices what a person has added to a rule's CRD. The API server treats a CRD's versions as one value, so an apply would wipe it.

use serde_json::Value;
use tracing::warn;

use super::document::{Crd, covers, plain};
use super::{Definer, Mode};
use crate::cluster::is_new_warning;
use crate::lifecycle::refusal::{Refusal, examples};
use crate::object::items;
use crate::object::tracking::{self, HASH_ANNOTATION, is_own_manager};
use crate::rule::Rule;

/// An apply replaces each of these whole.
const PARTS: [&[&str]; 4] =
    [&["versions"], &["names", "shortNames"], &["names", "categories"], &["conversion", "webhook"]];

/// This annotation tells that the versions are as krule wrote them, although a tool such as a restore has become their manager.
const VERSIONS_HASH: &str = "krule.dev/versions-hash";

pub fn seal(crd: &mut Crd) {
    crd.0["metadata"]["annotations"][VERSIONS_HASH] = hash_of_versions(crd).into();
}

fn hash_of_versions(crd: &Crd) -> String {
    tracking::hash(&plain(&crd.0["spec"]["versions"], &|number| number.as_f64().into()).to_string())
}

/// Lists what the wanted CRD lacks, in the parts that somebody else has written last.
fn additions(live: &Crd, wanted: &Crd) -> Vec<String> {
    let entries = items(&live.0["metadata"]["managedFields"]).iter();
    let others =
        Vec::from_iter(entries.filter(|entry| !entry["manager"].as_str().is_some_and(is_own_manager)));
    let mut found = Vec::new();
    let is_sealed = live.annotation(VERSIONS_HASH) == Some(&hash_of_versions(live));
    for part in PARTS.into_iter().filter(|part| !(is_sealed && *part == ["versions"])) {
        let holds = |entry: &&Value| {
            !part.iter().fold(&entry["fieldsV1"]["f:spec"], |set, key| &set[format!("f:{key}")]).is_null()
        };
        let [ours, theirs] =
            [wanted, live].map(|crd| part.iter().fold(&crd.0["spec"], |value, key| &value[key]));
        if !ours.is_null() && others.iter().any(holds) {
            find_extras(theirs, ours, &part.join("."), &mut found);
        }
    }
    found
}

fn find_extras(live: &Value, wanted: &Value, path: &str, found: &mut Vec<String>) {
    match live {
        _ if wanted.is_null() => found.push(format!("`{path}`")),
        Value::Object(map) => map
            .iter()
            .for_each(|(key, live)| find_extras(live, &wanted[key], &format!("{path}.{key}"), found)),
        Value::Array(list) => {
            for (index, item) in list.iter().enumerate() {
                let name = item["name"].as_str();
                let is_same =
                    |ours: &&Value| name.map_or_else(|| covers(item, ours), |name| ours["name"] == name);
                let path = format!("{path}[{}]", name.map_or(index.to_string(), Into::into));
                find_extras(item, items(wanted).iter().find(is_same).unwrap_or(&Value::Null), &path, found);
            }
        }
        _ => {}
    }
}

/// Tells whether the CRD is the rule's own with something added, and so is best left alone.
pub fn spares(rule: &Rule, live: &Crd, wanted: &Crd) -> bool {
    let is_unedited = live.annotation(HASH_ANNOTATION) == wanted.annotation(HASH_ANNOTATION);
    let added = if is_unedited { additions(live, wanted) } else { Vec::new() };
    if !added.is_empty() && is_new_warning(&format!("{} {added:?}", live.name())) {
        let added = examples(added.iter());
        warn!(
            rule = rule.name,
            crd = live.name(),
            added,
            "the CRD has been edited by hand: add that to `define`"
        );
    }
    !added.is_empty()
}

/// A CRD with no hash has been handed over, which is consent.
pub fn check(definer: Definer, live: &Crd, wanted: &Crd, mode: Mode) -> Result<(), Refusal> {
    let (added, name) = (additions(live, wanted), live.name());
    let removed = examples(added.iter());
    match live.annotation(HASH_ANNOTATION) {
        _ if added.is_empty() => Ok(()),
        Some(_) => definer.refuse(
            format!("the CRD {name} has been edited by hand, and this change would remove {removed}"),
            format!("write that in `define`; or let it go: kubectl annotate crd {name} {HASH_ANNOTATION}-"),
        ),
        None => {
            if mode == Mode::Write {
                warn!(
                    rule = definer.rule.name,
                    crd = name,
                    removed,
                    "the CRD loses what the rule does not define"
                );
            }
            Ok(())
        }
    }
}
