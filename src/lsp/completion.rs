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
use crate::expr::{BLOCKS, Mention, Name, OWN_FUNCTIONS, Outline, Path as ReadPath, Root, Segment, helpers};
use crate::rule::{self, Rule};
use crate::schema::Schema;
use crate::yaml::{Node, Source, Span, line_at};

/// Writes a key as one syntax needs it after a dot.
type Spelling = fn(&str) -> String;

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
        let Mention::Path { path, base, local, in_reach } = mention else { return None };
        let ends_in_mark =
            path.segments.last().map_or(path.root.name() == MARK, |last| *last == Segment::Key(MARK.into()));
        ends_in_mark.then_some(Marked { rule, path, base, local: local.as_ref(), in_reach })
    })
}

fn marked_trail(document: &Node) -> Option<Trail<'_>> {
    Trail::find(document, &|text, _| text.contains(MARK))
}

pub fn at(workspace: &mut Workspace, path: &Path, written: &Source, offset: usize) -> Vec<CompletionItem> {
    let Some(Unfinished { source, documents, before, cursor }) = unfinished::at(written, offset) else {
        return Vec::new();
    };
    let analysis =
        Analysis::new(workspace, path, source, documents, |rule| marked_trail(&rule.document).is_some());
    let (line, marked) =
        (line_at(&written.text, offset), analysis.rules.iter().find_map(|rule| marked(rule)));
    let (head, tail) = (&written.text[line.start..offset], &written.text[offset..line.end]);
    let name = &before[before.trim_end_matches(is_in_name).len()..];
    // Only a name that follows a dot can need brackets.
    let (mut bracket, mut wants_colon): (Option<Spelling>, _) = (None, false);
    let (typed, offers) = match (&cursor, marked) {
        (Cursor::BlockName, _) => (name, BLOCKS.map(|name| Offer::new(name, ItemKind::Keyword)).into()),
        (Cursor::Template { word, .. }, _) if word.starts_with('@') && !word.contains(['.', '/']) => (
            word.as_str(),
            ["@index", "@key", "@first", "@last", "@root"]
                .map(|name| Offer::new(name, ItemKind::Variable))
                .into(),
        ),
        (Cursor::Template { word, may_be_helper }, Some(marked)) => {
            let typed = word.rsplit(['.', '/']).next().unwrap_or_default();
            let mut offers = fields(&analysis, &marked, true);
            if typed == word {
                offers.extend(names(&marked, "").chain(helper_offers().filter(|_| *may_be_helper)));
            }
            bracket = Some(|key| {
                if key.chars().all(|letter| is_in_name(letter) || letter == '-') {
                    key.into()
                } else {
                    format!("[{key}]")
                }
            });
            (typed, offers)
        }
        (Cursor::Query, Some(marked)) if marked.path.segments.is_empty() => {
            (name, names(&marked, "").chain([Offer::new(Root::Now.name(), ItemKind::Variable)]).collect())
        }
        (Cursor::Query, Some(marked)) => {
            bracket =
                Some(
                    |key| if key.chars().all(is_in_name) { format!(".{key}") } else { format!("['{key}']") },
                );
            (&before[before.len().saturating_sub(name.len() + 1)..], fields(&analysis, &marked, false))
        }
        (Cursor::Plain, Some(marked)) => {
            let functions = OWN_FUNCTIONS.map(|name| Offer::new(name, ItemKind::Function));
            let typed = if before.ends_with('$') { "$" } else { name };
            (typed, names(&marked, "$.").chain(functions).chain(helper_offers()).collect())
        }
        (Cursor::Plain, None) => {
            wants_colon =
                !tail.trim_start_matches(is_in_name).trim_start_matches(['"', '\'']).starts_with(':');
            let starts_line = head.trim_start_matches([' ', '-']) == before;
            (before.as_str(), in_yaml(&analysis, &before, starts_line))
        }
        _ => return Vec::new(),
    };
    let start = head.strip_suffix(typed).map_or(offset, |rest| line.start + rest.len());
    let mut seen = HashSet::new();
    let offers =
        offers.into_iter().filter(|offer| !offer.label.contains(MARK) && seen.insert(offer.label.clone()));
    let item = |(at, offer): (usize, Offer)| {
        let mut new_text = bracket
            .filter(|_| offer.kind == ItemKind::Field)
            .map_or(offer.label.clone(), |bracket| bracket(&offer.label));
        let mut start = start;
        // The dot is replaced only where brackets take its place.
        if matches!(cursor, Cursor::Query) && typed.starts_with('.') && !new_text.starts_with('[') {
            (start, new_text) = ((start + 1).min(offset), offer.label.clone());
        }
        new_text.extend((wants_colon && offer.kind == ItemKind::Property).then_some(": "));
        CompletionItem {
            filter_text: Some(format!(
                "{}{}",
                if written.text[start..offset].starts_with('.') { "." } else { "" },
                offer.label
            )),
            text_edit: Some(
                TextEdit { range: range_of(&written.text, Span { start, end: offset }), new_text }.into(),
            ),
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
