//! Runs the Handlebars parser, within bounds, and words its errors for rule authors.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use handlebars::{Template, TemplateError, TemplateErrorReason};
use regex::Regex;

use crate::expr::compiler::{Compiler, RAW_CURE};
use crate::yaml::{Scalar, Span};

/// How deep blocks, `else if` chains and parentheses may nest in one string.
const MAX_NESTING: usize = 32;

/// Also returns where each tag opens, and where each word in one stands.
pub(super) fn parse(compiler: &mut Compiler, source: &Scalar) -> Option<(Template, Vec<Range<usize>>)> {
    let text = source.text;
    if nesting(text) > MAX_NESTING {
        return too_deep(compiler, source.span);
    }
    compiler.spend(crate::expr::budget::of_template(text), source.span)?;
    let (words, mut spelt, mut done) = (words(text), String::new(), 0);
    for word in &words {
        spelt.extend([&text[done..word.start], &spelt_out(&text[word.clone()])]);
        done = word.end;
    }
    spelt.push_str(&text[done..]);
    let error = match Template::compile(&spelt) {
        Ok(template) => return Some((template, words)),
        Err(error) => error,
    };
    let place = error.pos().filter(|_| spelt == text).map_or(source.span, |(line, column)| {
        let above: usize = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let before: usize = text[above..].chars().take(column.saturating_sub(1)).map(char::len_utf8).sum();
        source.part(above + before..text.ceil_char_boundary(above + before + 1))
    });
    let (message, help) = explain(&error, &spelt);
    compiler.refuse(place, message, help)
}

fn words(text: &str) -> Vec<Range<usize>> {
    static WORD: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:\[[^\]]*\]|[^\x00- (){}~#|&^'"\[])+"#).ok()
    });
    let in_tag = |Tag { inside, .. }: Tag| {
        let (start, found) =
            (inside.start, WORD.iter().flat_map(move |word| word.find_iter(&text[inside.clone()])));
        std::iter::once(start - 2..start)
            .chain(found.map(move |word| start + word.start()..start + word.end()))
    };
    tags(text).filter(|tag| !tag.head(text).starts_with('/')).flat_map(in_tag).collect()
}

/// Handlebars also writes `this` as `.`, and `../this` as `..`, which this parser does not know.
pub(super) fn spelt_out(word: &str) -> Cow<'_, str> {
    match word.trim_start_matches("../") {
        ".." => format!("{word}/this").into(),
        "." => format!("{}this", word.trim_end_matches('.')).into(),
        _ => word.into(),
    }
}

pub(super) fn too_deep<T>(compiler: &mut Compiler, span: Span) -> Option<T> {
    let message = format!("this template nests more than {MAX_NESTING} deep");
    compiler.refuse(span, message, "move a part of it to `vars`")
}

