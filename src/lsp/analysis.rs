//! Compiles one file so that each place in it can be asked about.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::positions::touches;
use super::trail::Trail;
use super::workspace::Workspace;
use crate::expr::{Outline, Path as ReadPath, Section, Segment};
use crate::rule::format::API_VERSION;
use crate::rule::library::{self, Library};
use crate::rule::{self, Rule, compile_documents};
use crate::schema::{self, Catalog, Locals, Schema, Types};
use crate::yaml::{self, Data, Node, Source, Span};

pub struct Analysis {
    pub source: Arc<Source>,
    pub documents: Vec<Node>,
    /// These are its own rules, and those that use its libraries.
    pub rules: Vec<Arc<Rule>>,
    pub libraries: Vec<Arc<Library>>,
    pub catalog: Catalog,
}

impl Analysis {
    /// Reads around any syntax errors.
    pub fn of_file(workspace: &mut Workspace, path: &Path) -> Option<Self> {
        let source = workspace.source(path)?;
        let documents = yaml::parse_around_mistakes(&source).ok()?.documents;
        Some(Self::new(workspace, path, source, documents, |_| false))
    }

    /// It compiles no further users of the file's libraries once one `is_enough`.
    pub fn new(
        workspace: &mut Workspace,
        path: &Path,
        source: Arc<Source>,
        documents: Vec<Node>,
        is_enough: impl Fn(&Rule) -> bool,
    ) -> Self {
        let listed = documents.iter().flat_map(rule::unlisted);
        let held =
            listed.filter(|document| document.get("kind").and_then(Node::as_str) == Some(library::KIND));
        let names =
            held.filter_map(|document| Some(document.get("metadata")?.get("name")?.as_str()?.to_owned()));
        let (others, siblings, nearby) = workspace.surroundings(path, names.collect());
        let own = compile_documents(&source, &documents, &[], &others, true);
        let libraries = [others, own.libraries.clone()].concat();
        let mut rules = [own.rules, own.drafts].concat();

        let uses_one = |user: &Arc<Source>| {
            own.libraries.iter().any(|library| user.text.contains(&format!("{}.", library.name)))
        };
        for user in
            siblings.into_iter().chain(own.libraries.iter().map(|library| stand_in(library))).filter(uses_one)
        {
            if rules.iter().any(|rule| is_enough(rule)) {
                break;
            }
            let documents =
                yaml::parse_around_mistakes(&user).map(|repaired| repaired.documents).unwrap_or_default();
            let loaded = compile_documents(&user, &documents, &[], &libraries, true);
            rules.extend(loaded.rules.into_iter().chain(loaded.drafts));
        }
        let mut catalog = Catalog::described();
        rules.iter().filter_map(|rule| schema::definition(rule)).for_each(|crd| catalog.add_crd(&crd));
        let objects = own.holds_other_objects.then(|| yaml::objects(&source).ok()).flatten();
        objects
            .iter()
            .flatten()
            .filter(|object| rule::files::is_crd(object))
            .for_each(|crd| catalog.add_crd(crd));
        catalog.extend(&nearby, |_| true);
        Self { source, documents, rules, libraries, catalog }
    }

    /// Returns the places that an offset in this file has in each rule. A library's template lies in all that use it.
    pub fn in_rules(&self, offset: usize) -> impl Iterator<Item = (&Rule, usize)> {
        self.rules.iter().flat_map(move |rule| {
            let own = Some(0).filter(|_| Arc::ptr_eq(&rule.source, &self.source));
            let used = rule.files.added().iter().filter(|(_, source)| Arc::ptr_eq(source, &self.source));
            own.into_iter().chain(used.map(|(shift, _)| *shift)).map(move |shift| (&**rule, shift + offset))
        })
    }

