//! Finds all that must change with a name, and refuses a rename that would change what a rule means.

use std::path::Path;
use std::sync::Arc;

use super::positions::{is_in_name, place_of};
use super::preview::test_file_of;
use super::symbols::{self, Found, Scope};
use super::trail::Trail;
use super::workspace::Workspace;
use crate::expr::{Mention, Root, Section, Segment};
use crate::ruletest;
use crate::yaml::{self, Data, Node, Source, Span};

type Place = (Arc<Source>, Span);

pub fn places(
    workspace: &mut Workspace,
    path: &Path,
    offset: usize,
    new_name: &str,
) -> Result<Vec<Place>, String> {
    let found = symbols::around(workspace, path, offset)
        .ok_or("only a step, a param, a local name or a template can be renamed")?;
    let Found { here, all, .. } = &found;
    if new_name == here.name {
        return Ok(Vec::new());
    }
    check_name(&here.scope, new_name)?;
    if found.neighbours.contains(new_name) || is_captured(&found, new_name) {
        return Err(format!("`{new_name}` is a name here already"));
    }
    if !all.iter().any(|each| each.is_declaration) {
        return Err(format!("`{}` is not declared", here.name));
    }
    if let Some(broken) = all.iter().find(|each| yaml::parse(&each.source).is_err()) {
        return Err(format!(
            "{} has a syntax error, which may hide a use of `{}`",
            broken.source.name, here.name
        ));
    }
    let mut places: Vec<Place> = all.iter().map(|each| (each.source.clone(), each.span)).collect();
    if let Scope::Step { file, rule, .. } | Scope::Param { file, rule } = &here.scope {
        if let Some(shared) = all.iter().find(|each| each.source.name != *file) {
            return Err(format!(
                "a template in {} reads `{}`, and other rules may use that too",
                shared.source.name, here.name
            ));
        }
        let own = found.analysis.rules.iter().find(|own| own.name == *rule && own.source.name == *file);
        if let (Scope::Step { section, .. }, Some(own)) = (&here.scope, own) {
            // A status tells steps apart by comparing `error.step` with their ids.
            places.extend(quoted_ids(&own.source, own.document.span, *section, &here.name));
        }
        let tests = test_file_of(workspace, Path::new(file)).and_then(|path| workspace.source(&path));
        places.extend(tests.iter().flat_map(|tests| in_tests(tests, &here.scope, &here.name)));
    }
    places.sort_by(|(one, first), (other, second)| (&one.name, first).cmp(&(&other.name, second)));
    places.dedup_by(|(one, first), (other, second)| one.name == other.name && first == second);
    Ok(places)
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
            || name == "this"
            || is_local && (Root::of(name).is_reserved() || ["else", "as"].contains(&name)) =>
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

fn quoted_ids(source: &Arc<Source>, within: Span, section: Section, name: &str) -> Vec<Place> {
    let (id, text) = (format!("{}.{name}", section.key()), &source.text);
    let starts =
        text.match_indices(&id).map(|(at, _)| at).filter(|at| (within.start..within.end).contains(at));
    let quoted = starts.filter(|&at| {
        text[..at].ends_with(['\'', '"']) && text[at + id.len()..].starts_with(['\'', '"', '\\'])
    });
    quoted
        .map(|at| (source.clone(), Span { start: at + id.len() - name.len(), end: at + id.len() }))
        .collect()
}

/// A test names steps in its replies and expectations, and params under `set`.
fn in_tests(source: &Arc<Source>, scope: &Scope, name: &str) -> Vec<Place> {
    let mut places = Vec::new();
    let documents = yaml::parse(source).unwrap_or_default();
    for document in documents
        .iter()
        .filter(|document| document.get("kind").and_then(Node::as_str) == Some(ruletest::format::KIND))
    {
        Trail::visit(document, &mut |trail, text, span| {
            let is_call = matches!(scope, Scope::Step { section: Section::Calls, .. }) && text == name;
            let lead = match (scope, &trail.keys()[..], trail.is_key) {
                (_, [.., "replies", _], true) | (_, [.., "calls", "-", "step"], false) if is_call => {
                    Some(String::new())
                }
                (Scope::Step { section, .. }, ..) => {
                    Some(format!("{}.", section.key())).filter(|lead| text == format!("{lead}{name}"))
                }
                (Scope::Param { rule, .. }, [.., "set", "-"], false) => {
                    Some(format!("{rule}.")).filter(|lead| {
                        text.strip_prefix(&format!("{lead}{name}"))
                            .is_some_and(|rest| rest.starts_with(['=', '.']))
                    })
                }
                _ => None,
            };
            let rest = lead.map(|lead| Span { start: span.start + lead.len(), ..span });
            places.extend(
                rest.and_then(|rest| place_of(&source.text, rest, name)).map(|span| (source.clone(), span)),
            );
        });
    }
    places
}
