//! Builds nodes from the parser's events, which unlike serde give the place of every key and tag.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_saphyr::granit_parser::{self as granit, Event, Parser, ScalarStyle, StrInput, Tag};

use super::{Data, Diagnostic, Entry, MAX_FILE_BYTES, Node, Source, Span, scalar};

/// How deep lists and maps may nest, aliases expanded.
pub const MAX_DEPTH: usize = 100;
/// How many values the anchors and aliases of one file may copy. Text counts once more for each 64 bytes.
pub const MAX_ALIAS_NODES: usize = 250_000;
/// The most that a rule file and a file of objects may hold, by [`Node::size`]. Compiling copies a rule several times.
const MAX_SIZE: [usize; 2] = [1_500_000, 8_000_000];

const QUOTE_TEMPLATE: &str = "YAML reads `{` as the start of a map; quote the whole value: \"{{…}}\"";
const QUOTE_TEST: &str = "YAML reads `!` as a tag; quote the whole value, as in `when: \"!$.a\"`";

/// Returns one node for each document that is not empty.
pub fn parse(source: &Source) -> Result<Vec<Node>, Diagnostic> {
    NodeBuilder::new(&source.text, Dialect::Rule).documents()
}

/// Reads as [`parse`] does, but `yes`, `no` and their like are booleans, and a key is spelt as its value is.
pub fn parse_as_kubectl(source: &Source) -> Result<Vec<Node>, Diagnostic> {
    NodeBuilder::new(&source.text, Dialect::Kubectl).documents()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Rule,
    Kubectl,
}

/// Reads one document. The error gives a line but quotes nothing, since the text may be secret.
pub fn from_str(text: &str) -> Result<Value, String> {
    from_str_counting(text, &mut 0)
}

