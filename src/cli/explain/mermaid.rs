//! Draws a rule as a Mermaid flowchart.

use std::collections::BTreeSet;

use crate::plan::{State, StepOutcome};
use crate::rule::{ConditionCase, Rule, Section, StepId};

const COLOURS: [(State, &str); 6] = [
    (State::Ready, "#c8e6c9"),
    (State::Unready, "#fff3b0"),
    (State::Blocked, "#ffe0b2"),
    (State::Failed, "#ffcdd2"),
    (State::Skipped, "#eeeeee"),
    (State::Idle, "#eeeeee"),
];

/// Vars are left out: an arrow goes from what a var reads to the var's reader. Steps with an outcome are coloured.
pub fn draw(rule: &Rule, outcomes: &[StepOutcome]) -> String {
    let mut lines = vec![format!("parent([\"{}\"])", rule.parent.kind.name())];
    let drawn = || rule.steps.entries().filter(|(_, step)| step.section != Section::Vars);
    for (at, step) in drawn() {
        let (open, close) = match step.section {
            Section::Lookups => ("[(", ")]"),
            Section::Checks => ("{{", "}}"),
            Section::Calls => ("[/", "/]"),
            Section::Patches | Section::Deletes => (">", "]"),
            Section::Vars | Section::Children => ("[", "]"),
        };
        let state = outcomes.iter().find(|outcome| outcome.step == at).map(|outcome| outcome.state.as_str());
        let each = if step.each.is_some() { "each " } else { "" };
        let kind = step.kind().map(|kind| format!("{each}{}", kind.name()));
        let label =
            [Some(step.id.as_str()), kind.as_deref(), state].into_iter().flatten().collect::<Vec<_>>();
        let class = state.map(|state| format!(":::{state}")).unwrap_or_default();
        lines.push(format!("{}{open}\"{}\"{close}{class}", node(at), label.join("<br>")));
    }
    for (at, step) in drawn() {
        let direct = past_vars(rule, rule.dependencies(step));
        // A guard that already holds back an earlier step would only add a second arrow.
        let inherited: BTreeSet<StepId> = ancestors(rule, direct.clone(), |_| true)
            .iter()
            .flat_map(|&at| rule.steps[at].guards.clone())
            .collect();
        let needs: Vec<StepId> = direct.difference(&inherited).copied().collect();
        if needs.is_empty() {
            lines.push(format!("parent --> {}", node(at)));
        }
        for from in needs {
            let arrow =
                if step.guards.contains(&from) || step.after.contains(&from) { "-.->" } else { "-->" };
            lines.push(format!("{} {arrow} {}", node(from), node(at)));
        }
    }
    if let Some(status) = &rule.status {
        let fields = status.fields.values().flat_map(|tree| tree.reads());
        let paths = fields.chain(rule.cases().flat_map(|case| ConditionCase::all_reads(case).paths));
        lines.push("status([\"status\"])".into());
        let sources = past_vars(rule, paths.filter_map(|path| rule.step_of(path)).collect());
        if sources.is_empty() {
            lines.push("parent --> status".into());
        }
        lines.extend(sources.iter().map(|&from| format!("{} --> status", node(from))));
    }
    let used = COLOURS.iter().filter(|(state, _)| outcomes.iter().any(|outcome| outcome.state == *state));
    lines.extend(used.map(|(state, fill)| format!("classDef {} fill:{fill},color:#000", state.as_str())));
    format!("---\ntitle: {}\n---\nflowchart LR\n  {}\n", rule.name, lines.join("\n  "))
}

fn node(step: StepId) -> String {
    format!("s{}", step.position())
}

/// Replaces each var among these steps with the steps that it reads.
fn past_vars(rule: &Rule, steps: BTreeSet<StepId>) -> BTreeSet<StepId> {
    let is_var = |at: StepId| rule.steps[at].section == Section::Vars;
    ancestors(rule, steps, is_var).into_iter().filter(|&at| !is_var(at)).collect()
}

/// These steps, and all that they depend on by way of steps that `follow` accepts.
fn ancestors(rule: &Rule, steps: BTreeSet<StepId>, follow: impl Fn(StepId) -> bool) -> BTreeSet<StepId> {
    let (mut open, mut seen) = (Vec::from_iter(steps), BTreeSet::new());
    while let Some(at) = open.pop() {
        if seen.insert(at) && follow(at) {
            open.extend(rule.dependencies(&rule.steps[at]));
        }
    }
    seen
}
