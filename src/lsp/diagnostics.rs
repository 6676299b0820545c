//! Shows what `check` finds in a file, or `test` in the format of a rule test, and offers each "did you mean" as a fix.

use std::path::Path;

use gen_lsp_types::{self as lsp, DiagnosticSeverity as Severity, Range, TextEdit, Uri};
use serde_json::{Value, json};

use super::positions::{is_in_name, range_of};
use super::workspace::Workspace;
use crate::rule::files::{self, Problem};
use crate::ruletest;
use crate::yaml::{self, Diagnostic, Source, Span};

fn found(workspace: &mut Workspace, path: &Path) -> Vec<(Severity, Diagnostic)> {
    let Some(source) =
        workspace.open.get(path).filter(|document| document.is_ours).map(|document| document.source.clone())
    else {
        return Vec::new();
    };
    let holds_test =
        source.text.contains(&format!("kind: {}", ruletest::format::KIND)) || files::is_test(path);
    let findings = workspace.findings(path);
    let in_tests = holds_test.then(|| ruletest::File::parse(path, source.clone()).err()).flatten();
    let errors = findings
        .problems
        .into_iter()
        .chain(in_tests.into_iter().flatten())
        .filter(|problem| problem.file() == source.name);
    let errors = errors.map(|problem| match problem {
        Problem::At(_, mistake) => (Severity::Error, mistake),
        Problem::File { message, .. } => {
            (Severity::Error, Diagnostic::new(Span::default(), format!("this file {message}")))
        }
    });
    let notes = findings.notes.into_iter().filter(|(file, _)| file.name == source.name);
    let mut all: Vec<_> = errors.chain(notes.map(|(_, note)| (Severity::Information, note))).collect();
    all.sort_by_key(|(_, mistake)| mistake.span);
    all.dedup_by(|(_, one), (_, other)| one.span == other.span && one.message == other.message);
    all
}

fn shown(
    source: &Source,
    severity: Severity,
    Diagnostic { span, message, help }: &Diagnostic,
) -> lsp::Diagnostic {
    lsp::Diagnostic {
        range: range_of(&source.text, *span),
        severity: Some(severity),
        source: Some("krule".into()),
        message: help.as_ref().map_or_else(|| message.clone(), |help| format!("{message}\n{help}")).into(),
        ..lsp::Diagnostic::default()
    }
}

pub fn of(workspace: &mut Workspace, path: &Path) -> Vec<lsp::Diagnostic> {
    let (found, source) = (found(workspace, path), workspace.source(path));
    source
        .iter()
        .flat_map(|source| found.iter().map(|(severity, mistake)| shown(source, *severity, mistake)))
        .collect()
}

/// Returns code actions for the mistakes on these lines.
pub fn fixes(workspace: &mut Workspace, path: &Path, uri: &Uri, lines: Range) -> Vec<Value> {
    let Some(source) = workspace.source(path) else { return Vec::new() };
    let fix = |(severity, mistake): &(Severity, Diagnostic)| {
        let (span, new_text) = correction(&source, mistake)?;
        let (range, diagnostic) = (range_of(&source.text, span), shown(&source, *severity, mistake));
        let title = format!("Change `{}` to `{new_text}`", &source.text[span.start..span.end]);
        let edit = json!({"changes": {uri.as_str(): [TextEdit { range, new_text: new_text.into() }]}});
        (diagnostic.range.start.line <= lines.end.line && lines.start.line <= diagnostic.range.end.line)
            .then(|| json!({"title": title, "kind": "quickfix", "isPreferred": true, "diagnostics": [diagnostic], "edit": edit}))
    };
    found(workspace, path).iter().filter_map(fix).collect()
}

/// A message quotes the wrong word last, and its span is that word or the path that holds it. There is no fix where that word cannot
/// simply be replaced.
fn correction<'a>(source: &Source, mistake: &'a Diagnostic) -> Option<(Span, &'a str)> {
    let meant = mistake.help.as_deref()?.strip_prefix("did you mean `")?.strip_suffix("`?")?;
    let (text, Span { start, end }) = (&source.text, mistake.span);
    let (written, message) = (text.get(start..end)?, mistake.message.split(", as the rule").next()?);
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let wrong = *quoted.iter().find(|word| **word == written.trim_matches(['"', '\''])).or(quoted.last())?;
    let is_whole = |at: &usize| {
        !written[..*at].ends_with(is_in_name) && !written[at + wrong.len()..].starts_with(is_in_name)
    };
    let places: Vec<usize> =
        written.match_indices(wrong).map(|(at, _)| start + at).filter(|at| is_whole(&(at - start))).collect();
    // In `a.b.b`, the message's sound part tells which of the two is wrong.
    let sound = quoted
        .first()
        .filter(|sound| **sound != wrong)
        .map_or(0, |sound| sound.split('.').filter(|key| *key == wrong).count());
    let span = places.get(sound).or(places.last()).map(|&start| Span { start, end: start + wrong.len() })?;

    let (is_key, is_deeper) = (text[end..].starts_with(':'), meant.ends_with(&format!(".{wrong}")));
    let is_plain =
        meant.chars().all(|letter| is_in_name(letter) || letter == '-' && !written.starts_with(['$', '@']));
    let needs_brackets = text[..span.start].ends_with('.') && !is_plain && !is_deeper;
    let fixed =
        Source { name: String::new(), text: [&text[..span.start], meant, &text[span.end..]].concat() };
    let repeats_a_key = is_key && yaml::parse(&fixed).is_err() && yaml::parse(source).is_ok();
    // A key that belongs a level further down must be moved, not renamed.
    (!(is_key && is_deeper || needs_brackets || repeats_a_key)).then_some((span, meant))
}
