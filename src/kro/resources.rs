//! Translates a definition's resources into children and lookups.
//!
//! kro makes a resource once all that it reads are ready, and leaves it out if one of those is left out. A rule says the first with
//! `after`, and the second with a var for each resource that may be left out.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::draft::{At, Draft, set, slot};
use super::expressions::{Meaning, Rewriter, all_of, is_optional_path, on_own_lines};
use crate::expr::{Root, Section, cel_scan};
use crate::object::items;
use crate::rule::reader::given;
use crate::yaml::{Data, Node};

const OWN_NAMESPACE: &str = "${parent.metadata.namespace}";

pub struct Resource {
    pub id: String,
    pub section: Section,
    pub at: At,
    /// These are the resources that it reads, by position.
    pub needs: Vec<usize>,
    /// This is set once it is known that it may be left out.
    pub is_optional: bool,
    conditions: Vec<String>,
    /// It has this list, and perhaps a name for an element of that.
    each: Option<(String, Option<String>)>,
    ready: Option<String>,
    /// These are the keys of its step that say what the object is.
    body: Vec<(&'static str, Option<Node>)>,
}

pub struct Graph {
    pub resources: Vec<Resource>,
    /// kro makes the resources in this order.
    pub order: Vec<usize>,
    pub names: BTreeMap<String, Meaning>,
}

fn meaning(node: &Node, crds: &[Value]) -> Option<(String, Meaning)> {
    let id = given(node, "id")?.as_str()?;
    let (section, object) = match given(node, "template") {
        Some(template) => (Section::Children, template),
        None => (Section::Lookups, given(node, "externalRef")?),
    };
    let [version, kind] = ["apiVersion", "kind"].map(|key| object.get(key).and_then(Node::as_str));
    let schema = version.and_then(|version| version.split_once('/')).and_then(|(group, version)| {
        let crd = crds
            .iter()
            .find(|crd| crd["spec"]["group"] == group && crd["spec"]["names"]["kind"].as_str() == kind)?;
        let served = items(&crd["spec"]["versions"]).iter().find(|served| served["name"] == version)?;
        Some(served["schema"]["openAPIV3Schema"].clone().into())
    });
    let bytes_under = match [version, kind] {
        [Some("v1"), Some("Secret")] => Some("data"),
        [Some("v1"), Some("ConfigMap")] => Some("binaryData"),
        _ => None,
    };
    Some((id.into(), Meaning { code: format!("{}.{id}", section.key()), bytes_under, schema }))
}

impl Graph {
    pub fn read(draft: &mut Draft, list: Option<&Node>, crds: &[Value]) -> Self {
        let nodes = draft.reader.list(list);
        let mut names: BTreeMap<_, _> = nodes.iter().filter_map(|node| meaning(node, crds)).collect();
        names.insert("schema".into(), Meaning::plain("parent"));
        let (mut resources, mut read) = (Vec::<Resource>::new(), Vec::new());
        for node in nodes {
            let mut rewriter = Rewriter::new(draft, names.clone());
            let Some(resource) = Resource::read(&mut rewriter, node) else { continue };
            if resources.iter().any(|other| other.id == resource.id) {
                rewriter.draft.error(
                    resource.at.0,
                    format!("two resources have the id `{}`", resource.id),
                    "rename one",
                );
            }
            resources.push(resource);
            read.push(rewriter.read);
        }
        for (at, read) in read.iter().enumerate() {
            resources[at].needs =
                (0..resources.len()).filter(|other| read.contains(&resources[*other].id)).collect();
        }
        let order = in_order(draft, &resources);
        for &at in &order {
            let inherits = resources[at].needs.iter().any(|&other| resources[other].is_optional);
            resources[at].is_optional = inherits || !resources[at].conditions.is_empty();
        }
        Self { resources, order, names }
    }

    pub fn is_needed(&self, at: usize) -> bool {
        self.resources.iter().any(|other| other.needs.contains(&at))
    }

    fn inclusion(&self, resource: &Resource) -> Option<String> {
        let needed =
            resource.needs.iter().map(|&other| &self.resources[other]).filter(|other| other.is_optional);
        all_of(
            &needed
                .map(|other| format!("vars.{}", other.included()))
                .chain(resource.conditions.clone())
                .collect::<Vec<_>>(),
        )
    }

    fn has_var(&self, at: usize) -> bool {
        self.resources[at].is_optional && (self.is_needed(at) || self.resources[at].each.is_some())
    }

    pub fn vars(&self) -> impl Iterator<Item = (String, Node)> {
        let resources = self.resources.iter().enumerate().filter(|(at, _)| self.has_var(*at));
        resources.filter_map(|(_, resource)| {
            Some((resource.included(), resource.at.text(format!("${{{}}}", self.inclusion(resource)?))))
        })
    }

    pub fn steps(&self, section: Section) -> impl Iterator<Item = (&str, Node)> {
        let resources =
            self.resources.iter().enumerate().filter(move |(_, resource)| resource.section == section);
        resources.map(|(at, resource)| (resource.id.as_str(), self.step(at, resource)))
    }

