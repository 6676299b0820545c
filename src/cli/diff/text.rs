//! Words a review for a terminal, where what comes last is seen first.

use super::findings::{Group, Likeness};
use super::review::{DefinitionChange, Review, describe_rollout, list_names};
use crate::cli::terminal::{BAD, BOLD, DIM, WARY, one_line, paint};

/// It names `shown` objects of each group.
pub fn render(review: &Review, shown: usize) -> String {
    let mut text = String::new();
    for rule in &review.rules {
        if let Some(DefinitionChange { name, action, diff }) = &rule.crd {
            let heading =
                paint(WARY.bold(), format_args!("{} {action}", if *action == "create" { '+' } else { '~' }));
            let (subject, origin) =
                (format!("CustomResourceDefinition {name}"), format!("({}, parent.define)", rule.name));
            text += &format!("{heading} {} {}\n{diff}\n", paint(BOLD, subject), paint(DIM, origin));
        }
    }
    text.extend(review.findings.groups.iter().map(|(likeness, group)| render_group(likeness, group, shown)));
    text.extend(review.summary(paint).map(|summary| summary + "\n"));
    for rule in &review.rules {
        let title = rule.title();
        text.extend(rule.unapproved_orders.iter().map(|order| format!("rule {title}: {order}\n")));
        if let Some(order) = &rule.rollout {
            text += &format!(
                "rule {title} rolls out: {}\n",
                describe_rollout(order, |names| list_names(names, shown, one_line))
            );
        }
    }
    for (rule, refused) in review.rules.iter().filter_map(|rule| Some((rule, rule.refusal.as_ref()?))) {
        let lines =
            refused.message.lines().map(|line| format!("  {}\n", line.replace(char::is_control, " ")));
        text += &format!(
            "{} the engine would refuse rule {}\n{}",
            paint(BAD.bold(), "REFUSED:"),
            rule.title(),
            lines.collect::<String>()
        );
    }
    text
}

fn render_group(likeness: &Likeness, Group { names, sample }: &Group, shown: usize) -> String {
    let Likeness { category, rule, step, kind, .. } = likeness;
    let (heading, _, style) = category.wording();
    let subject = match names.as_slice() {
        [only] => format!("{kind} {}", one_line(only)),
        _ => format!("{} × {kind}", names.len()),
    };
    let origin = if step.is_empty() { format!("({rule})") } else { format!("({rule}, {step})") };
    let warning: String =
        likeness.warnings().map(|text| paint(BAD.bold(), format_args!("  {text}"))).collect();
    let mut text = format!(
        "{} {} {}{warning}\n",
        paint(style.bold(), heading),
        paint(BOLD, subject),
        paint(DIM, origin)
    );
    if names.len() > 1 {
        text.extend(names.iter().take(shown).map(|name| format!("  {}\n", one_line(name))));
        if names.len() > shown {
            text += &format!("  and {} more\n", names.len() - shown);
        }
    }
    format!("{text}{sample}\n")
}