    /// Finds the key or scalar at an offset, where possible as a part of a rule.
    pub fn trail_to(&self, offset: usize) -> Option<(Trail<'_>, Option<&Rule>)> {
        let find = |document, offset| Trail::find(document, &|_, span: Span| touches(span, offset));
        let in_rule = self
            .in_rules(offset)
            .find_map(|(rule, offset)| Some((find(&rule.document, offset)?, Some(rule))));
        in_rule.or_else(|| {
            Some((
                self.documents.iter().flat_map(rule::unlisted).find_map(|document| find(document, offset))?,
                None,
            ))
        })
    }

    pub fn template(&self, id: &str) -> Option<(&Library, &yaml::Entry)> {
        let (name, template) = id.split_once('.')?;
        let library = self.libraries.iter().find(|library| library.name == name)?;
        Some((library, library.templates.iter().find(|entry| entry.key == template)?))
    }

    /// Returns the type of what these segments lead to, in a path that stands at `span`.
    pub fn type_at(&self, rule: &Rule, span: Span, base: &Outline, segments: &[Segment]) -> Option<Schema> {
        let types = Types::guessing(rule, &self.catalog);
        let trail = Trail::find(&rule.document, &|_, place: Span| touches(place, span.start));
        let locals = trail.map(|trail| locals(&types, &trail)).unwrap_or_default();
        match base {
            Outline::Path(path) => types
                .follow(&ReadPath { segments: [&path.segments, segments].concat(), ..path.clone() }, &locals)
                .ok(),
            _ => {
                segments.iter().try_fold(types.outlined(base, &locals), |schema, segment| schema.at(segment))
            }
        }
    }
}

fn locals(types: &Types, trail: &Trail) -> Locals {
    let rule = types.rule;
    if let Some((section, name)) = trail.step() {
        return rule.position(section, name).map(|at| types.in_step(&rule.steps[at])).unwrap_or_default();
    }
    let case = match trail.keys()[..] {
        ["spec", "status", "conditions", kind, ..] => {
            let cases = rule.status.as_ref().and_then(|status| status.conditions.get(kind));
            cases.zip(trail.turns.get(4)).and_then(|(cases, turn)| cases.get(turn.index))
        }
        _ => None,
    };
    case.map_or_else(|| types.in_status(), |case| types.in_case(case))
}

/// A template is compiled only where it is used. So this makes a rule, in no file, that uses each of a library's.
fn stand_in(library: &Library) -> Arc<Source> {
    let steps = library.templates.iter().enumerate().map(|(at, entry)| {
        let arguments = declared_arguments(&entry.value).map(|(name, _)| (name, json!("{{parent.unknown}}")));
        let used = json!({"$use": format!("{}.{}", library.name, entry.key), "$with": serde_json::Value::from_iter(arguments)});
        let is_assertion = |item: &Node| item.get("require").or(item.get("assert")).is_some();
        match entry.value.get("template").map(|template| &template.data) {
            Some(Data::List(items)) if items.iter().any(is_assertion) => (Section::Checks, at, json!({"assert": [used]})),
            _ => (Section::Vars, at, used),
        }
    });
    let mut spec = json!({"parent": {"apiVersion": "krule.dev/v1", "kind": "Unknown"}});
    steps.for_each(|(section, at, step)| spec[section.key()][format!("template{at}")] = step);
    let rule =
        json!({"apiVersion": API_VERSION, "kind": "Rule", "metadata": {"name": "stand-in"}, "spec": spec});
    Arc::new(Source { name: String::new(), text: rule.to_string() })
}

/// Lists a template's `args` and the keys of its `defaults`.
pub fn declared_arguments(template: &Node) -> impl Iterator<Item = (&str, Span)> {
    let required = template
        .get("args")
        .map_or(&[][..], Node::items)
        .iter()
        .filter_map(|name| Some((name.as_str()?, name.span)));
    let defaults = template.get("defaults").map_or(&[][..], Node::entries).iter();
    required.chain(defaults.map(|entry| (entry.key.as_str(), entry.key_span)))
}
