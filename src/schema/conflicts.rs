//! Finds two rules that would undo each other's writes for ever.

use std::collections::HashSet;

use crate::expr::Root;
use crate::rule::{MAX_MISTAKES, Rule};
use crate::yaml::{Diagnostic, Entry, Node};

/// Returns what `rule` writes that `other` writes too.
pub fn clashes(rule: &Rule, other: &Rule) -> Vec<Diagnostic> {
    let kind = &rule.parent.kind;
    let other_rule = std::fmt::from_fn(|to| write!(to, "rule `{}` in {}", other.name, other.source.name));
    if let Some(name) = rule.names().find(|name| rule.name != other.name && other.is_named(name)) {
        let place = super::in_spec(rule, &["formerNames"]).or(rule.document.get("metadata"));
        let diagnostic = Diagnostic::new(
            place.unwrap_or(&rule.document).span,
            format!("{other_rule} also goes by the name `{name}`"),
        );
        return vec![
            diagnostic.help("remove the rule that was renamed, or take that name out of `formerNames`"),
        ];
    }
    if rule.name == other.name || !other.parent.kind.is(kind.group(), kind.name()) {
        return Vec::new();
    }
    let mut found = Vec::new();
    if let (Some(define), Some(_)) = (&rule.parent.definition, &other.parent.definition) {
        let message = format!("{other_rule} also defines {}", kind.name());
        found.push(Diagnostic::new(define.span, message).help("keep `define` in one of them"));
    }
    if !has_same_parents(rule, other) {
        return found;
    }
    for (section, what) in [("fields", "status field"), ("conditions", "condition")] {
        let is_written = writes(other, section);
        for entry in written(rule, section).iter().filter(|entry| is_written(&entry.key)).take(MAX_MISTAKES) {
            let message = format!("{other_rule} also writes the {what} `{}` of {}", entry.key, kind.name());
            let help = "write it in one rule, or part their parents with `parent.selector` or `parent.when`";
            found.push(Diagnostic::new(entry.key_span, message).help(help));
        }
    }
    found
}

/// Rules that choose their parents differently are trusted to choose different ones.
fn has_same_parents(rule: &Rule, other: &Rule) -> bool {
    let test = |rule: &Rule| {
        let when = rule.parent.when.as_ref()?;
        let params = when.reads().iter().any(|path| path.root == Root::Params).then(|| rule.params.clone());
        Some((when.text().split_whitespace().collect::<String>(), params))
    };
    rule.parent.selector == other.parent.selector && test(rule) == test(other)
}

fn written<'a>(rule: &'a Rule, section: &str) -> &'a [Entry] {
    super::in_spec(rule, &["status", section]).map_or(&[], Node::entries)
}

/// A field named `conditions` replaces every condition.
fn writes<'a>(rule: &'a Rule, section: &'a str) -> impl Fn(&str) -> bool + 'a {
    let names: HashSet<&str> = written(rule, section).iter().map(|entry| entry.key.as_str()).collect();
    let writes_all =
        section == "conditions" && written(rule, "fields").iter().any(|entry| entry.key == "conditions");
    let writes_conditions = section == "fields" && !written(rule, "conditions").is_empty();
    move |name| writes_all || names.contains(name) || writes_conditions && name == "conditions"
}
