//! Follows a rule through a change of its name, and refuses an edit that would cut it off from what it made.

use std::sync::Arc;

use super::Rules;
use super::refusal::Refusal;
use super::source::is_object;
use crate::driver::backend::live::Binding;
use crate::object::{ObjectKey, tracking};
use crate::rule::Rule;

/// The version that this one would replace: the last good one of its name, or else a rule that is gone from
/// the files and that it seems to carry on.
pub fn predecessor<'a>(rule: &Rule, last_good: &'a Rules, listed: &Rules) -> Option<&'a Arc<Rule>> {
    let gone = || last_good.values().filter(|old| !listed.contains_key(&old.name));
    let is_claimed = |old: &Rule| listed.values().any(|other| other.is_named(&old.name));
    let resembles = |old: &Rule| {
        let has_step = |name: &str, kind| old.child(name).is_some_and(|(_, child)| child.place.kind == kind);
        let is_alike = has_same_parents(old, rule)
            && rule.children().any(|(step, child)| has_step(&step.name, child.place.kind.clone()));
        // Where a file holds several rules, only likeness tells which became which.
        let is_alone = || listed.values().filter(|other| other.source.name == rule.source.name).count() == 1;
        is_alike || old.source.name == rule.source.name && (has_same_parents(old, rule) || is_alone())
    };
    last_good
        .get(&rule.name)
        .or_else(|| gone().find(|old| rule.is_named(&old.name)))
        // To delete an object is no slip of an editor.
        .or_else(|| gone().find(|old| !is_object(&old.source.name) && !is_claimed(old) && resembles(old)))
}

fn has_same_parents(one: &Rule, other: &Rule) -> bool {
    one.parent.kind.is(other.parent.kind.group(), other.parent.kind.name())
}

/// Refuses a version that would strand what the old one has made or holds.
pub async fn check(old: &Binding, new: &Rule) -> Result<(), Refusal> {
    let is_same_kind = has_same_parents(&old.rule, new);
    for name in old.rule.names().filter(|name| !is_same_kind || !new.is_named(name)) {
        let stranded = made_under(old, name, is_same_kind.then(|| new.finalizer_name())).await;
        if stranded.is_empty() {
            continue;
        }
        let parents = (!is_same_kind).then(|| old.rule.parent.kind.clone());
        return Err(Refusal::StrandsObjects { name: name.into(), parents, objects: stranded });
    }
    let (name, finalizer) = (&old.rule.name, old.rule.finalizer_name());
    let is_kept = finalizer == new.finalizer_name() || new.owns_finalizer(&finalizer);
    let stranded = if is_kept { Vec::new() } else { holders(old, |held| held == finalizer) };
    if stranded.is_empty() {
        return Ok(());
    }
    Err(Refusal::StrandsFinalizer { name: name.clone(), finalizer, parents: stranded })
}

fn holders(old: &Binding, is_wanted: impl Fn(&str) -> bool) -> Vec<ObjectKey> {
    let parents = old.parents.names().into_iter().filter_map(|name| old.parents.get(&name).ok().flatten());
    let mut found: Vec<_> =
        parents.filter(|parent| parent.finalizers().any(&is_wanted)).map(|parent| parent.key()).collect();
    found.sort();
    found
}

/// The children that are marked with this name, and the parents that hold a finalizer of it other than `kept`.
async fn made_under(old: &Binding, name: &str, kept: Option<String>) -> Vec<ObjectKey> {
    let rule = &old.rule;
    // Children with `owns` are in no cache, but their parents hold the finalizer.
    let kept = kept.filter(|_| rule.children().all(|(_, child)| child.owns.is_none()));
    let finalizers = [Some(tracking::finalizer(name)), (name == rule.name).then(|| rule.finalizer_name())];
    let is_stranded =
        |held: &str| finalizers.iter().flatten().any(|ours| ours == held) && kept.as_deref() != Some(held);
    let mut found = holders(old, is_stranded);
    for parent in old.parents.names() {
        for store in old.children.values() {
            found.extend(store.children_of(name, &parent).await.iter().flatten().map(|child| child.key()));
        }
    }
    found.sort();
    found
}
