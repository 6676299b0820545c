//! Builds the tree below a parent: from the passes of its rules, and then from owner references.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::node::{Health, Node, Relation};
use super::owned::{Owned, kinds_below};
use crate::cli::Exit;
use crate::cli::live::{Inspection, Inspector, Outcome};
use crate::driver::Action;
use crate::object::{Object, ObjectKey, parent_record};
use crate::plan::{Element, HELD, Phase, State};
use crate::rule::Section;

pub struct Builder {
    pub inspector: Inspector,
    owned: Owned,
    pub notes: Mutex<BTreeSet<String>>,
}

/// A node whose own children have yet to be found, with its object if that exists.
type Branch = (Node, Option<Arc<Object>>);

impl Builder {
    pub fn new(inspector: Inspector) -> Self {
        let notes = inspector.session.unchecked.iter().map(|what| format!("not checked: {what}")).collect();
        Self { inspector, owned: Owned::default(), notes: Mutex::new(notes) }
    }

    /// The root has no `rules` if none takes the object for its parent.
    pub async fn tree(&self, parent: &Arc<Object>) -> Result<Node, Exit> {
        let mut root = Node::new(Relation::Root, Some(&parent.key()), "", (Health::Ready, String::new()));
        self.grow(&mut root, parent, &[]).await?;
        Ok(root)
    }

    /// `above` has the UIDs on the way here, since rules and owners can form a cycle.
    fn grow<'a>(
        &'a self,
        node: &'a mut Node,
        object: &'a Arc<Object>,
        above: &'a [&'a str],
    ) -> BoxFuture<'a, Result<(), Exit>> {
        async move {
            if above.contains(&object.uid()) {
                return Ok(());
            }
            let path = [above, &[object.uid()]].concat();
            for inspection in self.inspector.inspect(object, false).await? {
                if inspection.report.verdict.phase == Phase::Ignored {
                    continue;
                }
                self.notes.lock().extend(inspection.caveats.iter().cloned());
                node.rules.push(inspection.rule.name.clone());
                let (health, reason) = health_of_parent(&inspection);
                if health > node.health {
                    (node.health, node.reason) = (health, reason);
                }
                for (mut child, live) in branches(&inspection) {
                    if let Some(live) = &live {
                        self.grow(&mut child, live, &path).await?;
                    }
                    child.mask(&|text| inspection.report.verdict.secrets.mask(text));
                    node.children.push(child);
                }
            }
            let shown = HashSet::<_>::from_iter(node.children.iter().map(|child| child.title("")));
            for owned in self.owned_by(object, !node.rules.is_empty()).await {
                let mut child = Node::new(Relation::Owned, Some(&owned.key()), "", Health::of(&owned));
                if shown.contains(&child.title("")) {
                    continue;
                }
                self.grow(&mut child, &owned, &path).await?;
                // A Deployment keeps its earlier ReplicaSets, which say nothing of how it is doing.
                let is_history =
                    owned.kind().is("apps", "ReplicaSet") && owned.value()["spec"]["replicas"] == 0;
                node.children.extend((!is_history || !child.children.is_empty()).then_some(child));
            }
            Ok(())
        }
        .boxed()
    }

    /// The rules have shown all that is below a parent of a custom kind, so its namespace need not be listed for that.
    async fn owned_by(&self, owner: &Object, is_parent: bool) -> Vec<Arc<Object>> {
        let (kind, name, mut found) = (owner.kind(), owner.name(), Vec::new());
        let namespace = if self.inspector.is_everywhere { "" } else { name.namespace() };
        for kind in kinds_below(&kind).into_iter().filter(|_| !(is_parent && kind.is_custom())) {
            match self.owned.by(&self.inspector.session.cluster, owner, kind.clone(), namespace).await {
                Ok(owned) => found.extend(owned),
                Err(error) => {
                    let cause = error.told_to_user();
                    self.notes.lock().insert(format!("no {} is shown, since {cause}", kind.name()));
                }
            }
        }
        found
    }
}

fn health_of_parent(inspection: &Inspection) -> (Health, String) {
    let (verdict, reason) = (&inspection.report.verdict, inspection.in_words().1.join("; "));
    let has_node =
        |step: &str| inspection.rule.steps.iter().any(|known| known.id == step && !known.section.is_lazy());
    let local = verdict.failures.iter().filter(|failure| !has_node(&failure.step)).map(ToString::to_string);
    let recorded =
        inspection.failed.iter().flat_map(|failed| &failed.errors).filter(|error| !has_node(&error.step));
    let own = local.chain(recorded.map(|error| format!("{}: {}", error.step, error.message))).next();
    match (&verdict.phase, inspection.outcome) {
        (Phase::Paused, _) => (Health::Paused, reason),
        (Phase::Finalizing(_) | Phase::NamespaceTerminating | Phase::Released, _) => {
            (Health::Deleting, reason)
        }
        _ if inspection
            .failed
            .as_ref()
            .is_some_and(|failed| failed.errors.iter().all(|error| error.reason == HELD)) =>
        {
            (Health::Held, own.unwrap_or_default())
        }
        _ if own.is_some() || verdict.failures.iter().any(|failure| !failure.is_hold()) => {
            (Health::Failed, own.unwrap_or_default())
        }
        (_, Outcome::Ready | Outcome::ProbablyReady) => (Health::Ready, String::new()),
        (_, Outcome::Undecided) => (Health::Unknown, inspection.notes.first().cloned().unwrap_or(reason)),
        (_, Outcome::NotReady) => (Health::Unready, reason),
    }
}

