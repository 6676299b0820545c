//! What earlier passes over one parent learnt. It saves work and requests, and a pass is right without it.
//!
//! A pass reads the cache of the one before, and fills a new one. Every parent keeps one, so its sets are lists that
//! are sorted [at the end](PassCache::finish): for five children, trees would take over twice the memory.

pub mod render;

use crate::object::{Object, ObjectKey};

#[derive(Clone, Default)]
pub struct PassCache {
    /// The states with these fingerprints need no write. They were compared already, or the server gave them back
    /// for a write.
    accepted: Vec<u64>,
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
    pub fn accept(&mut self, fingerprint: u64) {
        self.accepted.push(fingerprint);
    }

    pub fn accept_child(&mut self, live: &Object, fingerprint: u64, memo: Option<(u64, RenderMemo)>) {
        self.accept(fingerprint);
        self.accepted.extend(live.is_secret().then(|| live.version_hash()));
        self.memos.extend(memo);
    }

    /// Makes it ready for the next pass, with what it inherits from the one before.
    pub fn finish(mut self, before: &Self) -> Self {
        self.accepted.sort_unstable();
        self.accepted.dedup();
        self.accepted.shrink_to_fit();
        self.memos.sort_unstable_by_key(|(key, _)| *key);
        self.memos.dedup_by_key(|(key, _)| *key);
        self.memos.shrink_to_fit();
        Self { existed: self.existed | before.existed, warned: before.warned.clone(), ..self }
    }

    pub fn has_accepted(&self, fingerprint: u64) -> bool {
        self.accepted.binary_search(&fingerprint).is_ok()
    }

    pub fn memo(&self, key: u64) -> Option<RenderMemo> {
        Some(self.memos[self.memos.binary_search_by_key(&key, |(key, _)| *key).ok()?].1)
    }

    /// A Secret's hash leaves its values out, so only this tells new values from another writer's edit.
    pub fn is_untouched_secret(&self, live: &Object) -> bool {
        self.has_accepted(live.version_hash())
    }
}
