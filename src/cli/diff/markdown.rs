//! Words a review as a comment on a pull request.
//!
//! Tenants write names, values and messages, and the author of the pull request writes the rule. All such text goes into [`code`] or a
//! [`block`], where Markdown, HTML and mentions have no effect.

use super::findings::{Category, Group, Likeness};
use super::review::{DefinitionChange, Review, describe_rollout, list_names};
use crate::cli::terminal::{one_line, without_layout};

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_BYTES: usize = 60_000;
const MAX_BLOCK_BYTES: usize = 6_000;
const MAX_NAMES: usize = 100;

/// What matters most comes first, so that only the rest is ever left out.
pub fn render(review: &Review, shown: usize) -> String {
    let shown = shown.min(MAX_NAMES);
    let verdict = match () {
        () if review.is_refused() => "the engine would refuse this edit",
        () if review.has_errors() => "this edit would make parents fail",
        () if review.has_changes() => "this edit changes the cluster",
        () if review.unchecked.is_empty() => "no changes",
        () => "no changes found",
    };
    let mut parts = vec![format!("### krule diff: {verdict}")];
    parts.extend(review.mistakes.iter().map(|mistake| block("text", &mistake.render(false))));
    for (rule, refused) in review.rules.iter().filter_map(|rule| Some((rule, rule.refusal.as_ref()?))) {
        parts.push(format!(
            "**Refused:** rule {}\n\n{}",
            code(&rule.title()),
            block("text", &refused.message)
        ));
    }
    parts.extend(review.summary(|_, words| words));
    parts.extend(listing("Not checked", review.unchecked.iter()));
    for rule in &review.rules {
        let title = code(&rule.title());
        parts.extend(
            rule.unapproved_orders
                .iter()
                .map(|order| format!("**Needs approval:** rule {title}: {}", code(&order.to_string()))),
        );
        let order =
            rule.rollout.iter().map(|order| describe_rollout(order, |names| list_names(names, shown, code)));
        parts.extend(order.map(|order| format!("**Roll-out** of rule {title}: {order}.")));
    }
    parts.extend(listing("Notes", review.notes.iter()));
    let groups = review
        .findings
        .groups
        .iter()
        .rev()
        .map(|(likeness, group)| (likeness.category, render_group(likeness, group, shown)));
    let (grave, others): (Vec<_>, Vec<_>) = groups.partition(|(category, _)| *category >= Category::Unseen);
    parts.extend(grave.into_iter().map(|(_, text)| text));
    for DefinitionChange { name, action, diff } in review.rules.iter().filter_map(|rule| rule.crd.as_ref()) {
        parts.push(format!(
            "#### {action} CustomResourceDefinition {}\n\n{}",
            code(name),
            block("diff", &without_layout(diff))
        ));
    }
    parts.extend(others.into_iter().map(|(_, text)| text));
    within_limit(parts)
}

fn within_limit(parts: Vec<String>) -> String {
    let (mut text, count) = (String::new(), parts.len());
    for (at, part) in parts.into_iter().enumerate() {
        if text.len() + part.len() > MAX_BYTES {
            return format!(
                "{text}**{} more sections do not fit in a comment.** Run `krule diff` to see them.\n",
                count - at
            );
        }
        text += &format!("{part}\n\n");
    }
    format!("{}\n", text.trim_end())
}

fn listing<'a>(heading: &str, lines: impl Iterator<Item = &'a String>) -> Option<String> {
    let lines: String = lines.map(|line| format!("- {}\n", one_line(line))).collect();
    (!lines.is_empty()).then(|| format!("**{heading}:**\n\n{}", block("text", &lines)))
}

fn render_group(likeness: &Likeness, Group { names, sample }: &Group, shown: usize) -> String {
    let Likeness { category, rule, step, kind, .. } = likeness;
    let action = category.wording().0.split_once(' ').map_or("", |(_, words)| words);
    let origin = code(format!("{rule} {step}").trim_end());
    let warnings: String = likeness.warnings().map(|warning| format!(" · {warning}")).collect();
    let detail = match without_layout(sample) {
        detail if detail.is_empty() => detail,
        detail
            if matches!(
                category,
                Category::StillFail | Category::Unseen | Category::Hold | Category::Fail
            ) =>
        {
            format!("\n\n{}", block("text", detail.trim_start()))
        }
        detail => format!("\n\n{}", block("diff", &detail)),
    };
    format!(
        "#### {action} {} × {}{warnings}\n\nFrom {origin}: {}{detail}",
        names.len(),
        code(kind),
        list_names(names, shown, code)
    )
}

/// Returns more backticks than the text has in a row, and at least `least`.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, Ord::max))
}

fn code(text: &str) -> String {
    let (text, fence) = (one_line(text), fence(text, 1));
    if text.contains('`') || text.is_empty() {
        format!("{fence} {text} {fence}")
    } else {
        format!("`{text}`")
    }
}

fn block(language: &str, text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_BLOCK_BYTES)];
    let (cut, fence) = (if kept.len() < text.len() { "\n… cut short" } else { "" }, fence(kept, 3));
    format!(
        "{fence}{language}\n{}{cut}\n{fence}",
        kept.trim_end().replace(|c: char| c.is_control() && c != '\n', " ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_quotation() {
        for (text, inline, fenced) in [
            ("@all <b>", "`@all <b>`", "```text\n@all <b>\n```"),
            ("a\n```\n# b", "```` a ``` # b ````", "````text\na\n```\n# b\n````"),
            ("`\r`", "`` ` ` ``", "```text\n` `\n```"),
        ] {
            assert_eq!((code(text).as_str(), block("text", text).as_str()), (inline, fenced));
        }
    }

    #[test]
    fn a_long_review_still_fits_a_comment_and_says_what_it_lacks() {
        let text = within_limit(vec![block("diff", &"é".repeat(100_000)); 50]);
        assert!(
            text.len() < 65_536 && text.contains("… cut short") && text.contains("41 more sections"),
            "{}",
            text.len()
        );
    }
}
