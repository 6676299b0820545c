//! Takes a version of a rule from its file into service. Each has a task of its own, so that a slow
//! verdict holds up no other rule.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

use super::Engine;
use super::preflight::{AffectedParents, Preflight, examples};
use super::reconcile::LEFT_IN_PLACE;
use super::reload::Edits;
use super::rename::predecessor;
use super::runner::{Runner, objection};
use crate::cluster::{Cluster, back_off};
use crate::driver::backend::live::Binding;
use crate::rule::Rule;
use crate::rule::files::Problem;
use crate::telemetry::metrics::Reload;

/// The cluster may change in a refused version's favour, and a mounted file cannot be touched.
const FIRST_RETRIAL: Duration = Duration::from_secs(2);
const LONGEST_RETRIAL: Duration = Duration::from_secs(60);
const TOUCH_POLL: Duration = Duration::from_millis(400);

pub struct Candidate {
    rule: Arc<Rule>,
    /// Until its first verdict, this is what was wrong with the file before.
    pub refusal: Option<String>,
    pub is_judged: bool,
    files_changed: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

/// What a verdict carries over to the next.
#[derive(Default)]
struct Case {
    affected: AffectedParents,
    /// Keeps the caches that only a trial has used so far, until a runner has subscribed to them.
    bindings: Vec<Arc<Binding>>,
}

impl Edits {
    /// A task may run on for a moment after its candidate has been withdrawn.
    fn candidate(&mut self, rule: &Arc<Rule>) -> Option<&mut Candidate> {
        self.candidates.get_mut(&rule.name).filter(|candidate| Arc::ptr_eq(&candidate.rule, rule))
    }
}

fn modified(rule: &Rule) -> Option<SystemTime> {
    std::fs::metadata(&rule.source.name).and_then(|file| file.modified()).ok()
}

impl Engine {
    /// Makes these the candidates, and withdraws all others.
    pub(super) fn propose(
        self: &Arc<Self>,
        edits: &mut Edits,
        rules: Vec<&Arc<Rule>>,
        last_good: &BTreeMap<String, Arc<Rule>>,
    ) {
        let mut earlier = std::mem::take(&mut edits.candidates);
        // Of two new rules that clash, the first by name must win in every process, so they take turns.
        let mut last_turn = None;
        for rule in rules {
            let candidate = match earlier.remove(&rule.name) {
                Some(same) if Arc::ptr_eq(&same.rule, rule) => {
                    same.files_changed.notify_one();
                    same
                }
                other => {
                    let (turn, turn_over) = oneshot::channel::<()>();
                    let is_new = !last_good.contains_key(&rule.name);
                    let after = if is_new { last_turn.replace(turn_over) } else { None };
                    let files_changed = Arc::new(Notify::new());
                    let task = self.clone().pursue(rule.clone(), after, turn, files_changed.clone());
                    Candidate {
                        rule: rule.clone(),
                        refusal: other
                            .and_then(|other| other.refusal)
                            .or(edits.faults.get(&rule.name).cloned()),
                        is_judged: false,
                        files_changed,
                        _task: AbortOnDropHandle::new(tokio::spawn(task)),
                    }
                }
            };
            edits.candidates.insert(rule.name.clone(), candidate);
        }
    }

    async fn pursue(
        self: Arc<Self>,
        rule: Arc<Rule>,
        after: Option<oneshot::Receiver<()>>,
        turn: oneshot::Sender<()>,
        files_changed: Arc<Notify>,
    ) {
        if let Some(turn_over) = after {
            _ = timeout(FIRST_RETRIAL, turn_over).await;
        }
        let (mut turn, mut case, mut refusals) = (Some(turn), Case::default(), 0);
        loop {
            let stamp = modified(&rule);
            let Err(reason) = self.activate(&rule, &mut case).await else { return };
            self.refuse(&rule, reason, refusals == 0);
            case.bindings.clear();
            drop(turn.take());
            refusals += 1;
            let due = Instant::now() + back_off(refusals, FIRST_RETRIAL, LONGEST_RETRIAL);
            while Instant::now() < due && modified(&rule) == stamp {
                if timeout(TOUCH_POLL, files_changed.notified()).await.is_ok() {
                    break;
                }
            }
            if modified(&rule) != stamp {
                (case, refusals) = (Case::default(), 0);
            }
        }
    }

