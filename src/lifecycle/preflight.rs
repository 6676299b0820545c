//! Judges a new version of a rule by a shadow pass over every parent, before it may replace the old one.
//!
//! Only what the edit causes counts: wherever the new version fails or deletes, the old one gets a shadow pass
//! too, on the same objects. This is the early warning. Shadow passes ask the same guard as real ones, and
//! whatever they cannot foresee meets that guard when it happens.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::refusal::Refusal;
use crate::cluster::WatchState;
use crate::controller::Queue;
use crate::driver::backend::live::Binding;
use crate::driver::backend::shadow::{Prefetch, shadow_pass};
use crate::driver::{Action, Report};
use crate::object::hold::{Act, Cause};
use crate::object::{ApiError, Name, ObjectKey, parent_record};
use crate::plan::{self, Eligibility, Failure, Ground, Peers, Phase, State, Verb};
use crate::rollout::{Forecast, HealthObservation, Pacer};
use crate::rule::Rule;

/// Each round gets one level further into lookups that depend on lookups.
const MAX_ROUNDS: usize = 32;
const MAX_THREADS: usize = 4;
/// How many parents a thread takes at a time. A preflight that is called off ends with the batches under way.
const BATCH: usize = 25;
const PANICKED: &str = "a shadow pass panicked, which is a defect in krule";

pub struct Preflight {
    pub old: Arc<Binding>,
    pub new: Arc<Binding>,
    /// This is the running rule's queue, which has what that remembers of each parent.
    pub queue: Option<Arc<Queue>>,
    pub peers: Peers,
    /// What the API server denies is a user's lack of rights, and no failure of either version.
    pub is_guest: bool,
}

/// The working parents on which a version was last found harmful. It is not cleared by their breaking
/// for some other reason, which would only hide the harm.
#[derive(Clone, Default)]
pub struct AffectedParents(HashSet<Name>);

#[derive(Default)]
struct Findings {
    failures: BTreeMap<Name, Failure>,
    /// The children that it would destroy, or would have to hold.
    losses: Vec<(ObjectKey, Act)>,
    /// Whether the guard would hold any of those.
    has_holds: bool,
    /// The UIDs of the children that the old version deletes too, and not for an edit of the rule.
    doomed: Vec<String>,
    affected: HashSet<Name>,
    forecast: Forecast,
    /// An affected parent that now fails under either version, and so can no longer tell.
    silenced: Option<Name>,
}

impl Preflight {
    /// Gives the UIDs of the children that both versions delete, and what the new one would change.
    pub async fn judge(
        self: &Arc<Self>,
        affected: &mut AffectedParents,
    ) -> Result<(Vec<String>, Forecast), Refusal> {
        wait_for_caches(&self.old).await?;
        wait_for_caches(&self.new).await?;
        if let WatchState::Failed(error) = self.new.parents.state()
            && !self.old.parents.names().is_empty()
        {
            return Err(Refusal::LosesParents(error));
        }
        super::rename::check(&self.old, &self.new.rule).await?;
        let mut findings = self.examine_all(affected).await?;
        affected.0.extend(findings.affected.iter().cloned());
        let found = (std::mem::take(&mut findings.doomed), std::mem::take(&mut findings.forecast));
        findings.refusal(&self.new.rule).map_or(Ok(found), Err)
    }

    async fn examine_all(self: &Arc<Self>, affected: &AffectedParents) -> Result<Findings, ApiError> {
        let (mut findings, prefetch) = (Findings::default(), Arc::<[Prefetch; 2]>::default());
        let (mut names, affected) = (self.new.parents.names(), Arc::new(affected.clone()));
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        for _ in 0..MAX_ROUNDS {
            // Shadow passes hardly ever wait, so on the engine's own thread they would hold up the passes.
            let start = |batch: Vec<Name>| {
                let (preflight, prefetch, affected) = (self.clone(), prefetch.clone(), affected.clone());
                let examined = async move { preflight.examine_batch(batch, &prefetch, &affected).await };
                spawn_blocking(|| Handle::current().block_on(examined))
            };
            let batches: Vec<Vec<Name>> = names.chunks(BATCH).map(Vec::from).collect();
            let mut examined = stream::iter(batches).map(start).buffer_unordered(threads);
            names.clear();
            while let Some(batch) = examined.next().await {
                let (found, postponed) = batch.map_err(|_| ApiError::internal(PANICKED))??;
                findings.add(found);
                names.extend(postponed);
            }
            if names.is_empty() {
                return Ok(findings);
            }
            // The versions may act as different accounts.
            for (prefetch, binding) in prefetch.iter().zip([&self.old, &self.new]) {
                prefetch.fetch(&binding.cluster).await?;
            }
        }
        Err(ApiError::unavailable("what it reads keeps changing"))
    }

    /// Also gives the parents that must wait for the prefetch.
    async fn examine_batch(
        &self,
        names: Vec<Name>,
        prefetch: &[Prefetch; 2],
        affected: &AffectedParents,
    ) -> Result<(Findings, Vec<Name>), ApiError> {
        let (mut findings, mut postponed) = (Findings::default(), Vec::new());
        for name in names {
            if !self.examine(&name, prefetch, affected, &mut findings).await? {
                postponed.push(name);
            }
        }
        Ok((findings, postponed))
    }

