//! Suggests what can stand at the cursor. The editor narrows that by what has been typed.

use std::collections::HashSet;
use std::path::Path;

use gen_lsp_types::{CompletionItem, CompletionItemKind as ItemKind, TextEdit};

use super::analysis::{Analysis, declared_arguments};
use super::expected::{Expected, Key, fields_of};
use super::hover::{describe_root, describe_step};
use super::positions::{is_in_name, range_of};
use super::trail::Trail;
use super::unfinished::{self, Cursor, MARK, Unfinished};
use super::workspace::Workspace;
use crate::expr::{
    BLOCKS, MACROS, Mention, Name, OWN_FUNCTIONS, Outline, Path as ReadPath, Root, Segment, functions,
    helpers,
};
use crate::rule::{self, Rule};
use crate::schema::Schema;
use crate::yaml::{Node, Source, Span, line_at};

struct Offer {
    label: String,
    kind: ItemKind,
    detail: Option<String>,
    description: Option<String>,
}

impl Offer {
    fn new(label: impl Into<String>, kind: ItemKind) -> Self {
        Self { label: label.into(), kind, detail: None, description: None }
    }

    fn of(Key { name, detail, description }: Key, kind: ItemKind) -> Self {
        Self { label: name, kind, detail, description }
    }
}

/// The path that is being typed.
struct Marked<'a> {
    rule: &'a Rule,
    path: &'a ReadPath,
    base: &'a Outline,
    local: Option<&'a Name>,
    in_reach: &'a [Name],
}

fn marked(rule: &Rule) -> Option<Marked<'_>> {
    rule.mentions.iter().find_map(|mention| {
        let Mention::Path { path, base, local, in_reach, .. } = mention else { return None };
        let ends_in_mark =
            path.segments.last().map_or(path.root.name() == MARK, |last| *last == Segment::Key(MARK.into()));
        ends_in_mark.then_some(Marked { rule, path, base, local: local.as_ref(), in_reach })
    })
}

fn marked_trail(document: &Node) -> Option<Trail<'_>> {
    Trail::find(document, &|text, _| text.contains(MARK))
}

pub fn at(workspace: &mut Workspace, path: &Path, written: &Source, offset: usize) -> Vec<CompletionItem> {
    let Some(Unfinished { source, documents, before, cursor, quote }) = unfinished::at(written, offset)
    else {
        return Vec::new();
    };
    let analysis =
        Analysis::new(workspace, path, source, documents, |rule| marked_trail(&rule.document).is_some());
    let cursor = match cursor {
        Cursor::Cel { is_bare: true } if analysis.rules.iter().all(|rule| marked(rule).is_none()) => {
            Cursor::Plain
        }
        cursor => cursor,
    };
    let line = line_at(&written.text, offset);
    let (head, tail) = (&written.text[line.start..offset], &written.text[offset..line.end]);
    let starts_line = head.trim_start_matches([' ', '-']) == before;
    let Some((typed, offers)) = offers(&analysis, &cursor, &before, starts_line) else { return Vec::new() };
    let typed = if head.ends_with(typed) { typed } else { "" };
    // In the middle of a word, a suggestion replaces all of it.
    let after = if typed.is_empty() { tail } else { tail.trim_start_matches(is_in_name) };
    let is_json = path.extension().is_some_and(|ending| ending == "json");

    // Returns the text to write, and how many more bytes it replaces before and after the word.
    let spell = |offer: &Offer| {
        let (label, is_field) = (&offer.label, offer.kind == ItemKind::Field);
        match &cursor {
            Cursor::Template { .. }
                if is_field && (typed.starts_with('[') || !label.split('-').all(is_word)) =>
            {
                (format!("[{label}]"), 0, usize::from(typed.starts_with('[') && after.starts_with(']')))
            }
            Cursor::Query | Cursor::Cel { .. }
                if is_field
                    && !is_word(label)
                    && let Some((_, sign @ ("" | "?"))) =
                        head[..head.len() - typed.len()].rsplit_once('.') =>
            {
                let mark = if quote == Some('\'') { '"' } else { '\'' };
                (format!("[{sign}{mark}{label}{mark}]"), 1 + sign.len(), 0)
            }
            Cursor::Plain if quote.is_none() && offer.kind == ItemKind::Property => {
                let key = if is_json { format!("\"{label}\"") } else { label.clone() };
                (if after.trim_start().starts_with(':') { key } else { format!("{key}: ") }, 0, 0)
            }
            // Without quotes, these would be booleans.
            Cursor::Plain if quote.is_none() && ["True", "False"].contains(&label.as_str()) => {
                (format!("\"{label}\""), 0, 0)
            }
            _ => (label.clone(), 0, 0),
        }
    };
    let mut seen = HashSet::new();
    let offers =
        offers.into_iter().filter(|offer| !offer.label.contains(MARK) && seen.insert(offer.label.clone()));
    let item = |(at, offer): (usize, Offer)| {
        let (new_text, back, on) = spell(&offer);
        let span = Span { start: offset - typed.len() - back, end: line.end - after.len() + on };
        // An editor matches this against all that the edit replaces up to the cursor.
        let lead = written.text[span.start..offset].chars().take_while(|first| ".?[".contains(*first));
        CompletionItem {
            filter_text: Some(lead.chain(offer.label.chars()).collect()),
            text_edit: Some(TextEdit { range: range_of(&written.text, span), new_text }.into()),
            sort_text: Some(format!("{at:04}")),
            kind: Some(offer.kind),
            label: offer.label,
            detail: offer.detail,
            documentation: offer.description.map(Into::into),
            ..CompletionItem::default()
        }
    };
    offers.enumerate().map(item).collect()
}

