//! The parts of a parent's health, which are judged one by one. Plans save their names.
//!
//! | Name | What it is |
//! |---|---|
//! | `STEP#HASH` | One child or target of that step |
//! | `STEP!HASH`, `STEP!` | Whether the step runs without failing, for one object or as a whole |
//! | `ready`, `healthy` | Whether the parent is ready, and passes `rollout.healthy` |

use std::collections::{BTreeMap, BTreeSet};

use crate::object::{ObjectKey, tracking};

pub const READY: &str = "ready";
pub const TEST: &str = "healthy";

/// Above this many, all the objects of a step are excused together, so that a saved plan stays small.
const MAX_NAMED: usize = 8;
/// A baseline that starts so lists what was wrong. Release 0.2.0 listed the steps that were well.
const EXCEPT: &str = "except";

/// The name of an object may be secret.
fn hash(key: &ObjectKey) -> String {
    tracking::hash(&format!("{}/{}", key.kind.with_group(), key.name)).chars().take(8).collect()
}

pub fn of_object(step: &str, key: &ObjectKey) -> String {
    format!("{step}#{}", hash(key))
}

pub fn of_failure(step: &str, key: Option<&ObjectKey>) -> String {
    format!("{step}!{}", key.map(hash).unwrap_or_default())
}

pub fn is_object(aspect: &str) -> bool {
    aspect.contains('#')
}

pub fn is_failure(aspect: &str) -> bool {
    aspect.contains('!')
}

pub fn step(aspect: &str) -> &str {
    aspect.split(['#', '!']).next().unwrap_or(aspect)
}

/// Returns the name without the hash, which is the same for all parents.
pub fn family(aspect: &str) -> &str {
    aspect.find(['#', '!']).map_or(aspect, |at| &aspect[..=at])
}

/// Returns the text that a plan saves for a parent in which these aspects were unwell before the change.
pub fn baseline<'a>(ailing: impl IntoIterator<Item = &'a str>) -> String {
    let mut families: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    ailing.into_iter().for_each(|aspect| _ = families.entry(family(aspect)).or_default().insert(aspect));
    let named = families
        .into_iter()
        .flat_map(|(family, all)| if all.len() > MAX_NAMED { [family].into() } else { all });
    [EXCEPT].into_iter().chain(named).collect::<Vec<_>>().join(" ")
}

pub fn is_excused(baseline: &str, aspect: &str) -> bool {
    match baseline.strip_prefix(EXCEPT) {
        Some(ailing) => ailing.split(' ').any(|name| name == aspect || name == family(aspect)),
        None => {
            !baseline.split(' ').any(|well| well == if is_failure(aspect) { "works" } else { step(aspect) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_excuses_only_what_was_unwell() {
        let many: Vec<String> = (0..=MAX_NAMED).map(|number| format!("children.all#{number}")).collect();
        let saved =
            baseline(many.iter().map(String::as_str).chain(["children.web#1", "children.side!", READY]));
        assert_eq!(saved, "except children.all# children.side! children.web#1 ready");
        for (baseline, excused, judged) in [
            (
                &*saved,
                "children.all#x children.web#1 children.side!2 ready",
                "children.web#2 children.web!1 healthy",
            ),
            ("except", "", "children.web#1 children.web! ready"),
            ("children.web works", "children.db#1 ready", "children.web#1 children.db!1"),
        ] {
            assert!(excused.split_whitespace().all(|aspect| is_excused(baseline, aspect)), "{baseline}");
            assert!(!judged.split_whitespace().any(|aspect| is_excused(baseline, aspect)), "{baseline}");
        }
    }
}
