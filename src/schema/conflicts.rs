//! Finds two rules that would undo each other's writes for ever.

use crate::expr::Root;
use crate::rule::Rule;
use crate::yaml::{Diagnostic, Entry, Node};

/// Returns what `rule` writes that `other` writes too.
pub fn clashes(rule: &Rule, other: &Rule) -> Vec<Diagnostic> {
    let kind = &rule.parent.kind;
    let other_rule = format!("rule `{}` in {}", other.name, other.source.name);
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
        for entry in written(rule, section).iter().filter(|entry| writes(other, section, &entry.key)) {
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
fn writes(rule: &Rule, section: &str, name: &str) -> bool {
    let has = |section, name| written(rule, section).iter().any(|entry| entry.key == name);
    has(section, name)
        || match section {
            "conditions" => has("fields", "conditions"),
            _ => name == "conditions" && !written(rule, "conditions").is_empty(),
        }
}
