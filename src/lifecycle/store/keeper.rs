//! The task that saves each archive while this process leads, and looks out for `krule resume`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::failures::SavedFailures;
use super::layout::{self, RESUME};
use super::save::Summaries;
use super::{Archive, Store};
use crate::cluster::back_off;
use crate::controller::{Services, Term};
use crate::lifecycle::snapshot::RuleView;
use crate::lifecycle::state::Event;
use crate::lifecycle::{Engine, Phase, Snapshot, Summary};
use crate::object::{ApiError, ErrorClass};

/// No event tells of a change in a count, and no role lets the engine watch its state. So it looks this often.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// It reads the state this often, to mend it if somebody has deleted or changed it. During a roll-out it does so at each look.
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// With no store, an archive counts as saved at once. This ends when no more can come, and the last has been tried.
pub async fn keep(
    store: Option<Arc<Store>>,
    services: Arc<Services>,
    mut snapshots: watch::Receiver<Snapshot>,
    events: mpsc::UnboundedSender<Event>,
) {
    let leadership = &services.leadership;
    let mut tried: Option<(Term, Arc<Archive>, Summaries)> = None;
    let (mut failures, mut retry_at, mut is_last) = (0, None, false);
    let (mut checked, mut failed, engine) = (Instant::now(), SavedFailures::default(), Engine::of(&services));
    while !is_last {
        is_last = tokio::select! {
            changed = snapshots.changed() => changed.is_err(),
            () = sleep(LOOK_EVERY), if store.is_some() => false,
        };
        let term = leadership.leading().await;
        let (archive, summaries, logs) = {
            let snapshot = snapshots.borrow_and_update();
            let summaries: Summaries =
                snapshot.rules.iter().filter_map(|view| summarise(view, &engine)).collect();
            let log = |view: &RuleView| {
                (view.name.clone(), view.runner_state.as_ref().and_then(|state| state.failures()))
            };
            (snapshot.archive.clone(), summaries, snapshot.rules.iter().map(log).collect())
        };
        let Some(archive) = archive else { continue };
        if tried.as_ref().is_some_and(|(then, ..)| *then != term) {
            failed = SavedFailures::default();
        }
        let has_new_failures = store.is_some() && failed.update(logs, Instant::now()) && retry_at.is_none();
        let is_known = |(then, saved, told): &(Term, Arc<Archive>, Summaries)| {
            *then == term && Arc::ptr_eq(saved, &archive) && !has_news(told, &summaries)
        };
        let is_staged = archive.plans.iter().any(|plan| plan.is_staged() && !plan.is_shelved);
        let check_at = checked + if is_staged { LOOK_EVERY } else { CHECK_EVERY };
        let is_due = store.is_some() && (is_last || retry_at.unwrap_or(check_at) <= Instant::now());
        if is_due || has_new_failures || !tried.as_ref().is_some_and(is_known) {
            checked = Instant::now();
            let save =
                async { store.as_ref()?.save(&archive, &summaries, &failed, &services.recorder).await.err() };
            let Some(error) = leadership.during(term, save).await else { continue };
            failures = if error.is_some() { failures + 1 } else { 0 };
            let pause = back_off(failures, Duration::from_millis(250), Duration::from_secs(60));
            retry_at = error.as_ref().map(|_| Instant::now() + pause);
            match error.zip(store.as_ref()) {
                Some((error, _)) if may_pass(&error) && failures == 1 => {
                    warn!(%error, "cannot save the state yet")
                }
                Some((error, _)) if may_pass(&error) => {}
                refused => {
                    refused.iter().for_each(|(error, store)| store.warn_once(error));
                    _ = events.send(Event::Saved(archive.clone()));
                }
            }
            tried = Some((term, archive.clone(), summaries));
        }
        if let Some(store) = store.as_ref().filter(|_| failures == 0 && !is_last) {
            store.resumptions(&archive).await.into_iter().for_each(|event| _ = events.send(event));
        }
    }
}

/// A roll-out waits for a save that may yet succeed.
fn may_pass(error: &ApiError) -> bool {
    error.is_inconclusive() || error.class == ErrorClass::Conflict
}

/// It leaves out what changes with every parent, since a write here carries all the texts.
fn summarise(view: &RuleView, engine: &Engine) -> Option<(String, Option<(Summary, bool)>)> {
    let mut summary = Summary { engine: Some(engine.clone()), ..view.summary() };
    let is_whole = summary.parents.take().is_some();
    if summary.state == Phase::Pending && view.is_current {
        summary = summary.with(Phase::Running, String::new());
    }
    let is_told = summary.state != Phase::Pending;
    (view.plan.is_some() || view.refusal.is_some())
        .then(|| (view.name.clone(), is_told.then_some((summary, is_whole))))
}

fn has_news(told: &Summaries, now: &Summaries) -> bool {
    let is_new = |(rule, now): (&String, &Option<_>)| match (told.get(rule), now) {
        (Some(_), None) => false,
        (told, now) => told != Some(now),
    };
    told.len() != now.len() || now.iter().any(is_new)
}

impl Store {
    async fn resumptions(&self, archive: &Archive) -> Vec<Event> {
        let halted: Vec<_> =
            archive.plans.iter().filter(|plan| plan.progress.halt.is_some() && !plan.is_shelved).collect();
        if halted.is_empty() {
            return Vec::new();
        }
        let entries = self.read(self.name.name()).await.ok().flatten().unwrap_or_default();
        let asked = halted.into_iter().filter_map(|plan| {
            let halt = layout::read(&entries, &self.stem(&plan.newest.name), RESUME)?;
            Some(Event::Resumed { rule: plan.newest.name.clone(), halt })
        });
        asked.collect()
    }
}
