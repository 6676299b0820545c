//! Tells from the rule alone whether a value comes from a secret, so that masking need not go by what it looks like.

use std::collections::HashSet;

use super::reader::Reader;
use super::{Rule, Section, Step, StepId, StepKind};
use crate::expr::{Flow, Path, Root, Segment};
use crate::yaml::Span;

/// The name of a field that holds a credential has one of these endings, in lower case and without punctuation.
const CREDENTIAL_ENDINGS: &[&str] = &[
    "token",
    "secret",
    "password",
    "accesskey",
    "apikey",
    "privatekey",
    "secretkey",
    "keymaterial",
    "cookie",
    "authorization",
];

#[derive(Default)]
pub struct Exposure {
    /// This is a path, as the expression writes it, by which a secret certainly flows in.
    pub secret: Option<Path>,
    /// Something flows in that only its value can tell about, such as a server's text.
    pub is_in_doubt: bool,
    /// The doubt is about a secret, which flows in by some branch or element.
    may_be_secret: bool,
}

impl Exposure {
    pub fn is_suspect(&self) -> bool {
        self.secret.is_some() || self.may_be_secret
    }
}

pub fn names_a_credential(name: &str) -> bool {
    let letters: String =
        name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    CREDENTIAL_ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

impl Rule {
    pub fn exposure(&self, flows: Vec<Flow>) -> Exposure {
        let (mut exposure, mut seen) = (Exposure::default(), HashSet::new());
        for first in flows {
            let mut open = vec![first.clone()];
            while let Some(Flow { path, is_certain }) = open.pop() {
                if !seen.insert((path.to_string(), is_certain)) {
                    continue;
                }
                let (secrecy, further) = self.origin(&path);
                open.extend(
                    further
                        .into_iter()
                        .map(|flow| Flow { is_certain: is_certain && flow.is_certain, ..flow }),
                );
                match secrecy {
                    Secrecy::Public => {}
                    Secrecy::Secret if is_certain => {
                        _ = exposure.secret.get_or_insert_with(|| first.path.clone())
                    }
                    Secrecy::Secret | Secrecy::Credential => {
                        (exposure.is_in_doubt, exposure.may_be_secret) = (true, true)
                    }
                    Secrecy::Unknown => exposure.is_in_doubt = true,
                }
            }
        }
        exposure
    }

    /// Tells about one part of each object that a step writes, or with no step, of the parent.
    pub fn exposure_in(&self, step: Option<StepId>, part: &[Segment]) -> Exposure {
        let (root, mut segments) = match step.map(|at| &self.steps[at]) {
            Some(step) if step.section == Section::Patches => {
                (Root::Steps(Section::Patches), vec![Segment::Key(step.name.clone())])
            }
            Some(step) => (Root::Steps(Section::Children), vec![Segment::Key(step.name.clone())]),
            None => (Root::Parent, Vec::new()),
        };
        segments.extend_from_slice(part);
        self.exposure(vec![Flow { path: Path::new(root, segments, Span::default()), is_certain: true }])
    }

    /// Says what a path holds by itself, and what else flows into it.
    fn origin(&self, path: &Path) -> (Secrecy, Vec<Flow>) {
        let secrecy = match (self.step_of(path).map(|at| &self.steps[at]), &path.root) {
            (_, Root::Params | Root::Deleting | Root::Index | Root::Wrote) => Secrecy::Public,
            (Some(step), _) => {
                let is_list = step.each.is_some()
                    || matches!(&step.action, StepKind::Lookup(found) if found.name.is_none());
                return match path.segments.get(1..).unwrap_or_default() {
                    [Segment::Index(_) | Segment::Any, part @ ..] if is_list => {
                        origin_in_step(self, step, part)
                    }
                    part => origin_in_step(self, step, part),
                };
            }
            (None, Root::Parent) if path.segments.last() == Some(&Segment::KEYS) => Secrecy::Public,
            (None, Root::Parent) if self.parent.kind.is("", "Secret") => in_secret(&path.segments),
            (None, Root::Parent) => {
                let sensitive = self.parent.sensitive.iter().filter_map(|query| query.reads().first());
                sensitive
                    .map(|secret| overlap(&path.segments, &secret.segments))
                    .max()
                    .unwrap_or(Secrecy::Public)
            }
            (None, _) => Secrecy::Unknown,
        };
        (secrecy, Vec::new())
    }
}

impl Step {
    /// Adds what flows into the step's element, wherever that is among these flows.
    pub fn through_item(&self, mut flows: Vec<Flow>) -> Vec<Flow> {
        let of_item =
            flows.iter().filter(|flow| flow.path.root == self.item).flat_map(|Flow { path, is_certain }| {
                let further = self.each.iter().flat_map(|each| each.flows_of_element(&path.segments));
                further.map(move |flow| Flow { is_certain: *is_certain && flow.is_certain, ..flow })
            });
        flows.extend(of_item.collect::<Vec<_>>());
        flows
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Secrecy {
    Public,
    Unknown,
    /// This field of a call's result is a secret if it holds text.
    Credential,
    Secret,
}

fn origin_in_step(rule: &Rule, step: &Step, part: &[Segment]) -> (Secrecy, Vec<Flow>) {
    match &step.action {
        _ if step.kind().is_some_and(|kind| kind.is("", "Secret")) => (in_secret(part), Vec::new()),
        StepKind::Var(tree) => (Secrecy::Public, tree.flows(part)),
        StepKind::Child(child) => {
            // Its controller may quote its spec in its status, and a drawn value comes from no path.
            let is_templated = matches!(part.first(), Some(Segment::Key(key)) if key != "status");
            let secrecy =
                if is_templated && !child.template.draws() { Secrecy::Public } else { Secrecy::Unknown };
            let mut flows = child.template.flows(part);
            for (key, tree) in [("labels", &rule.labels), ("annotations", &rule.annotations)] {
                let place = ["metadata", key].map(|key| Segment::Key(key.into()));
                flows.extend(
                    tree.iter().zip(part.strip_prefix(&place)).flat_map(|(tree, part)| tree.flows(part)),
                );
            }
            (secrecy, step.through_item(flows))
        }
        StepKind::Patch(patch) => (Secrecy::Unknown, step.through_item(patch.fields.flows(part))),
        StepKind::Call(_) => match part.last() {
            Some(Segment::Key(key)) if names_a_credential(key) => (Secrecy::Credential, Vec::new()),
            _ => (Secrecy::Unknown, Vec::new()),
        },
        StepKind::Lookup(_) | StepKind::Check(_) | StepKind::Delete(_) => (Secrecy::Public, Vec::new()),
    }
}

/// kubectl keeps a copy of the whole object in an annotation.
fn in_secret(part: &[Segment]) -> Secrecy {
    let key = |at: usize| if let Some(Segment::Key(key)) = part.get(at) { Some(key.as_str()) } else { None };
    match (key(0), key(1)) {
        // The keys are no secret, and a value has no fields.
        (Some("data" | "stringData"), name) if name == Some("") || key(2).is_some() => Secrecy::Public,
        (Some("data" | "stringData"), _) => Secrecy::Secret,
        (None, _) if part.is_empty() => Secrecy::Secret,
        (None, _) | (Some("metadata"), None | Some("annotations")) => Secrecy::Unknown,
        (Some(_), _) => Secrecy::Public,
    }
}

fn overlap(read: &[Segment], secret: &[Segment]) -> Secrecy {
    let mut secrecy = Secrecy::Secret;
    for pair in read.iter().zip(secret) {
        match pair {
            (Segment::Unknown, _) | (_, Segment::Unknown) => return Secrecy::Unknown,
            (Segment::Key(one), Segment::Key(other)) if one != other => return Secrecy::Public,
            (one, other) if one == other || *other == Segment::Any => {}
            _ => secrecy = Secrecy::Unknown,
        }
    }
    secrecy
}

/// Programs read a status field, so `***` would be a wrong value there, and the secret itself a leak.
pub fn check_status_fields(reader: &mut Reader, rule: &Rule) {
    for (name, tree) in rule.status.iter().flat_map(|status| &status.fields) {
        if let Some(path) = rule.exposure(tree.flows(&[])).secret {
            let help = "name the Secret in place of its value; or, to show this to all who can read the parent, put the helper `reveal` around it";
            reader.error(path.span, format!("`status.fields.{name}` would show a secret"), help);
        }
    }
}
