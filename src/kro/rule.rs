//! Puts a rule together from the parts of a definition, with all that a take-over from a running kro needs.

use serde_json::Value;

use super::draft::{At, Draft};
use super::resources::Graph;
use super::{plural, schema, status};
use crate::expr::{Section, shorten};
use crate::rule::format::API_VERSION;
use crate::rule::reader::given;
use crate::yaml::{Entry, Node};

const SCHEMA_KEYS: &[&str] = &[
    "apiVersion",
    "kind",
    "group",
    "scope",
    "spec",
    "types",
    "status",
    "additionalPrinterColumns",
    "metadata",
    "shortNames",
    "categories",
];

/// kro deletes a suspended instance all the same.
const SUSPENDED: &str = "parent.metadata.?annotations['kro.run/reconcile'].orValue('').lowerAscii() in ['suspended', 'disabled'] \
    && !has(parent.metadata.deletionTimestamp)";

/// kro sends no events, and one for each write would be a third of all requests.
const FAILURE_EVENT: [(&str, &str); 4] = [
    ("when", "error != null && error.reason != 'MissingField'"),
    ("type", "Warning"),
    ("reason", "${error.reason}"),
    ("message", "${error.step}: ${error.message}"),
];

struct Parent<'n> {
    group: &'n str,
    version: &'n str,
    kind: &'n str,
    is_namespaced: bool,
}

pub fn translate(draft: &mut Draft, definition: &Node, crds: &[Value], revealed: &[String]) -> Node {
    let at = At(definition.span);
    draft.keys(definition, &["apiVersion", "kind", "metadata", "spec", "status"]);
    if let Some(version) =
        draft.required(definition, "apiVersion").filter(|node| node.as_str() != Some("kro.run/v1alpha1"))
    {
        draft.error(version.span, "the import does not know this version", "write `kro.run/v1alpha1`");
    }
    let metadata = draft.required(definition, "metadata").and_then(|written| metadata(draft, written));
    let spec = draft.required(definition, "spec").and_then(|written| spec(draft, written, crds, revealed));
    at.filled([
        ("apiVersion", Some(at.text(API_VERSION))),
        ("kind", Some(at.text("Rule"))),
        ("metadata", metadata),
        ("spec", spec),
    ])
}

/// A rule's name is a DNS label, so dots become hyphens.
fn metadata(draft: &mut Draft, written: &Node) -> Option<Node> {
    let name = shorten(&draft.required_text(written, "name")?.replace('.', "-"), 63);
    let is_own = |entry: &&Entry| entry.key != "kubectl.kubernetes.io/last-applied-configuration";
    let map = |key| {
        let node = given(written, key)?;
        Some(
            At(node.span)
                .map(node.entries().iter().filter(is_own).map(|entry| (&entry.key, entry.value.clone()))),
        )
    };
    let at = At(given(written, "name")?.span);
    Some(at.filled([
        ("name", Some(at.text(name))),
        ("labels", map("labels")),
        ("annotations", map("annotations")),
    ]))
}

fn spec(draft: &mut Draft, written: &Node, crds: &[Value], revealed: &[String]) -> Option<Node> {
    draft.keys(written, &["schema", "resources"]);
    let (at, schema) = (At(written.span), draft.required(written, "schema")?);
    draft.keys(schema, SCHEMA_KEYS);
    let mut text =
        |key| given(schema, key).and_then(|node| draft.reader.text(node)).filter(|text| !text.is_empty());
    let (group, is_namespaced) = (text("group").unwrap_or("kro.run"), text("scope") != Some("Cluster"));
    let (version, kind) = (draft.required_text(schema, "apiVersion"), draft.required_text(schema, "kind"));
    let parent = Parent { group, version: version?, kind: kind?, is_namespaced };
    let graph = Graph::read(draft, given(written, "resources"), crds);
    let (status, more_vars) =
        status::translate(draft, given(schema, "status"), &graph, revealed, At(schema.span));
    let children = graph
        .order
        .iter()
        .rev()
        .map(|&at| &graph.resources[at])
        .filter(|resource| resource.section == Section::Children);
    let order = at.list(children.map(|resource| resource.at.text(&resource.id)));
    Some(at.filled([
        ("language", Some(at.text("cel"))),
        ("parent", Some(parent.translate(draft, schema, crds))),
        ("vars", Some(at.map(graph.vars().chain(more_vars)))),
        ("lookups", Some(at.map(graph.steps(Section::Lookups)))),
        ("children", Some(at.map(graph.steps(Section::Children)))),
        ("status", Some(status)),
        ("events", Some(at.list([at.texts(FAILURE_EVENT)]))),
        ("keepNulls", Some(at.value(true))),
        ("onRenderError", Some(at.text("stop"))),
        (
            "finalizer",
            Some(at.filled([("name", Some(at.text("kro.run/finalizer"))), ("inOrder", Some(order))])),
        ),
        ("takeOver", Some(parent.take_over(at))),
    ]))
}

