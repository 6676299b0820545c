//! Runs the JSONPath parser, within bounds, and words its errors for rule authors.

use std::ops::Range;

use jsonpath_rust::parser::model::{
    Filter, FilterAtom, FnArg, JpQuery, Segment, Selector, Test, TestFunction,
};
use jsonpath_rust::parser::parse_json_path;

use super::calls::cut_out;
use crate::expr::compiler::Compiler;
use crate::yaml::Scalar;

/// How deep brackets and parentheses may nest. The parser backtracks, so each level can triple its work.
const MAX_NESTING: usize = 10;

pub(super) fn query(compiler: &mut Compiler, source: &Scalar) -> Option<JpQuery> {
    check_nesting(compiler, source)?;
    pay_for(compiler, source)?;
    parse_json_path(cut_out(source.text).0.trim())
        .ok()
        .or_else(|| refuse(compiler, source, "invalid JSONPath", QUERY_FORM))
}

pub(super) fn filter(compiler: &mut Compiler, source: &Scalar) -> Option<Filter> {
    check_nesting(compiler, source)?;
    pay_for(compiler, source)?;
    parse_filter(cut_out(source.text).0.trim())
        .or_else(|| refuse(compiler, source, "invalid test", TEST_FORM))
}

/// Parses one argument of a helper, which is a value or else a test.
pub(super) fn argument(compiler: &mut Compiler, source: &Scalar) -> Option<FnArg> {
    pay_for(compiler, source)?;
    if let Some(Filter::Atom(FilterAtom::Test { expr, .. })) =
        parse_filter(&format!("length({})", cut_out(source.text).0.trim()))
        && let Test::Function(function) = *expr
        && let TestFunction::Length(argument) = *function
    {
        return Some(*argument);
    }
    filter(compiler, source).map(FnArg::Filter)
}

fn parse_filter(text: &str) -> Option<Filter> {
    let mut segments = parse_json_path(&format!("$[?{text}]")).ok()?.segments;
    match (segments.pop(), segments.is_empty()) {
        (Some(Segment::Selector(Selector::Filter(filter))), true) => Some(filter),
        _ => None,
    }
}

pub(super) const QUERY_FORM: &str = "write one path, such as `$.parent.spec.ports[?@.name == 'http'].port`";
pub(super) const TEST_FORM: &str =
    "write `true`, `false` or a test such as `$.vars.mode == 'tls' && !$.parent.spec.paused`";

fn pay_for(compiler: &Compiler, source: &Scalar) -> Option<()> {
    compiler.spend(crate::expr::budget::of_json_path(&blank_strings(source.text)), source.span)
}

fn check_nesting(compiler: &mut Compiler, source: &Scalar) -> Option<()> {
    let mut depth = 0usize;
    for byte in blank_strings(source.text).bytes() {
        match byte {
            b'(' | b'[' => depth += 1,
            b')' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_NESTING {
            let message = format!("brackets nest more than {MAX_NESTING} deep");
            return compiler.refuse(source.span, message, "move a part to `vars`");
        }
    }
    Some(())
}

/// Returns the text with `_` for each byte between quotes, so that offsets still hold.
pub fn blank_strings(text: &str) -> String {
    let (mut quote, mut escaped) = (None, false);
    let mut blanked = String::with_capacity(text.len());
    for letter in text.chars() {
        if quote.is_some() && (escaped || quote != Some(letter)) {
            blanked.extend(std::iter::repeat_n('_', letter.len_utf8()));
            escaped = !escaped && letter == '\\';
        } else {
            quote = Some(letter).filter(|letter| quote.is_none() && matches!(letter, '\'' | '"'));
            blanked.push(letter);
        }
    }
    blanked
}

/// Returns where each path stands, in the order of their `$` and `@`. The parser's tree has no positions.
pub(super) fn path_ranges(text: &str) -> Vec<Range<usize>> {
    let bare = blank_strings(text);
    let range = |start: usize| {
        let mut depth = 0usize;
        let length = bare[start + 1..].find(|letter: char| {
            match letter {
                '[' => depth += 1,
                ']' if depth > 0 => depth -= 1,
                _ => return depth == 0 && !is_name(letter) && !matches!(letter, '.' | '*'),
            }
            false
        });
        start..length.map_or(bare.len(), |length| start + 1 + length)
    };
    bare.match_indices(['$', '@']).map(|(start, _)| range(start)).collect()
}

pub(super) fn is_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii()
}

