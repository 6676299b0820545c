//! What `/metrics` serves. Label values come from rule files and from fixed lists, never from a parent.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::counts::PARENT_STATES;
use super::status::{Cause, RunState, Status};
use crate::cluster::ApiStats;
use crate::driver::{Action, Change, Report};
use crate::rule::{Rule, StepId};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const BUCKETS: [f64; 11] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    passes: Family<Labels<2>, Counter>,
    pass_duration: Family<Labels<1>, Histogram>,
    step_errors: Family<Labels<3>, Counter>,
    step_duration: Family<Labels<2>, Histogram>,
    writes: Family<Labels<3>, Counter>,
    calls: Family<Labels<3>, Counter>,
    reloads: Family<Labels<2>, Counter>,
    fights: Family<Labels<1>, Counter>,
    registry: Registry,
}

#[derive(Clone, Copy)]
pub enum Reload {
    Applied,
    /// It loads, but is not safe to run.
    Refused,
    /// It does not load.
    Broken,
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels<N> {
    pairs.map(|(name, value)| (name, value.into()))
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(format!("krule_{name}"), help, metric.clone());
    metric
}

fn histograms<const N: usize>() -> Family<Labels<N>, Histogram> {
    Family::new_with_constructor(|| Histogram::new(BUCKETS))
}

fn gauges<const N: usize>() -> Family<Labels<N>, Gauge> {
    Family::default()
}

impl Metrics {
    pub fn new(api: &ApiStats) -> Self {
        let mut registry = Registry::default();
        api.register(&mut registry);
        let to = &mut registry;
        Self {
            passes: add(to, "passes", "Passes over a parent", Family::default()),
            pass_duration: add(to, "pass_duration_seconds", "How long a pass took", histograms()),
            step_errors: add(to, "step_errors", "Failures of a step", Family::default()),
            step_duration: add(
                to,
                "step_duration_seconds",
                "How long a step read, wrote or called",
                histograms(),
            ),
            writes: add(to, "writes", "Writes that succeeded", Family::default()),
            calls: add(to, "calls", "Calls made to the outside", Family::default()),
            reloads: add(to, "reloads", "Edits to a rule's file", Family::default()),
            fights: add(
                to,
                "fights",
                "Writes slowed down because another writer undoes them",
                Family::default(),
            ),
            registry,
        }
    }

    /// Starts at zero the counters that alerts watch, since a series that is born at 1 shows no increase.
    pub fn introduce(&self, rule: &str) {
        for result in ["ok", "error", "conflict"] {
            self.passes.get_or_create(&labels([("rule", rule), ("result", result)])).inc_by(0);
        }
        for result in [Reload::Applied, Reload::Refused, Reload::Broken] {
            self.reload_counter(rule, result);
        }
        self.fights.get_or_create(&labels([("rule", rule)])).inc_by(0);
    }

    pub fn reload(&self, rule: &str, result: Reload) {
        self.reload_counter(rule, result).inc();
    }

    fn reload_counter(&self, rule: &str, result: Reload) -> Counter {
        let result = match result {
            Reload::Applied => "applied",
            Reload::Refused => "refused",
            Reload::Broken => "broken",
        };
        self.reloads.get_or_create_owned(&labels([("rule", rule), ("result", result)]))
    }

    pub fn fight(&self, rule: &str) {
        self.fights.get_or_create(&labels([("rule", rule)])).inc();
    }

    /// Counts a pass that ended with no report.
    pub fn defect(&self, rule: &str) {
        self.passes.get_or_create(&labels([("rule", rule), ("result", "error")])).inc();
    }