impl Parent<'_> {
    fn translate(&self, draft: &mut Draft, schema: &Node, crds: &[Value]) -> Node {
        let at = At(schema.span);
        let live = crds
            .iter()
            .map(|crd| &crd["spec"])
            .find(|crd| crd["group"] == self.group && crd["names"]["kind"] == self.kind);
        let plural = live
            .and_then(|crd| crd["names"]["plural"].as_str())
            .map_or_else(|| plural::of(self.kind), Into::into);
        let metadata =
            given(schema, "metadata").inspect(|metadata| draft.keys(metadata, &["labels", "annotations"]));
        let copied = ["scope", "shortNames", "categories"].map(|key| (key, given(schema, key).cloned()));
        let marks = ["labels", "annotations"]
            .map(|key| (key, metadata.and_then(|metadata| given(metadata, key)).cloned()));
        let (fields, columns) =
            (schema::translate(draft, schema), columns(draft, given(schema, "additionalPrinterColumns"), at));
        let define = [("plural", Some(at.text(plural)))]
            .into_iter()
            .chain(copied)
            .chain(marks)
            .chain(fields)
            .chain([("columns", Some(columns))]);
        let place = |key| At(given(schema, key).unwrap_or(schema).span);
        at.map([
            ("apiVersion", place("apiVersion").text(format!("{}/{}", self.group, self.version))),
            ("kind", place("kind").text(self.kind)),
            ("define", at.filled(define)),
            ("pauseWhen", at.text(SUSPENDED)),
        ])
    }

    /// kro's UIs find an instance's objects by these labels.
    fn take_over(&self, at: At) -> Node {
        let Self { group, version, kind, is_namespaced } = *self;
        let namespace = if is_namespaced { "parent.metadata.namespace" } else { "''" };
        let identity = format!("[parent.metadata.name, {namespace}, '{kind}', '{group}'].join('.')");
        let apply_set = format!(
            "applyset-${{base64.encode(hash.sha256({identity})).replace('+', '-').replace('/', '_').replace('=', '')}}-v1"
        );
        let labels = [
            ("app.kubernetes.io/managed-by", "kro"),
            ("applyset.kubernetes.io/part-of", &apply_set),
            ("kro.run/instance-group", group),
            ("kro.run/instance-version", version),
            ("kro.run/instance-kind", kind),
            ("kro.run/instance-name", "${parent.metadata.name}"),
            ("kro.run/instance-namespace", "${parent.metadata.namespace}"),
            ("kro.run/kro-version", "${parent.metadata.?labels['kro.run/kro-version']}"),
            ("kro.run/owned", "true"),
        ];
        at.map([
            ("selector", at.texts([("kro.run/instance-id", "${parent.metadata.uid}")])),
            ("fieldManager", at.text("kro.run/applyset")),
            ("stepLabel", at.text("kro.run/node-id")),
            (
                "labels",
                at.texts(labels.into_iter().filter(|(key, _)| is_namespaced || !key.ends_with("namespace"))),
            ),
        ])
    }
}

fn columns(draft: &mut Draft, written: Option<&Node>, at: At) -> Node {
    let mut columns = Vec::new();
    for column in draft.reader.list(written) {
        draft.keys(column, &["name", "type", "jsonPath", "description", "format", "priority"]);
        let copied = [
            ("name", "name"),
            ("path", "jsonPath"),
            ("type", "type"),
            ("format", "format"),
            ("description", "description"),
        ];
        let is_wide = given(column, "priority").is_some_and(|priority| priority.to_value() != 0);
        let copied = copied.map(|(key, theirs)| (key, given(column, theirs).cloned()));
        columns.push(
            At(column.span).filled(copied.into_iter().chain([("wide", is_wide.then(|| at.value(true)))])),
        );
    }
    if columns.is_empty() {
        let own = [("State", ".status.state"), ("Ready", ".status.conditions[?(@.type==\"Ready\")].status")];
        columns.extend(own.map(|(name, path)| at.texts([("name", name), ("path", path)])));
    }
    at.list(columns)
}