    fn step(&self, position: usize, resource: &Resource) -> Node {
        let at = resource.at;
        let after = resource
            .needs
            .iter()
            .filter_map(|&other| Some(at.text(&self.names.get(&self.resources[other].id)?.code)));
        let mut when = if self.has_var(position) {
            Some(format!("vars.{}", resource.included()))
        } else {
            self.inclusion(resource)
        };
        // A step's list is worked out before its `when`, and may read what is left out.
        let each = resource.each.as_ref().map(|(list, _)| match when.take() {
            Some(test) => format!("${{!{test} ? [] : {list}}}"),
            None => format!("${{{list}}}"),
        });
        let head = [
            ("after", Some(at.list(after))),
            ("when", when.map(|test| at.text(test))),
            ("each", each.map(|list| at.text(list))),
            ("as", resource.each.as_ref().and_then(|(_, name)| Some(at.text(name.as_ref()?)))),
            // Without a test of its own, a resource is ready as soon as it exists.
            (
                "ready",
                resource
                    .ready
                    .as_ref()
                    .map(|test| at.text(test))
                    .or((resource.section == Section::Children).then(|| at.value(true))),
            ),
        ];
        at.filled(head.into_iter().chain(resource.body.clone()))
    }
}

/// Puts each resource after those that it reads, and otherwise keeps their order.
fn in_order(draft: &mut Draft, resources: &[Resource]) -> Vec<usize> {
    let (mut open, mut order) = (BTreeSet::from_iter(0..resources.len()), Vec::new());
    while let Some(&first) = open.first() {
        let Some(&next) =
            open.iter().find(|at| resources[**at].needs.iter().all(|other| !open.contains(other)))
        else {
            let message = format!("`{}` depends on resources that read each other", resources[first].id);
            draft.error(resources[first].at.0, message, "remove one of these references");
            break;
        };
        open.remove(&next);
        order.push(next);
    }
    order
}

impl Resource {
    pub fn included(&self) -> String {
        format!("{}Included", self.id)
    }

    pub fn is_collection(&self) -> bool {
        self.each.is_some()
    }

    fn read(rewriter: &mut Rewriter, node: &Node) -> Option<Self> {
        rewriter.draft.keys(node, &["id", "template", "externalRef", "includeWhen", "readyWhen", "forEach"]);
        let (id, at) = (rewriter.draft.required_text(node, "id")?, At(given(node, "id")?.span));
        let conditions = tests(rewriter, given(node, "includeWhen"));
        let (section, each, body) = match (given(node, "template"), given(node, "externalRef")) {
            (Some(template), None) => {
                let each = dimensions(rewriter, given(node, "forEach"));
                (Section::Children, each.clone(), child(rewriter, id, template, each.map(|(list, _)| list)))
            }
            (None, Some(reference)) if given(node, "forEach").is_none_or(|list| list.items().is_empty()) => {
                (Section::Lookups, None, lookup(rewriter, id, reference)?)
            }
            _ => {
                let help = "give it a `template`, perhaps with `forEach`, or else an `externalRef`";
                rewriter.draft.error(at.0, format!("`{id}` must be either a template or a reference"), help);
                return None;
            }
        };
        let is_list =
            section == Section::Lookups && body.iter().all(|(key, value)| *key != "name" || value.is_none());
        let own =
            Meaning { code: if is_list { "each" } else { "self" }.into(), ..rewriter.names.get(id)?.clone() };
        let name = if is_list || each.is_some() { "each" } else { id };
        let mut ready =
            tests(&mut Rewriter::new(rewriter.draft, [(name.into(), own)].into()), given(node, "readyWhen"));
        if section == Section::Lookups && !is_list {
            ready.insert(0, "self != null".into());
        }
        let ready = all_of(&ready)
            .map(|test| if is_list { format!("self.all(each, {})", on_own_lines(&test)) } else { test });
        Some(Self {
            id: id.into(),
            section,
            at,
            needs: Vec::new(),
            is_optional: false,
            conditions,
            each,
            ready,
            body,
        })
    }
}

fn tests(rewriter: &mut Rewriter, list: Option<&Node>) -> Vec<String> {
    rewriter.draft.reader.list(list).iter().filter_map(|test| rewriter.standalone(test)).collect()
}

/// Returns the list of `forEach` and the name of its element, and binds the iterators. Several make a list of all combinations.
fn dimensions(rewriter: &mut Rewriter, list: Option<&Node>) -> Option<(String, Option<String>)> {
    let mut found = Vec::new();
    for dimension in rewriter.draft.reader.list(list) {
        match dimension.entries() {
            [entry] => found.extend(rewriter.standalone(&entry.value).map(|list| (entry.key.clone(), list))),
            _ => rewriter.draft.error(dimension.span, "this is not one iterator", "write `- name: ${list}`"),
        }
    }
    let is_taken = |name: &str| !matches!(Root::of(name), Root::Named(_));
    let variable = |name: &str| if is_taken(name) { format!("{name}Item") } else { name.into() };
    for (name, list) in &found {
        let listed =
            rewriter.names.values().find(|meaning| meaning.code == *list).cloned().unwrap_or_default();
        let code = if found.len() == 1 { variable(name) } else { format!("item.{name}") };
        rewriter.names.insert(name.clone(), Meaning { code, ..listed });
    }
    if let [(name, list)] = found.as_slice() {
        return Some((list.clone(), Some(variable(name))));
    }
    let fields =
        found.iter().map(|(name, _)| format!("'{name}': {}", variable(name))).collect::<Vec<_>>().join(", ");
    let around = |inner: String, (name, list): &(String, String)| {
        let is_path = list.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
        let list = if is_path { list.clone() } else { format!("({})", on_own_lines(list)) };
        format!("{list}.map({}, {inner})", variable(name))
    };
    let nested = found.iter().rev().fold(format!("{{{fields}}}"), around);
    Some((format!("{nested}.flatten({})", found.len().checked_sub(1)?), None))
}

/// Returns `namespaces`, if the namespace is not fixed. kro lets it be any.
fn reach(draft: &mut Draft, id: &str, namespace: Option<&mut Node>, verb: &str) -> Option<Node> {
    let namespace = namespace?;
    let text = namespace.as_str().filter(|text| text.contains("${") && *text != OWN_NAMESPACE)?;
    if let Some(code) =
        cel_scan::standalone(text).map(|code| &text[code]).filter(|code| is_optional_path(code))
    {
        namespace.data = Data::Text(format!("${{{code}.orValue('')}}"));
    }
    let message = format!(
        "whoever writes a parent can choose the namespace that `{id}` {verb}; to limit that, edit its `namespaces`"
    );
    draft.note(namespace.span, message);
    Some(At(namespace.span).value(["*"].to_vec()))
}

fn in_metadata<'n>(object: &'n mut Node, key: &str) -> Option<&'n mut Node> {
    given(given(object, "metadata")?, key)?;
    slot(slot(object, "metadata")?, key)
}