    /// `calls` has the step of each call made, and whether it succeeded.
    pub fn pass(&self, rule: &Rule, report: &Report, calls: &[(StepId, bool)], took: Duration) {
        let (name, verdict) = (("rule", rule.name.as_str()), &report.verdict);
        let step = |at: StepId| ("step", rule.steps[at].id.as_str());
        let result = match (verdict.failures.is_empty(), verdict.stale) {
            (false, _) => "error",
            (true, true) => "conflict",
            (true, false) => "ok",
        };
        self.passes.get_or_create(&labels([name, ("result", result)])).inc();
        self.pass_duration.get_or_create(&labels([name])).observe(took.as_secs_f64());
        for failure in &verdict.failures {
            let labels = labels([name, ("step", &failure.step), ("verb", failure.verb.as_str())]);
            self.step_errors.get_or_create(&labels).inc();
        }
        for (&at, timing) in &report.timings {
            self.step_duration.get_or_create(&labels([name, step(at)])).observe(timing.busy.as_secs_f64());
        }
        for change in &report.changes {
            let step = change.step.map_or_else(|| ("step", part_behind(change, report)), step);
            let action = change.action.as_str().replace(' ', "_");
            self.writes.get_or_create(&labels([name, step, ("action", &action)])).inc();
        }
        for &(at, succeeded) in calls {
            let result = if succeeded { "ok" } else { "error" };
            self.calls.get_or_create(&labels([name, step(at), ("result", result)])).inc();
        }
    }

    /// Gauges are made anew for each scrape, so that they go when their rule does.
    pub fn render(&self, status: &Status) -> Result<String, std::fmt::Error> {
        let mut now = Registry::default();
        add(&mut now, "leader", "Whether this process may write", Gauge::<i64>::default())
            .set(status.is_leader.into());
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        add(&mut now, "tasks", "Watches, connections and passes under way", Gauge::<i64>::default())
            .set(tasks.try_into().unwrap_or(i64::MAX));
        add(&mut now, "build_info", "The version of krule", gauges())
            .get_or_create(&labels([("version", env!("CARGO_PKG_VERSION"))]))
            .set(1);
        let info = add(&mut now, "rule_info", "The version of the rule that runs", gauges());
        let current = add(&mut now, "rule_current", "Whether the file on disk is what runs", gauges());
        let running = add(&mut now, "rule_running", "Whether the rule keeps all its watches", gauges());
        let states = add(&mut now, "rule_state", "The state of the rule, once for each cause", gauges());
        let depth = add(&mut now, "queue_depth", "Parents that wait for a pass", gauges());
        let parents = add(&mut now, "parents", "Parents, by the outcome of their last pass", gauges());
        let held =
            add(&mut now, "held_children", "Children that the guard keeps from being destroyed", gauges());
        let halted = add(&mut now, "rollout_halted", "Whether a regression has halted a roll-out", gauges());
        let behind =
            add(&mut now, "rollout_remaining_parents", "Parents that a roll-out has yet to reach", gauges());
        for reading in &status.rules {
            let rule = ("rule", reading.name.as_str());
            if let Some(version) = &reading.version {
                info.get_or_create(&labels([rule, ("version", version)])).set(1);
            }
            current.get_or_create(&labels([rule])).set(reading.is_current.into());
            running.get_or_create(&labels([rule])).set((reading.state == RunState::Running).into());
            let no_cause = reading.causes.is_empty().then(Cause::default);
            for Cause { kind, reason } in reading.causes.iter().chain(&no_cause) {
                let state = ("state", reading.state.into());
                states.get_or_create(&labels([rule, state, ("kind", kind), ("reason", reason)])).set(1);
            }
            depth.get_or_create(&labels([rule])).set(reading.queue_depth.try_into().unwrap_or(i64::MAX));
            held.get_or_create(&labels([rule])).set(reading.held);
            let rollout = reading.rollout.as_ref();
            halted
                .get_or_create(&labels([rule]))
                .set(rollout.is_some_and(|rollout| rollout.is_halted).into());
            let remaining = rollout.map_or(0, |rollout| rollout.parents - rollout.moved);
            behind.get_or_create(&labels([rule])).set(remaining.try_into().unwrap_or(i64::MAX));
            for (state, count) in PARENT_STATES.into_iter().zip(reading.parents) {
                parents.get_or_create(&labels([rule, ("state", state)])).set(count);
            }
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode_registry(&mut text, &self.registry)?;
        prometheus_client::encoding::text::encode(&mut text, &now)?;
        Ok(text)
    }
}

/// The key of the rule behind a write that no step asked for.
fn part_behind(change: &Change, report: &Report) -> &'static str {
    match change.action {
        Action::WroteStatus => "status",
        Action::Deleted | Action::Released if !report.parent.is_deleting() => "retired",
        _ => "finalizer",
    }
}
