//! Makes text that is being typed readable, with a mark where the cursor is.
//!
//! First the YAML is closed around the cursor. Then the scalar that holds the mark is cut down to the one path that is being typed,
//! inside the blocks or filters that give its names their meaning. So nothing else in that scalar can keep it from compiling.

use std::sync::Arc;

use super::cel;
use super::positions::is_in_name;
use crate::expr::{Language, blank_strings, tags};
use crate::rule::format::API_VERSION;
use crate::yaml::{self, Data, Node, Source, Span, line_at};

/// This is a valid name in YAML and in each language.
pub const MARK: &str = "kruleCursor";
/// A flow collection or a quoted text is taken to start at most so many lines above the cursor.
const MAX_LINES_BACK: usize = 30;

pub struct Unfinished {
    pub source: Arc<Source>,
    pub documents: Vec<Node>,
    /// This is the text of the marked key or scalar, up to the cursor.
    pub before: String,
    pub cursor: Cursor,
    /// The marked key or scalar is written between these.
    pub quote: Option<char>,
}

pub enum Cursor {
    /// It is in this name of a template's path. Only a tag's or a parenthesis's first word can be a helper.
    Template {
        name: String,
        is_first: bool,
        may_be_helper: bool,
    },
    BlockName,
    /// It is in a JSONPath, if its scalar is a test or a query.
    Query,
    /// It is in CEL. Where that is bare, it is in a plain value instead unless its scalar is a test or a query.
    Cel {
        is_bare: bool,
    },
    /// It is in the `['…` of JSONPath or CEL.
    QuotedKey,
    /// It is in a plain key or value, or between the paths of a test.
    Plain,
    /// It is in a template's text or in a quoted literal.
    Text,
}

pub fn at(source: &Source, offset: usize) -> Option<Unfinished> {
    let named = |text: String| Source { name: source.name.clone(), text };
    let attempts: [&dyn Fn() -> String; 4] = [
        &|| format!("{}{MARK}{}", &source.text[..offset], &source.text[offset..]),
        &|| closed(&source.text, line_at(&source.text, offset).start, offset, false),
        &|| closed(&source.text, line_at(&source.text, offset).start, offset, true),
        &|| closed(&source.text, start_of_entry(source, offset), offset, true),
    ];
    let mut tried = Vec::new();
    let strict = attempts.iter().find_map(|attempt| {
        let source = named(attempt());
        let documents = yaml::parse(&source).ok();
        tried.push(source.clone());
        Some((source, documents?))
    });
    let around_mistakes = || {
        let repaired = tried.iter().filter_map(|source| yaml::parse_around_mistakes(source).ok());
        repaired
            .map(|repaired| (repaired.source, repaired.documents))
            .find(|(source, _)| source.text.contains(MARK))
    };
    let (source, mut documents) = strict.or_else(around_mistakes)?;
    let mut found = None;
    documents.iter_mut().for_each(|document| cut_down(document, Language::default(), &mut found));
    let (before, cursor, span) = found?;
    // A block scalar may start with a quote too, which is then a part of its text.
    let quote = source
        .text
        .get(span.start..)?
        .chars()
        .next()
        .filter(|first| "'\"".contains(*first) && !before.starts_with(*first));
    Some(Unfinished { source: source.into(), documents, before, cursor, quote })
}

/// Returns the start of the last line, up to the cursor's, before which all is well.
fn start_of_entry(source: &Source, offset: usize) -> usize {
    let own = line_at(&source.text, offset).start;
    let starts =
        std::iter::successors(Some(own), |start| Some(line_at(&source.text, start.checked_sub(1)?).start));
    let is_sound = |start: &usize| {
        yaml::parse(&Source { name: String::new(), text: source.text[..*start].into() }).is_ok()
    };
    starts.take(MAX_LINES_BACK).find(is_sound).unwrap_or(own)
}

/// Ends the line at the cursor, and closes what has been opened since `start`. It can also drop the lines that belonged to that.
fn closed(text: &str, start: usize, offset: usize, drops_rest: bool) -> String {
    let (mut head, line) = (text[start..offset].to_owned(), line_at(text, offset));
    let (mut open, mut is_at_start, mut has_key, mut bare_template) = (Vec::new(), true, false, None);
    let mut letters = head.char_indices().peekable();
    while let Some((at, letter)) = letters.next() {
        let next = letters.peek().map(|(_, next)| *next);
        let is_spaced = next.is_some_and(char::is_whitespace);
        match (open.last(), letter) {
            (Some('"'), '\\') => _ = letters.next(),
            (Some('\''), '\'') if next == Some('\'') => _ = letters.next(),
            (Some(&end), _) if end == letter => (_, is_at_start) = (open.pop(), false),
            (Some('"' | '\''), _) => {}
            (_, '{') if is_at_start && next == Some('{') => {
                bare_template = Some(at);
                break;
            }
            (_, '"' | '\'') if is_at_start => open.push(letter),
            (_, '[') if is_at_start => open.push(']'),
            (_, '{') if is_at_start => open.push('}'),
            (_, ':') if is_spaced => (is_at_start, has_key) = (true, true),
            (Some(_), ',') => is_at_start = true,
            (_, '-') if is_at_start && is_spaced => {}
            (_, '&') if is_at_start => while letters.next_if(|(_, next)| !next.is_whitespace()).is_some() {},
            _ => is_at_start &= letter.is_whitespace(),
        }
    }
    if let Some(at) = bare_template {
        head = format!("{}'{}", &head[..at], head[at..].replace('\'', "''"));
        open.push('\'');
    }
    let is_key =
        !has_key && open.iter().all(|end| *end == '"' || *end == '\'') && !Language::may_be_template(&head);
    let ends: String = open.iter().rev().chain(is_key.then_some(&':')).collect();
    let rest =
        if drops_rest { yaml::end_of_block(text, &line_at(text, start)).max(line.end) } else { line.end };
    format!("{}{head}{MARK}{ends}{}", &text[..start], &text[rest..])
}

