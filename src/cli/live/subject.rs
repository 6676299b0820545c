//! The `KIND/NAME` of a command line, read as kubectl reads it.

use std::sync::Arc;

use crate::cli::Exit;
use crate::object::{Kind, KindInfo, Name, ObjectKey};
use crate::rule::Rule;

#[derive(Clone)]
pub struct Subject {
    kind: String,
    pub name: Option<String>,
}

impl Subject {
    pub fn parent(text: &str) -> Result<Self, &'static str> {
        let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && Name::is_segment(name));
        let (kind, name) =
            parts.ok_or("write KIND/NAME, as in eventbus/default; the namespace goes after `-n`")?;
        Ok(Self { kind: kind.to_lowercase(), name: Some(name.into()) })
    }

    pub fn parent_or_kind(text: &str) -> Result<Self, &'static str> {
        if text.contains('/') {
            Self::parent(text)
        } else {
            Ok(Self { kind: text.to_lowercase(), name: None })
        }
    }

    /// The plural or a short name will do, and a group may follow, with or without a version before it.
    pub fn is_of(&self, kind: &Kind, other_names: &[String]) -> bool {
        let (word, group) = self.kind.split_once('.').unwrap_or((&self.kind, kind.group()));
        (group == kind.group() || group.split_once('.') == Some((kind.version(), kind.group())))
            && (word.eq_ignore_ascii_case(kind.name()) || other_names.iter().any(|name| name == word))
    }

    pub fn key(&self, kind: &Kind, info: &KindInfo, namespace: &str) -> Option<ObjectKey> {
        let name = Name::new(if info.namespaced { namespace } else { "" }, self.name.as_ref()?);
        Some(ObjectKey { kind: kind.clone(), name })
    }

    pub fn unknown<'r>(&self, rules: impl IntoIterator<Item = &'r Arc<Rule>>) -> Exit {
        let kinds = rules.into_iter().map(|rule| format!("\n  `{}` is for {}", rule.name, rule.parent.kind));
        let kinds: String = std::collections::BTreeSet::from_iter(kinds).into_iter().collect();
        Exit::Trouble(format!("no rule has parents of the kind `{}`{kinds}", self.kind))
    }

    pub fn missing(key: &ObjectKey) -> Exit {
        Exit::Finding(format!("{key} does not exist; `-n` names another namespace"))
    }
}