fn child(
    rewriter: &mut Rewriter,
    id: &str,
    written: &Node,
    list: Option<String>,
) -> Vec<(&'static str, Option<Node>)> {
    let (mut template, at) = (rewriter.tree(written), At(written.span));
    if let Some(list) = list
        && let Some(labels) = slot(&mut template, "metadata").and_then(|metadata| slot(metadata, "labels"))
    {
        if labels.as_str().is_some() {
            *labels = at.map([("$merge", labels.clone())]);
        }
        set(labels, "kro.run/collection-index", at.text("${index}"));
        set(labels, "kro.run/collection-size", at.text(format!("${{size({})}}", on_own_lines(&list))));
    }
    if let Some(time) = given(written, "spec").and_then(|spec| given(spec, "ttlSecondsAfterFinished")) {
        let message = format!(
            "krule keeps the finished Job of `{id}`, where kro runs it again each time that it expires"
        );
        rewriter.draft.note(time.span, message);
    }
    let owners = given(written, "metadata").and_then(|metadata| given(metadata, "ownerReferences"));
    for owner in owners.map_or(&[][..], Node::items) {
        if let Some(flag) = owner.get("controller").filter(|flag| flag.to_value() == true)
            && owner.get("uid").and_then(Node::as_str).is_some_and(|uid| !uid.contains("schema"))
        {
            let help = "remove this line, and let kro apply that before the take-over; garbage collection works without it";
            rewriter.draft.error(flag.span, "in a rule, only the parent can be a child's controller", help);
        }
    }
    let namespaces = reach(rewriter.draft, id, in_metadata(&mut template, "namespace"), "writes to");
    vec![("namespaces", namespaces), ("template", Some(template))]
}

/// An object that is not there yet is waited for, so its lookup is optional, and ready once it has found that.
fn lookup(rewriter: &mut Rewriter, id: &str, written: &Node) -> Option<Vec<(&'static str, Option<Node>)>> {
    rewriter.draft.keys(written, &["apiVersion", "kind", "metadata"]);
    let (at, metadata) = (At(written.span), rewriter.draft.required(written, "metadata")?);
    rewriter.draft.keys(metadata, &["name", "namespace", "selector"]);
    let mut part =
        |key| given(metadata, key).filter(|node| node.as_str() != Some("")).map(|node| rewriter.tree(node));
    let (name, mut namespace, selector) = (part("name"), part("namespace"), part("selector"));
    if name.is_some() == selector.is_some() {
        rewriter.draft.error(
            metadata.span,
            "a reference has either `name` or `selector`",
            "give exactly one of them",
        );
    }
    let namespaces = reach(rewriter.draft, id, namespace.as_mut(), "reads");
    if namespace.is_none() && name.is_none() {
        rewriter.draft.note(metadata.span, format!("`{id}` reads all namespaces, as it does in kro"));
        namespace = Some(at.text("*"));
    }
    Some(vec![
        ("apiVersion", written.get("apiVersion").cloned()),
        ("kind", written.get("kind").cloned()),
        ("optional", name.is_some().then(|| at.value(true))),
        ("name", name),
        ("selector", selector),
        ("namespace", namespace),
        ("namespaces", namespaces),
    ])
}
