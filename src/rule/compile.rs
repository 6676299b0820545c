//! Compiles the documents of one file.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};

use super::basis::DIGEST_DIGITS;
use super::files::{Loaded, Problem};
use super::format::{self, DOCUMENT, METADATA, PARENT, SPEC};
use super::library::{self, Library, Linker};
use super::reader::{Reader, given};
use super::{
    Parent, Retired, Rule, Section, Setting, StepId, as_object, define, graph, pacing, status, steps,
};
use crate::expr::budget::Budget;
use crate::expr::{Context, Language, Path, Query, Root};
use crate::object::{Name, hash_of, tracking};
use crate::yaml::{self, Data, Diagnostic, Entry, Files, Node, Source};

/// Every rule is compared with every other, so this keeps the rules of one file to some hundreds.
const UNITS_PER_RULE: usize = 3000;
/// Every former name is compared with every other too.
const UNITS_PER_NAME: usize = 500;
/// No more mistakes than these are reported for one file, since each is drawn with its line.
pub const MAX_MISTAKES: usize = 200;

/// `others` are the libraries in other files.
pub fn compile(source: &Arc<Source>, settings: &[Setting], others: &[Arc<Library>]) -> Loaded {
    match yaml::parse(source) {
        Ok(documents) => compile_documents(source, &documents, settings, others, false),
        Err(mistake) => Problem::At(source.clone(), mistake).into(),
    }
}

/// With `for_editor`, each rule keeps its [mentions](Rule::mentions).
pub fn compile_documents(
    source: &Arc<Source>,
    documents: &[Node],
    settings: &[Setting],
    others: &[Arc<Library>],
    for_editor: bool,
) -> Loaded {
    let at = |mistake: &Diagnostic| Problem::At(source.clone(), mistake.clone());
    let mut loaded = Loaded::default();
    let mut listed = documents.iter().flat_map(unlisted).peekable();
    if listed.peek().is_none() {
        let message = "is empty: write a rule in it, or remove it".into();
        loaded.problems.push(Problem::File { name: source.name.clone(), message });
    }
    loaded.holds_other_objects = listed.clone().any(is_other_object);
    let ours = listed.filter(|document| !is_other_object(document)).map(as_object::normalise);
    let (libraries, rules): (Vec<Node>, Vec<Node>) =
        ours.partition(|document| document.get("kind").and_then(Node::as_str) == Some(library::KIND));
    loaded.libraries = libraries.iter().map(|document| Arc::new(Library::read(source, document))).collect();
    loaded.problems.extend(loaded.libraries.iter().flat_map(|library| &library.mistakes).map(at));
    let libraries: Vec<_> =
        others.iter().filter(|library| !library.is_in(source)).chain(&loaded.libraries).cloned().collect();
    let budget = Rc::<Budget>::default();
    for mut document in rules {
        let mut reader = Reader::within(&budget, Files::of(source));
        reader.mentions = for_editor.then(Default::default);
        reader.language = Language::of(document.get("spec"));
        budget.spend(UNITS_PER_RULE, document.span);
        if Linker::link(&mut reader, &libraries, &mut document).has_uses {
            loaded.linked = Some((source.clone(), others.into()));
        }
        let is_alone =
            reader.files.added().is_empty() && matches!(documents, [only] if only.span == document.span);
        let (rule, constants) = reader.recording(|reader| rule(reader, source, &document, settings));
        let name = given(&document, "metadata").and_then(|metadata| metadata.get("name")?.as_str());
        let name = name.unwrap_or_default().to_owned();
        if let Some(span) = budget.exceeded_at() {
            let message = "the rules in this file are too large to compile: they pass the limit here";
            let help = "split the file, and use fewer or smaller library templates, patterns and expressions";
            let problems =
                vec![Problem::among(&reader.files, source, &name, Diagnostic::new(span, message).help(help))];
            return Loaded {
                problems,
                libraries: loaded.libraries,
                linked: loaded.linked,
                ..Loaded::default()
            };
        }
        let mut errors = reader.errors;
        errors.sort_by(|a, b| (a.span, &a.message).cmp(&(b.span, &b.message)));
        errors.dedup_by(|a, b| a.span == b.span && a.message == b.message);
        let is_sound = errors.is_empty();
        loaded
            .problems
            .extend(errors.into_iter().map(|mistake| Problem::among(&reader.files, source, &name, mistake)));
        let Some(rule) = rule else {
            loaded.broken.extend(Some(name).filter(|name| !name.is_empty()));
            continue;
        };
        let (files, mentions) = (reader.files, reader.mentions.unwrap_or_default().into_inner());
        let rule = Arc::new(Rule {
            shared_digest: shared_digest(&rule, &constants),
            is_alone,
            files,
            mentions,
            ..rule
        });
        if is_sound {
            loaded.rules.push(rule);
        } else {
            loaded.broken.push(name);
            loaded.drafts.push(rule);
        }
    }
    loaded.problems.truncate(MAX_MISTAKES);
    loaded
}

