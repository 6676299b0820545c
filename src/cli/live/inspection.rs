//! How one parent is doing under one rule.

use std::sync::Arc;

use crate::driver::Report;
use crate::object::tracking::PAUSED_ANNOTATION;
use crate::plan::Phase;
use crate::rule::{Constants, Rule};
use crate::telemetry::failures::FailedPass;

pub struct Inspection {
    pub rule: Arc<Rule>,
    pub report: Report,
    pub outcome: Outcome,
    /// This is what the controller's last pass has failed on.
    pub failed: Option<FailedPass>,
    /// The user may not read what these steps need.
    pub denied: Vec<String>,
    /// These are about the rule or its engine, and so the same for many parents.
    pub caveats: Vec<String>,
    pub notes: Vec<String>,
}

/// How a parent is doing that the rule reconciles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Ready,
    /// Some steps could not be tried. The controller has no error in them, and nothing else is wrong.
    ProbablyReady,
    /// Some steps could not be tried, and the controller's errors are not known.
    Undecided,
    NotReady,
}

impl Inspection {
    /// Takes a pass as the whole truth.
    pub fn of(rule: Arc<Rule>, report: Report) -> Self {
        let outcome = if report.is_ready() { Outcome::Ready } else { Outcome::NotReady };
        Self {
            rule,
            report,
            outcome,
            failed: None,
            denied: Vec::new(),
            caveats: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Returns what the parent is, as in `paused`, and what belongs to that and to no step.
    pub fn in_words(&self) -> (&'static str, Vec<String>) {
        let Self { rule, report, .. } = self;
        match &report.verdict.phase {
            Phase::Ignored => ("ignored", vec![why_ignored(rule, report)]),
            Phase::Paused
                if let Some(test) = &rule.parent.pause_when
                    && report.parent.annotation(PAUSED_ANNOTATION).is_none() =>
            {
                ("paused", vec![format!("`parent.pauseWhen` holds, or cannot be evaluated: {}", test.text())])
            }
            Phase::Paused => ("paused", vec!["remove the annotation krule.dev/paused to go on".into()]),
            Phase::Finalizing(reasons) => {
                ("being deleted", reasons.iter().map(|why| format!("held: {why}")).collect())
            }
            Phase::NamespaceTerminating => ("being deleted", vec!["its namespace is terminating".into()]),
            Phase::Released if !report.parent.is_deleting() => {
                ("no longer matched", vec!["its children and patches go".into()])
            }
            Phase::Released => ("being deleted", vec!["nothing holds it".into()]),
            Phase::Reconciled => match self.outcome {
                Outcome::Ready => ("ready", Vec::new()),
                Outcome::ProbablyReady => ("probably ready", Vec::new()),
                Outcome::Undecided => (
                    "undecided",
                    vec!["some steps cannot be tried here, and the controller's errors are not known".into()],
                ),
                Outcome::NotReady => ("not ready", Vec::new()),
            },
        }
    }
}

fn why_ignored(rule: &Rule, report: &Report) -> String {
    let (parent, wanted) = (&report.parent, &rule.parent);
    let scope = Constants::new(&rule.params, parent.value());
    match &wanted.when {
        _ if !wanted.selector.matches(|key| parent.label(key)) => {
            format!("its labels do not match `parent.selector`: {}", wanted.selector)
        }
        Some(when) if !when.eval(&scope).unwrap_or(false) => {
            format!("`parent.when` does not hold: {}", when.text())
        }
        _ => "it is being deleted, and does not hold this rule's finalizer".into(),
    }
}
