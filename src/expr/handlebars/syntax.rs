//! Runs the Handlebars parser, within bounds, and words its errors for rule authors.

use std::sync::LazyLock;

use handlebars::{Template, TemplateError, TemplateErrorReason};
use regex::{Captures, Regex};

use crate::expr::compiler::{Compiler, Located, RAW_CURE};

/// How deep blocks, `else if` chains and parentheses may nest in one string.
pub(super) const MAX_NESTING: usize = 32;

pub(super) fn parse(compiler: &mut Compiler, source: Located) -> Option<Template> {
    if nesting(source.text) > MAX_NESTING {
        return too_deep(compiler, source);
    }
    compiler.spend(crate::expr::budget::of_template(source.text), source.span)?;
    match Template::compile(source.text) {
        Ok(template) => Some(template),
        Err(error) => {
            let (message, help) = explain(&error, source.text);
            let Some((line, column)) = error.pos() else {
                return compiler.refuse(source.span, message, help);
            };
            let above: usize =
                source.text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
            let before: usize =
                source.text[above..].chars().take(column.saturating_sub(1)).map(char::len_utf8).sum();
            compiler.refuse(source.part(above + before, 1), message, help)
        }
    }
}

/// Handlebars also writes `this` as `.`, and `../this` as `..`, which this parser does not know.
pub(super) fn spell_out_dots(text: &str) -> String {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:\[[^\]]*\]|[^\s(){}~'"\[])+"#).ok()
    });
    let spell = |found: &Captures| match &found[0] {
        dots if dots.split('/').all(|part| part == "..") => format!("{dots}/this"),
        dots if dots.trim_start_matches("../") == "." => format!("{}this", dots.trim_end_matches('.')),
        other => other.into(),
    };
    let (mut spelt, mut rest) = (String::new(), text);
    while let Some((before, tag)) = rest.split_once("{{") {
        let is_literal = before.ends_with('\\') && !before.ends_with("\\\\") || tag.starts_with('!');
        rest = if is_literal { tag } else { scan_tag(tag).1 };
        let inside = &tag[..tag.len() - rest.len()];
        let has_dots = inside.split([' ', '\n', '(', ')', '{', '}', '~']).any(|word| word.ends_with('.'));
        let token = has_dots.then(|| TOKEN.as_ref()).flatten();
        spelt.extend([before, "{{", &token.map_or(inside.into(), |token| token.replace_all(inside, spell))]);
    }
    spelt + rest
}

pub(super) fn too_deep<T>(compiler: &mut Compiler, source: Located) -> Option<T> {
    let message = format!("this template nests more than {MAX_NESTING} deep");
    compiler.refuse(source.span, message, "move a part of it to `vars`")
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
    let mut rest = text;
    while let Some((before, tag)) = rest.split_once("{{") {
        rest = tag;
        if before.ends_with('\\') && !before.ends_with("\\\\") {
            continue;
        }
        if let Some(comment) = tag.strip_prefix('!') {
            let end = if comment.starts_with("--") { "--}}" } else { "}}" };
            rest =
                comment.split_once(end).or_else(|| comment.split_once("}}")).map_or("", |(_, after)| after);
            continue;
        }
        let head = tag.trim_start_matches(|letter: char| letter == '~' || letter.is_whitespace());
        if head.starts_with('#') {
            blocks.push(1);
        } else if head.starts_with('/') {
            blocks.pop();
        } else if let Some(chain) =
            blocks.last_mut().filter(|_| head.starts_with("else") || head.starts_with('^'))
        {
            *chain += 1;
        }
        let (brackets, after) = scan_tag(tag);
        deepest = deepest.max(brackets).max(blocks.iter().sum());
        if deepest > MAX_NESTING {
            break;
        }
        rest = after;
    }
    deepest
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
