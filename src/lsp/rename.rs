//! Finds all that must change with a name, and refuses a rename that could change what a rule means.

use std::path::Path;
use std::sync::Arc;

use super::positions::{is_in_name, place_of, touches};
use super::symbols::{self, Found, Scope};
use super::trail::Trail;
use super::workspace::Workspace;
use crate::expr::{Mention, Path as ReadPath, Root, Section, Segment};
use crate::rule::{Rule, files};
use crate::ruletest;
use crate::yaml::{self, Data, Node, Source, Span};

/// Handlebars or CEL would not take these for the name of a variable.
const KEYWORDS: &str =
    "as break const continue else for function if import let loop namespace package return var void while";

type Place = (Arc<Source>, Span);

pub fn places(
    workspace: &mut Workspace,
    path: &Path,
    offset: usize,
    new_name: &str,
) -> Result<Vec<Place>, String> {
    let found = symbols::around(workspace, path, offset)
        .ok_or("only a step, a param, a local name or a template can be renamed")?;
    let Found { here, all, analysis, .. } = &found;
    let name = &here.name;
    if new_name == name {
        return Ok(Vec::new());
    }
    check_name(&here.scope, new_name)?;
    if found.neighbours.contains(new_name) || is_captured(&found, new_name) {
        return Err(format!("`{new_name}` is a name here already"));
    }
    let declaration =
        all.iter().find(|each| each.is_declaration).ok_or(format!("`{name}` is not declared"))?;
    if let Some(broken) = all.iter().find(|each| yaml::parse(&each.source).is_err()) {
        return Err(unreadable(&broken.source, name));
    }
    let is_local = matches!(here.scope, Scope::Local { .. } | Scope::Argument { .. });
    if found.is_shared || !is_local && is_aliased(&declaration.source, declaration.span) {
        return Err(format!("a YAML alias repeats `{name}` where it means something else"));
    }
    let mut places: Vec<Place> = all.iter().map(|each| (each.source.clone(), each.span)).collect();
    if is_local && let Some(place) = in_bare_block(&found) {
        return Err(format!(
            "at {place}, `{name}` may be a field of the block's subject: name that first, with `as |…|`"
        ));
    }
    if let Scope::Step { file, rule, .. } | Scope::Param { file, rule } = &here.scope {
        if let Some(shared) = all.iter().find(|each| each.source.name != *file) {
            return Err(format!(
                "a template in {} reads `{name}`, and other rules may use that too",
                shared.source.name
            ));
        }
        for own in analysis.rules.iter().filter(|own| own.name == *rule && own.source.name == *file) {
            match here.scope {
                Scope::Step { section, .. } => places.extend(of_step(own, section, name, new_name, &places)?),
                _ => check_params(own)?,
            }
        }
        places.extend(in_tests(workspace, Path::new(file), &here.scope, name)?);
    }
    places.sort_by(|(one, first), (other, second)| (&one.name, first).cmp(&(&other.name, second)));
    places.dedup_by(|(one, first), (other, second)| one.name == other.name && first == second);
    Ok(places)
}

fn unreadable(source: &Source, name: &str) -> String {
    format!("{} has a syntax error, which may hide a use of `{name}`", source.name)
}

fn line_of(rule: &Rule, span: Span) -> String {
    let place = rule
        .files
        .locate(span)
        .map(|(source, span)| format!("{}:{}", source.name, source.line_col(span.start).0));
    place.unwrap_or_default()
}

fn paths(rule: &Rule) -> impl Iterator<Item = &ReadPath> {
    rule.mentions
        .iter()
        .filter_map(|mention| if let Mention::Path { path, .. } = mention { Some(path) } else { None })
}

fn check_name(scope: &Scope, name: &str) -> Result<(), String> {
    let is_template = matches!(scope, Scope::Template { .. });
    let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii() && is_in_name(letter) || is_template && letter == '-');
    // kubectl reads a key such as `no` as a boolean.
    let is_text = yaml::parse_as_kubectl(&Source { name: String::new(), text: name.into() })
        .is_ok_and(|documents| matches!(documents.as_slice(), [Node { data: Data::Text(_), .. }]));
    let is_local = matches!(scope, Scope::Local { .. } | Scope::Argument { .. });
    match is_word {
        false => Err("a name has letters, digits and `_`, and starts with a letter".into()),
        true if !is_text
            || ["this", "in"].contains(&name)
            || is_local && (Root::of(name).is_reserved() || KEYWORDS.split(' ').any(|word| word == name)) =>
        {
            Err(format!("`{name}` has a meaning of its own"))
        }
        true => Ok(()),
    }
}

/// Tells whether the new name and the old are both in reach of some path, so that one would hide the other.
fn is_captured(Found { here, analysis, .. }: &Found, new_name: &str) -> bool {
    let mut mentions =
        analysis.rules.iter().flat_map(|rule| rule.mentions.iter().map(move |mention| (rule, mention)));
    mentions.any(|(rule, mention)| {
        let Mention::Path { path, in_reach, .. } = mention else { return false };
        let is_old = |declared: Option<Span>| match (
            &here.scope,
            declared.and_then(|declared| rule.files.locate(declared)),
        ) {
            (Scope::Local { file, declared }, Some((source, span))) => {
                source.name == *file && span == *declared
            }
            (scope, _) => matches!(scope, Scope::Local { .. } | Scope::Argument { .. }),
        };
        let is_field =
            path.root.name() == "this" && path.segments.first() == Some(&Segment::Key(new_name.into()));
        in_reach.iter().any(|name| name.text == here.name && is_old(name.declared))
            && (is_field || in_reach.iter().any(|name| name.text == new_name))
    })
}