    async fn activate(&self, rule: &Arc<Rule>, case: &mut Case) -> Result<(), String> {
        let (on_disk, current) = {
            let edits = self.edits.lock();
            (edits.on_disk.clone(), predecessor(rule, &self.last_good(&edits), &edits.on_disk).cloned())
        };
        let cluster = self.cluster_for(rule).map_err(|error| error.message)?;
        self.validate(rule, &on_disk).await?;
        let (mut left, mut doomed, replaced) = (BTreeMap::new(), Vec::new(), current.clone());
        if let Some(current) = current.filter(|current| current.version != rule.version) {
            // A new rule waits for its CRD to be put right. One that works is not replaced by one that would wait.
            if let Some(objection) =
                cluster.kind(&rule.parent.kind).await.ok().and_then(|info| objection(rule, &info))
            {
                return Err(Problem::in_rule(rule, objection).render(false));
            }
            let queue = self.runners.lock().get(&current.name).map(|runner| runner.queue().clone());
            let (old, new) = (self.bind_aside(current)?, self.bind_aside(rule.clone())?);
            case.bindings = vec![old.clone(), new.clone()];
            let preflight = Arc::new(Preflight { old, new, queue });
            doomed = preflight.judge(&mut case.affected).await?;
            left = preflight.left_behind().await;
        }
        let mut edits = self.edits.lock();
        if edits.candidate(rule).is_none() {
            return Ok(());
        }
        // Another rule may have started since.
        if let Some(clash) = self.clashes(rule, &edits.on_disk).into_iter().next() {
            return Err(Problem::in_rule(rule, clash).render(false));
        }
        if let Some(renamed) = replaced.filter(|old| !edits.on_disk.contains_key(&old.name)) {
            self.remove(&mut edits, &renamed);
        }
        self.install(&mut edits, rule.clone(), cluster);
        if let Some(runner) = self.runners.lock().get(&rule.name) {
            runner.binding().allowance.excuse(doomed);
        }
        edits.candidates.remove(&rule.name);
        for (step, children) in left {
            let (count, objects) = (children.len(), examples(children.iter()));
            warn!(rule = rule.name, step, count, objects, "{LEFT_IN_PLACE}");
        }
        Ok(())
    }

    fn bind_aside(&self, rule: Arc<Rule>) -> Result<Arc<Binding>, String> {
        let cluster = self.cluster_for(&rule).map_err(|error| error.message)?;
        Ok(Arc::new(Binding::unheard(rule, cluster, self.services.connectors.clone())))
    }

    fn refuse(&self, rule: &Arc<Rule>, reason: String, is_first: bool) {
        let mut edits = self.edits.lock();
        let Some(candidate) = edits.candidate(rule) else { return };
        if is_first {
            self.services.metrics.reload(&rule.name, Reload::Refused);
        }
        if is_first || candidate.refusal.as_ref() != Some(&reason) {
            error!(rule = rule.name, version = rule.version, error = reason, "rule refused");
        }
        (candidate.refusal, candidate.is_judged) = (Some(reason), true);
        if let Some(old) = predecessor(rule, &self.last_good(&edits), &edits.on_disk) {
            self.fall_back(&mut edits, &old.name);
        }
    }

    /// Starts the saved version, if it is waiting for its file's verdict.
    pub(super) fn fall_back(&self, edits: &mut Edits, name: &str) {
        let Some(saved) = edits.saved.remove(name) else { return };
        info!(rule = name, version = saved.rule.version, "running the saved version");
        match self.cluster_for(&saved.rule) {
            Ok(cluster) => self.install(edits, saved.rule.clone(), cluster),
            Err(error) => error!(rule = name, %error, "rule refused"),
        }
    }

    fn install(&self, edits: &mut Edits, rule: Arc<Rule>, cluster: Arc<Cluster>) {
        let (mut runners, metrics) = (self.runners.lock(), &self.services.metrics);
        let saved = edits.saved.remove(&rule.name);
        let is_reload = runners.contains_key(&rule.name)
            || saved.as_ref().is_some_and(|saved| saved.rule.version != rule.version);
        match runners.get(&rule.name) {
            Some(runner) => runner.replace(rule.clone(), cluster),
            None => {
                _ = runners
                    .insert(rule.name.clone(), Runner::start(rule.clone(), cluster, self.services.clone()))
            }
        }
        metrics.introduce(&rule.name);
        if is_reload {
            metrics.reload(&rule.name, Reload::Applied);
        }
        let message = if is_reload { "rule reloaded" } else { "rule loaded" };
        info!(rule = rule.name, version = rule.version, file = rule.source.name, "{message}");
        self.unsaved.notify_one();
    }
}
