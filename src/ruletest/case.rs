//! Runs one case: sets the cluster up, and at each step acts, lets the rules settle and compares.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::expect::Observed;
use super::matching::text_of;
use super::names::Names;
use super::script::Script;
use super::suite::{TestCase, list};
use crate::driver::backend::memory::World;
use crate::driver::backend::server::Server;
use crate::expr::parse_duration;
use crate::object::fields::is_empty;
use crate::object::{ApiError, ObjectKey};
use crate::rule::files::{self, Problem};
use crate::rule::reader::given;
use crate::rule::{Rule, Setting};
use crate::yaml::{self, Data, Diagnostic, Node, Span};

/// The clock of a case starts at 2030-01-01T00:00:00Z.
const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub enum Failure {
    /// The case could not be run.
    Broken(Vec<Problem>),
    Mismatch(Mismatch),
}

pub struct Mismatch {
    /// The step's map, which holds its `expect`.
    pub(super) step: Node,
    pub title: String,
    pub at: Span,
    pub expected: Value,
    pub actual: Value,
    /// The rule's own failures, which often say why.
    pub notes: Vec<String>,
}

struct Run<'a> {
    case: &'a TestCase<'a>,
    world: World,
    rules: Vec<Arc<Rule>>,
    settings: Vec<Setting>,
    script: Script,
    names: Names,
    /// The objects that a rule has had a pass over.
    parents: BTreeSet<ObjectKey>,
    read: files::Read<'a>,
}

pub fn run(case: &TestCase, recording: bool) -> Vec<Failure> {
    let mut failures = Vec::new();
    if let Err(problems) = Run::new(case, files::FROM_DISK).play(recording, &mut failures) {
        failures.push(Failure::Broken(problems));
    }
    failures
}

pub fn outcomes(case: &TestCase, read: files::Read, steps: usize) -> Result<Vec<Value>, Vec<Problem>> {
    let mut run = Run::new(case, read);
    run.begin()?.into_iter().take(steps).map(|step| Ok(run.take(step)?.everything())).collect()
}

impl<'a> Run<'a> {
    fn new(case: &'a TestCase<'a>, read: files::Read<'a>) -> Self {
        let (rules, settings, script, names, parents) = Default::default();
        let world = World::new(Server::new(START), [0; 32]);
        Self { case, world, rules, settings, script, names, parents, read }
    }

