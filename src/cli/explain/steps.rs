//! One pass as a tree: each step, and under it the vars and lookups that stand in its way.

use std::collections::{BTreeMap, BTreeSet};

use anstyle::Style;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::cli::live::Inspection;
use crate::cli::terminal::{BAD, BOLD, DIM, GOOD, WARY, branches, one_line, paint};
use crate::driver::{Action, Change, Report};
use crate::plan::{Element, Failure, State, StepOutcome};
use crate::rule::{Rule, Section, StepId};
use crate::telemetry::failures::StepError;

/// In the text, longer values are cut, and further elements that need no attention are only counted.
const LONGEST_VALUE: usize = 120;
const MOST_QUIET_ELEMENTS: usize = 5;

#[derive(Serialize)]
pub struct Explanation {
    rule: String,
    version: String,
    parent: String,
    verdict: &'static str,
    /// These are the errors of the controller's last pass, as it has recorded them.
    #[serde(rename = "controllerErrors")]
    controller_errors: Vec<StepError>,
    /// What belongs to no step.
    notes: Vec<String>,
    steps: Vec<Node>,
}

#[derive(Serialize)]
struct Node {
    step: String,
    #[serde(serialize_with = "state_name")]
    state: State,
    elements: Vec<Run>,
    causes: Vec<Node>,
}

#[derive(Serialize)]
struct Run {
    #[serde(serialize_with = "state_name")]
    state: State,
    object: Option<String>,
    /// What the cluster still lacks of this pass, as in `created`.
    pending: Option<&'static str>,
    why: Option<String>,
    error: Option<String>,
    saw: Vec<Sight>,
}

#[derive(Serialize)]
struct Sight {
    path: String,
    /// Absent if the path found nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

fn state_name<S: Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(state.as_str())
}

struct Builder<'a> {
    rule: &'a Rule,
    report: &'a Report,
    outcomes: BTreeMap<StepId, &'a StepOutcome>,
    shown: BTreeSet<StepId>,
}

impl Builder<'_> {
    fn node(&mut self, outcome: &StepOutcome) -> Node {
        let step = &self.rule.steps[outcome.step];
        let mut causes = Vec::new();
        for at in self.rule.dependencies(step).into_iter().filter(|_| outcome.state.is_waiting()) {
            let cause = self.outcomes.get(&at).copied().filter(|cause| cause.state.is_waiting());
            if let Some(cause) =
                cause.filter(|_| self.rule.steps[at].section.is_lazy() && self.shown.insert(at))
            {
                causes.push(self.node(cause));
            }
        }
        let elements = outcome.elements.iter().map(|element| self.run(element)).collect();
        Node { step: step.id.clone(), state: outcome.state, elements, causes }
    }

    fn run(&self, element: &Element) -> Run {
        let secrets = &self.report.verdict.secrets;
        let mut changes = self.report.changes.iter().filter(|change| is_real(change));
        let see = |(path, value): &(String, Option<Value>)| {
            let mut value = value.clone();
            value.iter_mut().for_each(|value| secrets.mask_value(value));
            Sight { path: path.clone(), value }
        };
        Run {
            state: element.state,
            object: element.key.as_ref().map(|key| secrets.mask(&key.to_string())),
            pending: changes
                .rfind(|change| Some(&change.key) == element.key.as_ref())
                .map(|change| change.action.as_str()),
            why: Some(secrets.mask(&element.why)).filter(|why| !why.is_empty()),
            error: element.failure.as_ref().map(Failure::without_step),
            saw: element.saw.iter().map(see).collect(),
        }
    }
}

