//! Translates a definition's status, and spells out the state and the conditions that kro keeps by itself.

use std::collections::BTreeMap;

use super::draft::{At, Draft};
use super::expressions::{Meaning, Rewriter};
use super::resources::Graph;
use crate::expr::{Section, cel_scan};
use crate::yaml::{Node, Span};

const GENERATION: (&str, &str) = ("observedGeneration", "${parent.metadata.generation}");
const TROUBLE: &str =
    "error != null ? error.step + ': ' + error.message : 'waiting for ' + waiting.join(', ')";

/// kro's own conditions, with their reason and message while all is well. The last two follow the resources.
const BUILT_IN: [(&str, &str, &str); 4] = [
    ("InstanceManaged", "Managed", "instance is properly managed with finalizers and labels"),
    ("GraphResolved", "Resolved", "runtime graph created and all resources resolved"),
    ("ResourcesReady", "AllResourcesReady", "all resources are created and ready"),
    ("Ready", "Ready", ""),
];

/// Returns the rule's `status`, and the vars that it needs. The fields in `revealed` show secrets.
pub fn translate(
    draft: &mut Draft,
    written: Option<&Node>,
    graph: &Graph,
    revealed: &[String],
    at: At,
) -> (Node, Vec<(String, Node)>) {
    let (entries, mut names) = (draft.reader.entries(written), graph.names.clone());
    // A collection that is left out has no value in kro, where a step would have an empty list.
    let collections =
        || graph.resources.iter().filter(|resource| resource.is_optional && resource.is_collection());
    for resource in collections() {
        names.entry(resource.id.clone()).or_default().code = format!("vars.{}", resource.id);
    }
    let (mut rewriter, mut fields, mut conditions) = (Rewriter::new(draft, names), Vec::new(), None);
    for entry in entries {
        match entry.key.as_str() {
            "conditions" => {
                conditions =
                    Some(&entry.value).filter(|list| list.as_str().is_some() || !list.items().is_empty())
            }
            "state" => rewriter
                .draft
                .note(entry.key_span, "kro overwrites `status.state` with its own, and so does this rule"),
            name => {
                rewriter.wrapper = revealed.contains(&entry.key).then_some("reveal");
                if rewriter.wrapper.is_some() {
                    let message = format!(
                        "`status.{name}` shows a secret to all who can read the parent, as it does in kro"
                    );
                    rewriter.draft.note(entry.key_span, message);
                }
                fields.push((name, rewriter.tree(&entry.value)));
            }
        }
    }
    rewriter.wrapper = None;
    let conditions = conditions.map_or_else(|| built_in(at), |list| authored(&mut rewriter, list));
    let vars = collections().filter(|resource| rewriter.read.contains(&resource.id)).map(|resource| {
        let (test, value) =
            (format!("vars.{}", resource.included()), format!("${{children.{}}}", resource.id));
        (resource.id.clone(), resource.at.texts([("$if", &*test), ("$value", &*value)]))
    });
    fields.insert(0, ("state", at.text(state(graph))));
    (at.map([("fields", at.map(fields)), ("conditions", conditions)]), vars.collect())
}

/// A lookup counts for `ready` only once something has read it, so the state reads those that no step does.
fn state(graph: &Graph) -> String {
    let resources = graph.resources.iter().enumerate();
    let unread =
        resources.filter(|(at, resource)| resource.section == Section::Lookups && !graph.is_needed(*at));
    let unread: String =
        unread.map(|(_, resource)| format!(" && (has(lookups.{}) || true)", resource.id)).collect();
    format!(
        "${{deleting ? 'DELETING' : ready{unread} ? 'ACTIVE' : error == null || error.reason == 'MissingField' ? 'IN_PROGRESS' : 'ERROR'}}"
    )
}

fn built_in(at: At) -> Node {
    let trouble = format!("${{{TROUBLE}}}");
    let case = |when: Option<&str>, status: &str, reason: &str, message: &str| {
        let wording = [("status", status), ("reason", reason), ("message", message), GENERATION];
        at.texts(when.map(|test| ("when", test)).into_iter().chain(wording))
    };
    at.map(BUILT_IN.map(|(name, reason, message)| match name.ends_with("Ready") {
        true => {
            let deleting = case(Some("deleting"), "Unknown", "UnderDeletion", "deleting resources");
            (
                name,
                at.list([
                    deleting,
                    case(Some("ready"), "True", reason, message),
                    case(None, "False", "NotReady", &trouble),
                ]),
            )
        }
        false => (name, at.list([case(None, "True", reason, message)])),
    }))
}