/// Lists a parent's children and patched objects in the rule's order, and the steps that are in its way.
fn branches(Inspection { rule, report, outcome, denied, .. }: &Inspection) -> Vec<Branch> {
    // The pass has pretended its writes, and the tree shows what is there.
    let before: HashMap<&ObjectKey, _> =
        report.changes.iter().rev().map(|change| (&change.key, &change.before)).collect();
    let tracked: HashMap<ObjectKey, &Arc<Object>> =
        report.children.iter().map(|child| (child.key(), child)).collect();
    let holds: HashMap<_, _> =
        report.verdict.holds.iter().map(|(key, hold)| (key, (Health::Held, hold.to_string()))).collect();
    let (mut found, mut seen) = (Vec::<Branch>::new(), HashSet::new());
    for step_outcome in &report.verdict.steps {
        let step = &rule.steps[step_outcome.step];
        let relation = match step.section {
            Section::Children => Relation::Child,
            Section::Patches => Relation::Patched,
            section if section.is_lazy() => continue,
            _ => Relation::Step,
        };
        for element in step_outcome
            .elements
            .iter()
            .filter(|element| !matches!(element.state, State::Skipped | State::Idle))
        {
            let key = element.key.as_ref().filter(|_| relation != Relation::Step);
            let live = key.and_then(|key| {
                before.get(key).map_or_else(
                    || element.child.clone().or(tracked.get(key).copied().cloned()),
                    |&before| before.clone(),
                )
            });
            let health = key
                .and_then(|key| holds.get(key))
                .cloned()
                .unwrap_or_else(|| health_of_element(element, live.as_deref(), relation));
            let is_unseen = health.0 == Health::Waiting && denied.contains(&step.id);
            let health = if is_unseen { (Health::Unknown, health.1) } else { health };
            // The controller has got past what could not be tried here.
            let is_past = health.0 == Health::Waiting && *outcome == Outcome::ProbablyReady;
            if !is_past && (key.is_some() || health.0 != Health::Ready) {
                seen.extend(key.cloned());
                found.push((
                    Node::new(if key.is_some() { relation } else { Relation::Step }, key, &step.id, health),
                    live,
                ));
            }
        }
    }
    let is_doomed = |key: &ObjectKey| {
        report.changes.iter().any(|change| change.key == *key && change.action == Action::Deleted)
    };
    for child in report.children.iter().filter(|child| !parent_record::is_key(&child.key())) {
        let (key, step) = (child.key(), format!("children.{}", child.step().unwrap_or_default()));
        if seen.insert(key.clone()) {
            let doomed = || is_doomed(&key).then(|| (Health::Deleting, "the rule no longer wants it".into()));
            let health = holds.get(&key).cloned().or_else(doomed).unwrap_or_else(|| Health::of(child));
            found.push((Node::new(Relation::Child, Some(&key), &step, health), Some(child.clone())));
        }
    }
    for (key, hold) in report.verdict.holds.iter().filter(|(key, _)| seen.insert(key.clone())) {
        found.push((Node::new(Relation::Child, Some(key), "", (Health::Held, hold.to_string())), None));
    }
    found
}

/// A child is as healthy as its step says. A patched object, and the child of a step that has not run, are judged by their kind.
fn health_of_element(element: &Element, live: Option<&Object>, relation: Relation) -> (Health, String) {
    match (&element.failure, element.state, live) {
        (Some(failure), ..) if failure.is_hold() => (Health::Held, failure.message.clone()),
        (Some(failure), ..) => (Health::Failed, failure.without_step()),
        (None, State::Blocked, None) => (Health::Waiting, element.why.clone()),
        (None, _, None) if element.key.is_some() && relation != Relation::Step => {
            (Health::Missing, "it has yet to be created".into())
        }
        (None, state, Some(live)) if live.is_deleting() || state == State::Blocked => Health::of(live),
        (None, State::Unready, _) => (Health::Unready, element.why.clone()),
        (None, _, Some(live)) if relation == Relation::Patched => Health::of(live),
        (None, ..) => (Health::Ready, String::new()),
    }
}
