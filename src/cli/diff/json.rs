//! Words a review for a program.

use serde::Serializer;
use serde_json::{Value, json};

use super::review::Review;
use crate::cli::check::to_json;
use crate::cli::terminal::without_layout;

pub fn render(review: &Review) -> String {
    let changes = review.findings.groups.iter().map(|(likeness, group)| {
        let mut change = json!(likeness);
        (change["objects"], change["detail"]) = (json!(group.names), without_layout(&group.sample).into());
        change
    });
    let whole = json!({
        "refused": review.is_refused(),
        "failing": review.findings.has_new_failures(),
        "changed": review.has_changes(),
        "errors": review.mistakes.iter().map(to_json).collect::<Value>(),
        "rules": review.rules,
        "parents": review.findings.parents(),
        "affectedParents": review.findings.affected(),
        "changes": changes.collect::<Value>(),
        "notes": review.notes,
        "unchecked": review.unchecked,
    });
    format!("{whole:#}\n")
}

pub fn plain_diff<S: Serializer>(diff: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&without_layout(diff))
}
