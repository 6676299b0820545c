//! Cuts unfinished CEL down to the chain of fields that is being typed, inside the macros that give its variables their meaning.

use super::positions::is_in_name;
use super::unfinished::{Cursor, MARK};
use crate::expr::binds_variables;
use crate::expr::cel_scan::{blank_literals, expressions};

/// This stands for a value that is no path, such as the result of a call, so that its fields have a path to be read by.
const VALUE: &str = "kruleValue";

struct Bracket {
    /// The chain that it continues starts here.
    chain: usize,
    at: usize,
    commas: Vec<usize>,
}

/// Takes a scalar's text up to the cursor. Without a `${`, it may be a test or a plain value.
pub fn cut_down(before: &str, is_key: bool) -> (Cursor, String) {
    match expressions(before) {
        (_, Some(start)) => {
            let (cursor, code) = in_code(&before[start..], false);
            (cursor, format!("${{{code}}}"))
        }
        (closed, None) if !closed.is_empty() => (Cursor::Text, MARK.into()),
        _ if is_key => (Cursor::Plain, MARK.into()),
        _ => in_code(before, true),
    }
}

fn is_in_quotes(code: &str) -> bool {
    !blank_literals(&format!("{code}.")).ends_with('.')
}

fn in_code(code: &str, is_bare: bool) -> (Cursor, String) {
    let blank = blank_literals(code);
    if is_in_quotes(code) {
        let head = code[..blank.rfind(['\'', '"']).unwrap_or_default()].trim_end_matches('?');
        return match head
            .strip_suffix('[')
            .filter(|chain| chain.ends_with(|end| is_in_name(end) || end == ']'))
        {
            Some(chain) => (Cursor::QuotedKey, in_code(&format!("{chain}."), is_bare).1),
            None => (Cursor::Text, MARK.into()),
        };
    }
    let (open, chain) = scan(&blank);
    let stem = chain.map_or("", |start| code[start..].trim_end_matches(is_in_name));
    let stem = stem.trim_end().trim_end_matches('?').strip_suffix('.').unwrap_or_default();
    let mut short = match stem {
        "" => MARK.into(),
        _ if stem.contains('(') || !stem.starts_with(is_in_name) => {
            format!("cel.bind({VALUE}, {stem}, {VALUE}.{MARK})")
        }
        _ => format!("{stem}.{MARK}"),
    };
    for Bracket { chain, at, commas } in open.iter().rev() {
        if let (Some((_, method)), Some(&comma)) = (blank[*chain..*at].rsplit_once('.'), commas.last())
            && binds_variables(method.trim(), commas.len() + 1)
        {
            short = format!("{}{short})", &code[*chain..=comma]);
        }
    }
    (Cursor::Cel { is_bare }, short)
}

/// Returns the brackets that are still open at the end, and the start of the chain that the end is in.
fn scan(blank: &str) -> (Vec<Bracket>, Option<usize>) {
    let (mut open, mut chain, mut last) = (Vec::<Bracket>::new(), None, (0, ' '));
    for (at, letter) in blank.char_indices().filter(|(_, letter)| !letter.is_whitespace()) {
        let is_quote = |letter| letter == '\'' || letter == '"';
        let is_joined = last.0 + 1 == at || last.1 == '.' || is_quote(last.1) && is_quote(letter);
        let start = chain.filter(|_| is_joined).unwrap_or(at);
        chain = match letter {
            '.' => chain,
            '?' if last.1 == '.' => chain,
            '(' | '[' | '{' => {
                open.push(Bracket { chain: start, at, commas: Vec::new() });
                None
            }
            ')' | ']' | '}' => open.pop().map(|bracket| bracket.chain),
            ',' => {
                open.last_mut().into_iter().for_each(|bracket| bracket.commas.push(at));
                None
            }
            _ => (is_in_name(letter) || is_quote(letter)).then_some(start),
        };
        last = (at, letter);
    }
    (open, chain.filter(|_| last.0 + 1 == blank.len() || last.1 == '.'))
}
