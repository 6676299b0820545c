//! Gathers what passes would do, groups like with like, and words the result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anstyle::Style;

use super::versions::{Versions, deletes_claims, restarts_pods};
use crate::cli::terminal::{BAD, BOLD, DIM, GOOD, WARY, counted, diff, paint};
use crate::driver::{Action, Change, Report};
use crate::object::Object;
use crate::object::provenance::Provenance;
use crate::plan::{Obstacle, Phase, State};
use crate::rule::Rule;

/// How many objects of a group are named.
const EXAMPLES: usize = 3;

/// In the order of the output, which ends with what most needs a second look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    Create,
    Adopt,
    Update,
    AddFinalizer,
    WriteStatus,
    RemoveFinalizer,
    Release,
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
    fn wording(self) -> (&'static str, &'static str, Style) {
        match self {
            Self::Create => ("+ create", "to create", GOOD),
            Self::Adopt => ("~ adopt", "to adopt", WARY),
            Self::Update => ("~ update", "to update", WARY),
            Self::AddFinalizer => ("~ add a finalizer to", "to get a finalizer", WARY),
            Self::WriteStatus => ("~ write the status of", "with a new status", WARY),
            Self::RemoveFinalizer => ("~ finish deleting", "to finish deleting", WARY),
            Self::Release => ("- release", "to release", WARY),
            Self::Recreate => ("± RECREATE", "to recreate", BAD),
            Self::Delete => ("- DELETE", "to delete", BAD),
            Self::Hold => ("! HOLD", "held", BAD),
            Self::Fail => ("! FAIL on", "failing", BAD),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    category: Category,
    rule: String,
    step: String,
    kind: String,
    restarts_pods: bool,
    deletes_claims: bool,
    /// What changes, with the parent's own names taken out.
    pattern: String,
}

struct Group {
    names: Vec<String>,
    /// The change to the first of them.
    sample: String,
}

#[derive(Default)]
pub struct Findings {
    show_secrets: bool,
    groups: BTreeMap<Likeness, Group>,
    parents: usize,
    affected: usize,
    /// What the output cannot show, and for how many parents.
    caveats: BTreeMap<String, usize>,
}

impl Findings {
    pub fn new(show_secrets: bool) -> Self {
        Self { show_secrets, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn add(&mut self, rule: &Rule, report: &Report) {
        let (parent, verdict) = (&report.parent, &report.verdict);
        if verdict.phase == Phase::Ignored {
            return;
        }
        let mut is_affected = !verdict.failures.is_empty();
        for change in &report.changes {
            is_affected |= self.add_change(rule, report, change);
        }
        for (key, hold) in &verdict.holds {
            let likeness = Likeness {
                category: Category::Hold,
                rule: rule.name.clone(),
                step: String::new(),
                kind: key.kind.name().into(),
                restarts_pods: false,
                deletes_claims: false,
                pattern: hold.to_string(),
            };
            self.join(likeness, verdict.secrets.mask(key.name.as_str()), || format!("    {hold}\n"));
        }
        for failure in verdict.failures.iter().filter(|failure| !failure.is_hold()) {
            let likeness = Likeness {
                category: Category::Fail,
                rule: rule.name.clone(),
                step: failure.step.clone(),
                kind: parent.kind().name().into(),
                restarts_pods: false,
                deletes_claims: false,
                pattern: generalise(&failure.message, parent),
            };
            self.join(likeness, parent.name().to_string(), || format!("    {failure}\n"));
        }
        self.parents += 1;
        self.affected += usize::from(is_affected);
        for caveat in caveats(rule, report) {
            *self.caveats.entry(format!("rule {}: {caveat}", rule.name)).or_default() += 1;
        }
    }

    /// Says whether there is anything to show of it.
    fn add_change(&mut self, rule: &Rule, report: &Report, change: &Change) -> bool {
        let Some(category) = Category::of(change) else { return false };
        let (mut versions, secrets) = (Versions::of(rule, change), &report.verdict.secrets);
        // The server may prune or respell a status back to what it holds.
        if category == Category::WriteStatus && versions.before == versions.after {
            return false;
        }
        if !self.show_secrets {
            versions.mask(secrets);
        }
        let likeness = Likeness {
            category,
            rule: rule.name.clone(),
            step: change.step.map(|at| rule.steps[at].id.clone()).unwrap_or_default(),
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

    fn join(&mut self, likeness: Likeness, name: String, sample: impl FnOnce() -> String) {
        let group =
            self.groups.entry(likeness).or_insert_with(|| Group { names: Vec::new(), sample: sample() });
        group.names.push(name);
    }

    fn count(&self, accept: impl Fn(&Likeness) -> bool) -> usize {
        self.groups.iter().filter(|(likeness, _)| accept(likeness)).map(|(_, group)| group.names.len()).sum()
    }

    pub fn render(&self, name_all: bool) -> String {
        let groups = self.groups.iter().map(|(likeness, group)| render_group(likeness, group, name_all));
        format!("{}{}\n", groups.collect::<String>(), self.summary())
    }

    fn summary(&self) -> String {
        let parents = counted(self.parents, "parent");
        if self.is_empty() {
            return paint(GOOD, format_args!("No changes for {parents}."));
        }
        let mut categories: Vec<Category> = self.groups.keys().map(|likeness| likeness.category).collect();
        categories.dedup();
        let total = |category: Category| {
            let (_, words, style) = category.wording();
            paint(style, format_args!("{} {words}", self.count(|likeness| likeness.category == category)))
        };
        let mut parts: Vec<String> = categories.into_iter().map(total).collect();
        let restarts = self.count(|likeness| likeness.restarts_pods);
        if restarts > 0 {
            parts.push(paint(BAD, format_args!("pods restart in {}", counted(restarts, "workload"))));
        }
        format!("{} of {parents} affected: {}.", self.affected, parts.join(", "))
    }

    pub fn notes(&self, rules: &[Arc<Rule>]) -> Vec<String> {
        let caveats = self
            .caveats
            .iter()
            .map(|(caveat, parents)| format!("{caveat} ({})", counted(*parents, "parent")));
        let refusals = rules.iter().filter_map(|rule| {
            let count = |category| self.count(|likeness| likeness.rule == rule.name && likeness.category == category);
            let (name, limit, held) = (&rule.name, rule.deletion_limit(), count(Category::Hold));
            let (count, recreated) = (count(Category::Delete) + held, count(Category::Recreate));
            if count > limit {
                return Some(format!("rule {name}: a reload that deletes {count} children is refused, since `maxReloadDeletions` is {limit}"));
            }
            if count + recreated > limit {
                return Some(format!("rule {name}: once an edit has deleted or recreated {limit} (`maxReloadDeletions`), the rest are held"));
            }
            (held > 0).then(|| {
                format!("rule {name}: what is held goes with `krule approve {name}`. Where the rule is the cause, a reload is refused without a written `maxReloadDeletions`")
            })
        });
        caveats.chain(refusals).collect()
    }
}

fn render_group(likeness: &Likeness, Group { names, sample }: &Group, name_all: bool) -> String {
    let Likeness { category, rule, step, kind, restarts_pods, deletes_claims, .. } = likeness;
    let (heading, _, style) = category.wording();
    let subject = match names.as_slice() {
        [only] => format!("{kind} {only}"),
        _ => format!("{} × {kind}", names.len()),
    };
    let origin = if step.is_empty() { format!("({rule})") } else { format!("({rule}, {step})") };
    let warnings = [restarts_pods.then_some("  RESTARTS PODS"), deletes_claims.then_some("  DELETES CLAIMS")];
    let warning: String = warnings.into_iter().flatten().map(|text| paint(BAD.bold(), text)).collect();
    let mut text = format!(
        "{} {} {}{warning}\n",
        paint(style.bold(), heading),
        paint(BOLD, subject),
        paint(DIM, origin)
    );
    if names.len() > 1 {
        let shown = if name_all { names.len() } else { EXAMPLES };
        text.extend(names.iter().take(shown).map(|name| format!("  {name}\n")));
        if names.len() > shown {
            text += &format!("  and {} more\n", names.len() - shown);
        }
    }
    format!("{text}{sample}\n")
}

fn caveats(rule: &Rule, report: &Report) -> BTreeSet<String> {
    let (verdict, mut found) = (&report.verdict, BTreeSet::new());
    for outcome in verdict.steps.iter().filter(|outcome| outcome.state == State::Blocked) {
        let step = &rule.steps[outcome.step];
        if outcome.elements.iter().any(|element| element.obstacle == Some(Obstacle::CallWithheld)) {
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