    /// Says whether it had all that it needed.
    async fn examine(
        &self,
        name: &Name,
        [old_prefetch, new_prefetch]: &[Prefetch; 2],
        affected: &AffectedParents,
        findings: &mut Findings,
    ) -> Result<bool, ApiError> {
        let parent = self.new.parent(name)?;
        let Some(parent) = parent.filter(|parent| {
            matches!(
                plan::eligibility(&self.new.rule, parent),
                Eligibility::Live | Eligibility::Undecided | Eligibility::Unmatched
            )
        }) else {
            return Ok(true);
        };
        let snapshot = self.queue.as_ref().map(|queue| queue.recall(name)).unwrap_or_default();
        let Some(mut new) = shadow_pass(&self.new, &parent, &snapshot, new_prefetch, &self.peers).await
        else {
            return Ok(false);
        };
        findings.forecast.note(&self.new.rule, &new);
        new.verdict.failures.retain(|failure| self.counts(failure));
        let is_affected = affected.0.contains(name);
        if new.verdict.failures.is_empty() && losses(&new).is_empty() && !is_affected {
            return Ok(true);
        }
        let mut old = match self.old.parents.get(name)?.filter(|old| old.uid() == parent.uid()) {
            Some(parent) => match shadow_pass(&self.old, &parent, &snapshot, old_prefetch, &self.peers).await
            {
                Some(old) => Some(old).filter(|old| old.verdict.phase == Phase::Reconciled),
                None => return Ok(false),
            },
            None => None,
        };
        old.iter_mut().for_each(|old| old.verdict.failures.retain(|failure| self.counts(failure)));
        let caused = caused_losses(old.as_ref(), &new);
        let is_caused = |failure: &&Failure| {
            old.as_ref().is_some_and(|old| worked(&self.old.rule, old, failure))
                && !is_artefact(&self.new.rule, &new, failure)
        };
        let failure = new.verdict.failures.iter().find(is_caused);
        let works_now = old.as_ref().is_some_and(|old| old.verdict.failures.is_empty());
        if works_now && (failure.is_some() || !caused.is_empty()) {
            findings.affected.insert(name.clone());
        } else if is_affected && !works_now && !new.verdict.failures.is_empty() {
            findings.silenced = findings.silenced.take().max(Some(name.clone()));
        }
        findings.failures.extend(failure.map(|failure| (name.clone(), failure.clone())));
        let deletions =
            old.iter().flat_map(|old| &old.changes).filter(|change| change.action == Action::Deleted);
        let doomed = deletions
            .filter(|change| change.ground != Some(Ground::Counted))
            .filter_map(|change| change.before.as_ref());
        findings.doomed.extend(doomed.map(|child| child.uid().to_owned()));
        findings.has_holds |= caused.iter().any(|loss| loss.is_held);
        findings.losses.extend(caused.into_iter().map(|loss| (loss.key.clone(), loss.act)));
        Ok(true)
    }

    fn counts(&self, failure: &Failure) -> bool {
        !(failure.is_hold() || self.is_guest && failure.denial().is_some())
    }

    /// Shows a pacer each parent's health under the old version, as the passes at the start of a roll-out would.
    pub async fn observe(&self, pacer: &mut Pacer) -> Result<(), ApiError> {
        let (old, new, prefetch) = (&self.old, &self.new, Prefetch::default());
        let mut names =
            pacer.take_census(new.parents.names().into_iter().collect(), |name| new.parent(name).ok()?);
        for _ in 0..MAX_ROUNDS {
            for name in std::mem::take(&mut names) {
                let observation = match (old.parents.get(&name)?, new.parent(&name)?) {
                    (Some(parent), _) => {
                        let snapshot = Default::default();
                        let Some(mut report) =
                            shadow_pass(old, &parent, &snapshot, &prefetch, &self.peers).await
                        else {
                            names.push(name);
                            continue;
                        };
                        report.verdict.failures.retain(|failure| self.counts(failure));
                        HealthObservation::of(&old.rule, &new.rule, &report, &[], false)
                    }
                    (None, Some(parent)) => HealthObservation::plain(&old.rule, parent, false),
                    (None, None) => continue,
                };
                pacer.see(observation, Instant::now());
            }
            if names.is_empty() {
                break;
            }
            prefetch.fetch(&old.cluster).await?;
        }
        Ok(())
    }

