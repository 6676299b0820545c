//! Follows every path that a rule reads through the schemas.

use std::collections::HashSet;

use super::model::Schema;
use super::types::{Locals, Miss, Types};
use crate::expr::{Language, Path, Segment};
use crate::rule::{MAX_MISTAKES, Reads};
use crate::yaml::Diagnostic;

pub fn check(types: &Types) -> Vec<Diagnostic> {
    let rule = types.rule;
    let mut checker = Checker { types, mistakes: Vec::new(), reported: HashSet::new() };
    for step in &rule.steps {
        checker.check(&step.all_reads(), &types.in_step(step));
    }
    for case in rule.cases() {
        checker.check(&case.all_reads(), &types.in_case(case));
    }
    // A misspelt path in `sensitive` would leave the secret unmasked.
    checker.check(rule.shared_reads().queries(&rule.parent.sensitive), &types.in_status());
    checker.mistakes
}

struct Checker<'a> {
    types: &'a Types<'a>,
    mistakes: Vec<Diagnostic>,
    reported: HashSet<String>,
}

impl Checker<'_> {
    fn check(&mut self, reads: &Reads, locals: &Locals) {
        for path in &reads.paths {
            if let (Err(miss), ..MAX_MISTAKES) = (self.types.follow(path, locals), self.mistakes.len()) {
                self.report(path, &miss);
            }
        }
        for (span, sides) in reads.pitfalls.iter().flat_map(|pitfalls| &pitfalls.comparisons) {
            let [left, right] = sides.each_ref().map(|side| self.types.outlined(side, locals));
            let is_text = |side: &Schema| matches!(side, Schema::Text | Schema::Word(_));
            let help = match (&left, &right) {
                (text, Schema::Integer | Schema::Number) | (Schema::Integer | Schema::Number, text)
                    if is_text(text) =>
                {
                    "quote a number to compare it with text, and not otherwise; in a template, `int` converts text"
                }
                (text, Schema::Boolean) | (Schema::Boolean, text) if is_text(text) => {
                    "write 'true' or 'True' to compare with text, and `true` to compare with a boolean"
                }
                _ => continue,
            };
            let message = format!(
                "this compares {} with {}, and the two are never equal or in order",
                left.describe(),
                right.describe()
            );
            self.mistakes.push(Diagnostic::new(*span, message).help(help));
        }
        for (span, test) in reads.pitfalls.iter().flat_map(|pitfalls| &pitfalls.tests) {
            let found = self.types.outlined(test, locals);
            if !Schema::Boolean.admits(&found) {
                let message =
                    format!("a test in CEL must give a boolean, and this gives {}", found.describe());
                self.mistakes.push(
                    Diagnostic::new(*span, message).help("compare it with something, or write `has(…)`"),
                );
            }
        }
        for path in reads.pitfalls.iter().flat_map(|pitfalls| &pitfalls.presence_tests) {
            if let Ok(Schema::Boolean) = self.types.follow(path, locals) {
                let message = "inside `[?…]` a bare path tests for presence, so `false` passes too";
                let written = Some(self.written(path)).filter(|text| !text.contains('?')).unwrap_or("PATH");
                let help = format!("write `{written} == true`");
                self.mistakes.push(Diagnostic::new(path.span, message).help(help));
            }
        }
    }

    fn written(&self, path: &Path) -> &str {
        self.types.rule.files.written(path.span)
    }

    fn report(&mut self, path: &Path, Miss { depth, holder }: &Miss) {
        let sound = Path { segments: path.segments.iter().take(*depth).cloned().collect(), ..path.clone() };
        let key = match path.segments.get(*depth) {
            Some(Segment::Key(key)) => key.clone(),
            Some(Segment::Index(index)) => index.to_string(),
            _ => return,
        };
        let (message, help) = match holder {
            Schema::Object(fields) => (format!("`{sound}` has no field `{key}`"), fields.cure(&key)),
            Schema::List(_) if self.types.rule.language == Language::Cel => (
                format!("`{sound}` is a list, and has no field `{key}`"),
                format!("pick an element with `[0]`, or write `.map(x, x.{key})`"),
            ),
            Schema::List(_) => (
                format!("`{sound}` is a list, and has no field `{key}`"),
                "pick an element: `.[0]` in a template, `[0]` or `[?…]` in a test".into(),
            ),
            _ => (
                format!("`{sound}` is {}, and has no field `{key}`", holder.describe()),
                "end the path there; a key that holds dots needs brackets".into(),
            ),
        };
        // The paths inside a loop or a filter run through its subject, whose mistake is not theirs.
        if self.reported.insert(message.clone()) || self.written(path).contains(&key) {
            self.mistakes.push(Diagnostic::new(path.span, message).help(help));
        }
    }
}