pub fn unlisted(document: &Node) -> &[Node] {
    match (document.get("kind").and_then(Node::as_str), document.get("items").map(|items| &items.data)) {
        (Some("List"), Some(Data::List(items))) => items,
        _ => std::slice::from_ref(document),
    }
}

/// Rules may share a file or folder with their CRDs, sample parents and tests.
fn is_other_object(document: &Node) -> bool {
    match ["apiVersion", "kind"].map(|key| document.get(key).and_then(Node::as_str)) {
        [Some(api_version), Some(kind)] => {
            kind == "RuleTest" || kind != "Rule" && !api_version.starts_with(tracking::PREFIX)
        }
        _ => false,
    }
}

fn rule(reader: &mut Reader, source: &Arc<Source>, document: &Node, settings: &[Setting]) -> Option<Rule> {
    reader.keys(document, DOCUMENT);
    reader.choice(document, DOCUMENT, "apiVersion");
    reader.choice(document, DOCUMENT, "kind");
    let name = given(document, "metadata").and_then(|metadata| name(reader, metadata)).unwrap_or_default();
    let spec = given(document, "spec")?;
    reader.budget.spend(0, spec.span)?;
    reader.keys(spec, SPEC);
    reader.choice(spec, SPEC, "language");
    let settings = || settings.iter().filter(|setting| setting.rule == name);
    params(reader, spec, settings());
    reader.keeps_nulls = keeps_nulls(reader, given(spec, "keepNulls"));

    let parent = given(spec, "parent").map(|node| parent(reader, node));
    reader.parent_kind = parent.as_ref().map(|parent| parent.kind.clone());
    let (steps, positions) = steps::compile(reader, spec)?;
    reader.budget.spend(0, spec.span)?;
    let texts = Context { strings: true, ..Context::default() };
    // The order of keys has one meaning: of several failed steps, the first is the `error`.
    let order: Vec<_> = steps.iter().map(|step| &step.id).collect();
    let version = |params: &Value| -> String {
        tracking::hash(&json!([document.to_value(), order, params]).to_string()).chars().take(12).collect()
    };
    let mut rule = Rule {
        version: version(&reader.params),
        text_version: version(&given(spec, "params").map_or_else(|| json!({}), Node::to_value)),
        language: reader.language,
        keeps_nulls: reader.keeps_nulls,
        divides: false,
        files: Files::default(),
        mentions: Vec::new(),
        is_alone: false,
        source: source.clone(),
        document: document.clone(),
        params: reader.params.clone(),
        set_params: settings().map(|setting| setting.param.split('.').map(Into::into).collect()).collect(),
        approved: approved(reader, given(spec, "approved")),
        labels: reader.tree(given(spec, "labels"), texts),
        annotations: reader.tree(given(spec, "annotations"), texts),
        hash_annotation: reader
            .literal(given(spec, "hashAnnotation"))
            .unwrap_or(tracking::HASH_ANNOTATION)
            .into(),
        shared_digest: 0,
        status: given(spec, "status").map(|node| status::status(reader, node)),
        events: given(spec, "events").map(|node| status::events(reader, node)),
        finalizer: given(spec, "finalizer")
            .map(|node| status::finalizer(reader, node, positions.get(&Section::Children))),
        retired: retired(reader, given(spec, "retired"), positions.get(&Section::Children)),
        resync: reader.duration(given(spec, "resync")),
        pacing: pacing::compile(reader, given(spec, "rollout")),
        max_reload_deletions: max_reload_deletions(reader, given(spec, "maxReloadDeletions")),
        service_account: given(spec, "serviceAccount").and_then(|node| service_account(reader, node)),
        take_over: given(spec, "takeOver").and_then(|node| super::take_over::compile(reader, node)),
        stops_on_render_error: reader.choice(spec, SPEC, "onRenderError") == Some("stop"),
        reads_parent_status: false,
        former_names: former_names(reader, given(spec, "formerNames"), &name),
        name,
        steps,
        positions,
        parent: parent?,
    };
    rule.divides = reader.divides.get() && rule.language == Language::Cel;
    rule.reads_parent_status = rule.reads().into_iter().any(Path::reaches_parent_status);
    if let Some(name) = given(spec, "finalizer").and_then(|finalizer| given(finalizer, "name"))
        && rule.parent.cleans_up_on_unmatch
        && (rule.patches().next().is_some() || rule.children().any(|(_, child)| child.owns.is_some()))
    {
        let message =
            "under this name, another controller could let a parent go before its patches or `owns` children";
        reader.error(name.span, message, "remove `finalizer.name`, or `parent.onUnmatch`");
    }
    // Each step may come to be linked with all that every other step reads.
    let steps = rule.steps.len();
    reader.budget.spend(steps.saturating_mul(steps + rule.reads().len()) / 4, spec.span)?;
    graph::link(reader, &mut rule);
    super::targets::link(&mut rule);
    super::once::link(reader, &mut rule);
    Some(rule)
}

