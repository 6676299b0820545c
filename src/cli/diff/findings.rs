//! Gathers what passes would do, and groups like with like.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anstyle::Style;
use serde::Serialize;

use super::versions::{Versions, deletes_claims, restarts_pods};
use crate::cli::masking;
use crate::cli::terminal::{BAD, GOOD, WARY, counted, diff, one_line};
use crate::driver::{Action, Change, Report};
use crate::object::provenance::Provenance;
use crate::object::{Kind, Name, Object, ObjectKey};
use crate::plan::{Obstacle, Phase, Secrets, State, StepOutcome};
use crate::rule::Rule;
use crate::telemetry::failures::Failures;

/// In the order of the output, which ends with what most needs a second look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Category {
    /// The controller has a failure in the same step now.
    StillFail,
    Create,
    Adopt,
    Update,
    AddFinalizer,
    WriteStatus,
    RemoveFinalizer,
    Release,
    /// The step has been edited, and the user may not read what it reads or writes.
    Unseen,
    Recreate,
    Delete,
    Hold,
    Fail,
}

impl Category {
    fn of(change: &Change) -> Option<Self> {
        let is_child = |object: &Option<Arc<Object>>| object.as_deref().and_then(Provenance::of).is_some();
        let is_new = |before: &Arc<Object>| before.rule().is_none() && !is_child(&change.before);
        Some(match change.action {
            Action::Marked | Action::Updated
                if change.before.as_ref().is_some_and(is_new) && is_child(&change.after) =>
            {
                Self::Adopt
            }
            Action::Marked | Action::Held => return None,
            Action::Created => Self::Create,
            Action::Updated | Action::Repaired => Self::Update,
            Action::Recreated => Self::Recreate,
            Action::Deleted => Self::Delete,
            Action::Released => Self::Release,
            Action::AddedFinalizer => Self::AddFinalizer,
            Action::RemovedFinalizer => Self::RemoveFinalizer,
            Action::WroteStatus => Self::WriteStatus,
        })
    }

    /// Its heading, what follows its count in the summary, and its colour.
    pub fn wording(self) -> (&'static str, &'static str, Style) {
        match self {
            Self::StillFail => ("! still fail on", "failing already", WARY),
            Self::Create => ("+ create", "to create", GOOD),
            Self::Adopt => ("~ adopt", "to adopt", WARY),
            Self::Update => ("~ update", "to update", WARY),
            Self::AddFinalizer => ("~ add a finalizer to", "to get a finalizer", WARY),
            Self::WriteStatus => ("~ write the status of", "with a new status", WARY),
            Self::RemoveFinalizer => ("~ finish deleting", "to finish deleting", WARY),
            Self::Release => ("- release", "to release", WARY),
            Self::Unseen => ("? UNSEEN edit for", "with an edit that cannot be seen", BAD),
            Self::Recreate => ("± RECREATE", "to recreate", BAD),
            Self::Delete => ("- DELETE", "to delete", BAD),
            Self::Hold => ("! HOLD", "held", BAD),
            Self::Fail => ("! FAIL on", "failing", BAD),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Likeness {
    #[serde(rename = "action")]
    pub category: Category,
    pub rule: String,
    pub step: String,
    pub kind: String,
    pub restarts_pods: bool,
    pub deletes_claims: bool,
    /// What changes, with the parent's own names taken out.
    #[serde(skip)]
    pattern: String,
}

impl Likeness {
    fn plain(category: Category, rule: &Rule, step: &str, kind: &Kind, pattern: String) -> Self {
        let (rule, step, kind) = (rule.name.clone(), step.into(), kind.name().into());
        Self { category, rule, step, kind, restarts_pods: false, deletes_claims: false, pattern }
    }

    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        [self.restarts_pods.then_some("RESTARTS PODS"), self.deletes_claims.then_some("DELETES CLAIMS")]
            .into_iter()
            .flatten()
    }
}

pub struct Group {
    pub names: Vec<String>,
    /// The change to the first of them.
    pub sample: String,
}

#[derive(Default)]
pub struct Findings {
    show_secrets: bool,
    pub groups: BTreeMap<Likeness, Group>,
    /// Each parent of each rule, with whether it is affected.
    parents: HashMap<(String, Name), bool>,
    /// The first parent that would create or adopt each child.
    claimed: HashMap<ObjectKey, String>,
    /// What the output cannot show, and for how many parents.
    caveats: BTreeMap<String, usize>,
    /// The user lacks these permissions to read, by rule and step.
    pub denials: BTreeSet<[String; 3]>,
}

/// What is known of a pass besides its report.
pub struct Context<'a> {
    pub rule: &'a Rule,
    /// The cluster runs this version now.
    pub predecessor: Option<&'a Rule>,
    pub failures: Option<&'a Failures>,
    /// A denial is the user's, and would not be the engine's.
    pub is_guest: bool,
    /// The same edit creates or changes the CRDs of these kinds.
    pub pending: &'a [Kind],
    /// These versions may have patched a secret into some object.
    pub patching: &'a [Arc<Rule>],
}

impl Context<'_> {
    fn is_edited(&self, step: &str) -> bool {
        self.predecessor.is_none_or(|old| old.digests_of(step) != self.rule.digests_of(step))
    }