fn refuse<T>(compiler: &mut Compiler, source: &Scalar, message: &str, form: &str) -> Option<T> {
    if let Some((range, key)) = unbracketed_key(source.text) {
        let message = "this key needs brackets";
        return compiler.refuse(source.part(range), message, format!("write `['{key}']`"));
    }
    compiler.refuse(source.span, message, cure(source.text).unwrap_or_else(|| form.to_owned()))
}

/// Finds a key such as `a-b` or `example.com/tier`, which the dotted form cannot spell.
fn unbracketed_key(text: &str) -> Option<(Range<usize>, &str)> {
    let range = path_ranges(text).into_iter().find(|range| text[range.end..].starts_with(['-', '/']))?;
    let path = &text[range.clone()];
    let after_map = [".labels.", ".annotations."].iter().find_map(|map| Some(path.rfind(map)? + map.len()));
    let start = range.start + after_map.or_else(|| Some(path.rfind('.')? + 1))?;
    let dotted = after_map.is_some();
    let in_key = |letter: char| is_name(letter) || matches!(letter, '-' | '/') || (dotted && letter == '.');
    let end =
        text[range.end..].find(|letter| !in_key(letter)).map_or(text.len(), |length| range.end + length);
    Some((start..end, &text[start..end]))
}

fn cure(text: &str) -> Option<String> {
    let text = text.trim();
    let bare = blank_strings(text);
    let words: Vec<&str> =
        bare.split(|letter: char| letter.is_whitespace() || "()!".contains(letter)).collect();
    let without_operators =
        ["==", "!=", "<=", ">="].iter().fold(bare.clone(), |rest, sign| rest.replace(sign, ""));
    let cure = if bare.contains("{{") {
        "this is JSONPath, not Handlebars: write `$.parent.spec.x`, without `{{ }}`"
    } else if let Some(path) =
        words.iter().map(|word| word.trim_matches(['{', '}'])).find(|word| word.starts_with('.'))
    {
        let is_field = [".spec", ".status", ".metadata"].iter().any(|field| path.starts_with(field));
        return Some(format!(
            "a path starts with `$` and a name: `${}{path}`",
            if is_field { ".parent" } else { "" }
        ));
    } else if let Some(path) =
        words.iter().find(|word| word.starts_with(char::is_alphabetic) && word.contains('.'))
    {
        return Some(format!("a path starts with `$.`: `$.{path}`"));
    } else if matches!(text.to_lowercase().as_str(), "yes" | "no" | "on" | "off") {
        "write `true` or `false`"
    } else if bare.split_whitespace().any(|word| matches!(word, "and" | "or" | "not")) {
        "the operators are `&&`, `||` and `!`"
    } else if words.iter().any(|word| matches!(*word, "+" | "-" | "*" | "/" | "%")) {
        "arithmetic is done by helpers, as in `add($.vars.a, 1) > 2`"
    } else if bare.contains("=~") {
        "write `match(path, 'regex')` for the whole text, or `search(path, 'regex')` for a part"
    } else if without_operators.contains('=') {
        "compare with `==`"
    } else if bare.contains("[?true") || bare.contains("[?false") {
        "a filter compares, as in `[?@.enabled == true]`; `[*]` selects everything"
    } else if bare.contains(".[") {
        "no dot comes before a bracket: write `a['b.c']` or `a[0]`"
    } else if text.contains('\\') {
        "inside quotes, write a backslash as `\\\\`"
    } else if ["match(", "search("].iter().any(|name| bare.contains(name)) && bare.contains(") == ") {
        "`match` and `search` are tests already: use them alone, or after `!`"
    } else if bare.contains(['=', '<', '>']) && ["*", "[?", ".."].iter().any(|many| bare.contains(many)) {
        "only a path to one value can be compared: compare inside the filter, or use `value(…)` or `count(…)`"
    } else if bare.contains(['=', '<', '>']) {
        "each side is a path that starts with `$.`, a number, 'quoted text', `true`, `false` or `null`"
    } else {
        return None;
    };
    Some(cure.to_owned())
}