fn is_word(text: &str) -> bool {
    text.chars().all(is_in_name)
}

/// Also returns the end of `before` that the offers are to replace.
fn offers<'a>(
    analysis: &Analysis,
    cursor: &'a Cursor,
    before: &'a str,
    starts_line: bool,
) -> Option<(&'a str, Vec<Offer>)> {
    let word = &before[before.trim_end_matches(is_in_name).len()..];
    let all = |names: &[&str], kind| names.iter().map(|name| Offer::new(*name, kind)).collect::<Vec<_>>();
    Some(match (cursor, analysis.rules.iter().find_map(|rule| marked(rule))) {
        (Cursor::BlockName, _) => (word, all(&BLOCKS, ItemKind::Keyword)),
        (Cursor::Template { name, is_first: true, .. }, _) if name.starts_with('@') => {
            (name, all(&["@index", "@key", "@first", "@last", "@root"], ItemKind::Variable))
        }
        (Cursor::Template { name, is_first, may_be_helper }, Some(marked)) => {
            let others =
                names(&marked, "").filter(|_| *is_first).chain(helper_offers().filter(|_| *may_be_helper));
            (name, fields(analysis, &marked, true).into_iter().chain(others).collect())
        }
        (Cursor::Query, Some(marked)) if marked.path.segments.is_empty() => {
            (word, names(&marked, "").chain(all(&[Root::Now.name()], ItemKind::Variable)).collect())
        }
        (Cursor::Query, Some(marked)) => (word, fields(analysis, &marked, false)),
        (Cursor::Cel { .. }, Some(marked)) => (word, in_cel(analysis, &marked)),
        (Cursor::QuotedKey, Some(marked)) => {
            (before.rsplit(['\'', '"']).next()?, fields(analysis, &marked, false))
        }
        (Cursor::Plain, Some(marked)) => {
            let offers =
                names(&marked, "$.").chain(all(&OWN_FUNCTIONS, ItemKind::Function)).chain(helper_offers());
            (if before.ends_with('$') { "$" } else { word }, offers.collect())
        }
        // Until a space follows its colon, YAML takes a key for a part of a value.
        (Cursor::Plain, None) if !before.contains(':') => (before, in_yaml(analysis, before, starts_line)),
        _ => return None,
    })
}

/// The innermost come first.
fn names<'a>(marked: &'a Marked, lead: &'a str) -> impl Iterator<Item = Offer> + 'a {
    let (local, global): (Vec<_>, Vec<_>) =
        marked.in_reach.iter().partition(|name| !Root::of(&name.text).is_reserved());
    local.into_iter().rev().chain(global).filter(|name| !name.text.is_empty()).map(move |name| Offer {
        description: describe_root(&Root::of(&name.text)).filter(|_| name.declared.is_none()).map(Into::into),
        ..Offer::new(format!("{lead}{}", name.text), ItemKind::Variable)
    })
}

