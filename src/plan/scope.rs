//! What expressions see: the root names, and the values of steps, which are settled as they are read.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use jiff::Timestamp;
use ring::hmac;
use serde_json::Value;

use super::pass::{Halt, Pass, Settled};
use super::steps::action;
use super::{Element, Failure, MASK, MISSING_FIELD, Obstacle, State, Verb};
use crate::expr::{Flow, Path, Query, Rendered, Root, Scope, Stop, Test, Tree, is_metadata};
use crate::plan::nesting;
use crate::rule::basis::Basis;
use crate::rule::{Section, Step, StepId};

/// One pass may do this much work. A unit is one node visited, or 16 bytes made.
pub const MAX_WORK: usize = 20_000_000;

const ALPHABET: &[u8; 62] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/// What the evaluations of one pass have in common.
#[derive(Clone, Default)]
pub struct Evaluations {
    /// Secret texts that no object holds: draws, rendered Secret values and credentials.
    pub secrets: RefCell<Vec<String>>,
    pub wake_at: Cell<Option<Timestamp>>,
    pub spent: Cell<usize>,
    pub read_status: Cell<bool>,
    pub read_clock: Cell<bool>,
    draws: Cell<u64>,
}

/// What an evaluation has really read, directly or not, outside any `$once` that draws.
#[derive(Clone, Default)]
pub struct Trail {
    /// These are lookups, calls, children and patches.
    pub sources: BTreeSet<StepId>,
    pub read_clock: bool,
    /// A test has come out false because it could not make sense of a value.
    pub has_misread: bool,
}

impl Trail {
    fn add(&mut self, other: &Self) {
        self.sources.extend(&other.sources);
        self.read_clock |= other.read_clock;
        self.has_misread |= other.has_misread;
    }

    pub fn has_read_any(&self, basis: &Basis) -> bool {
        self.sources.iter().any(|at| basis.sources.contains_key(at))
    }
}

pub struct StepScope<'a> {
    pub pass: &'a Pass<'a>,
    /// The step that is reading. Status, events and the finalizer are none, and may read more.
    pub step: Option<StepId>,
    pub uncached: bool,
    locals: Vec<(&'a Root, &'a Value)>,
    halt: RefCell<Option<Halt>>,
    tainted: Cell<bool>,
    /// The value under way is for anyone to see.
    is_public: Cell<bool>,
    read_uncached: Cell<bool>,
    /// An evaluation stops at the value that it cannot use, so a failure is blamed on the step that it read last.
    last_read: Cell<Option<StepId>>,
    trail: RefCell<Trail>,
}

impl<'a> StepScope<'a> {
    pub fn new(pass: &'a Pass<'a>, step: Option<StepId>, uncached: bool) -> Self {
        let (locals, halt, tainted, is_public, read_uncached, last_read, trail) = Default::default();
        Self { pass, step, uncached, locals, halt, tainted, is_public, read_uncached, last_read, trail }
    }

    pub fn trail(&self) -> Trail {
        self.trail.borrow().clone()
    }

    /// Returns the position of the element, which is 0 for a step without `each`.
    pub fn index(&self) -> usize {
        let index = self.locals.iter().rev().find(|(name, _)| **name == Root::Index);
        index.and_then(|(_, index)| usize::try_from(index.as_u64()?).ok()).unwrap_or_default()
    }

    /// Adds to this scope's trail, and to its step's.
    fn note(&self, add: impl Fn(&mut Trail)) {
        add(&mut self.trail.borrow_mut());
        if let Some(own) = self.step {
            add(&mut self.pass.progress.slots[own].trail.borrow_mut());
        }
    }

    fn note_source(&self, at: StepId) {
        let theirs = self.pass.progress.slots[at].trail.borrow();
        self.note(|trail| {
            trail.add(&theirs);
            trail.sources.extend(self.pass.rule.steps[at].section.is_source().then_some(at));
        });
    }

    /// Tells whether a `$once` that draws has read a var or a lookup.
    pub fn has_read_uncached(&self) -> bool {
        self.read_uncached.get()
    }

    pub fn is_step_tainted(&self) -> bool {
        self.step.is_some_and(|at| self.pass.progress.slots[at].tainted.get())
    }