/// Hashes all of a rule that could reach a child by another way than its step. A key counts unless it is named
/// here, so a new key costs a rendering at worst.
fn shared_digest(rule: &Rule, constants: &[Option<Value>]) -> u64 {
    // Steps and params count where they are read, and the other keys change no child.
    let is_apart = |key: &str| {
        Section::ALL.iter().any(|section| section.key() == key)
            || ["params", "status", "events", "rollout", "approved"].contains(&key)
    };
    let entries = given(&rule.document, "spec").map_or(&[][..], Node::entries).iter();
    let texts: BTreeMap<_, _> = entries
        .filter(|entry| !is_apart(&entry.key))
        .map(|entry| (&entry.key, entry.value.to_value()))
        .collect();
    hash_of((&rule.name, texts, constants))
}

fn name(reader: &mut Reader, metadata: &Node) -> Option<String> {
    reader.keys(metadata, METADATA);
    dns_label(reader, given(metadata, "name")?, "rule")
}

fn former_names(reader: &mut Reader, node: Option<&Node>, current: &str) -> Vec<String> {
    let mut names = Vec::new();
    for node in reader.list(node) {
        if reader.budget.spend(UNITS_PER_NAME, node.span).is_none() {
            break;
        }
        match dns_label(reader, node, "rule") {
            Some(name) if name == current || names.contains(&name) => {
                reader.error(
                    node.span,
                    format!("the rule has the name `{name}` already"),
                    "remove this entry",
                );
            }
            name => names.extend(name),
        }
    }
    names
}

pub(super) fn dns_label(reader: &mut Reader, node: &Node, what: &str) -> Option<String> {
    let name = reader.literal(Some(node))?;
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !plain || name.is_empty() || name.len() > 63 || name.starts_with('-') || name.ends_with('-') {
        let help = "use up to 63 lower-case letters, digits and inner hyphens";
        reader.error(node.span, format!("a {what}'s name must be a DNS label"), help);
    }
    Some(name.into())
}

fn params<'a>(reader: &mut Reader, spec: &Node, settings: impl Iterator<Item = &'a Setting>) {
    let node = given(spec, "params");
    let defaults = reader.entries(node).iter().map(|entry| (entry.key.clone(), entry.value.to_value()));
    reader.params = Value::from_iter(defaults);
    for setting in settings {
        if let Err(cure) = setting.apply(&mut reader.params) {
            let message = format!("cannot apply `--set {}.{}`", setting.rule, setting.param);
            reader.error(node.unwrap_or(spec).span, message, cure);
        }
    }
}

fn keeps_nulls(reader: &mut Reader, node: Option<&Node>) -> bool {
    let is_on = reader.flag(node) == Some(true);
    if let Some(node) = node.filter(|_| is_on && reader.language != Language::Cel) {
        let message = "only CEL can tell null from a missing value";
        reader.error(node.span, message, "add `language: cel`, or remove `keepNulls`");
    }
    is_on
}