fn helper_offers() -> impl Iterator<Item = Offer> {
    helpers::all().map(|helper| Offer {
        detail: Some(helper.usage.into()),
        description: Some(helper.doc.into()),
        ..Offer::new(helper.name, ItemKind::Function)
    })
}

fn in_cel(analysis: &Analysis, marked: &Marked) -> Vec<Offer> {
    let offer =
        |usage: &str, name: &str, kind| Offer { detail: Some(usage.into()), ..Offer::new(name, kind) };
    let globals = functions::all().filter(|function| !function.is_method).map(|function| function.usage);
    let globals = globals.chain(["has(x.field)", "cel.bind(x, value, result)"]);
    let within = |space: &str| {
        let named =
            globals.clone().filter_map(|usage| Some((usage, usage.strip_prefix(space)?.split('(').next()?)));
        named.map(|(usage, name)| offer(usage, name, ItemKind::Function)).collect::<Vec<_>>()
    };
    let Some((_, before)) = marked.path.segments.split_last() else {
        return names(marked, "").chain(within("")).chain(helper_offers()).collect();
    };
    let root = marked.path.root.name();
    if marked.in_reach.iter().all(|name| name.text != root) {
        return within(&format!("{root}."));
    }
    // The word before the dot in a method's usage tells what it is for.
    let subjects: &[&str] = match analysis.type_at(marked.rule, marked.path.span, marked.base, before) {
        _ if before.is_empty() && marked.path.root.section().is_some() => &[],
        Some(Schema::Text | Schema::Word(_) | Schema::Quantity) => &["text", "time", "value"],
        Some(Schema::List(_)) => &["list", "value", "x"],
        Some(Schema::Map(_)) => &["map", "value", "x"],
        None | Some(Schema::Any) => &["text", "list", "map", "value", "time", "optional", "x"],
        Some(_) => &[],
    };
    let methods =
        functions::all().filter(|function| function.is_method).map(|function| function.usage.to_owned());
    let methods = MACROS.iter().map(|usage| format!("x.{usage}")).chain(methods).filter_map(|usage| {
        let (subject, name) = usage.split('(').next()?.split_once('.')?;
        (subjects.contains(&subject) || name.starts_with("or")).then(|| offer(&usage, name, ItemKind::Method))
    });
    fields(analysis, marked, false).into_iter().chain(methods).collect()
}

fn fields(analysis: &Analysis, marked: &Marked, lists_have_length: bool) -> Vec<Offer> {
    let Some((_, before)) = marked.path.segments.split_last() else { return Vec::new() };
    if let (Outline::Path(root), []) = (marked.base, before)
        && let (Some(section), []) = (root.root.section(), root.segments.as_slice())
    {
        let steps = marked.rule.steps.iter().filter(|step| step.section == section);
        return steps
            .map(|step| Offer { detail: describe_step(step), ..Offer::new(&step.name, ItemKind::Field) })
            .collect();
    }
    let schema = analysis.type_at(marked.rule, marked.path.span, marked.base, before).unwrap_or(Schema::Any);
    let mut offers: Vec<Offer> =
        fields_of(&schema).into_iter().map(|key| Offer::of(key, ItemKind::Field)).collect();
    if lists_have_length && matches!(schema, Schema::List(_)) {
        offers.push(Offer { detail: Schema::Integer.name(), ..Offer::new("length", ItemKind::Field) });
    }
    if matches!(&schema, Schema::Any | Schema::Map(_))
        || matches!(&schema, Schema::Object(fields) if fields.is_open())
    {
        offers.extend(read_elsewhere(marked, before).map(|key| Offer::new(key, ItemKind::Field)));
    }
    offers
}

/// Where no schema tells, what the rule's other paths read at the same place is the best guess.
fn read_elsewhere<'a>(marked: &'a Marked, before: &[Segment]) -> impl Iterator<Item = String> + 'a {
    let place = whole_path(marked.base, marked.local, before);
    marked.rule.mentions.iter().filter_map(move |mention| {
        let Mention::Path { path, base, local, .. } = mention else { return None };
        let ((start, wanted), (other, segments)) =
            (place.as_ref()?, whole_path(base, local.as_ref(), &path.segments)?);
        match segments.strip_prefix(wanted.as_slice()).filter(|_| other == *start)? {
            [Segment::Key(key), ..] => Some(key.clone()),
            _ => None,
        }
    })
}

