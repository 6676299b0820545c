//! Where rules come from.

mod files;
mod saved;
mod writers;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use files::RuleFiles;
pub use saved::{Archive, Saved};

use crate::object::ApiError;
use crate::rule::Rule;
use crate::rule::files::{Loaded, Problem};

pub trait RuleSource: Send + 'static {
    /// Waits until the source may hold something else.
    fn changed(&mut self) -> impl Future<Output = ()> + Send;

    /// Gives all that it holds now.
    fn list(&mut self) -> impl Future<Output = Result<Listing, ApiError>> + Send;
}

#[derive(Clone, Default)]
pub struct Listing(pub Vec<Entry>);

/// One file, or whatever else a source keeps rules in.
#[derive(Clone)]
pub struct Entry {
    /// This is what its rules have as the name of their source, or a folder that could not be read.
    pub origin: PathBuf,
    /// It stays the same allocation for as long as the content stays the same.
    pub loaded: Arc<Loaded>,
    /// It has never been read, because a writer has had it open all along.
    pub is_unread: bool,
    /// When its author last saved it, with or without a change.
    pub saved_at: Option<SystemTime>,
}

impl Listing {
    /// Lists rules that are kept one by one.
    pub fn of(rules: impl Iterator<Item = Arc<Rule>>) -> Self {
        let entry = |rule: Arc<Rule>| Entry {
            origin: rule.source.name.as_str().into(),
            loaded: Arc::new(Loaded { rules: vec![rule], ..Loaded::default() }),
            is_unread: false,
            saved_at: None,
        };
        Self(rules.map(entry).collect())
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.0.iter().flat_map(|entry| &entry.loaded.rules)
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().flat_map(|entry| &entry.loaded.problems)
    }

    pub fn awaits_writer(&self) -> bool {
        self.0.iter().any(|entry| entry.is_unread)
    }

    /// The entries whose content the other listing does not have.
    pub fn news<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Entry> {
        self.0.iter().filter(|entry| other.0.iter().all(|known| !Arc::ptr_eq(&known.loaded, &entry.loaded)))
    }

    pub fn saved_at(&self, rule: &Rule) -> Option<SystemTime> {
        self.0.iter().find(|entry| entry.origin == Path::new(&rule.source.name))?.saved_at
    }

    /// Why no rule of this name is listed, if a fault is the cause. `origin` is where the rule last came from.
    pub fn fault_of(&self, name: &str, origin: Option<&str>) -> Option<Vec<Problem>> {
        let mut suspects = self.0.iter().filter(|entry| {
            origin.is_some_and(|origin| Path::new(origin).starts_with(&entry.origin))
                || entry.loaded.broken.iter().any(|broken| broken == name)
        });
        suspects.find_map(|Entry { origin, loaded, is_unread, .. }| {
            let whole = |message: &str| {
                vec![Problem::File { name: origin.display().to_string(), message: message.into() }]
            };
            match loaded.problems.as_slice() {
                [] if *is_unread => Some(whole("a writer still has it open")),
                [] => loaded.rules.is_empty().then(|| whole("holds no rule")),
                problems => Some(problems.into()),
            }
        })
    }
}
