//! The render cache spares a child its rendering while neither the child nor any of its inputs has changed.
//!
//! # Data model
//!
//! Each parent's [`PassCache`](crate::plan::PassCache) maps a key to a [`RenderMemo`], which means "this object needed
//! no write for these inputs". No manifest is kept. The key hashes the child's UID and `resourceVersion` with its
//! [`Inputs`], which are derived from the compiled rule:
//!
//! | Input | Where it comes from |
//! |---|---|
//! | The step's text, and its keys that are evaluated at load | `Step::digest` |
//! | The rest of the rule, but for steps, params, status and events | `Rule::shared_digest` |
//! | The value at each path that the step reads | `Rule::reads_of`, for the parts that [`is_input`] accepts |
//! | Each var that it reads | The var's digest and the paths that it reads, so no var is evaluated here |
//! | The element, the child's name, the parent's UID and the stamps | The pass |
//!
//! # Invariants
//!
//! - A hit changes nothing but the time that a pass takes. Debug builds [check this](audit) on every hit.
//! - A rendering is remembered only if its inputs tell its whole story. One that reads the clock or the parent's
//!   status, is the first to read a lookup, draws from an uncached read or finds a secret to mask is not.
//! - A hit is charged the work of the rendering that it spares, so the limit on work holds with or without it.
//! - A memo lasts only while each pass uses it, so the cache holds no more than the parent has children.
//! - The rule's version is no input. Memos outlive a reload, and an edit renders only the children that it touches.
//! - Nothing here is stored in the cluster, so the hashes may change between releases.

pub mod audit;
#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::RenderMemo;
use crate::expr::{Path, Root, Segment};
use crate::object::{Object, ObjectKey, hash_of};
use crate::plan::WriteKind;
use crate::plan::pass::{Content, Pass};
use crate::plan::scope::StepScope;
use crate::rule::{ElementId, Part, Section, StepId, StepKind};

/// All that one rendering depends on but the live object, as it was when the rendering began.
#[derive(Clone, Copy)]
pub struct Inputs {
    hash: u64,
    lookups_read: usize,
    work: usize,
}

impl Inputs {
    fn with(&self, live: &Object) -> u64 {
        hash_of((self.hash, live.version_hash()))
    }
}

/// Returns `None` while the template may read a check, call or child that has not settled. `marks` is what
/// goes into the child's marks and not into its template.
pub fn inputs(pass: &Pass, id: ElementId, key: &ObjectKey, marks: impl Hash) -> Option<Inputs> {
    let (rule, parent) = (pass.rule, &pass.facts.parent);
    let hash = hash_of((step_hash(pass, id.step)?, id.index, key, marks, rule.shared_digest, parent.uid()));
    Some(Inputs {
        hash,
        lookups_read: pass.progress.cache.lookups_read.get(),
        work: pass.progress.scope.spent.get(),
    })
}

/// Tells whether an earlier pass found that this very object meets these inputs. If so, the next will know
/// too.
pub fn was_met(pass: &Pass, inputs: &Inputs, live: &Object) -> bool {
    let key = inputs.with(live);
    let Some(memo) = pass.facts.pass_cache.memo(key) else { return false };
    // Without this charge, a parent that is over the limit of work would get further with each pass.
    pass.progress.scope.spent.update(|spent| spent.saturating_add(memo.work));
    pass.progress.cache.next().accept_child(live, memo.fingerprint, Some((key, memo)));
    true
}

/// Takes the inputs from before a rendering, and keeps them only if they tell its whole story.
pub fn rendered_from(pass: &Pass, inputs: Inputs, scope: &StepScope, key: &ObjectKey) -> Option<Inputs> {
    let progress = pass.progress;
    // Only a rendering finds out that a child of another kind holds a secret, and must be masked.
    let hides_secret = scope.is_step_tainted() && !key.kind.is("", "Secret");
    // Vars that settled before that write saw another parent.
    let is_parent_replaced = pass.written(&pass.facts.parent.key(), WriteKind::Finalizers).is_some()
        && !pass.rule.always_finalizes();
    let is_whole = progress.cache.lookups_read.get() == inputs.lookups_read
        && !(scope.has_read_uncached()
            || progress.scope.read_clock.get()
            || hides_secret
            || is_parent_replaced);
    is_whole.then(|| Inputs { work: progress.scope.spent.get().saturating_sub(inputs.work), ..inputs })
}