fn is_aliased(source: &Source, key: Span) -> bool {
    let mut count = 0;
    for document in &yaml::parse(source).unwrap_or_default() {
        Trail::visit(document, &mut |trail, _, span| {
            count += usize::from(trail.is_key && touches(span, key.start))
        });
    }
    count > 1
}

/// Inside `{{#with x}}`, a field of `x` hides a local name. Which fields it has shows only when the rule runs.
fn in_bare_block(Found { all, analysis, .. }: &Found) -> Option<String> {
    analysis.rules.iter().find_map(|rule| {
        rule.mentions.iter().find_map(|mention| {
            let Mention::Path { path, is_in_bare_block: true, .. } = mention else { return None };
            let (source, span) = rule.files.locate(path.span)?;
            let is_first =
                |each: &symbols::Occurrence| each.source.name == source.name && each.span.start == span.start;
            all.iter().any(is_first).then(|| line_of(rule, path.span))
        })
    })
}

fn check_params(rule: &Rule) -> Result<(), String> {
    match paths(rule)
        .find(|path| path.root == Root::Params && !matches!(path.segments.first(), Some(Segment::Key(_))))
    {
        Some(whole) => {
            Err(format!("{} reads all of `params`, and may rely on their names", line_of(rule, whole.span)))
        }
        None => Ok(()),
    }
}

/// A status tells steps apart by the ids in `error` and `waiting`. It compares them with a literal, or looks them up in a map.
fn of_step(
    rule: &Rule,
    section: Section,
    name: &str,
    new_name: &str,
    known: &[Place],
) -> Result<Vec<Place>, String> {
    if section == Section::Children && rule.retired.iter().any(|retired| retired.step == new_name) {
        return Err(format!("`{new_name}` is a retired step's name"));
    }
    let readers: Vec<Span> = paths(rule)
        .filter(|path| matches!(path.root, Root::Error | Root::Waiting))
        .map(|path| path.span)
        .collect();
    let (id, mut places, mut doubt) = (format!("{}.{name}", section.key()), Vec::new(), None);
    let is_whole = |text: &str, at: usize| {
        text[..at].ends_with(['\'', '"']) && text[at + id.len()..].starts_with(['\'', '"', '\\'])
    };
    Trail::visit(&rule.document, &mut |trail, text, span| {
        let is_named = text == id || text.match_indices(&id).any(|(at, _)| is_whole(text, at));
        let Some((source, within)) = rule.files.locate(span).filter(|_| is_named && !readers.is_empty())
        else {
            return;
        };
        let written = rule.files.written(span);
        let starts =
            written.match_indices(&id).map(|(at, _)| at).filter(|at| text == id || is_whole(written, *at));
        let names =
            starts.map(|at| within.start + at + id.len()).map(|end| Span { start: end - name.len(), end });
        for place in
            names.filter(|place| known.iter().all(|(other, span)| other.name != source.name || span != place))
        {
            let is_certain =
                trail.is_key && text == id || readers.iter().any(|reader| touches(span, reader.start));
            if is_certain && source.name == rule.source.name {
                places.push((source.clone(), place));
            } else {
                doubt = Some(span);
            }
        }
    });
    doubt.map_or(Ok(places), |span| {
        Err(format!(
            "the text `{id}` at {} may stand for this step: change it by hand first",
            line_of(rule, span)
        ))
    })
}

/// A test names steps in its replies and expectations, and params under `set`.
fn in_tests(workspace: &mut Workspace, rule: &Path, scope: &Scope, name: &str) -> Result<Vec<Place>, String> {
    let mut places = Vec::new();
    for path in workspace.holding(ruletest::format::KIND) {
        let Some(source) = workspace.source(&path).filter(|source| source.text.contains(name)) else {
            continue;
        };
        let file = match ruletest::File::parse(&path, source.clone()) {
            Ok(file) => file,
            Err(_) if files::is_test(&path) && path.parent() == rule.parent() => {
                return Err(unreadable(&source, name));
            }
            Err(_) => continue,
        };
        for test in file.tests_of(rule) {
            Trail::visit(test, &mut |trail, text, span| {
                // The requests under `once` go by `STEP.find` and `STEP.undo`.
                let follows = |lead: String, ends: &[char]| {
                    let rest = text.strip_prefix(&format!("{lead}{name}"))?;
                    (rest.is_empty() || rest.starts_with(ends)).then_some(lead)
                };
                let is_call = matches!(scope, Scope::Step { section: Section::Calls, .. });
                let lead = match (scope, &trail.keys()[..], trail.is_key) {
                    (_, [.., "replies", _], true) | (_, [.., "calls", "-", "step"], false)
                        if is_call && !text.starts_with("calls.") =>
                    {
                        follows(String::new(), &['.'])
                    }
                    (Scope::Step { section, .. }, [.., "states", _], true)
                    | (Scope::Step { section, .. }, [.., "step" | "source"], false) => {
                        follows(format!("{}.", section.key()), &['.'])
                    }
                    (Scope::Param { rule, .. }, [.., "set", "-"], false) => {
                        follows(format!("{rule}."), &['=', '.'])
                    }
                    _ => None,
                };
                let rest = lead.map(|lead| Span { start: span.start + lead.len(), ..span });
                places.extend(
                    rest.and_then(|rest| place_of(&source.text, rest, name))
                        .map(|span| (source.clone(), span)),
                );
            });
        }
    }
    Ok(places)
}