/// An alias repeats the marked text, so this goes on after the first.
fn cut_down(node: &mut Node, language: Language, found: &mut Option<(String, Cursor, Span)>) {
    let is_own = node.get("apiVersion").and_then(Node::as_str) == Some(API_VERSION);
    let language =
        if is_own && language == Language::default() { Language::of(node.get("spec")) } else { language };
    let mut cut = |text: &mut String, span: Span, is_key: bool| {
        let Some(before) = text.split_once(MARK).map(|(before, _)| before.to_owned()) else { return };
        let (cursor, short) = match in_template(&before) {
            _ if language == Language::Cel => cel::cut_down(&before, is_key),
            Some(found) => found,
            None if is_key => (Cursor::Plain, MARK.into()),
            None => in_query(&before),
        };
        *text = short;
        *found = Some((before, cursor, span));
    };
    match &mut node.data {
        Data::Text(text) => cut(text, node.span, false),
        Data::Map(entries) => entries.iter_mut().for_each(|entry| cut(&mut entry.key, entry.key_span, true)),
        _ => {}
    }
    match &mut node.data {
        Data::List(items) => items.iter_mut().for_each(|item| cut_down(item, language, found)),
        Data::Map(entries) => {
            entries.iter_mut().for_each(|entry| cut_down(&mut entry.value, language, found))
        }
        _ => {}
    }
}

fn is_in_quotes(code: &str) -> bool {
    !blank_strings(&format!("{code}.")).ends_with('.')
}

fn in_template(before: &str) -> Option<(Cursor, String)> {
    let mut tags: Vec<_> = tags(before).collect();
    let is_open = tags.last()?.inside.end == before.len();
    let Some(head) = tags.pop().map(|tag| tag.head(before)).filter(|head| is_open && !is_in_quotes(head))
    else {
        return Some((Cursor::Text, MARK.into()));
    };
    let mut blocks: Vec<&str> = Vec::new();
    for head in tags.iter().map(|tag| tag.head(before)) {
        if let Some(block) = head.strip_prefix('#') {
            blocks.push(block);
        } else if head.starts_with('/') {
            blocks.pop();
        } else if let Some((chained, block)) =
            head.strip_prefix("else").filter(|rest| !rest.starts_with(is_in_name)).zip(blocks.last_mut())
        {
            *block = Some(chained.trim_matches([' ', '~']))
                .filter(|chained| !chained.is_empty())
                .unwrap_or("if true");
        }
    }
    let start = head
        .rfind(|letter: char| letter.is_whitespace() || "({#&".contains(letter))
        .map_or(0, |at| head.ceil_char_boundary(at + 1));
    let (lead, word) = head.split_at(start);
    if lead == "#" || lead.is_empty() && word.starts_with('/') {
        return Some((Cursor::BlockName, MARK.into()));
    }
    if head.starts_with("else ") {
        blocks.last_mut().into_iter().for_each(|block| *block = "if true");
    }
    let opening: String = blocks.iter().map(|block| format!("{{{{#{block}}}}}")).collect();
    let closing: String = blocks
        .iter()
        .rev()
        .map(|block| format!("{{{{/{}}}}}", block.split_whitespace().next().unwrap_or_default()))
        .collect();
    let open_key = word.rfind('[').filter(|at| !word[*at..].contains(']'));
    let stem =
        open_key.map_or_else(|| word.rfind(['.', '/']).map_or("", |at| &word[..=at]), |at| &word[..at]);
    let may_be_helper =
        stem.is_empty() && (lead.trim_matches([' ', '{', '&']).is_empty() || lead.trim_end().ends_with('('));
    Some((
        Cursor::Template { name: word[stem.len()..].into(), is_first: stem.is_empty(), may_be_helper },
        format!("{opening}{{{{{stem}{MARK}}}}}{closing}"),
    ))
}

fn in_query(before: &str) -> (Cursor, String) {
    let open_key = before
        .rfind(['\'', '"'])
        .filter(|_| is_in_quotes(before))
        .and_then(|at| before[..at].strip_suffix('['));
    if let Some((Cursor::Query, short)) =
        open_key.filter(|path| !is_in_quotes(path)).map(|path| in_query(&format!("{path}.")))
    {
        return (Cursor::QuotedKey, short);
    }
    // For each bracket that is open, this has where it opened and where the path before it starts.
    let (mut brackets, mut path) = (Vec::new(), None);
    for (at, letter) in blank_strings(before).char_indices() {
        match letter {
            '$' | '@' => path = Some(at),
            '[' => brackets.push((path.take(), at)),
            ']' => path = brackets.pop().and_then(|(start, _)| start),
            _ if is_in_name(letter) || letter == '.' || letter == '*' => {}
            _ => path = None,
        }
    }
    let filters: Option<String> =
        brackets.iter().map(|(start, end)| Some(format!("{}[?", &before[(*start)?..*end]))).collect();
    let stem =
        path.map(|start| before[start..].trim_end_matches(is_in_name)).filter(|stem| stem.ends_with('.'));
    match (stem, filters) {
        _ if is_in_quotes(before) => (Cursor::Text, MARK.into()),
        (Some(stem), Some(filters)) => {
            (Cursor::Query, format!("{filters}{stem}{MARK}{}", "]".repeat(brackets.len())))
        }
        _ => (Cursor::Plain, format!("$.{MARK}")),
    }
}
