//! Finds where steps, params, local names, templates and their arguments are declared and used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::analysis::{Analysis, declared_arguments};
use super::positions::{place_of, places_of, touches};
use super::trail::Trail;
use super::workspace::Workspace;
use crate::expr::{Mention, Name, Outline, Path as ReadPath, Root, Section, Segment};
use crate::rule::library::Library;
use crate::rule::{self, Rule};
use crate::yaml::{Source, Span};

/// With its name, this tells one symbol from all others.
#[derive(Clone, PartialEq, Eq)]
pub enum Scope {
    Step { file: String, rule: String, section: Section },
    Param { file: String, rule: String },
    Local { file: String, declared: Span },
    Template { file: String, library: String },
    Argument { file: String, library: String, template: String },
}

#[derive(Clone)]
pub struct Occurrence {
    pub scope: Scope,
    pub name: String,
    pub source: Arc<Source>,
    pub span: Span,
    pub is_declaration: bool,
}

pub struct Found {
    pub here: Occurrence,
    /// These are all the occurrences of its symbol, in order.
    pub all: Vec<Occurrence>,
    /// These are the other names in its scope.
    pub neighbours: BTreeSet<String>,
    /// Through a YAML alias, one of its occurrences is also that of another symbol.
    pub is_shared: bool,
    pub analysis: Analysis,
}

pub fn around(workspace: &mut Workspace, path: &Path, offset: usize) -> Option<Found> {
    let analysis = Analysis::of_file(workspace, path)?;
    let mut all = occurrences(&analysis);
    let here = all
        .iter()
        .find(|each| each.source.name == analysis.source.name && touches(each.span, offset))?
        .clone();
    if let Scope::Template { file, library } | Scope::Argument { file, library, .. } = &here.scope {
        for other in
            workspace.holding(&format!("{library}.")).iter().map(AsRef::as_ref).chain([Path::new(file)])
        {
            all.extend(Analysis::of_file(workspace, other).iter().flat_map(occurrences));
        }
    }
    all.retain(|each| !each.source.name.is_empty());
    let places = |is_own: bool| {
        let chosen = all.iter().filter(|each| each.name == here.name && (each.scope == here.scope) == is_own);
        chosen.map(|each| (&each.source.name, each.span)).collect::<BTreeSet<_>>()
    };
    // Each rule that uses a template makes a symbol of its own of a step that the template reads.
    let is_shared = !matches!(here.scope, Scope::Step { .. } | Scope::Param { .. })
        && !places(true).is_disjoint(&places(false));
    all.retain(|each| each.scope == here.scope);
    let neighbours = all
        .iter()
        .filter(|each| each.is_declaration && each.name != here.name)
        .map(|each| each.name.clone())
        .collect();
    all.retain(|each| each.name == here.name);
    // One file can have several names through links. That by which the editor has it open comes first.
    let place = |each: &Occurrence| (real_name(&each.source), each.span);
    all.sort_by_cached_key(|each| (place(each), !workspace.open.contains_key(Path::new(&each.source.name))));
    all.dedup_by_key(|each| place(each));
    Some(Found { here, all, neighbours, is_shared, analysis })
}

pub fn real_name(source: &Source) -> String {
    Path::new(&source.name)
        .canonicalize()
        .map_or_else(|_| source.name.clone(), |real| real.display().to_string())
}

/// This has the place of each name in a path, with how many segments lead up to its end. For the root, none do.
type Places = Vec<(usize, Span)>;

/// Returns a path's file, and where its names are in that.
pub fn names_in<'r>(rule: &'r Rule, path: &ReadPath) -> Option<(&'r Arc<Source>, Places)> {
    let (source, span) = rule.files.locate(path.span)?;
    let root = Some((0, path.root.name())).filter(|(_, name)| *name != "@");
    let keys = path.segments.iter().enumerate().filter_map(|(at, segment)| match segment {
        Segment::Key(key) => Some((at + 1, key.as_str())),
        _ => None,
    });
    let (depths, names): (Vec<_>, Vec<_>) = root.into_iter().chain(keys).unzip();
    let places = depths.into_iter().zip(places_of(&source.text, span, names));
    Some((source, places.filter_map(|(depth, place)| Some((depth, place?))).collect()))
}

#[derive(Default)]
struct Occurrences(Vec<Occurrence>);

impl Occurrences {
    /// `around` may take in quotes, or the part of an id before its dot.
    fn add(
        &mut self,
        scope: Scope,
        name: &str,
        (source, around): (&Arc<Source>, Span),
        is_declaration: bool,
    ) {
        let written = source.text.get(around.start..around.end).unwrap_or_default();
        let start = around.start + written.find('.').filter(|_| !name.contains('.')).map_or(0, |dot| dot + 1);
        let span = place_of(&source.text, Span { start, ..around }, name);
        self.0.extend(span.map(|span| Occurrence {
            scope,
            name: name.into(),
            source: source.clone(),
            span,
            is_declaration,
        }));
    }
}

fn of_template(library: &Library) -> Scope {
    Scope::Template { file: real_name(&library.source), library: library.name.clone() }
}

fn of_argument(library: &Library, template: &str) -> Scope {
    Scope::Argument {
        file: real_name(&library.source),
        library: library.name.clone(),
        template: template.into(),
    }
}

