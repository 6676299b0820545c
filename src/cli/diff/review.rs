//! All that `krule diff` has found out, before it is put into any format.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::findings::Findings;
use crate::cli::live::verdict::Verdict;
use crate::cli::terminal::{counted, diff};
use crate::lifecycle::Refusal;
use crate::lifecycle::crd::as_declared;
use crate::lifecycle::preview::Prediction;
use crate::object::rule_record::{Approval, RecordedOrder};
use crate::rollout::RolloutOrder;
use crate::rule::files::Problem;

#[derive(Default)]
pub struct Review {
    /// The files do not load, or do not fit the cluster's schemas. Nothing else has then been looked at.
    pub mistakes: Vec<Problem>,
    pub rules: Vec<RuleReview>,
    pub findings: Findings,
    pub notes: Vec<String>,
    /// Each of these says what could not be asked of the server, and why.
    pub unchecked: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleReview {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    pub running_version: Option<String>,
    pub offered_version: String,
    pub refusal: Option<Refused>,
    pub crd: Option<DefinitionChange>,
    /// There is none if the edit reaches every parent at once, or changes none.
    pub rollout: Option<RolloutOrder>,
    pub unapproved_orders: Vec<RecordedOrder>,
}

#[derive(Serialize)]
pub struct Refused {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Serialize)]
pub struct DefinitionChange {
    pub name: String,
    pub action: &'static str,
    #[serde(serialize_with = "super::json::plain_diff")]
    pub diff: String,
}

impl RuleReview {
    pub fn of(Verdict { rule, scope, prediction }: Verdict, unapproved_orders: Vec<RecordedOrder>) -> Self {
        let Prediction { predecessor, refusal, definition, order, .. } = prediction;
        let refused = |refusal: &Refusal| Refused { reason: refusal.reason(), message: refusal.to_string() };
        Self {
            name: rule.name.clone(),
            scope: scope.describe(),
            running_version: predecessor.map(|old| old.text_version.clone()),
            offered_version: rule.text_version.clone(),
            refusal: refusal.as_deref().map(refused),
            crd: definition.as_ref().and_then(DefinitionChange::of),
            rollout: order,
            unapproved_orders,
        }
    }

    /// It is the rule's name, with the engine's scope if that has one.
    pub fn title(&self) -> String {
        if self.scope.is_empty() { self.name.clone() } else { format!("{} ({})", self.name, self.scope) }
    }
}

impl DefinitionChange {
    fn of([live, wanted]: &[Value; 2]) -> Option<Self> {
        let shown = |crd: &Value| {
            let spec = &crd["spec"];
            as_declared(
                &json!({"names": spec["names"], "scope": spec["scope"], "versions": spec["versions"]}),
            )
        };
        let (action, before) = if live.is_null() { ("create", Value::Null) } else { ("update", shown(live)) };
        Some(Self {
            name: wanted["metadata"]["name"].as_str()?.into(),
            action,
            diff: diff(&before, &shown(wanted)),
        })
    }
}

impl Review {
    pub fn is_refused(&self) -> bool {
        !self.mistakes.is_empty() || self.rules.iter().any(|rule| rule.refusal.is_some())
    }

    /// Tells whether the engine would refuse the edit, or a parent would start to fail.
    pub fn has_errors(&self) -> bool {
        self.is_refused() || self.findings.has_new_failures()
    }

    /// An order that is approved for nothing changes what the rule does, although no object shows that yet.
    pub fn has_changes(&self) -> bool {
        let is_stopped = |order: &RecordedOrder| order.approved == Approval::Nothing;
        !self.findings.is_empty()
            || self
                .rules
                .iter()
                .any(|rule| rule.crd.is_some() || rule.unapproved_orders.iter().any(is_stopped))
    }

    /// Sums the changes up in a sentence, whose counts `paint` may colour. It has no text of any user.
    pub fn summary(&self, paint: impl Fn(anstyle::Style, String) -> String) -> Option<String> {
        let (findings, parents) = (&self.findings, counted(self.findings.parents(), "parent"));
        let crds =
            BTreeSet::from_iter(self.rules.iter().filter_map(|rule| Some(&rule.crd.as_ref()?.name))).len();
        let totals = findings.totals().into_iter().map(|(words, style)| paint(style, words));
        let totals =
            Vec::from_iter(totals.chain((crds > 0).then(|| format!("{} to write", counted(crds, "CRD")))));
        match totals.as_slice() {
            [] if self.is_refused() => None,
            [] if self.unchecked.is_empty() => {
                Some(paint(crate::cli::terminal::GOOD, format!("No changes for {parents}.")))
            }
            [] => Some(format!("No changes were found for {parents}, but not everything could be checked.")),
            _ => Some(format!("{} of {parents} affected: {}.", findings.affected(), totals.join(", "))),
        }
    }
}

/// Says in a sentence which parents go first. `list` words some names.
pub fn describe_rollout(
    RolloutOrder { first, unwatched, later, largest_batch }: &RolloutOrder,
    list: impl Fn(&[String]) -> String,
) -> String {
    let mut parts = Vec::from_iter((!first.is_empty()).then(|| format!("first {}", list(first))));
    parts.extend(
        (!unwatched.is_empty())
            .then(|| format!("at once, with nothing healthy to lose: {}", list(unwatched))),
    );
    parts.extend(
        (!later.is_empty()).then(|| format!("then {}, in batches of at most {largest_batch}", list(later))),
    );
    if parts.is_empty() { "it changes no parent".into() } else { parts.join("; ") }
}

/// Names the first `shown`, each as `quote` words it, and counts the rest.
pub fn list_names(names: &[String], shown: usize, quote: impl Fn(&str) -> String) -> String {
    let listed = Vec::from_iter(names.iter().take(shown).map(|name| quote(name))).join(", ");
    if names.len() > shown { format!("{listed} and {} more", names.len() - shown) } else { listed }
}
