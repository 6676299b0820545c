//! Writes results and diagnostics. Colour goes only to a terminal, and never with `NO_COLOR`.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::Exit;
use crate::rule::files::Problem;
use crate::yaml;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Exit> {
    let mut stdout = anstream::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::Trouble(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

/// One line on stderr.
pub fn say(text: impl Display) {
    _ = writeln!(anstream::stderr(), "{text}");
}

pub fn note(text: impl Display) {
    say(format_args!("{} {text}", paint(WARY.bold(), "note:")));
}

/// Shows the problems, and gives the exit that follows from them.
pub fn report(problems: &[Problem]) -> Exit {
    problems.iter().for_each(|problem| say(format_args!("{}\n", problem.render(true))));
    Exit::Finding(String::new())
}

/// "1 parent", "2 parents".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Makes somebody else's text safe to show in a line, where it could otherwise move the cursor or pass for another line.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Gives each node of a tree's level what stands before its first line, and before the lines below that.
pub fn branches<T>(nodes: &[T]) -> impl Iterator<Item = (&T, &'static str, &'static str)> {
    nodes
        .iter()
        .enumerate()
        .map(|(at, node)| if at + 1 == nodes.len() { (node, "└─", "  ") } else { (node, "├─", "│ ") })
}

/// The YAML of two values as an indented diff. Null stands for no document at all.
pub fn diff(old: &Value, new: &Value) -> String {
    let [old, new] =
        [old, new].map(|value| if value.is_null() { String::new() } else { yaml::to_string(value) });
    let (lines, old_lines) = (TextDiff::from_lines(&old, &new), old.lines().collect::<Vec<_>>());
    let (mut text, mut shown) = (String::new(), 0);
    for hunk in lines.grouped_ops(2) {
        let start = hunk.first().map_or(0, |op| op.old_range().start);
        for line in enclosing(&old_lines, shown, start) {
            text += &format!("    {}\n", paint(DIM, line));
        }
        for change in hunk.iter().flat_map(|op| lines.iter_changes(op)) {
            let line = change.value().trim_end_matches('\n');
            let line = match change.tag() {
                ChangeTag::Delete => paint(BAD, format_args!("- {line}")),
                ChangeTag::Insert => paint(GOOD, format_args!("+ {line}")),
                ChangeTag::Equal => format!("  {line}"),
            };
            text += &format!("  {line}\n");
        }
        shown = hunk.last().map_or(shown, |op| op.old_range().end);
    }
    text
}

/// Takes the colours and the indentation off a [`diff`].
pub fn without_layout(diff: &str) -> String {
    let plain = anstream::adapter::strip_str(diff).to_string();
    plain.lines().map(|line| format!("{}\n", line.strip_prefix("  ").unwrap_or(line))).collect()
}

/// The lines from `from` on that open the maps around line `at`, so that a hunk says where it is.
fn enclosing<'a>(lines: &[&'a str], from: usize, at: usize) -> Vec<&'a str> {
    let depth = |line: &str| {
        (line.len() - line.trim_start().len()) * 2 + usize::from(line.trim_start().starts_with("- "))
    };
    let mut inner = lines.get(at).map_or(0, |line| depth(line));
    let before = lines.get(from..at).unwrap_or_default().iter().rev().filter(|line| !line.is_empty());
    let mut found = Vec::new();
    for line in before {
        if depth(line) < inner {
            inner = depth(line);
            found.insert(0, *line);
        }
    }
    found
}