/// Notes that the object needs no write. `inputs` come from [`Self::rendered_from`].
pub fn accept(pass: &Pass, fingerprint: u64, inputs: Option<Inputs>, live: &Object) {
    let memo = inputs.map(|inputs| (inputs.with(live), RenderMemo { fingerprint, work: inputs.work }));
    pass.progress.cache.next().accept_child(live, fingerprint, memo);
}

/// Hashes the text and constants of a var or child, and all that it reads.
fn step_hash(pass: &Pass, at: StepId) -> Option<u64> {
    let (step, known) = (&pass.rule.steps[at], &pass.progress.cache.step_hashes[at]);
    let lookups_read = pass.progress.cache.lookups_read.get();
    if let Some((_, hash)) = known.get().filter(|(then, _)| *then == lookups_read) {
        return hash;
    }
    let mut hasher = DefaultHasher::new();
    step.digest.hash(&mut hasher);
    let mut paths = pass.rule.reads_of(step, is_input);
    let hash = paths.try_for_each(|path| hash_path(pass, path, &mut hasher)).map(|()| hasher.finish());
    known.set(Some((lookups_read, hash)));
    hash
}

fn hash_path(pass: &Pass, path: &Path, hasher: &mut DefaultHasher) -> Option<()> {
    let (value, segments) = match (pass.rule.step_of(path), &path.root) {
        (Some(at), Root::Steps(Section::Vars)) => return hash_var(pass, at, path.segments.get(1..)?, hasher),
        (Some(at), root) => {
            let slot = &pass.progress.slots[at];
            let settled = slot.cached.get();
            // The last two decide whether its value is secret.
            (settled.map(|settled| settled.state as u8), slot.tainted.get(), pass.rule.steps[at].kind())
                .hash(hasher);
            // A lookup that is still unread after the rendering has played no part in it.
            let Some(settled) = settled else {
                return (*root == Root::Steps(Section::Lookups)).then_some(());
            };
            // All the parents that read a list share the work of hashing it.
            if let Content::List(found) = &settled.content {
                found.hash_of_list().hash(hasher);
                return Some(());
            }
            (settled.content.get(), path.segments.get(1..)?)
        }
        // The pass must learn that the status was read.
        _ if path.reaches_parent_status() => return None,
        (None, Root::Parent) => (pass.facts.parent.value(), &path.segments[..]),
        (None, Root::Params) => (&pass.rule.params, &path.segments[..]),
        (None, Root::Deleting) => (&pass.deleting, &path.segments[..]),
        // An element follows from its index and from `each`. `as` may give it a name that the status uses.
        (None, Root::Index | Root::Named(_) | Root::Ready | Root::Waiting | Root::Error) => {
            return Some(());
        }
        // A rendering that really reads the clock is not remembered.
        (None, Root::Now) => return Some(()),
        // A template that reads `self` is rendered in every pass, and none can read the others.
        (None, Root::Subject | Root::Wrote | Root::Steps(_)) => return None,
    };
    narrow(value, segments.iter()).hash(hasher);
    Some(())
}

/// Rules often give a short name to the whole spec, so such a var counts only as far as it is read.
fn hash_var(pass: &Pass, at: StepId, rest: &[Segment], hasher: &mut DefaultHasher) -> Option<()> {
    let step = &pass.rule.steps[at];
    let alias = if let StepKind::Var(tree) = &step.action { tree.alias() } else { None };
    match alias.filter(|alias| alias.root == Root::Parent && !alias.reaches_parent_status()) {
        Some(alias) => {
            (step.digest, narrow(pass.facts.parent.value(), alias.segments.iter().chain(rest))).hash(hasher)
        }
        None => step_hash(pass, at)?.hash(hasher),
    }
    Some(())
}

/// Tells whether a cache hit spares the evaluation of this part, or relies on its result.
fn is_input(part: Part) -> bool {
    match part {
        Part::Body | Part::Metadata | Part::Selector | Part::Each => true,
        // Every pass evaluates these, hit or not.
        Part::When | Part::Name | Part::Namespace | Part::Ready | Part::OutcomeTest => false,
    }
}

/// Returns the smallest part of a value that holds all that a path can reach, and how many segments lie beyond
/// it.
fn narrow<'a, 's>(
    value: &'a Value,
    mut segments: impl Iterator<Item = &'s Segment>,
) -> (usize, Option<&'a Value>) {
    match (value, segments.next()) {
        (Value::Object(map), Some(Segment::Key(key))) => match map.get(key) {
            Some(part) => narrow(part, segments),
            None => (segments.count(), None),
        },
        (_, next) => (next.into_iter().chain(segments).count(), Some(value)),
    }
}