impl Explanation {
    pub fn of(inspection: &Inspection, is_live: bool) -> Self {
        let Inspection { rule, report, failed, .. } = inspection;
        let verdict = &report.verdict;
        let outcomes = verdict.steps.iter().map(|outcome| (outcome.step, outcome)).collect();
        let mut builder = Builder { rule, report, outcomes, shown: BTreeSet::new() };
        let in_section =
            |section| verdict.steps.iter().filter(move |step| rule.steps[step.step].section == section);
        let eager = verdict.steps.iter().filter(|outcome| !rule.steps[outcome.step].section.is_lazy());
        let mut steps: Vec<Node> = eager.map(|outcome| builder.node(outcome)).collect();
        let troubled_vars = in_section(Section::Vars).filter(|outcome| outcome.state == State::Failed);
        for outcome in in_section(Section::Lookups).chain(troubled_vars) {
            if builder.shown.insert(outcome.step) {
                steps.push(builder.node(outcome));
            }
        }
        let (word, mut notes) = inspection.in_words();
        let elements = || verdict.steps.iter().flat_map(|outcome| &outcome.elements);
        let is_shown = |failure: &Failure| {
            rule.steps.iter().any(|step| step.id == failure.step)
                && (!failure.needs_attention()
                    || elements().any(|element| element.failure.as_ref() == Some(failure)))
        };
        notes.extend(verdict.failures.iter().filter(|failure| !is_shown(failure)).map(ToString::to_string));
        notes.extend(verdict.warnings.iter().map(|warning| warning.message.clone()));
        if is_live && failed.is_none() && report.changes.iter().any(is_real) {
            notes.push("the cluster does not yet have all that this version of the rule wants".into());
        }
        notes.extend(inspection.notes.iter().chain(&inspection.caveats).cloned());
        Self {
            rule: rule.name.clone(),
            version: rule.text_version.clone(),
            parent: report.parent.key().to_string(),
            verdict: word,
            controller_errors: failed.iter().flat_map(|failed| failed.errors.clone()).collect(),
            notes,
            steps,
        }
    }

    pub fn to_text(&self) -> String {
        let style = if self.verdict == "ready" { GOOD } else { WARY };
        let (parent, verdict) = (paint(BOLD, &self.parent), paint(style.bold(), self.verdict));
        let mut text =
            format!("{parent} is {verdict} {}\n", paint(DIM, format_args!("(rule {})", self.rule)));
        draw(&self.steps, "", &mut text);
        text.extend(self.notes.iter().map(|note| format!("{}\n", one_line(note))));
        text
    }
}

/// The server may answer a write with what it holds already.
fn is_real(change: &Change) -> bool {
    let [before, after] =
        [&change.before, &change.after].map(|side| side.as_ref().map(|object| object.value()));
    ![Action::Marked, Action::Held].contains(&change.action) && before != after
}

fn label(state: State) -> String {
    let style: Style = match state {
        State::Ready => GOOD,
        State::Skipped | State::Idle => DIM,
        State::Unready | State::Blocked => WARY,
        State::Failed => BAD,
    };
    paint(style, state.as_str())
}

fn draw(nodes: &[Node], indent: &str, text: &mut String) {
    for (node, branch, trunk) in branches(nodes) {
        let indent_below = format!("{indent}{trunk} ");
        let mut lines = match node.elements.as_slice() {
            [only] if only.state == node.state => describe(only),
            elements => [label(node.state)].into_iter().chain(describe_each(elements)).collect(),
        }
        .into_iter();
        *text += &format!("{indent}{branch} {}: {}\n", node.step, lines.next().unwrap_or_default());
        text.extend(lines.map(|line| format!("{indent_below}  {line}\n")));
        draw(&node.causes, &indent_below, text);
    }
}

fn describe_each(elements: &[Run]) -> Vec<String> {
    let (mut lines, mut quiet) = (Vec::new(), 0);
    for (at, run) in elements.iter().enumerate() {
        quiet += usize::from(!run.state.is_waiting());
        if run.state.is_waiting() || quiet <= MOST_QUIET_ELEMENTS {
            let indents = [format!("[{at}] ")].into_iter().chain(std::iter::repeat("    ".into()));
            lines.extend(indents.zip(describe(run)).map(|(indent, line)| indent + &line));
        }
    }
    let more = quiet.checked_sub(MOST_QUIET_ELEMENTS).filter(|more| *more > 0);
    lines.extend(more.map(|more| paint(DIM, format_args!("and {more} more that wait for nothing"))));
    lines
}

/// The state comes first.
fn describe(run: &Run) -> Vec<String> {
    let mut head = label(run.state);
    head.extend(run.object.iter().map(|object| format!(", {object}")));
    head.extend(run.pending.map(|action| paint(WARY, format_args!(" (yet to be {action})"))));
    let saw = run.saw.iter().map(|Sight { path, value }| {
        let Some(value) = value else { return paint(DIM, format_args!("  {path} is missing")) };
        let value = value.to_string();
        let kept = &value[..value.floor_char_boundary(LONGEST_VALUE)];
        paint(DIM, format_args!("  {path} is {kept}{}", if kept.len() < value.len() { "…" } else { "" }))
    });
    [head].into_iter().chain(run.error.iter().chain(&run.why).map(|text| one_line(text))).chain(saw).collect()
}
