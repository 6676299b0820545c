//! Finds the workspace's YAML files, and tells at a glance what each may hold.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::SystemTime;

use regex::Regex;

use crate::object::tracking;
use crate::rule::{self, files};
use crate::ruletest;
use crate::yaml::{self, Node, Source};

/// An editor that is opened in a home folder must not set off a search of the whole disk.
const MAX_SEARCHED_ENTRIES: usize = 50_000;
const SKIPPED_FOLDERS: [&str; 3] = ["node_modules", "target", "vendor"];

/// What a glance at a file tells, which is enough to know whether it must be read.
pub struct Survey {
    /// An open file has none, and is surveyed anew after each edit.
    pub saved: Option<(SystemTime, u64)>,
    pub mentions_krule: bool,
    pub may_define_kinds: bool,
    pub kinds: BTreeSet<String>,
}

/// Tells whether a file holds a rule, a library or a rule test.
pub fn is_ours(source: &Source) -> bool {
    let is_our_version =
        |version: &str| version.trim_start_matches([' ', '"', '\'']).starts_with(tracking::PREFIX);
    // Other projects have kinds of these names too. But a slip in the version must not silence the server.
    let is_our_document = |document: &Node| {
        let (text, in_spec) =
            (|key| document.get(key).and_then(Node::as_str), |key| document.get("spec")?.get(key));
        text("apiVersion").is_some_and(is_our_version)
            || match text("kind") {
                Some("Rule") => in_spec("parent").is_some(),
                Some(rule::library::KIND) => in_spec("templates").is_some(),
                kind => kind == Some(ruletest::format::KIND),
            }
    };
    let may_be =
        [tracking::PREFIX, "kind: Rule", "kind: Library"].iter().any(|sign| source.text.contains(sign));
    // A chart's template is no YAML until Helm has rendered it.
    let is_for_helm = || source.text.lines().any(|line| line.starts_with("{{"));
    may_be
        && match yaml::parse(source) {
            Ok(documents) => documents.iter().flat_map(rule::unlisted).any(is_our_document),
            Err(_) => {
                let mut versions = source.text.lines().filter_map(|line| line.strip_prefix("apiVersion:"));
                versions.any(is_our_version) && !is_for_helm()
            }
        }
}

impl Survey {
    pub fn of(text: &str, saved: Option<(SystemTime, u64)>) -> Self {
        static KIND: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#"kind["']?: *["']?([A-Za-z0-9]+)"#).ok());
        let mentions_krule = text.contains(tracking::PREFIX);
        let may_define_kinds =
            text.contains("CustomResourceDefinition") || mentions_krule && text.contains("define");
        let named = KIND
            .iter()
            .filter(|_| mentions_krule || may_define_kinds)
            .flat_map(|kind| kind.captures_iter(text));
        Self {
            saved,
            mentions_krule,
            may_define_kinds,
            kinds: named.map(|found| found[1].to_owned()).collect(),
        }
    }
}

/// The files nearest to the roots are found first.
pub fn manifests_below(roots: &[PathBuf]) -> BTreeSet<PathBuf> {
    let (mut found, mut folders) = (BTreeSet::new(), roots.to_vec());
    let (mut next, mut room) = (0, MAX_SEARCHED_ENTRIES);
    while let Some(folder) = folders.get(next) {
        next += 1;
        for entry in folder.read_dir().into_iter().flatten().flatten().take(room) {
            room -= 1;
            let name = entry.file_name().to_string_lossy().into_owned();
            // Links to folders are not followed, so that a loop of them ends.
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.extend(
                    (!name.starts_with('.') && !SKIPPED_FOLDERS.contains(&&*name)).then(|| entry.path()),
                );
            } else if files::has_manifest_name(&entry.path()) {
                found.insert(entry.path());
            }
        }
    }
    found
}
