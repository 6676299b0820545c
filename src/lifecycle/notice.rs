//! What the log and the metrics say about the life of a rule.

use std::sync::Arc;

use tracing::{error, info};

use super::refusal::Refusal;
use super::summary::Rollout;
use crate::object::tracking;
use crate::rollout::Plan;
use crate::rule::Rule;
use crate::rule::files::Problem;
use crate::telemetry::metrics::{Metrics, Reload};

pub enum Notice {
    Mistake(Problem),
    /// The file of this rule does not load, for a new reason.
    Broken(String),
    /// This version stays, because its file has stopped loading.
    Kept(Arc<Rule>),
    /// It is not repeated for a retry that finds the same.
    Refused {
        rule: Arc<Rule>,
        refusal: Arc<Refusal>,
        is_first: bool,
    },
    /// This saved version runs, because its file is broken or refused.
    FellBack(Arc<Rule>),
    Started {
        rule: Arc<Rule>,
        is_reload: bool,
    },
    /// A roll-out has gone from the first plan to the second.
    Paced(Arc<Plan>, Arc<Plan>),
    /// `heir` is the rule that has this one's name among its former names.
    Removed {
        rule: Arc<Rule>,
        heir: Option<String>,
    },
}

impl Notice {
    pub fn give(self, metrics: &Metrics) {
        match self {
            Self::Mistake(problem) => error!(error = problem.render(false), "rule file has a mistake"),
            Self::Broken(name) => metrics.reload(&name, Reload::Broken),
            Self::Kept(rule) => {
                info!(rule = rule.name, version = rule.text_version, "keeping the last good version")
            }
            Self::Refused { rule, refusal, is_first } => {
                if is_first {
                    metrics.reload(&rule.name, Reload::Refused);
                }
                error!(
                    rule = rule.name,
                    version = rule.text_version,
                    error = refusal.to_string(),
                    "rule refused"
                );
            }
            Self::FellBack(rule) => {
                info!(rule = rule.name, version = rule.text_version, "running the saved version")
            }
            Self::Started { rule, is_reload } => {
                metrics.introduce(&rule.name);
                if is_reload {
                    metrics.reload(&rule.name, Reload::Applied);
                }
                let message = if is_reload { "rule reloaded" } else { "rule loaded" };
                info!(rule = rule.name, version = rule.text_version, file = rule.source.name, "{message}");
            }
            Self::Paced(before, plan) => {
                let (rule, version) = (&plan.newest.name, &plan.newest.text_version);
                match Rollout::of(&plan) {
                    None => info!(rule, version, "roll-out complete"),
                    Some(now) if now.halt.is_some() => {
                        error!(rule, version, error = now.describe(rule), "roll-out halted")
                    }
                    Some(_)
                        if before.progress.halt.is_some()
                            && before.progress.attempt == plan.progress.attempt =>
                    {
                        info!(rule, version, "roll-out resumed")
                    }
                    Some(now) => info!(rule, version, progress = now.describe(rule), "rolling out"),
                }
            }
            Self::Removed { rule, heir: Some(heir) } => info!(rule = rule.name, to = heir, "rule renamed"),
            Self::Removed { rule, heir: None } => {
                let finalizer = if rule.always_finalizes() {
                    rule.finalizer_name()
                } else {
                    tracking::finalizer(&rule.name)
                };
                let note = format!(
                    "its children stay; `krule release {}` frees parents that still hold the finalizer {finalizer}",
                    rule.name
                );
                info!(rule = rule.name, note, "rule removed");
            }
        }
    }
}
