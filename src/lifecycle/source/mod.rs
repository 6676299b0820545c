//! Where rules come from.

mod both;
mod files;
mod objects;
mod writers;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use both::Sources;
pub use files::RuleFiles;
pub use objects::{RuleObjects, load as load_object};

use crate::object::{ApiError, Object};
use crate::rule::Rule;
use crate::rule::files::{Loaded, Problem};

/// The Rule objects are listed as if they were the files of a folder of this name.
pub const OBJECTS: &str = "rules.krule.dev";
pub const LIBRARIES: &str = "libraries.krule.dev";

pub fn is_object(origin: impl AsRef<Path>) -> bool {
    origin.as_ref().starts_with(OBJECTS)
}

pub trait RuleSource: Send + 'static {
    /// Waits until the source may hold something else.
    fn changed(&mut self) -> impl Future<Output = ()> + Send;

    /// Gives all that it holds now.
    fn list(&mut self) -> impl Future<Output = Result<Listing, ApiError>> + Send;
}

#[derive(Clone, Default)]
pub struct Listing(pub Vec<Entry>);

/// One file or one Rule object.
#[derive(Clone, Default)]
pub struct Entry {
    /// This is what its rules have as the name of their source, or a folder that could not be read.
    pub origin: PathBuf,
    /// It stays the same allocation for as long as the content stays the same.
    pub loaded: Arc<Loaded>,
    /// It has never been read, because a writer has had it open all along.
    pub is_unread: bool,
    /// When its author last saved it, with or without a change.
    pub saved_at: Option<SystemTime>,
    pub object: Option<Arc<Object>>,
}

impl Listing {
    /// Lists every name that it speaks of, former ones and those of broken rules included.
    pub fn names(&self) -> BTreeSet<String> {
        let broken = self.0.iter().flat_map(|entry| &entry.loaded.broken).cloned();
        self.rules().flat_map(|rule| rule.names()).map(Into::into).chain(broken).collect()
    }

    /// Returns the file that holds a rule of this name, or did until it broke. `origin` is where the rule last came from.
    pub fn file_of(&self, name: &str, origin: Option<&str>) -> Option<String> {
        let files = Self(self.0.iter().filter(|entry| !is_object(&entry.origin)).cloned().collect());
        let listed = files.rules().find(|rule| rule.name == name).map(|rule| rule.source.name.clone());
        listed.or_else(|| Some(files.fault_of(name, origin)?.first()?.file().into()))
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