    /// Takes over what a reader with more names has found out.
    pub fn absorb(&self, inner: &StepScope) {
        self.trail.borrow_mut().add(&inner.trail.borrow());
        self.read_uncached.update(|read| read || inner.has_read_uncached());
    }

    pub fn with<'b>(&self, locals: &[(&'b Root, &'b Value)]) -> StepScope<'b>
    where
        'a: 'b,
    {
        let (locals, trail) = ([&self.locals, locals].concat(), self.trail.clone());
        StepScope { locals, trail, ..StepScope::new(self.pass, self.step, self.uncached) }
    }

    fn finish<T>(&self, result: Result<T, Stop>) -> Result<T, Halt> {
        let failed_on = self.last_read.take();
        result.map_err(|stop| match (stop, self.halt.take()) {
            (Stop::Blocked, Some(halt)) => halt,
            (Stop::Error(message), _) => Failure { failed_on, ..Failure::render(message) }.into(),
            // A status or an event may well describe what is not there yet.
            (Stop::Missing(message), _) if self.step.is_none() => Halt::blocked(message),
            (Stop::Missing(message), _) => {
                Failure { failed_on, ..Failure::new(Verb::Render, MISSING_FIELD, message) }.into()
            }
            (Stop::Blocked, None) => Failure::render("the expression could not be evaluated").into(),
        })
    }

    pub fn value(&self, tree: &Tree) -> Result<Option<Value>, Halt> {
        self.finish(tree.eval(self))
    }

    pub fn render(&self, tree: &Tree, live: Option<&Value>) -> Result<Rendered, Halt> {
        self.finish(tree.render(self, live))
    }

    pub fn all(&self, query: &Query) -> Result<Vec<Value>, Halt> {
        self.finish(query.all(self))
    }

    /// A test that is not given holds.
    pub fn holds(&self, test: Option<&Test>) -> Result<bool, Halt> {
        test.map_or(Ok(true), |test| self.finish(test.eval(self)))
    }

    pub fn text(&self, tree: Option<&Tree>) -> Result<Option<String>, Halt> {
        let Some(tree) = tree else { return Ok(None) };
        match self.public(tree, None)? {
            Some(Value::String(text)) => Ok(Some(text)),
            other => Ok(other.map(|value| value.to_string())),
        }
    }

    /// Returns a value that anyone may see. What comes from a secret is masked, and so is a secret that a server quotes.
    pub fn public(&self, tree: &Tree, live: Option<&Value>) -> Result<Option<Value>, Halt> {
        self.shown(tree, |go_public| {
            go_public();
            Ok(Some(tree.render(self, live)?.value).filter(|value| !value.is_null()))
        })
    }

    /// Returns the first item of a list as [`public`](Self::public) would. What chooses the item sees secrets as they are.
    pub fn first_item(&self, tree: &Tree) -> Result<Option<Value>, Halt> {
        self.shown(tree, |go_public| tree.first_item(self, go_public))
    }

    fn shown(
        &self,
        tree: &Tree,
        evaluate: impl FnOnce(&dyn Fn()) -> Result<Option<Value>, Stop>,
    ) -> Result<Option<Value>, Halt> {
        self.tainted.set(false);
        let value = self.finish(evaluate(&|| self.is_public.set(true)));
        self.is_public.set(false);
        let mut value = value?;
        if let Some(value) = &mut value
            && self.tainted.get()
            && self.pass.rule.exposure(tree.flows(&[])).is_in_doubt
        {
            self.pass.secrets().mask_value(value);
        }
        Ok(value)
    }

    /// Returns an element in a state that a test decided.
    pub fn decided(&self, state: State, key: &str, test: &Test) -> Element {
        let mut element = Element { why: format!("{key}: {}", test.text()), ..Element::new(state) };
        if self.pass.facts.explain {
            let mask = |(text, path, value): (String, Path, Option<Value>)| {
                let hidden = self.is_secret(&path, self.pass.rule.step_of(&path))
                    && value.as_ref().is_some_and(|value| !value.is_null());
                (text, if hidden { Some(MASK.into()) } else { value })
            };
            element.saw = test.explain(self).into_iter().map(mask).collect();
        }
        element
    }