fn explain(error: &TemplateError, text: &str) -> (String, String) {
    if let TemplateErrorReason::MismatchingClosedHelper(opened, closed) = error.reason() {
        return (
            format!("`#{opened}` is closed by `/{closed}`"),
            format!("close it with `{{{{/{opened}}}}}`"),
        );
    }
    if let TemplateErrorReason::InvalidParam(literal) = error.reason() {
        let help = "a literal is JSON, with double quotes inside `[ ]` and `{ }`; or use `list` or `dict`";
        return (format!("invalid literal `{literal}`"), help.to_owned());
    }
    let tags: Vec<&str> = text.split("{{").skip(1).map(|tag| tag.trim_start_matches([' ', '~'])).collect();
    let any_tag = |test: fn(&str) -> bool| tags.iter().any(|tag| test(tag.split("}}").next().unwrap_or(tag)));
    let count = |mark: char| tags.iter().filter(|tag| tag.starts_with(mark)).count();
    let help = if tags.iter().any(|tag| !tag.contains("}}")) {
        "close each `{{` with `}}`, or write `\\{{` for a literal `{{`"
    } else if count('#') != count('/') {
        "each block needs its end, as in `{{#if x}}…{{/if}}`"
    } else if any_tag(|tag| tag.starts_with(['.', '-']) || tag.contains(" .") || tag.starts_with('$')) {
        return (
            "invalid Handlebars".to_owned(),
            format!("paths start with a name, as in `parent.spec`; {RAW_CURE}"),
        );
    } else if any_tag(|tag| tag.contains('\\')) {
        "inside quotes, write a backslash as `\\\\`"
    } else if any_tag(|tag| tag.contains('|') && !tag.contains(" as ")) {
        "there are no pipes; nest helpers, as in `{{upper (trim x)}}`"
    } else if any_tag(|tag| ["==", "!=", "&&", " + ", " > ", " < "].iter().any(|sign| tag.contains(sign))) {
        "there are no operators; use helpers, as in `{{#if (eq a b)}}` or `{{add a 1}}`"
    } else {
        "write `{{path}}` or `{{helper argument (helper argument)}}`, and `\\{{` for a literal `{{`"
    };
    ("invalid Handlebars".to_owned(), help.to_owned())
}

/// Returns how deep the parser would recurse, found without recursion.
fn nesting(text: &str) -> usize {
    // Each open block counts one level, and one more for each `else if`.
    let mut blocks: Vec<usize> = Vec::new();
    let mut deepest = 0;
    for tag in tags(text) {
        let head = tag.head(text);
        if head.starts_with('#') {
            blocks.push(1);
        } else if head.starts_with('/') {
            blocks.pop();
        } else if let Some(chain) =
            blocks.last_mut().filter(|_| head.starts_with("else") || head.starts_with('^'))
        {
            *chain += 1;
        }
        deepest = deepest.max(tag.brackets).max(blocks.iter().sum());
        if deepest > MAX_NESTING {
            break;
        }
    }
    deepest
}

pub struct Tag {
    /// This runs to the end of the text if the tag is not closed.
    pub inside: Range<usize>,
    /// How deep its brackets nest.
    brackets: usize,
}

impl Tag {
    pub fn head<'t>(&self, text: &'t str) -> &'t str {
        text[self.inside.clone()].trim_start_matches(|letter: char| letter == '~' || letter.is_whitespace())
    }
}

/// Lists the tags that are neither escaped nor comments, even in text that does not parse.
pub fn tags(text: &str) -> impl Iterator<Item = Tag> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            let (before, tag) = rest.split_once("{{")?;
            if before.ends_with('\\') && !before.ends_with("\\\\") {
                rest = tag;
            } else if let Some(comment) = tag.strip_prefix('!') {
                let end = if comment.starts_with("--") { "--}}" } else { "}}" };
                rest = comment.split_once(end).or_else(|| comment.split_once("}}"))?.1;
            } else {
                let brackets;
                (brackets, rest) = scan_tag(tag);
                return Some(Tag { inside: text.len() - tag.len()..text.len() - rest.len(), brackets });
            }
        }
    })
}

/// Returns the deepest bracket in a tag, and the text after the tag.
fn scan_tag(tag: &str) -> (usize, &str) {
    let (mut depth, mut deepest) = (0usize, 0);
    let mut closer = None;
    let mut previous = ' ';
    for (at, letter) in tag.char_indices() {
        match (closer, letter) {
            (Some('\'' | '"'), _) if previous == '\\' => {
                previous = ' ';
                continue;
            }
            (Some(end), _) if letter == end => closer = None,
            (Some(_), _) => {}
            (None, '\'' | '"') => closer = Some(letter),
            (None, '[') if matches!(previous, '.' | '/') => closer = Some(']'),
            (None, '(' | '[' | '{') => depth += 1,
            (None, '}') if depth == 0 => return (deepest, &tag[at..]),
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
        deepest = deepest.max(depth);
        previous = letter;
    }
    (deepest, "")
}