    /// Sets the cluster up, and returns the case's steps.
    fn begin(&mut self) -> Result<Vec<&'a Node>, Vec<Problem>> {
        let &TestCase { document, node, .. } = self.case;
        self.set_up([document, node])?;
        self.act(document)?;
        self.act(node)?;
        let later = list(node, "steps");
        let is_a_step = node.get("expect").is_some() || later.is_empty();
        Ok(is_a_step.then_some(node).into_iter().chain(later).collect())
    }

    fn take(&mut self, step: &Node) -> Result<Observed<'_>, Vec<Problem>> {
        if !std::ptr::eq(step, self.case.node) {
            self.act(step)?;
        }
        self.settle(step)
    }

    fn play(&mut self, recording: bool, failures: &mut Vec<Failure>) -> Result<(), Vec<Problem>> {
        let (node, steps) = (self.case.node, self.begin()?);
        let expects_nothing = steps.iter().all(|step| step.get("expect").is_none());
        for (index, &step) in steps.iter().enumerate() {
            let observed = self.take(step)?;
            let is_last = index + 1 == steps.len();
            if step.get("expect").is_none() && !(expects_nothing && is_last) {
                continue;
            }
            let expected = step.get("expect").map(Node::to_value).unwrap_or_default();
            let at = key_span(step, "expect").or_else(|| key_span(step, "name")).unwrap_or(step.span);
            let actual = match is_empty(&expected) {
                true if recording => Ok(observed.everything()),
                true => Err("this expects nothing: fill in `expect`, or record it with `--update`".into()),
                false => observed.narrowed(&expected),
            };
            let notes = observed.notes();
            let actual = actual.map_err(|message| self.problem(at, message))?;
            if actual != expected {
                let name = step.get("name").filter(|_| !std::ptr::eq(step, node));
                let name = name.map(|name| format!(" ({})", text_of(name))).unwrap_or_default();
                let title = format!("step {}{name}", index + 1);
                failures.push(Failure::Mismatch(Mismatch {
                    step: step.clone(),
                    title,
                    at,
                    expected,
                    actual,
                    notes,
                }));
                if !recording {
                    break;
                }
            }
        }
        Ok(())
    }

    fn problem(&self, at: Span, message: impl Into<String>) -> Vec<Problem> {
        vec![Problem::At(self.case.file.source.clone(), Diagnostic::new(at, message))]
    }

    fn set_up(&mut self, levels: [&Node; 2]) -> Result<(), Vec<Problem>> {
        for now in levels.iter().filter_map(|level| given(level, "now")) {
            let unreadable = |_| self.problem(now.span, "write the time as in 2030-01-01T00:00:00Z");
            self.world.server.now = text_of(now).parse().map_err(unreadable)?;
        }
        self.load_rules(&[])?;
        let objects: Vec<&Node> = levels.into_iter().flat_map(|level| list(level, "given")).collect();
        self.put(&objects)
    }

    fn load_rules(&mut self, settings: &[Node]) -> Result<(), Vec<Problem>> {
        for node in settings {
            let setting: Setting = text_of(node).parse().map_err(|cure| self.problem(node.span, cure))?;
            if self.rules.iter().all(|rule| rule.name != setting.rule) {
                return Err(
                    self.problem(node.span, format!("no rule named `{}` is under test", setting.rule))
                );
            }
            self.settings.push(setting);
        }
        let &TestCase { file, document, .. } = self.case;
        let paths = file.rules_of(document);
        let loaded = files::load_with(&paths, &self.settings, self.read);
        if !loaded.problems.is_empty() {
            return Err(loaded.problems);
        }
        if loaded.rules.is_empty() {
            return Err(self.problem(document.span, "there is no rule to test: name its file under `rules`"));
        }
        self.rules = loaded.rules;
        self.world.learn(&self.rules, &paths);
        self.names.kinds.extend(self.rules.iter().flat_map(|rule| rule.kinds()).cloned());
        Ok(())
    }

    /// Each node is an object, or the path of a file or folder of them.
    fn put(&mut self, nodes: &[&Node]) -> Result<(), Vec<Problem>> {
        let mut objects = Vec::new();
        for node in nodes {
            let values = match node.as_str() {
                Some(path) => {
                    files::objects_in(&self.case.file.beside(path)).map_err(|problem| vec![problem])?
                }
                None => vec![self.case.file.object(node)],
            };
            objects.extend(values.into_iter().map(|value| (node.span, value)));
        }
        objects.iter().for_each(|(_, object)| self.world.server.define(object));
        for (at, object) in objects {
            let stored = self.world.server.put(object).map_err(|error| self.problem(at, error.message))?;
            self.names.add(&stored.key());
        }
        Ok(())
    }

    fn act(&mut self, step: &Node) -> Result<(), Vec<Problem>> {
        if !list(step, "set").is_empty() {
            self.load_rules(list(step, "set"))?;
        }
        if let Some(wait) = given(step, "wait") {
            let later =
                parse_duration(&text_of(wait)).and_then(|wait| self.world.server.now.checked_add(wait).ok());
            self.world.server.now =
                later.ok_or_else(|| self.problem(wait.span, "this is too long a wait"))?;
        }
        self.put(&list(step, "apply").iter().collect::<Vec<_>>())?;
        if let Some(Data::Map(patches)) = step.get("patch").map(|patch| &patch.data) {
            for patch in patches {
                let value = self.case.file.object(&patch.value);
                self.change(&patch.key, patch.key_span, |server, key| server.patch(key, &value))?;
            }
        }
        for name in list(step, "delete") {
            self.change(&text_of(name), name.span, Server::delete)?;
        }
        if let Some(replies) = given(step, "replies") {
            let source = &self.case.file.source;
            self.script
                .add_replies(replies, &self.rules)
                .map_err(|error| vec![Problem::At(source.clone(), error)])?;
        }
        if step.get("refuse").is_some() {
            for kind in list(step, "refuse").iter().filter_map(|refusal| refusal.get("kind")) {
                self.names.check_kind(&text_of(kind)).map_err(|message| self.problem(kind.span, message))?;
            }
            self.script.refusals = list(step, "refuse").iter().map(Node::to_value).collect();
        }
        Ok(())
    }

    fn change<T>(
        &mut self,
        name: &str,
        at: Span,
        change: impl FnOnce(&mut Server, &ObjectKey) -> Result<T, ApiError>,
    ) -> Result<T, Vec<Problem>> {
        let key = self.names.existing(name).map_err(|message| self.problem(at, message))?;
        change(&mut self.world.server, &key).map_err(|error| self.problem(at, error.message))
    }

    fn settle(&mut self, step: &Node) -> Result<Observed<'_>, Vec<Problem>> {
        let passes = self
            .world
            .settle(&self.rules, &self.script)
            .map_err(|message| self.problem(step.span, message))?;
        if let Some(call) = self.script.unanswered.lock().first() {
            let message =
                format!("this call has no reply: add one under `replies`\n{}", yaml::to_string(call));
            return Err(self.problem(step.span, message.trim_end()));
        }
        self.parents.extend(passes.iter().map(|passed| passed.report.parent.key()));
        passes
            .iter()
            .flat_map(|passed| &passed.report.changes)
            .for_each(|change| self.names.add(&change.key));
        let parent = match given(self.case.node, "parent") {
            Some(name) => self.names.existing(&text_of(name)),
            None => self.sole_parent(),
        };
        let calls = std::mem::take(&mut *self.script.calls.lock());
        Ok(Observed {
            server: &self.world.server,
            rules: &self.rules,
            names: &self.names,
            passes,
            calls,
            parent,
        })
    }

    /// Returns the one object that the rules have worked on, or else the one that they have ignored.
    fn sole_parent(&self) -> Result<ObjectKey, String> {
        let is_of_parent_kind = |key: &&ObjectKey| self.rules.iter().any(|rule| rule.parent.kind == key.kind);
        let parents: Vec<&ObjectKey> = match self.parents.is_empty() {
            true => self.names.keys.iter().filter(is_of_parent_kind).collect(),
            false => self.parents.iter().collect(),
        };
        match parents.as_slice() {
            [parent] => Ok((*parent).clone()),
            [] => Err("there is no parent: add one under `given`".into()),
            _ => Err("there are several parents: say which with `parent: Kind/name` on the case".into()),
        }
    }
}

fn key_span(node: &Node, key: &str) -> Option<Span> {
    let Data::Map(entries) = &node.data else { return None };
    entries.iter().find(|entry| entry.key == key).map(|entry| entry.key_span)
}