    fn dropped_patches(&self) -> impl Iterator<Item = &str> {
        let former = self.predecessor.into_iter().flat_map(Rule::patches).map(|(_, step, _)| &*step.id);
        former.filter(|id| self.rule.patches().all(|(_, step, _)| step.id != *id))
    }
}

impl Findings {
    pub fn new(show_secrets: bool) -> Self {
        Self { show_secrets, ..Self::default() }
    }

    pub fn parents(&self) -> usize {
        self.parents.len()
    }

    pub fn affected(&self) -> usize {
        self.parents.values().filter(|is_affected| **is_affected).count()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn add(&mut self, context: &Context, report: &Report) {
        let (rule, parent, verdict) = (context.rule, &report.parent, &report.verdict);
        if verdict.phase == Phase::Ignored && report.changes.is_empty() && verdict.holds.is_empty() {
            return;
        }
        let (early, failures): (Vec<_>, Vec<_>) =
            verdict.failures.iter().partition(|failure| failure.lacks_one_of(context.pending));
        for failure in &early {
            let caveat = format!(
                "rule {}: {} cannot be shown until this edit has made its CRD",
                rule.name, failure.step
            );
            *self.caveats.entry(caveat).or_default() += 1;
        }
        let (denied, failures): (Vec<_>, Vec<_>) =
            failures.into_iter().partition(|failure| context.is_guest && failure.denial().is_some());
        let denials =
            denied.iter().map(|failure| [&rule.name, &failure.step, failure.denial().unwrap_or_default()]);
        self.denials.extend(denials.map(|denial| denial.map(String::from)));
        let mut is_affected = !failures.is_empty();
        let edited = denied.iter().filter(|failure| context.is_edited(&failure.step));
        // A dropped patch is taken back only once the other patches have run.
        let stuck = denied.iter().find(|failure| rule.patches().any(|(_, step, _)| step.id == failure.step));
        let dropped =
            stuck.into_iter().flat_map(|failure| context.dropped_patches().map(move |step| (step, failure)));
        for (step, failure) in edited.map(|failure| (&*failure.step, failure)).chain(dropped) {
            let likeness = Likeness::plain(Category::Unseen, rule, step, &parent.kind(), String::new());
            let cause = || format!("    you {}\n", failure.denial().unwrap_or_default());
            self.join(likeness, parent.name().to_string(), cause);
            is_affected = true;
        }
        let secrets = masking::secrets_of(report, context.patching);
        // The status would tell of the user's denial, or lack what a call has returned.
        let is_blind = !denied.is_empty() || !early.is_empty() || verdict.steps.iter().any(has_withheld_call);
        for change in report.changes.iter().filter(|change| !is_blind || change.action != Action::WroteStatus)
        {
            is_affected |= self.add_change(context, report, change, &secrets);
        }
        let failed = context.failures.and_then(|failures| failures.of(parent));
        for (key, hold) in &verdict.holds {
            let likeness = Likeness::plain(Category::Hold, rule, "", &key.kind, hold.to_string());
            self.join(likeness, verdict.secrets.mask(key.name.as_str()), || format!("    {hold}\n"));
        }
        for failure in failures.into_iter().filter(|failure| !failure.is_hold()) {
            let is_old =
                failed.iter().flat_map(|failed| &failed.errors).any(|error| error.step == failure.step);
            let (category, pattern) = (
                if is_old { Category::StillFail } else { Category::Fail },
                generalise(&failure.message, parent),
            );
            let likeness = Likeness::plain(category, rule, &failure.step, &parent.kind(), pattern);
            self.join(likeness, parent.name().to_string(), || {
                format!("    {}\n", one_line(&failure.to_string()))
            });
        }
        *self.parents.entry((rule.name.clone(), parent.name())).or_default() |= is_affected;
        for caveat in caveats(rule, report) {
            *self.caveats.entry(format!("rule {}: {caveat}", rule.name)).or_default() += 1;
        }
    }

    /// Says whether there is anything to show of it.
    fn add_change(&mut self, context: &Context, report: &Report, change: &Change, secrets: &Secrets) -> bool {
        let rule = context.rule;
        let Some(category) = Category::of(change) else { return false };
        let step = change.step.map(|at| rule.steps[at].id.clone()).unwrap_or_default();
        if let Some(rival) =
            self.rival(category, change, || format!("{} of rule {}", report.parent.key(), rule.name))
        {
            let cause =
                format!("{} is also wanted by {rival}, and only one parent can control it", change.key);
            let likeness = Likeness::plain(Category::Fail, rule, &step, &report.parent.kind(), String::new());
            self.join(likeness, report.parent.name().to_string(), || {
                format!("    {}\n", secrets.mask(&cause))
            });
            return true;
        }
        let mut versions = Versions::of(rule, change);
        // The server may prune or respell a status back to what it holds.
        if category == Category::WriteStatus && versions.before == versions.after {
            return false;
        }
        if !self.show_secrets {
            let former = context
                .predecessor
                .and_then(|old| Some((old, old.steps.entries().find(|(_, it)| it.id == step)?.0)));
            versions.mask(secrets, change.step.map(|at| (rule, at)), former);
        }
        let likeness = Likeness {
            category,
            rule: rule.name.clone(),
            step,
            kind: change.key.kind.name().into(),
            restarts_pods: restarts_pods(change),
            deletes_claims: deletes_claims(change),
            pattern: generalise(&versions.differences(), &report.parent),
        };
        self.join(likeness, secrets.mask(change.key.name.as_str()), || {
            diff(&versions.before, &versions.after)
        });
        true
    }

    /// Notes that a parent would make an object its child, and returns any other that would. No dry run sees another's writes.
    fn rival(
        &mut self,
        category: Category,
        change: &Change,
        parent: impl FnOnce() -> String,
    ) -> Option<String> {
        let is_child = change.after.as_deref().is_some_and(|after| after.step().is_some());
        if !is_child || !matches!(category, Category::Create | Category::Adopt) {
            return None;
        }
        let parent = parent();
        let first = self.claimed.entry(change.key.clone()).or_insert_with(|| parent.clone());
        (*first != parent).then(|| first.clone())
    }

    fn join(&mut self, likeness: Likeness, name: String, sample: impl FnOnce() -> String) {
        let group =
            self.groups.entry(likeness).or_insert_with(|| Group { names: Vec::new(), sample: sample() });
        group.names.push(name);
    }

    fn count(&self, accept: impl Fn(&Likeness) -> bool) -> usize {
        self.groups.iter().filter(|(likeness, _)| accept(likeness)).map(|(_, group)| group.names.len()).sum()
    }

    /// Tells whether the edit would make some parent fail that does not fail now.
    pub fn has_new_failures(&self) -> bool {
        self.groups.keys().any(|likeness| likeness.category == Category::Fail)
    }

    /// Gives the count of each sort of change, in words and with its colour.
    pub fn totals(&self) -> Vec<(String, Style)> {
        let mut categories: Vec<Category> = self.groups.keys().map(|likeness| likeness.category).collect();
        categories.dedup();
        let total = |category: Category| {
            let (_, words, style) = category.wording();
            (format!("{} {words}", self.count(|likeness| likeness.category == category)), style)
        };
        let restarts = self.count(|likeness| likeness.restarts_pods);
        let restarts =
            (restarts > 0).then(|| (format!("pods restart in {}", counted(restarts, "workload")), BAD));
        categories.into_iter().map(total).chain(restarts).collect()
    }

    /// Each rule comes with whether the engine's preflight was run for it. For the others, the notes say what it would find.
    pub fn notes<'r>(&self, rules: impl Iterator<Item = (&'r Rule, bool)>) -> Vec<String> {
        let caveats = self
            .caveats
            .iter()
            .map(|(caveat, parents)| format!("{caveat} ({})", counted(*parents, "parent")));
        let refusals = rules.filter_map(|(rule, is_judged)| {
            let count = |category| self.count(|likeness| likeness.rule == rule.name && likeness.category == category);
            let (name, limit, held) = (&rule.name, rule.deletion_limit(), count(Category::Hold));
            let (count, recreated) = (count(Category::Delete) + held, count(Category::Recreate));
            if count > limit && !is_judged {
                return Some(format!("rule {name}: a reload that deletes {count} children is refused, since `maxReloadDeletions` is {limit}"));
            }
            if count + recreated > limit {
                return Some(format!("rule {name}: once an edit has deleted or recreated {limit} (`maxReloadDeletions`), the rest are held"));
            }
            (held > 0).then(|| {
                let warning = ". Where the rule is the cause, a reload is refused without a written `maxReloadDeletions`";
                format!("rule {name}: what is held goes with `krule approve {name}`{}", if is_judged { "" } else { warning })
            })
        });
        caveats.chain(refusals).collect()
    }
}