    /// Gives, by step, the children that no pass of the new version will see, since it does not watch their kind.
    pub async fn left_behind(&self) -> BTreeMap<String, Vec<ObjectKey>> {
        let (rule, mut left) = (&self.new.rule, BTreeMap::<String, Vec<ObjectKey>>::new());
        for kind in self.old.children.keys().filter(|kind| !self.new.children.contains_key(kind)) {
            // The step may have moved to another version of the kind, or to `owns`.
            let is_kept = |name: &str| {
                rule.children()
                    .any(|(step, child)| step.name == name && child.place.kind.is(kind.group(), kind.name()))
            };
            for parent in self.old.parents.names() {
                for child in self.old.children_of(kind, &parent).await.unwrap_or_default() {
                    // A parent's record goes by itself, once its patches have come off.
                    let is_record = parent_record::is_key(&child.key());
                    if let Some(step) = child.step().filter(|step| !is_kept(step) && !is_record) {
                        left.entry(step.into()).or_default().push(child.key());
                    }
                }
            }
        }
        left
    }
}

/// A lasting error, such as a missing CRD, is the rule's to fail on. A passing one leaves no verdict.
async fn wait_for_caches(binding: &Binding) -> Result<(), ApiError> {
    let is_transient = ApiError::is_inconclusive;
    for cache in binding.children.values().chain([&binding.parents]) {
        cache.synced().await.err().filter(is_transient).map_or(Ok(()), Err)?;
    }
    for kind in binding.rule.kinds() {
        binding.cluster.kind(kind).await.err().filter(is_transient).map_or(Ok(()), Err)?;
    }
    Ok(())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Loss<'a> {
    key: &'a ObjectKey,
    act: Act,
    is_held: bool,
}

/// What an approved order destroys is asked for. An order that is not approved destroys no data, and can be approved
/// only once it is in service, so neither is a reason to refuse an edit.
fn losses(report: &Report) -> BTreeSet<Loss<'_>> {
    let done = report.changes.iter().filter(|change| change.ground != Some(Ground::Order));
    let done = done.filter_map(|change| Some(Loss { key: &change.key, act: change.act()?, is_held: false }));
    let held = report.verdict.holds.iter().filter(|(_, hold)| hold.cause != Cause::Order);
    done.chain(held.map(|(key, hold)| Loss { key, act: hold.act, is_held: true })).collect()
}

/// The losses of the new version that the old one does not have.
fn caused_losses<'a>(old: Option<&Report>, new: &'a Report) -> Vec<Loss<'a>> {
    let uncounted = new.changes.iter().filter(|change| change.ground == Some(Ground::Other));
    let uncounted: BTreeSet<_> = uncounted.map(|change| &change.key).collect();
    let (old, new) = (old.map(losses).unwrap_or_default(), losses(new));
    // Going back on a rename holds the children that the rename made. That is the way out, and must stay open.
    let is_undoing = old.iter().any(|old| old.is_held && new.iter().all(|new| new.key != old.key));
    // An edit such as `protect: false` may let go what is held already.
    let is_freed =
        |loss: &Loss| uncounted.contains(loss.key) && old.contains(&Loss { is_held: true, ..*loss });
    let is_known =
        |loss: &Loss| old.contains(loss) || old.contains(&Loss { is_held: false, ..*loss }) || is_freed(loss);
    new.into_iter().filter(|loss| !(is_known(loss) || is_undoing && loss.is_held)).collect()
}

/// Whether the old version is free of this failure. For a parent that fails already, only a step that
/// ran well counts: an edit that cures one fault may uncover the next.
fn worked(rule: &Rule, old: &Report, failure: &Failure) -> bool {
    old.verdict.failures.is_empty()
        || old.verdict.steps.iter().any(|outcome| {
            rule.steps[outcome.step].id == failure.step
                && matches!(outcome.state, State::Ready | State::Unready)
        })
}

/// Whether the failure may be only that a pretended child lacks what the server would fill in, or that a pretended
/// patch was merged without a schema.
fn is_artefact(rule: &Rule, report: &Report, failure: &Failure) -> bool {
    if failure.verb == Verb::Update && failure.reason == plan::FIELD_CONFLICT {
        return true;
    }
    let mut created = report
        .changes
        .iter()
        .filter(|change| change.action == Action::Created)
        .filter_map(|change| change.step);
    created.any(|child| match rule.steps.iter().find(|step| step.id == failure.source) {
        Some(step) => {
            failure.verb == Verb::Check && step.reads().iter().any(|path| rule.step_of(path) == Some(child))
        }
        None => failure.failed_on == Some(child),
    })
}

impl Findings {
    fn add(&mut self, more: Self) {
        self.failures.extend(more.failures);
        self.losses.extend(more.losses);
        self.has_holds |= more.has_holds;
        self.doomed.extend(more.doomed);
        self.affected.extend(more.affected);
        self.forecast.add(more.forecast);
        // The same one each time, whichever thread was last.
        self.silenced = self.silenced.take().max(more.silenced);
    }

    fn refusal(mut self, rule: &Rule) -> Option<Refusal> {
        let limit = rule.deletion_limit();
        if !self.failures.is_empty() {
            Some(Refusal::Fails(self.failures))
        } else if self.has_holds || self.losses.len() > limit {
            self.losses.sort();
            Some(Refusal::Destroys { losses: self.losses, needs_consent: self.has_holds, limit })
        } else {
            self.silenced.map(Refusal::Masked)
        }
    }
}