    /// Tells whether a step that `after` names, or a guard, lets this one run.
    pub fn wait_for(&self, at: StepId) -> Result<(), Halt> {
        let settled = self.pass.settle(at, self.uncached)?;
        match settled.state {
            State::Ready | State::Skipped => Ok(()),
            _ => Err(blocked_by(&self.pass.rule.steps[at], settled)),
        }
    }

    fn step_value(&self, at: StepId, path: &Path, uncached: bool) -> Result<&'a Value, Halt> {
        let step = &self.pass.rule.steps[at];
        let settled = self.pass.settle(at, uncached)?;
        let observer = self.step.is_none();
        let readable = match settled.state {
            State::Ready | State::Skipped => true,
            State::Unready => observer || step.section.writes_its_value(),
            State::Failed => action(step).is_readable_when_failed(settled, path, observer),
            State::Blocked | State::Idle => false,
        };
        if readable { Ok(settled.content.get()) } else { Err(blocked_by(step, settled)) }
    }

    /// `step` is the one that the path reads.
    fn is_secret(&self, path: &Path, step: Option<StepId>) -> bool {
        let rule = self.pass.rule;
        let (at, rest) = match step {
            Some(at) => (Some(at), path.segments.get(1..).unwrap_or_default()),
            None if path.root == Root::Parent => return rule.parent.is_secret(&path.segments),
            // An element, or the step's own value, is as secret as the step.
            None if self.locals.iter().any(|(name, _)| **name == path.root) => {
                (self.step, path.segments.as_slice())
            }
            None => return false,
        };
        at.is_some_and(|at| match rule.steps[at].kind() {
            Some(_) if is_metadata(rest) => false,
            Some(kind) if kind.is("", "Secret") => true,
            _ => self.pass.progress.slots[at].tainted.get(),
        })
    }

    fn taint(&self) {
        self.tainted.set(true);
        if let Some(at) = self.step {
            self.pass.progress.slots[at].tainted.set(true);
        }
    }

    fn block(&self, halt: Halt) -> Stop {
        self.halt.replace(Some(halt));
        Stop::Blocked
    }
}

/// The failure of a var or lookup is its reader's. Any other step that is not ready holds its dependents.
fn blocked_by(step: &Step, settled: &Settled) -> Halt {
    let why = format!("{} is {}", step.id, settled.state.as_str());
    match settled.failures().next() {
        Some(failure) if step.section.is_lazy() => Halt::Failed(failure.clone()),
        _ if settled.state == State::Idle => Halt::Idle(why),
        _ if settled.state == State::Unready && step.section == Section::Children => {
            Halt::Blocked(Obstacle::UnreadyChild, why)
        }
        _ => Halt::blocked(why),
    }
}

