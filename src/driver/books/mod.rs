//! Keeps a rule's [record](crate::object::rule_record): its approvals, its counts of deletions, and what it must
//! remember of its earlier versions.
//!
//! The record is the truth, and this only caches it. Each approval is read anew before it is used, and each change is
//! a guarded write, so several shards and `krule approve` can share one record.

mod revise;
mod store;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub use revise::Past;
pub use store::{InMemory, RecordStore};

use super::Backend;
use crate::object::rule_record::{self, Approval, RuleRecord};
use crate::object::tracking::TALLY_ANNOTATION;
use crate::object::{ApiError, ErrorClass, Kind, Object, Query};
use crate::plan::{Books, Peers};
use crate::rule::Rule;

/// Books that could not be read or written are tried again after this time.
pub const RETRY: Duration = Duration::from_secs(1);
const MAX_CONFLICTS: usize = 8;
/// The record keeps the counts of this many versions.
const MAX_COUNTS: usize = 16;

pub struct Bookkeeper {
    /// A preview works out what the record would say, and writes nothing.
    is_preview: bool,
    assignment: Mutex<Assignment>,
    known: Mutex<Option<(Arc<Books>, Instant)>>,
    /// One task at a time reads or writes.
    turn: futures::lock::Mutex<()>,
    /// These UIDs may go without a further count.
    granted: Mutex<HashSet<String>>,
}

#[derive(Clone)]
struct Assignment {
    /// These are the versions in service, newest first.
    versions: Vec<Arc<Rule>>,
    store: Arc<dyn RecordStore>,
    past: Past,
    peers: Peers,
}

impl Bookkeeper {
    pub fn new(rule: &Arc<Rule>, store: Arc<dyn RecordStore>, past: Past) -> Self {
        let (versions, peers) = (vec![rule.clone()], Peers::default());
        let assignment = Mutex::new(Assignment { versions, store, past, peers });
        Self {
            is_preview: false,
            assignment,
            known: Mutex::default(),
            turn: ().into(),
            granted: Mutex::default(),
        }
    }

    pub fn preview(rule: &Arc<Rule>, store: Arc<dyn RecordStore>, peers: &Peers) -> Self {
        let keeper = Self { is_preview: true, ..Self::new(rule, store.clone(), Past::New) };
        keeper.follow(vec![rule.clone()], store, peers);
        keeper
    }

    /// Takes note of the versions that are now in service, newest first.
    pub fn follow(&self, versions: Vec<Arc<Rule>>, store: Arc<dyn RecordStore>, peers: &Peers) {
        let mut assignment = self.assignment.lock();
        let has_other_peers = assignment.peers.replace_with(peers.below_any(&versions));
        let is_same = assignment
            .versions
            .iter()
            .map(|rule| &rule.version)
            .eq(versions.iter().map(|rule| &rule.version));
        if !is_same || has_other_peers {
            self.forget();
        }
        (assignment.versions, assignment.store) = (versions, store);
    }

    /// Has the record read again, since another leader may have changed it.
    pub fn forget(&self) {
        *self.known.lock() = None;
    }

    /// Tells whether the record has been seen to since the rule last changed, with or without success.
    pub fn has_opened(&self) -> bool {
        self.known.lock().is_some()
    }

    /// Leaves out of the count the objects that the version before was about to delete anyway.
    pub fn excuse(&self, uids: Vec<String>) {
        *self.granted.lock() = uids.into_iter().collect();
    }

    /// Returns the books, once the record knows the versions in service and the optional kinds that are `served`.
    pub async fn open(&self, served: &[&Kind]) -> Arc<Books> {
        let usable = || {
            let (books, since) = self.known.lock().clone()?;
            let is_whole = books
                .record
                .as_ref()
                .is_ok_and(|record| served.iter().all(|kind| record.has_seen_served(kind)));
            let has_failed = books.record.is_err() || books.key.is_err();
            (if has_failed { since.elapsed() < RETRY } else { is_whole }).then_some(books)
        };
        if let Some(books) = usable() {
            return books;
        }
        let _turn = self.turn.lock().await;
        match usable() {
            Some(books) => books,
            None => Box::pin(self.update(|record| revise::note_served(record, served))).await,
        }
    }