/// Returns the value of `runtime.condition(schema, NAME)` for each of kro's own, under a name that no resource can have.
fn built_in_values() -> BTreeMap<String, Meaning> {
    let value = |(name, reason, message): (&str, &str, &str)| {
        let spelt = |status: &str, reason: &str, message: &str| {
            format!("{{'type': '{name}', 'status': '{status}', 'reason': '{reason}', 'message': {message}}}")
        };
        let well = spelt("True", reason, &format!("'{message}'"));
        let code = if name.ends_with("Ready") {
            format!("(ready ? {well} : {})", spelt("False", "NotReady", TROUBLE))
        } else {
            well
        };
        (format!("_{name}"), Meaning::plain(code))
    };
    BUILT_IN.map(value).into()
}

/// Splits code at the commas that are in no bracket.
fn split_at_commas(code: &str) -> Vec<&str> {
    let (mut parts, mut depth, mut start) = (Vec::new(), 0, 0);
    for (at, letter) in cel_scan::blank_literals(code).char_indices() {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        if letter == ',' && depth == 0 {
            parts.push(&code[std::mem::replace(&mut start, at + 1)..at]);
        }
    }
    parts.into_iter().chain([&code[start..]]).map(str::trim).filter(|part| !part.is_empty()).collect()
}

/// Returns what is between the brackets, if the code is `head` and one pair of them.
fn inside<'c>(code: &'c str, head: &str) -> Option<&'c str> {
    let rest = code.trim().strip_prefix(head)?.trim_start();
    (cel_scan::closing(rest, 0)? + 1 == rest.len()).then(|| &rest[1..rest.len() - 1])
}

fn plain_text(code: &str) -> Option<&str> {
    let text = ['\'', '"'].into_iter().find_map(|quote| code.strip_prefix(quote)?.strip_suffix(quote))?;
    (!text.contains(['\'', '"', '\\', '{'])).then_some(text)
}

/// Replaces each call that reads one of kro's own conditions with the name of its value.
fn without_own_conditions(code: &str) -> String {
    const CALL: &str = "runtime.condition";
    let (mut rewritten, mut done) = (String::new(), 0);
    for (start, _) in cel_scan::blank_literals(code).match_indices(CALL) {
        let end = cel_scan::closing(code, start + CALL.len()).map_or(start, |end| end + 1);
        if let Some(["schema", name]) = inside(&code[start..end], CALL).map(split_at_commas).as_deref()
            && let Some(name) = plain_text(name).filter(|_| start >= done)
        {
            rewritten.extend([&code[done..start], "_", name]);
            done = end;
        }
    }
    rewritten + &code[done..]
}

fn authored(rewriter: &mut Rewriter, list: &Node) -> Node {
    rewriter.names.extend(built_in_values());
    let mut conditions: Vec<(&str, Node)> = Vec::new();
    for node in rewriter.draft.reader.list(Some(list)) {
        match node.as_str().and_then(|text| condition(rewriter, text, node.span)) {
            Some((name, _)) if conditions.iter().any(|(known, _)| *known == name) => {
                rewriter.draft.error(
                    node.span,
                    format!("two conditions have the type `{name}`"),
                    "remove one",
                );
            }
            Some((name, case)) => conditions.push((name, At(node.span).list([case]))),
            None => rewriter.draft.error(
                node.span,
                "a rule has each condition under its type, so that must be written out",
                "give each condition a `${runtime.newCondition({type: 'Name', status: …})}` of its own",
            ),
        }
    }
    At(list.span).map(conditions)
}

fn condition<'t>(rewriter: &mut Rewriter, text: &'t str, span: Span) -> Option<(&'t str, Node)> {
    let map = inside(inside(&text[cel_scan::standalone(text)?], "runtime.newCondition")?, "")?;
    let fields = split_at_commas(map)
        .into_iter()
        .map(|field| field.split_once(':').map(|(key, code)| (key.trim(), code.trim())));
    let fields: Vec<_> = fields.collect::<Option<_>>()?;
    let name = plain_text(fields.iter().find(|(key, _)| *key == "type")?.1)?;
    let mut value = |code: &str| match plain_text(code) {
        Some(text) => text.to_owned(),
        None => format!("${{{}}}", rewriter.code(&without_own_conditions(code), span)),
    };
    let wording = fields.iter().filter(|(key, code)| *key != "type" && plain_text(code) != Some(""));
    let wording: Vec<_> = wording.map(|(key, code)| (*key, At(span).text(value(code)))).collect();
    Some((name, At(span).map(wording.into_iter().chain([(GENERATION.0, At(span).text(GENERATION.1))]))))
}