fn parent(reader: &mut Reader, node: &Node) -> Parent {
    reader.keys(node, PARENT);
    let api_version = reader.constant_text(given(node, "apiVersion"));
    let kind = reader.constant_text(given(node, "kind"));
    let selector = given(node, "selector").and_then(|node| reader.selector(node));
    let [when, pause_when] = ["when", "pauseWhen"].map(|key| reader.test(given(node, key), &[]));
    for test in when.iter().chain(&pause_when) {
        reader.only_reads(test.reads(), &[Root::Parent, Root::Params]);
    }
    let kind = reader.checked_kind(node, api_version.as_deref(), kind.as_deref());
    Parent {
        definition: define::compile(reader, node, &kind),
        kind,
        selector: selector.unwrap_or_default(),
        when,
        pause_when,
        sensitive: reader
            .list(given(node, "sensitive"))
            .iter()
            .filter_map(|node| sensitive(reader, node))
            .collect(),
        cleans_up_on_unmatch: reader.choice(node, PARENT, "onUnmatch") == Some("delete"),
        pausable: reader.flag(given(node, "pausable")).unwrap_or(true),
    }
}

fn sensitive(reader: &mut Reader, node: &Node) -> Option<Query> {
    let path = reader.literal(Some(node))?;
    // A path that found nothing would mask nothing, and nobody would notice.
    if path.starts_with(['$', '.']) || path.starts_with("parent.") {
        reader.error(node.span, "this is not a path inside the parent", "write it as in `spec.token`");
        return None;
    }
    let whole = Node { span: node.span, data: Data::Text(format!("$.parent.{path}")) };
    // It is a JSONPath in any language, since CEL has no wildcard.
    let language = std::mem::take(&mut reader.language);
    let query = reader.compile(Query::compile, &whole, Context::default());
    reader.language = language;
    Some(query)
}

fn retired(
    reader: &mut Reader,
    node: Option<&Node>,
    children: Option<&BTreeMap<String, StepId>>,
) -> Vec<Retired> {
    let entries = reader.entries(node);
    let retire = |Entry { key: step, key_span, value }: &Entry| {
        reader.keys(value, format::RETIRED);
        if step.contains('.') {
            reader.error(
                *key_span,
                format!("`{step}` is not a step's name"),
                "write the name alone, without `children.`",
            );
        } else if children.is_some_and(|children| children.contains_key(step)) {
            let help = "remove it from `children`, or from `retired`";
            reader.error(value.span, format!("`{step}` is both a child and retired"), help);
        }
        Retired { step: step.clone(), kind: reader.kind(value) }
    };
    entries.iter().map(retire).collect()
}

fn approved(reader: &mut Reader, node: Option<&Node>) -> Vec<String> {
    let mut digests = Vec::new();
    for node in reader.list(node) {
        match node
            .as_str()
            .filter(|text| text.len() == DIGEST_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            Some(digest) => digests.push(digest.to_lowercase()),
            None => {
                let help = format!(
                    "write the {DIGEST_DIGITS} digits that `krule diff` or `krule status` shows, in quotes"
                );
                reader.error(node.span, "this is not the digest of a standing order", help);
            }
        }
    }
    digests
}

fn max_reload_deletions(reader: &mut Reader, node: Option<&Node>) -> Option<usize> {
    node.and_then(|node| {
        let limit = reader.constant(node)?.as_u64().and_then(|limit| usize::try_from(limit).ok());
        if limit.is_none() {
            reader.error(node.span, "this is not a count", "write a whole number, 0 or more");
        }
        limit
    })
}

fn service_account(reader: &mut Reader, node: &Node) -> Option<(String, String)> {
    reader.keys(node, format::SERVICE_ACCOUNT);
    let [namespace, name] = ["namespace", "name"].map(|key| reader.constant_text(given(node, key)));
    let (namespace, name) = (namespace?, name?);
    if !Name::is_segment(&namespace) || !Name::is_segment(&name) {
        reader.error(node.span, "this does not name a ServiceAccount", "give its `namespace` and `name`");
    }
    Some((namespace, name))
}
