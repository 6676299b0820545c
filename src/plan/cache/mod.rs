//! What earlier passes over one parent learnt. It saves work and requests, and a pass is right without it.
//!
//! A pass reads the cache of the one before, and fills a new one. Every parent keeps one, so its sets are lists that
//! are sorted [at the end](Caching::finish): for five children, trees would take over twice the memory.

pub mod render;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, HashMap};

use super::steps::call::Unstored;
use crate::object::{Object, ObjectKey};
use crate::rule::{PerStep, Rule, StepId};

/// A set of hashes, which can be searched once it has been [sorted](Self::sorted).
#[derive(Clone, Default)]
pub struct Hashes(Vec<u64>);

impl Hashes {
    pub fn insert(&mut self, hash: u64) {
        self.0.push(hash);
    }

    pub fn contains(&self, hash: u64) -> bool {
        self.0.binary_search(&hash).is_ok()
    }

    fn sorted(mut self) -> Self {
        self.0.sort_unstable();
        self.0.dedup();
        self.0.shrink_to_fit();
        self
    }
}

#[derive(Clone, Default)]
pub struct PassCache {
    /// Children and patches with these fingerprints need no write. They were compared already, or the server gave
    /// them back for a write.
    pub(super) converged: Hashes,
    /// These are the versions of the Secrets that needed no write. A Secret's hash leaves its values out, so only
    /// this tells new values from another writer's edit.
    pub(super) secret_versions: Hashes,
    /// The last pass was [gated](super::gate), and found children with these keys.
    pub(super) present: Hashes,
    /// The server has stored a status with this fingerprint in another form, and would do so again.
    pub(super) respelt_status: Option<std::num::NonZeroU64>,
    /// The parent has no child that it owns, and its sentinel has been seen.
    pub(super) has_sentinel: bool,
    /// This has what is known of calls that run once, and could not be stored yet. Without it, their outcomes are unknown.
    pub(super) unstored: Vec<Unstored>,
    /// These children need no rendering. The key is a hash of a child's version and of its inputs.
    memos: Vec<(u64, RenderMemo)>,
    /// Somebody else's object had each of these names.
    pub taken: Vec<ObjectKey>,
    /// Each child that has existed sets one bit, which a hash of its name chooses.
    pub existed: u64,
    /// These are hashes of the server's warnings that have been passed on, newest first.
    pub warned: Vec<u64>,
}

/// A memo records what a rendering came to, and what it cost.
#[derive(Clone, Copy)]
pub struct RenderMemo {
    pub fingerprint: u64,
    pub work: usize,
}

impl PassCache {
    fn accept_child(&mut self, live: &Object, fingerprint: u64, memo: Option<(u64, RenderMemo)>) {
        self.converged.insert(fingerprint);
        self.secret_versions.0.extend(live.is_secret().then(|| live.version_hash()));
        self.memos.extend(memo);
    }

    fn memo(&self, key: u64) -> Option<RenderMemo> {
        Some(self.memos[self.memos.binary_search_by_key(&key, |(key, _)| *key).ok()?].1)
    }
}

/// How many lookups had been read when the inputs of a var or child were hashed, and the hash.
type StepHash = (usize, Option<u64>);

/// What the caches have worked out in this pass.
#[derive(Clone, Default)]
pub struct Caching {
    next: RefCell<PassCache>,
    lookups_read: Cell<usize>,
    step_hashes: PerStep<Cell<Option<StepHash>>>,
    /// Debug builds list here, by step and index, the elements that the render cache spared.
    hits: RefCell<HashMap<StepId, BTreeMap<usize, render::audit::Hit>>>,
}

impl Caching {
    pub fn new(rule: &Rule) -> Self {
        Self { step_hashes: rule.steps.map(|_| Cell::default()), ..Self::default() }
    }

    /// Returns the cache that the next pass will read.
    pub fn next(&self) -> RefMut<'_, PassCache> {
        self.next.borrow_mut()
    }

    pub fn note_lookup(&self) {
        self.lookups_read.update(|read| read + 1);
    }

    /// Makes the cache ready for the next pass, with what it inherits from the one `before`.
    pub fn finish(&self, before: &PassCache) -> PassCache {
        let mut next = self.next.take();
        next.memos.sort_unstable_by_key(|(key, _)| *key);
        next.memos.dedup_by_key(|(key, _)| *key);
        next.memos.shrink_to_fit();
        PassCache {
            converged: next.converged.sorted(),
            secret_versions: next.secret_versions.sorted(),
            present: next.present.sorted(),
            existed: next.existed | before.existed,
            warned: before.warned.clone(),
            ..next
        }
    }
}
