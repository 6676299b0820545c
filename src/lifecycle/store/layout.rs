//! The keys of the state ConfigMap. It outlives releases, so a key keeps its meaning for as long as `format` stays.
//!
//! Each key is a *stem*, which is a rule's name and the tag of a [`Scope`], and then an ending.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};

use crate::cluster::lease_name;
use crate::lifecycle::Summary;
use crate::object::{ApiError, ErrorClass, Object, Selector, is_label_value};
use crate::rollout::Progress;
use crate::rule::Rule;
use crate::yaml::{Data, Node};

/// Every ConfigMap of the state has this label, whose value is `state` or `text`.
pub const LABEL: &str = "krule.dev/stored";
pub const FORMAT_KEY: &str = "format";
pub const FORMAT: &str = "1";

pub const ORIGIN: &str = "origin";
pub const ROLLOUT: &str = "rollout";
pub const STATUS: &str = "status";
pub const FAILURES: &str = "failures";
/// `krule resume` writes the number of a halt under this ending.
pub const RESUME: &str = "resume";
/// A rule that has been removed has the time of that, in seconds since 1970, under this ending.
pub const REMOVED: &str = "removed";

pub type Entries = BTreeMap<String, String>;

/// The parents that a process sees. Processes of different scopes share no record.
#[derive(Clone, Default)]
pub struct Scope {
    pub shard: Option<String>,
    pub namespaces: Vec<String>,
}

/// Where the text of one version came from, and where it is kept.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub file: String,
    /// These are the params that `--set` gave. Their values may be secret, and so are not stored, even as a hash.
    pub set: BTreeSet<String>,
    /// The first release wrote none, and left the namespaces out of its tags.
    pub scope: Option<String>,
    /// A release that keeps a record for each rule was the first to save this version, so one that is missing has been lost.
    #[serde(default)]
    pub recorded: bool,
    /// The text is in this ConfigMap, since the state's own had no room for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_in: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedRollout {
    /// This is a hash of the stable text that the roll-out started from.
    pub stable: String,
    /// There is one for each version after the stable one, and then for the others that a plan keeps.
    pub later: Vec<Origin>,
    pub progress: Progress,
}

/// What `krule status` finds of one rule in one scope.
pub struct Reported {
    pub rule: String,
    pub scope: String,
    pub summary: Summary,
    pub resume_key: String,
}

impl Scope {
    fn namespaces(&self) -> Option<String> {
        let sorted: BTreeSet<&str> = self.namespaces.iter().map(String::as_str).collect();
        (!sorted.is_empty()).then(|| Vec::from_iter(sorted).join(","))
    }

    pub fn shard_tag(&self) -> String {
        tag(".shard", self.shard.as_deref())
    }

    /// It is empty for a process that sees everything.
    pub fn tag(&self) -> String {
        self.shard_tag() + &tag(".in", self.namespaces().as_deref())
    }

    /// Reads what [`Self::describe`] has written.
    pub fn parse(text: &str) -> Self {
        let namespaces = namespaces_in(text);
        let shard =
            if namespaces.is_empty() { Some(text) } else { text.rsplit_once(" in ").map(|(shard, _)| shard) };
        Self { shard: shard.and_then(|shard| shard.strip_prefix("shard ")).map(Into::into), namespaces }
    }

    /// Tells whether a process of this scope sees that parent.
    pub fn has(&self, parent: &Object) -> bool {
        let (name, shard) =
            (parent.name(), self.shard.as_deref().and_then(|text| text.parse::<Selector>().ok()));
        self.reaches(name.namespace()) && shard.is_none_or(|shard| shard.matches(|key| parent.label(key)))
    }

    pub fn reaches(&self, namespace: &str) -> bool {
        namespace.is_empty()
            || self.namespaces.is_empty()
            || self.namespaces.iter().any(|own| own == namespace)
    }