    /// Reads the record, brings it up to date, lets `change` have its way, and stores the result if that differs.
    async fn update(&self, mut change: impl FnMut(&mut RuleRecord)) -> Arc<Books> {
        loop {
            let assignment = self.assignment.lock().clone();
            let Assignment { versions, store, .. } = &assignment;
            let key = if versions.iter().any(|rule| rule.needs_key()) {
                store::key(&**store, &versions[0], !self.is_preview).await
            } else {
                Ok(None)
            };
            let mut books = Books { key, home: store.home().into(), ..Books::default() };
            for _ in 0..MAX_CONFLICTS {
                books.record = revise::store(&assignment, &books, &mut change, !self.is_preview).await;
                if !books.record.as_ref().is_err_and(|error| error.class == ErrorClass::Conflict) {
                    break;
                }
            }
            let (books, mut current) = (Arc::new(books), self.assignment.lock());
            if books.record.is_ok() && !self.is_preview {
                current.past = Past::Recorded;
            }
            // The rule may have been edited meanwhile.
            let is_same = current.versions.iter().map(Arc::as_ptr).eq(versions.iter().map(Arc::as_ptr));
            if is_same && current.peers.fingerprint() == assignment.peers.fingerprint() {
                *self.known.lock() = Some((books.clone(), Instant::now()));
                return books;
            }
        }
    }

    /// Returns the record as the cluster has it now.
    async fn read(&self, backend: &impl Backend, is_watched: bool) -> Result<RuleRecord, ApiError> {
        let books = self.open(&[]).await;
        let known = books.record.as_ref().map_err(Clone::clone)?;
        if self.is_preview {
            return Ok(known.clone());
        }
        let (store, name) = {
            let assignment = self.assignment.lock();
            (assignment.store.clone(), assignment.versions[0].name.clone())
        };
        let key = rule_record::key(&name, store.home());
        let watched = if is_watched { backend.watch(Query::one(&key)).await } else { None };
        let found = match watched {
            Some(found) => found?.first().cloned(),
            None => store.read(&key).await?,
        };
        let current = found.as_deref().and_then(RuleRecord::of);
        // Somebody else has changed it, or deleted it.
        if current.as_ref() != Some(known) {
            let _turn = self.turn.lock().await;
            return self.update(|_| {}).await.record.clone();
        }
        Ok(known.clone())
    }

    pub async fn is_approved(
        &self,
        backend: &impl Backend,
        name: &str,
        digest: &str,
        is_newer: bool,
    ) -> Result<bool, ApiError> {
        if digest.is_empty() {
            self.open(&[]).await.key.clone()?;
        }
        let needed = if is_newer { Approval::Newer } else { Approval::All };
        Ok(self.read(backend, true).await?.approval(name, digest) >= needed)
    }

    pub async fn was_served(&self, backend: &impl Backend, kind: &Kind) -> Result<bool, ApiError> {
        Ok(self.read(backend, false).await?.has_seen_served(kind))
    }

    /// Tells whether this version may still destroy the object with this UID, and if so counts it.
    pub async fn spend(&self, rule: &Rule, backend: &impl Backend, uid: &str) -> Result<bool, ApiError> {
        if self.is_preview || self.granted.lock().contains(uid) {
            return Ok(true);
        }
        let books = self.open(&[]).await;
        let known = books.record.as_ref().map_err(Clone::clone)?;
        let sealed = Some(books.seal(&rule.version)).filter(|sealed| !sealed.is_empty());
        let version = sealed.unwrap_or_else(|| rule.text_version.clone());
        let count_in = |record: &RuleRecord| {
            record.counts.iter().find(|(known, _)| *known == version).map(|(_, count)| *count)
        };
        let inherited = match count_in(known) {
            Some(count) if count >= rule.deletion_limit() => return Ok(false),
            None if known.first_version == rule.text_version => self.count_of_format_2(rule, backend).await?,
            _ => 0,
        };
        let (_turn, mut is_granted) = (self.turn.lock().await, false);
        let books = self.update(|record| {
            let count = count_in(record).unwrap_or(inherited);
            is_granted = count < rule.deletion_limit();
            record.counts.retain(|(known, _)| *known != version);
            record.counts.drain(..(record.counts.len() + 1).saturating_sub(MAX_COUNTS));
            record.counts.push((version.clone(), count.saturating_add(is_granted.into())));
        });
        books.await.record.as_ref().map_err(Clone::clone)?;
        self.granted.lock().extend(is_granted.then(|| uid.into()));
        Ok(is_granted)
    }

    /// Format 2 kept a version's count on one of its children, or on its list of editions.
    async fn count_of_format_2(&self, rule: &Rule, backend: &impl Backend) -> Result<usize, ApiError> {
        let store = self.assignment.lock().store.clone();
        let mut carriers = Vec::from_iter(store::editions(&*store, rule).await?);
        for kind in rule
            .kinds()
            .into_iter()
            .filter(|kind| rule.children().any(|(_, child)| child.place.kind == **kind))
        {
            match backend.bulk_read(kind).await {
                // A kind that cannot be listed has no children that this process could destroy and count.
                Err(error) if !error.is_inconclusive() => {}
                children => carriers.extend(children?),
            }
        }
        let count = |object: &Arc<Object>| {
            object.annotation(TALLY_ANNOTATION)?.strip_prefix(&rule.version)?.strip_prefix('/')?.parse().ok()
        };
        Ok(carriers.iter().filter_map(count).max().unwrap_or(0))
    }
}