fn has_withheld_call(outcome: &StepOutcome) -> bool {
    outcome.elements.iter().any(|element| element.obstacle == Some(Obstacle::CallWithheld))
}

fn caveats(rule: &Rule, report: &Report) -> BTreeSet<String> {
    let (verdict, mut found) = (&report.verdict, BTreeSet::new());
    for outcome in verdict.steps.iter().filter(|outcome| outcome.state == State::Blocked) {
        let step = &rule.steps[outcome.step];
        if has_withheld_call(outcome) {
            found.insert(format!("{} is not `readOnly`, and was not made", step.id));
        } else if step.section.writes_its_value() && verdict.failures.is_empty() {
            found.insert(format!("{} is held, so its changes cannot be shown yet", step.id));
        }
    }
    found.extend(verdict.strays.iter().map(|(step, _)| {
        format!("the children of the removed step `{step}` stay; name it under `retired` to delete them")
    }));
    found.extend(
        (verdict.phase == Phase::Paused).then(|| "nothing is written while a parent is paused".into()),
    );
    found.extend(verdict.warnings.iter().map(|warning| generalise(&warning.message, &report.parent)));
    found.extend(verdict.stale.then(|| "objects kept changing, so some changes may be missing".into()));
    found
}

/// Takes the parent's UID, name and namespace out of a text, wherever they stand as whole words.
fn generalise(text: &str, parent: &Object) -> String {
    let name = parent.name();
    let mut words = [parent.uid(), name.name(), name.namespace()];
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    words.into_iter().filter(|word| !word.is_empty()).fold(text.to_owned(), |text, word| {
        let mut pieces = text.split(word);
        let mut general = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let is_inside =
                general.ends_with(char::is_alphanumeric) || piece.starts_with(char::is_alphanumeric);
            general.extend([if is_inside { word } else { "…" }, piece]);
        }
        general
    })
}