    pub fn describe(&self) -> String {
        let parts = [
            self.shard.as_ref().map(|shard| format!("shard {shard}")),
            self.namespaces().map(|all| format!("in {all}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

/// Returns the namespaces in a scope as it is [described](Scope::describe), or none for all.
pub fn namespaces_in(scope: &str) -> Vec<String> {
    let listed = scope.rsplit_once("in ").into_iter().flat_map(|(_, namespaces)| namespaces.split(','));
    // A shard's selector can have that word too.
    listed.map(|name| is_label_value(name).then(|| name.into())).collect::<Option<_>>().unwrap_or_default()
}

fn tag(word: &str, text: Option<&str>) -> String {
    text.map(|_| lease_name(word, text)).unwrap_or_default()
}

/// The stable version is number 0.
pub fn text_key(stem: &str, number: usize) -> String {
    if number == 0 { format!("{stem}.yaml") } else { format!("{stem}.{number}.yaml") }
}

/// Returns the rule that a key belongs to, if it has this tag.
pub fn rule_of<'a>(key: &'a str, tag: &str) -> Option<&'a str> {
    let (rule, _) = key.split_once('.')?;
    let ending = key.strip_prefix(rule)?.strip_prefix(tag)?.strip_prefix('.')?;
    let is_later_text = ending.strip_suffix(".yaml").is_some_and(|number| number.parse::<usize>().is_ok());
    (is_later_text || ["yaml", ORIGIN, ROLLOUT, STATUS, FAILURES, RESUME, REMOVED].contains(&ending))
        .then_some(rule)
}

pub fn read<T: for<'a> Deserialize<'a>>(entries: &Entries, stem: &str, ending: &str) -> Option<T> {
    serde_json::from_str(entries.get(&format!("{stem}.{ending}"))?).ok()
}

/// Lists the origins of all versions under a stem.
pub fn origins(entries: &Entries, stem: &str) -> impl Iterator<Item = Origin> + use<> {
    let later = read::<SavedRollout>(entries, stem, ROLLOUT).into_iter().flat_map(|rollout| rollout.later);
    read(entries, stem, ORIGIN).into_iter().chain(later)
}

pub fn reported(entries: &Entries) -> impl Iterator<Item = Reported> {
    entries.keys().filter_map(|key| {
        let stem = key.strip_suffix(STATUS)?.strip_suffix('.')?;
        Some(Reported {
            rule: stem.split('.').next()?.into(),
            scope: read::<Origin>(entries, stem, ORIGIN).and_then(|origin| origin.scope).unwrap_or_default(),
            summary: read(entries, stem, STATUS)?,
            resume_key: format!("{stem}.{RESUME}"),
        })
    })
}

pub fn check_format(entries: &Entries) -> Result<(), ApiError> {
    // Anything but a higher number is damage, which the next save mends.
    let is_later = |format: &&String| format.parse().is_ok_and(|number: u32| number > 1);
    let Some(format) = entries.get(FORMAT_KEY).filter(is_later) else { return Ok(()) };
    let message =
        format!("its format is {format}, and this krule knows only {FORMAT}: upgrade krule, or delete it");
    Err(ApiError::new(ErrorClass::Invalid, message))
}

/// Gives the file as it was written, unless that holds more than the rule, which might be a Secret.
pub fn text_of(rule: &Rule) -> String {
    if rule.is_alone {
        rule.source.text.clone()
    } else {
        serde_json::to_string(&InOrder(&rule.document)).unwrap_or_default()
    }
}

/// Keeps the order of keys, which decides the failure that a status reports.
struct InOrder<'a>(&'a Node);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0.data {
            Data::List(items) => serializer.collect_seq(items.iter().map(InOrder)),
            Data::Map(entries) => {
                serializer.collect_map(entries.iter().map(|entry| (&entry.key, InOrder(&entry.value))))
            }
            _ => self.0.to_value().serialize(serializer),
        }
    }
}
