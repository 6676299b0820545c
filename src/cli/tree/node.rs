//! One object in a tree, with its health and all that is below it.

use anstyle::Style;
use serde::Serialize;

use crate::cli::terminal::{BAD, BOLD, DIM, GOOD, WARY, branches, one_line, paint};
use crate::object::{Object, ObjectKey, Readiness};

/// The values are in rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ready,
    Unknown,
    Paused,
    /// It waits for another step.
    Waiting,
    Deleting,
    Missing,
    Unready,
    /// The guard keeps it from being destroyed.
    Held,
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    Root,
    Child,
    Patched,
    /// Another controller has made it for the object above.
    Owned,
    /// It is a step that has no object, and is in the way.
    Step,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub relation: Relation,
    #[serde(flatten)]
    pub object: Option<Identity>,
    /// This step of the rule above has the object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub step: String,
    /// It is a parent of these rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    pub health: Health,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub children: Vec<Node>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    api_version: String,
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl Health {
    /// Judges an object by its kind.
    pub fn of(object: &Object) -> (Self, String) {
        match object.readiness() {
            _ if object.is_deleting() => {
                let finalizers = Vec::from_iter(object.finalizers()).join(", ");
                (
                    Self::Deleting,
                    if finalizers.is_empty() {
                        finalizers
                    } else {
                        format!("it waits for the finalizers {finalizers}")
                    },
                )
            }
            Readiness::Ready | Readiness::Silent => (Self::Ready, String::new()),
            Readiness::Unready(why) => (Self::Unready, why),
            Readiness::Failed { reason, cause } if cause.contains(&reason) => (Self::Failed, cause),
            Readiness::Failed { reason, cause } => (Self::Failed, format!("{reason}: {cause}")),
        }
    }

    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn style(self) -> Style {
        match self {
            Self::Ready => GOOD,
            Self::Unknown | Self::Waiting => DIM,
            Self::Held | Self::Failed => BAD,
            Self::Paused | Self::Deleting | Self::Missing | Self::Unready => WARY,
        }
    }
}

impl Node {
    pub fn new(
        relation: Relation,
        key: Option<&ObjectKey>,
        step: &str,
        (health, reason): (Health, String),
    ) -> Self {
        let object = key.map(|ObjectKey { kind, name }| Identity {
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            namespace: name.namespace().into(),
            name: name.name().into(),
        });
        Self { relation, object, step: step.into(), rules: Vec::new(), health, reason, children: Vec::new() }
    }

    pub fn mask(&mut self, mask: &impl Fn(&str) -> String) {
        self.reason = mask(&self.reason);
        self.object.iter_mut().for_each(|object| object.name = mask(&object.name));
        self.children.iter_mut().for_each(|child| child.mask(mask));
    }

    fn worst(&self) -> Health {
        self.children.iter().map(Self::worst).fold(self.health, Ord::max)
    }

    /// Follows the first of the worst branches down to where its trouble begins.
    pub fn first_problem(&self) -> Option<&Self> {
        let worst = self.children.iter().rev().max_by_key(|child| child.worst());
        // What the user may not read is no problem of a parent that is known to be ready.
        let worst = worst.filter(|below| below.worst() > Health::Unknown || self.health != Health::Ready);
        let is_own = |below: &Self| {
            !self.reason.is_empty() && self.health > below.worst() && self.health != Health::Unready
        };
        let below = worst.filter(|below| !is_own(below)).and_then(Self::first_problem);
        below.or((self.health != Health::Ready).then_some(self))
    }

    /// It leaves out a namespace that is the one `around` it.
    pub fn title(&self, around: &str) -> String {
        one_line(&match &self.object {
            None => self.step.clone(),
            Some(Identity { kind, namespace, name, .. }) if namespace.is_empty() || namespace == around => {
                format!("{kind} {name}")
            }
            Some(Identity { kind, namespace, name, .. }) => format!("{kind} {namespace}/{name}"),
        })
    }

    fn line(&self, around: &str) -> String {
        let origin = match self.relation {
            Relation::Child | Relation::Patched => Some(self.step.clone()).filter(|step| !step.is_empty()),
            Relation::Root | Relation::Owned | Relation::Step => None,
        };
        let remarks =
            Vec::from_iter(origin.into_iter().chain(self.rules.iter().map(|rule| format!("rule {rule}"))))
                .join(", ");
        let mut line =
            paint(if self.relation == Relation::Root { BOLD } else { Style::new() }, self.title(around));
        line.extend((!remarks.is_empty()).then(|| paint(DIM, format_args!(" ({})", one_line(&remarks)))));
        line += &format!(": {}", paint(self.health.style(), self.health.word()));
        line.extend((!self.reason.is_empty()).then(|| format!(", {}", one_line(&self.reason))));
        line
    }

    pub fn to_text(&self) -> String {
        let mut text = format!("{}\n", self.line(""));
        self.draw_children("", &mut text);
        text
    }

    fn draw_children(&self, indent: &str, text: &mut String) {
        let around = self.object.as_ref().map_or("", |object| &object.namespace);
        for (child, branch, trunk) in branches(&self.children) {
            *text += &format!("{indent}{branch} {}\n", child.line(around));
            child.draw_children(&format!("{indent}{trunk} "), text);
        }
    }
}