fn occurrences(analysis: &Analysis) -> Vec<Occurrence> {
    let mut found = Occurrences::default();
    for library in &analysis.libraries {
        for template in &library.templates {
            found.add(of_template(library), &template.key, (&library.source, template.key_span), true);
            for (name, span) in declared_arguments(&template.value) {
                found.add(of_argument(library, &template.key), name, (&library.source, span), true);
            }
        }
    }
    // Linking takes the names of templates out of a rule, so these are found in the documents as they are written.
    for document in analysis.documents.iter().flat_map(rule::unlisted) {
        Trail::visit(document, &mut |trail, text, span| {
            let key = |back: usize| {
                trail.turns.iter().rev().nth(back).and_then(|turn| turn.entry).map(|entry| entry.key.as_str())
            };
            let used = |back| analysis.template(trail.holder(back)?.get("$use")?.as_str()?);
            match trail.is_key {
                _ if trail.keys().contains(&"$raw") => {}
                false
                    if key(0) == Some("$use")
                        && let Some((library, template)) = used(0) =>
                {
                    found.add(of_template(library), &template.key, (&analysis.source, span), false);
                }
                true if key(1) == Some("$with")
                    && let Some((library, template)) = used(1) =>
                {
                    found.add(of_argument(library, &template.key), text, (&analysis.source, span), false);
                }
                _ => {}
            }
        });
    }
    analysis.rules.iter().for_each(|rule| in_rule(analysis, rule, &mut found));
    found.0
}

fn in_rule(analysis: &Analysis, rule: &Rule, found: &mut Occurrences) {
    let (file, name) = (&rule.source.name, &rule.name);
    let of_step = |section| Scope::Step { file: file.clone(), rule: name.clone(), section };
    let of_param = || Scope::Param { file: file.clone(), rule: name.clone() };
    let of_local = |declared| {
        let (source, declared) = rule.files.locate(declared)?;
        Some(Scope::Local { file: source.name.clone(), declared })
    };
    let (mut arguments, mut elements) = (BTreeSet::new(), BTreeMap::new());
    Trail::visit(&rule.document, &mut |trail, text, span| {
        let Some(place) = rule.files.locate(span) else { return };
        // This has the `as` of the step that each scalar is in.
        elements.extend(
            trail.step().and(trail.turns.get(3)).and_then(|turn| Some((span, turn.holder.get("as")?))),
        );
        match (&trail.keys()[..], trail.is_key, trail.step()) {
            ([.., "$with", _], true, _) => _ = arguments.insert(span),
            (["spec", "params", _], true, _) => found.add(of_param(), text, place, true),
            ([_, _, _], true, Some((section, _))) => found.add(of_step(section), text, place, true),
            ([_, _, _, "as"], false, Some((section, _))) if section != Section::Vars => {
                of_local(span).into_iter().for_each(|scope| found.add(scope, text, place, true));
            }
            ([_, _, _, "after", "-"], false, Some((own, _))) if own != Section::Vars => {
                let named = rule.steps.iter().filter(|step| step.id == text);
                named.for_each(|step| found.add(of_step(step.section), &step.name, place, false));
            }
            _ => {}
        }
    });
    // A local name that is an argument belongs to the template in which it is read.
    let of_name = |Name { declared, .. }: &Name, (source, span): (&Arc<Source>, Span)| match (*declared)? {
        declared if !arguments.contains(&declared) => of_local(declared),
        _ => analysis.libraries.iter().filter(|library| library.source.name == source.name).find_map(
            |library| {
                Some(of_argument(
                    library,
                    &library.templates.iter().find(|template| touches(template.value.span, span.start))?.key,
                ))
            },
        ),
    };
    for mention in &rule.mentions {
        let (path, base, local) = match mention {
            Mention::Declaration(Name { text, declared: Some(declared) })
                if !arguments.contains(declared) =>
            {
                of_local(*declared)
                    .zip(rule.files.locate(*declared))
                    .into_iter()
                    .for_each(|(scope, place)| found.add(scope, text, place, true));
                continue;
            }
            Mention::Path { path, base, local, .. } => (path, base, local),
            _ => continue,
        };
        let Some((source, places)) = names_in(rule, path) else { continue };
        let at = |wanted| places.iter().find(|(depth, _)| *depth == wanted).map(|(_, span)| (source, *span));
        let is_root = local.is_none() && matches!(base, Outline::Path(root) if root.root == path.root);
        let symbol = match (local, &path.root, path.segments.first()) {
            (Some(local), ..) => {
                at(0).and_then(|place| Some((of_name(local, place)?, local.text.as_str(), place)))
            }
            _ if !is_root => None,
            (_, Root::Params, Some(Segment::Key(key))) => {
                at(1).map(|place| (of_param(), key.as_str(), place))
            }
            (_, root, Some(Segment::Key(key))) if let Some(section) = root.section() => {
                at(1).map(|place| (of_step(section), key.as_str(), place))
            }
            (_, root, _) => {
                let scalar = elements.range(..=Span { end: usize::MAX, ..path.span }).next_back();
                let named = scalar.filter(|(span, name)| {
                    touches(**span, path.span.start) && name.as_str() == Some(root.name())
                });
                named.and_then(|(_, name)| Some((of_local(name.span)?, root.name(), at(0)?)))
            }
        };
        symbol.into_iter().for_each(|(scope, name, place)| found.add(scope, name, place, false));
    }
}