impl Scope for StepScope<'_> {
    fn resolve(&self, path: &Path, uncached: bool) -> Result<&Value, Stop> {
        let local = self.locals.iter().rev().find(|(known, _)| **known == path.root).map(|(_, value)| *value);
        let step = self.pass.rule.step_of(path);
        self.last_read.set(step);
        let value = match (&path.root, local) {
            (Root::Wrote, Some(wrote)) => return Ok(&wrote[path.step().unwrap_or_default()]),
            (_, Some(value)) => value,
            (Root::Parent, _) => {
                nesting::check_parent_path(self.pass, path).map_err(|failure| self.block(failure.into()))?;
                self.pass.progress.scope.read_status.update(|read| read || path.reaches_parent_status());
                self.pass.parent_value()
            }
            (Root::Params, _) => &self.pass.rule.params,
            (Root::Deleting, _) => &self.pass.deleting,
            _ => {
                let at = step.ok_or_else(|| Stop::Error(format!("`{path}` is not known here")))?;
                self.read_uncached.update(|read| read || uncached);
                let uncached = uncached || self.uncached;
                let value = self.step_value(at, path, uncached).map_err(|halt| self.block(halt))?;
                if !uncached {
                    self.note_source(at);
                }
                value
            }
        };
        if self.is_secret(path, step) {
            self.taint();
        }
        Ok(value)
    }

    fn missing(&self, path: &Path) -> Result<(), Stop> {
        // The name that a loop binds leads to a step without being resolved again.
        self.last_read.set(self.pass.rule.step_of(path));
        let is_written = matches!(path.root, Root::Steps(section) if section.writes_its_value());
        let child = self.last_read.get().filter(|_| is_written && self.step.is_some());
        let settled = child.and_then(|at| self.pass.progress.slots[at].cached.get());
        match settled {
            Some(settled) if settled.state != State::Skipped => {
                Err(self.block(Halt::blocked(format!("{path} is not set yet"))))
            }
            _ => Ok(()),
        }
    }

    fn forgives(&self) -> bool {
        self.halt.borrow_mut().take_if(|halt| matches!(halt, Halt::Blocked(..) | Halt::Idle(_))).is_some()
    }

    fn conceal(&self, flows: &dyn Fn() -> Vec<Flow>) -> Option<&'static str> {
        let rule = self.pass.rule;
        let flows = || self.step.map_or_else(flows, |at| rule.steps[at].through_item(flows()));
        let is_secret = || rule.exposure(flows()).secret.is_some();
        (self.is_public.get() && self.tainted.get() && is_secret()).then_some(MASK)
    }

    fn random(&self, length: usize) -> String {
        let progress = self.pass.progress;
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.pass.facts.seed);
        let blocks = std::iter::repeat_with(|| {
            hmac::sign(&key, &progress.scope.draws.replace(progress.scope.draws.get() + 1).to_be_bytes())
        });
        // Six bits a letter, dropping the two values past the alphabet, so that no letter is favoured.
        let letters = blocks
            .flat_map(|block| block.as_ref().to_vec())
            .filter_map(|byte| ALPHABET.get(usize::from(byte & 63)));
        let drawn: String = letters.take(length).map(|&letter| char::from(letter)).collect();
        self.drew(&drawn);
        drawn
    }

    fn drew(&self, secret: &str) {
        self.pass.progress.scope.secrets.borrow_mut().push(secret.into());
        self.taint();
    }

    fn now(&self) -> Timestamp {
        self.pass.progress.scope.read_clock.set(true);
        self.note(|trail| trail.read_clock = true);
        self.pass.facts.now
    }

    fn wake_at(&self, time: Timestamp) {
        let earliest = &self.pass.progress.scope.wake_at;
        earliest.set(Some(earliest.get().map_or(time, |known| known.min(time))));
    }

    fn misread(&self) {
        self.note(|trail| trail.has_misread = true);
    }

    fn spend(&self, units: usize) -> Result<(), Stop> {
        let spent = &self.pass.progress.scope.spent;
        spent.set(spent.get().saturating_add(units));
        if self.pass.is_over_budget() {
            return Err(self.block(Halt::Pending));
        }
        if spent.get() > MAX_WORK {
            return Err(Stop::Error(format!(
                "this parent needs more than the {MAX_WORK} units of work that one pass may do"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use crate::driver::backend::memory::World;
    use crate::driver::backend::server::Server;
    use crate::rule::files;
    use crate::ruletest::Script;

    #[test]
    fn a_failure_names_the_step_whose_value_it_could_not_use() {
        for (field, expected) in [
            (json!("at {{children.web.spec.clusterIP}}"), true),
            (json!("{{required children.web.spec.clusterIP 'no address'}}"), true),
            (json!("{{#each children.web.spec.ports}}{{parent.kind}}{{nodePort}}{{/each}}"), true),
            (json!("{{children.web.kind}} {{parent.spec.absent}}"), false),
            (json!("{{fail 'see children.web.spec'}}"), false),
        ] {
            let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
            let spec = json!({
                "parent": {"apiVersion": "a.b/v1", "kind": "A"},
                "children": {"web": {"template": service}},
                "status": {"fields": {"a": field}},
            });
            let text = json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": "a"}, "spec": spec});
            let rule = files::load_bytes("rule.yaml", text.to_string().as_bytes(), &[]).rules.remove(0);
            let mut server = Server::new(Timestamp::UNIX_EPOCH);
            let parent =
                json!({"apiVersion": "a.b/v1", "kind": "A", "metadata": {"name": "a", "namespace": "team"}});
            let parent = server.put(parent).unwrap();
            let report = World::new(server, [0; 32]).pass(&rule, parent, &Script::default());
            let web = rule.child("web").map(|(id, _)| id);
            assert_eq!(report.verdict.failures[0].failed_on, web.filter(|_| expected), "{field}");
        }
    }
}