/// `copied` is set to the number of values that anchors and aliases have copied, whatever the outcome.
pub fn from_str_counting(text: &str, copied: &mut usize) -> Result<Value, String> {
    if text.len() > MAX_FILE_BYTES {
        return Err(format!("the YAML is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    let mut reader = NodeBuilder::new(text, Dialect::Rule);
    let documents = reader.documents();
    *copied = reader.copied;
    match documents.as_deref() {
        Ok([]) => Ok(Value::Null),
        Ok([document]) => Ok(document.to_value()),
        Ok(several) => Err(format!("expected one YAML document, found {}", several.len())),
        Err(error) => {
            let line = text.bytes().take(error.span.start).filter(|&byte| byte == b'\n').count() + 1;
            Err(format!("invalid YAML on line {line}"))
        }
    }
}

struct NodeBuilder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    size: usize,
    dialect: Dialect,
}

impl<'a> NodeBuilder<'a> {
    fn new(text: &'a str, dialect: Dialect) -> Self {
        let events = Parser::new_from_str_with_options(text, granit::options! { emit_comments: false });
        Self { text, events, anchors: HashMap::new(), copied: 0, size: 0, dialect }
    }

    fn documents(&mut self) -> Result<Vec<Node>, Diagnostic> {
        let mut documents = Vec::new();
        while let Some((event, span)) = self.next()? {
            if event.is_node() {
                let node = self.node(event, span, 0)?;
                if !matches!(node.data, Data::Null) {
                    documents.push(node);
                }
            }
        }
        Ok(documents)
    }

    fn next(&mut self) -> Result<Option<(Event<'a>, Span)>, Diagnostic> {
        match self.events.next() {
            None => Ok(None),
            Some(Err(error)) => Err(self.syntax_error(&error)),
            Some(Ok((event, place))) => {
                let range = place.byte_range().unwrap_or_default();
                if let Some(tag) = event.tag().filter(|tag| !is_known(tag)) {
                    let start = place.tag_start().and_then(|mark| mark.byte_offset()).unwrap_or(range.start);
                    let tag = tag.original();
                    let span = Span { start, end: start + tag.len() };
                    return Err(Diagnostic::new(span, format!("unknown YAML tag `{tag}`")).help(QUOTE_TEST));
                }
                // A block scalar's range runs on to the next token.
                let length = self.text.get(range.clone()).map_or(0, |text| text.trim_ascii_end().len());
                Ok(Some((event, Span { start: range.start, end: range.start + length })))
            }
        }
    }

    /// The start of the open collection's next node. At its end, `whole` grows to cover the closing bracket.
    fn member(&mut self, whole: &mut Span) -> Result<Option<(Event<'a>, Span)>, Diagnostic> {
        let next = self.next()?;
        if let Some((Event::SequenceEnd { .. } | Event::MappingEnd { .. }, span)) = next {
            if matches!(self.text.get(span.start..span.end), Some("]" | "}")) {
                whole.end = span.end;
            }
            return Ok(None);
        }
        Ok(next)
    }

    fn node(&mut self, event: Event<'a>, mut span: Span, depth: usize) -> Result<Node, Diagnostic> {
        if depth > MAX_DEPTH {
            return Err(too_deep(span));
        }
        let data = match &event {
            Event::Alias { anchor_id, .. } => return self.alias(*anchor_id, span, depth),
            Event::Scalar { value, style, tag, .. } => {
                typed(value, *style, tag.as_deref(), span, self.dialect)?
            }
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some((event, at)) = self.member(&mut span)? {
                    let item = self.node(event, at, depth + 1)?;
                    span.end = span.end.max(item.span.end);
                    items.push(item);
                }
                items.shrink_to_fit();
                Data::List(items)
            }
            Event::MappingStart { .. } => Data::Map(self.entries(&mut span, depth)?),
            _ => return Err(Diagnostic::new(span, "expected a value")),
        };
        let node = Node { span, data };
        self.grow(node.own_size(), span)?;
        if let Some(id) = event.anchor_id() {
            self.copied += measure(&node).0;
            self.check_copies(span)?;
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, id: usize, span: Span, depth: usize) -> Result<Node, Diagnostic> {
        let Some(node) = self.anchors.get(&id) else {
            return Err(Diagnostic::new(span, "this alias is inside its own anchor"));
        };
        let (size, height) = measure(node);
        if depth + height > MAX_DEPTH {
            return Err(too_deep(span));
        }
        self.copied += size;
        self.check_copies(span)?;
        let node = node.clone();
        self.grow(node.size(), span).map(|()| node)
    }

    fn grow(&mut self, size: usize, span: Span) -> Result<(), Diagnostic> {
        let limit = MAX_SIZE[usize::from(self.dialect == Dialect::Kubectl)];
        self.size += size;
        if self.size <= limit {
            return Ok(());
        }
        let message =
            format!("the values in this file would take more than {} MB of memory", limit * 64 / 1_000_000);
        Err(Diagnostic::new(span, message).help("split the file, or keep large data as one text"))
    }

    fn check_copies(&self, span: Span) -> Result<(), Diagnostic> {
        if self.copied <= MAX_ALIAS_NODES {
            return Ok(());
        }
        Err(Diagnostic::new(span, format!("aliases expand to more than {MAX_ALIAS_NODES} values"))
            .help("use fewer aliases inside anchors"))
    }

    fn entries(&mut self, span: &mut Span, depth: usize) -> Result<Vec<Entry>, Diagnostic> {
        let mut entries = Vec::new();
        let mut keys = HashSet::new();
        // kubectl takes `1.1` and `1.10` for one key, and keeps the later without a word.
        let mut spellings = HashSet::new();
        let mut merges = Vec::new();
        while let Some((event, key_span)) = self.member(span)? {
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let written = event.scalar().map(|(text, _)| text.to_owned());
            let key = self.key(event, key_span, *span, depth)?;
            let Some((event, at)) = self.member(span)? else { break };
            let mut value = self.node(event, at, depth + 1)?;
            if value.span.start == value.span.end {
                value.span = key_span;
            }
            span.end = span.end.max(value.span.end);
            if is_merge {
                merges.push((entries.len(), value));
            } else if match written.filter(|written| *written != key) {
                Some(spelling) => spellings.insert(spelling),
                None => keys.insert(key.clone()),
            } {
                entries.push(Entry { key, key_span, value });
            } else {
                return Err(Diagnostic::new(key_span, format!("the key `{key}` appears twice in this map"))
                    .help("remove one, or put `---` between two documents"));
            }
        }
        entries.shrink_to_fit();
        if merges.is_empty() { Ok(entries) } else { with_merges(entries, keys, merges) }
    }

    fn key(&mut self, event: Event<'a>, span: Span, map: Span, depth: usize) -> Result<String, Diagnostic> {
        let written = event.scalar().map(|(text, _)| text.to_owned());
        let key = self.node(event, span, depth + 1)?;
        match (written, key.data) {
            (_, Data::Bool(flag)) if self.dialect == Dialect::Kubectl => Ok(flag.to_string()),
            (_, Data::Number(number)) if self.dialect == Dialect::Kubectl => Ok(scalar::as_key(&number)),
            (Some(text), _) | (None, Data::Text(text)) => Ok(text),
            (None, Data::Map(_)) if self.text.get(span.start..).is_some_and(|rest| rest.starts_with('{')) => {
                let span = Span { start: map.start, end: key.span.end + 1 };
                Err(Diagnostic::new(span, "a template needs quotes").help(QUOTE_TEMPLATE))
            }
            _ => Err(Diagnostic::new(key.span, "a key must be text")),
        }
    }

    fn syntax_error(&self, error: &granit::ScanError) -> Diagnostic {
        let start = self.text.floor_char_boundary(error.marker().byte_offset().unwrap_or_default());
        // The scanner reads ahead through brackets, and so meets its own limit before we meet ours.
        if matches!(error.kind(), granit::ErrorKind::RecursionLimitExceeded) {
            return too_deep(Span { start, end: start });
        }
        let line_start = self.text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        let begins_value = |mark: &str| {
            line.match_indices(mark).map(|(at, _)| at).take(16).find(|&at| {
                let before = line[..at].trim_end();
                (before.is_empty() || before.ends_with([':', '-', '[', ',']))
                    && before.matches(['"', '\'']).count().is_multiple_of(2)
            })
        };
        if let Some(at) = begins_value("{{") {
            let span = Span { start: line_start + at, end: line_start + line.len() };
            return Diagnostic::new(span, "a template needs quotes").help(QUOTE_TEMPLATE);
        }
        let help = if begins_value("!").is_some() {
            Some(QUOTE_TEST)
        } else if line.starts_with("```") {
            Some("remove the Markdown fence around the YAML")
        } else if line.trim_start_matches(' ').starts_with('\t') {
            Some("indent with spaces, not tabs")
        } else if line.contains('"') && line.contains('\\') {
            Some("between double quotes, write a backslash as `\\\\`; or use single quotes")
        } else if line.matches(": ").count() > 1 {
            Some("quote a value that holds `: `")
        } else {
            None
        };
        let message = format!("invalid YAML: {}", error.info());
        Diagnostic { span: Span { start, end: start + 1 }, message, help: help.map(str::to_owned) }
    }
}

/// Puts merged entries where their `<<` stood. The map's own keys win, then the earlier of two merged maps.
fn with_merges(
    own: Vec<Entry>,
    mut keys: HashSet<String>,
    merges: Vec<(usize, Node)>,
) -> Result<Vec<Entry>, Diagnostic> {
    let mut own = own.into_iter();
    let mut entries = Vec::new();
    let mut taken = 0;
    for (position, node) in merges {
        entries.extend(own.by_ref().take(position - taken));
        taken = position;
        let maps = if let Data::List(maps) = node.data { maps } else { vec![node] };
        for map in maps {
            let Data::Map(merged) = map.data else {
                return Err(Diagnostic::new(map.span, "`<<` takes a map or a list of maps"));
            };
            entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        }
    }
    entries.extend(own);
    Ok(entries)
}

fn is_known(tag: &Tag) -> bool {
    matches!(tag.core_suffix(), Some("str" | "int" | "float" | "bool" | "null" | "map" | "seq"))
}

fn typed(
    text: &str,
    style: ScalarStyle,
    tag: Option<&Tag>,
    span: Span,
    dialect: Dialect,
) -> Result<Data, Diagnostic> {
    let tag = tag.and_then(Tag::core_suffix);
    if tag == Some("str") || (tag.is_none() && !matches!(style, ScalarStyle::Plain { .. })) {
        return Ok(Data::Text(text.to_owned()));
    }
    let boolean = scalar::old_boolean(text).filter(|_| dialect == Dialect::Kubectl);
    match (tag, boolean.map(Data::Bool).or_else(|| scalar::resolve(text))) {
        (_, None) => Err(Diagnostic::new(span, "a number must be finite").help("quote it if it is text")),
        (None, Some(data))
        | (Some("int" | "float"), Some(data @ Data::Number(_)))
        | (Some("bool"), Some(data @ Data::Bool(_)))
        | (Some("null"), Some(data @ Data::Null)) => Ok(data),
        (Some(tag), _) => Err(Diagnostic::new(span, format!("this value is not a `!!{tag}`"))),
    }
}

/// A node's size, in the units of [`MAX_ALIAS_NODES`], and its height.
fn measure(node: &Node) -> (usize, usize) {
    let add = |(size, height): (usize, usize), key: &str, child: &Node| {
        let (child_size, child_height) = measure(child);
        (size + key.len() / 64 + child_size, height.max(child_height + 1))
    };
    match &node.data {
        Data::Text(text) => (1 + text.len() / 64, 0),
        Data::List(items) => items.iter().fold((1, 0), |sum, item| add(sum, "", item)),
        Data::Map(entries) => entries.iter().fold((1, 0), |sum, entry| add(sum, &entry.key, &entry.value)),
        _ => (1, 0),
    }
}

fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("lists and maps nest more than {MAX_DEPTH} deep"))
}