/// Spells a path so that those which lead to the same values are equal.
fn whole_path(base: &Outline, local: Option<&Name>, segments: &[Segment]) -> Option<(String, Vec<Segment>)> {
    let (start, outer) = match base {
        Outline::Path(path) => (path.root.name().to_owned(), path.segments.clone()),
        Outline::Entry(list) if let Outline::Path(path) = &**list => {
            (path.root.name().to_owned(), [&path.segments, &[Segment::Any][..]].concat())
        }
        _ => (format!("{:?}", local?), Vec::new()),
    };
    let blur =
        |segment: &Segment| if let Segment::Index(_) = segment { Segment::Any } else { segment.clone() };
    Some((start, outer.iter().chain(segments).map(blur).collect()))
}

/// A word that starts its line may be the first key of a map, although YAML takes it for a scalar so far.
fn in_yaml(analysis: &Analysis, typed: &str, starts_line: bool) -> Vec<Offer> {
    let in_rule = analysis.rules.iter().find_map(|rule| Some((marked_trail(&rule.document)?, Some(&**rule))));
    let written = || Some((analysis.documents.iter().flat_map(rule::unlisted).find_map(marked_trail)?, None));
    let Some((trail, rule)) = in_rule.or_else(written) else { return Vec::new() };
    let (expected, keys) = (Expected::at(&trail, rule, &analysis.catalog), trail.keys());
    let beside = |back: usize, key: &str| trail.holder(back)?.get(key)?.as_str();
    let mut offers = Vec::new();
    if trail.is_key || starts_line {
        let depth = usize::from(trail.is_key);
        let used = beside(depth, "$use").filter(|_| keys.iter().rev().nth(depth) == Some(&"$with"));
        let arguments = used
            .and_then(|id| analysis.template(id))
            .into_iter()
            .flat_map(|(_, entry)| declared_arguments(&entry.value));
        offers.extend(arguments.map(|(name, _)| Offer::new(name, ItemKind::Property)));
        offers.extend(expected.keys(&trail).into_iter().map(|key| Offer::of(key, ItemKind::Property)));
        offers.retain(|offer| {
            !trail.is_key || trail.holder(0).is_none_or(|map| map.get(&offer.label).is_none())
        });
    }
    if trail.is_key {
        return offers;
    }
    let kinds = analysis.catalog.kinds();
    let values: Vec<String> = match keys[..] {
        [.., "$use"] => {
            let libraries = analysis.libraries.iter();
            libraries
                .flat_map(|library| {
                    library.templates.iter().map(|entry| format!("{}.{}", library.name, entry.key))
                })
                .collect()
        }
        ["spec", section, name, "after", "-"] => {
            let ids = rule.into_iter().flat_map(|rule| &rule.steps).map(|step| step.id.clone());
            ids.filter(|id| *id != format!("{section}.{name}")).collect()
        }
        ["spec", "status", "conditions", _, "-", "status"] => {
            ["True", "False", "Unknown"].map(String::from).into()
        }
        ["spec", "parent", "sensitive", "-"] => {
            let stem = &typed[..typed.rfind('.').map_or(0, |dot| dot + 1)];
            let parent = rule.and_then(|rule| analysis.catalog.schema(&rule.parent.kind));
            let holder = parent.and_then(|parent| {
                stem.split_terminator('.').try_fold(parent, |schema, key| schema.field(key))
            });
            holder.iter().flat_map(fields_of).map(|key| format!("{stem}{}", key.name)).collect()
        }
        [_, .., "kind"] if let Some(version) = beside(0, "apiVersion") => {
            kinds.filter(|kind| kind.api_version() == version).map(|kind| kind.name().into()).collect()
        }
        [_, .., "apiVersion"] => {
            let is_named = |name: &str| beside(0, "kind").is_none_or(|wanted| wanted == name);
            kinds.filter(|kind| is_named(kind.name())).map(|kind| kind.api_version().into()).collect()
        }
        _ => expected.values(),
    };
    values.into_iter().map(|value| Offer::new(value, ItemKind::EnumMember)).chain(offers).collect()
}
