//! `krule render`

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::flags::RuleFlags;
use super::terminal::{BAD, note, paint, print, say};
use super::{Exit, masking, offline};
use crate::driver::Change;
use crate::driver::backend::memory::Passed;
use crate::driver::backend::server::{Server, UID_PREFIX};
use crate::expr::merge;
use crate::object::field_set::extract;
use crate::object::fields::is_empty;
use crate::object::{Object, ObjectKey, tracking};
use crate::plan::{Obstacle, Phase, Presume, State};
use crate::rule::{Rule, Section, StepId};
use crate::yaml;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

/// Print the children and status that parents in files would get. Needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule render --rules examples/hello examples/hello/parent.yaml
  krule render --rules rules/nats.yaml examples/nats --show-secrets | kubectl apply -f -
  kubectl get eventbus,configmap -A -o yaml | krule render --rules rules/nats.yaml -o json")]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// Files or folders of parents. Their other objects stand in for the cluster. Default, and `-`: standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The children, the patched objects and the parents: as YAML documents, or as one JSON List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    /// The namespace of objects that name none. Default: default
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Print secret values as they are
    #[arg(long)]
    show_secrets: bool,
    /// Take every child for ready, to see those that wait for another
    #[arg(long)]
    assume_ready: bool,
    /// What calls return, written as `replies` is in a test. No real call is ever made
    #[arg(long, value_name = "FILE")]
    replies: Option<PathBuf>,
}

pub fn run(mut args: Args) -> Result<(), Exit> {
    if args.files.is_empty() {
        if std::io::stdin().is_terminal() {
            return Err(Exit::trouble("name a file of parents, or pipe one in"));
        }
        args.files.push("-".into());
    }
    let rules = args.rules.load()?;
    let script = offline::script(args.replies.as_deref(), &rules)?;
    let mut world = offline::world(&rules, &args.rules.rules, &args.files, args.namespace.as_deref())?;
    world.presume = if args.assume_ready { Presume::All } else { Presume::Nothing };
    let before = world.server.clone();
    let passes = world.settle(&rules, &script).map_err(Exit::Finding)?;
    for rule in world.server.unevaluated_rules() {
        note(format_args!("only the API server can evaluate the validation rule {rule}"));
    }
    let last: BTreeMap<(ObjectKey, &str), &Passed> = passes
        .iter()
        .map(|passed| ((passed.report.parent.key(), passed.rule.name.as_str()), passed))
        .collect();
    if last.is_empty() {
        return Err(Exit::Finding(no_parent(&rules, &before)));
    }

    let (mut objects, mut is_masked) = (Vec::new(), false);
    let mut show = |mut object: Value, passed: &Passed, step: Option<StepId>| {
        if !args.show_secrets {
            is_masked |=
                masking::mask_by_origin(&mut object, &passed.rule, step, &passed.report.verdict.secrets);
        }
        objects.push(object);
    };
    for passed in last.values() {
        children(passed, &world.server).into_iter().for_each(|(step, child)| show(child, passed, Some(step)));
    }
    let parents: BTreeMap<&ObjectKey, &Passed> =
        last.iter().map(|((key, _), passed)| (key, *passed)).collect();
    let mut targets = BTreeMap::new();
    for passed in &passes {
        let section = |change: &Change| change.step.map(|at| passed.rule.steps[at].section);
        for change in passed.report.changes.iter().filter(|change| section(change) == Some(Section::Patches))
        {
            targets.insert(world.server.stored_key(&change.key), (passed, change.step));
        }
        for change in passed.report.changes.iter().filter(|change| section(change) == Some(Section::Deletes))
        {
            note(format_args!("{} would be {}", change.key, change.action.as_str()));
        }
    }
    for (key, (passed, step)) in &targets {
        world
            .server
            .get(key)
            .into_iter()
            .for_each(|target| show(as_given(target, before.get(key)), passed, *step));
    }
    for (key, passed) in parents.into_iter().filter(|(key, _)| !targets.contains_key(key)) {
        if world.server.get(key).is_some() || passed.report.parent.is_deleting() {
            show(parent(&passed.report.parent, before.get(key)), passed, None);
        }
    }
    if is_masked {
        note(
            "secret values are masked, so the API server would refuse this; add `--show-secrets` to apply it",
        );
    }
    print(&match args.output {
        Format::Yaml => objects.iter().map(|object| format!("---\n{}", yaml::to_string(object))).collect(),
        Format::Json => format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": objects})),
    })?;
    last.values().for_each(|passed| remark(passed));
    if last.values().any(|passed| !passed.report.verdict.failures.is_empty()) {
        return Err(Exit::Finding(String::new()));
    }
    Ok(())
}

/// What the rule applies to each child, in the rule's order.
fn children(Passed { rule, report }: &Passed, server: &Server) -> Vec<(StepId, Value)> {
    let elements = report
        .verdict
        .steps
        .iter()
        .filter(|outcome| rule.steps[outcome.step].section == Section::Children)
        .flat_map(|outcome| outcome.elements.iter().map(|element| (outcome.step, element)));
    let made = elements.filter(|(_, element)| matches!(element.state, State::Ready | State::Unready));
    let manifest = |object: &Arc<Object>| {
        let set = object.applied_fields(&rule.field_manager()).and_then(|set| serde_json::from_str(set).ok());
        let mut manifest = set.map_or_else(|| object.value().clone(), |set| extract(object.value(), &set));
        let (value, metadata) = (object.value(), &object.value()["metadata"]);
        let identity = json!({"name": metadata["name"], "namespace": metadata["namespace"]});
        merge(
            &mut manifest,
            json!({"apiVersion": value["apiVersion"], "kind": value["kind"], "metadata": identity}),
        );
        appliable(manifest)
    };
    made.filter_map(|(step, element)| Some((step, manifest(server.get(element.key.as_ref()?)?)))).collect()
}

/// A patched object, whole but for the engine's finalizer.
fn as_given(patched: &Object, given: Option<&Arc<Object>>) -> Value {
    let mut value = patched.value().clone();
    if let Some(Value::Array(names)) = value.pointer_mut("/metadata/finalizers") {
        let is_given = |name: &str| given.is_some_and(|given| given.finalizers().any(|held| held == name));
        names.retain(|name| {
            name.as_str().is_some_and(|name| is_given(name) || !name.starts_with(tracking::PREFIX))
        });
    }
    appliable(value)
}

/// The parent with its status, but not with the engine's finalizer: no engine may be there to remove it.
fn parent(settled: &Object, given: Option<&Arc<Object>>) -> Value {
    let mut value = given.map_or(settled, Arc::as_ref).value().clone();
    if let Some(status) = settled.value().get("status") {
        value["status"] = status.clone();
    }
    appliable(value)
}

/// The garbage collector would delete an object whose owner has a made-up UID.
fn appliable(mut object: Value) -> Value {
    masking::tidy(&mut object);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        if let Some(Value::Array(owners)) = metadata.get_mut("ownerReferences") {
            owners.retain(|owner| owner["uid"].as_str().is_some_and(|uid| !uid.starts_with(UID_PREFIX)));
        }
        metadata.retain(|_, value| !is_empty(value));
    }
    object
}

/// Says what is missing from the output, and why.
fn remark(Passed { rule, report }: &Passed) {
    let (parent, verdict) = (report.parent.key(), &report.verdict);
    match &verdict.phase {
        Phase::Paused => note(format_args!("{parent} is paused")),
        Phase::Released if !report.parent.is_deleting() => note(format_args!("{parent} no longer matches")),
        Phase::Finalizing(_) | Phase::Released | Phase::NamespaceTerminating => {
            note(format_args!("{parent} is being deleted"))
        }
        Phase::Ignored | Phase::Reconciled => {}
    }
    for failure in &verdict.failures {
        say(format_args!("{} {parent}: {failure}", paint(BAD.bold(), "error:")));
    }
    for outcome in verdict.steps.iter().filter(|_| verdict.failures.is_empty()) {
        let held = outcome.elements.iter().find(|element| element.state == State::Blocked);
        let (Some(step), Some(element)) = (rule.steps.get(outcome.step), held) else { continue };
        let why = &element.why;
        match step.section {
            Section::Calls if element.obstacle == Some(Obstacle::CallWithheld) => {
                note(format_args!("{parent}: {} has no reply; give one with `--replies`", step.id));
            }
            Section::Children if element.obstacle == Some(Obstacle::UnreadyChild) => {
                note(format_args!("{parent}: {} is left out, since {why}; try `--assume-ready`", step.id));
            }
            Section::Children | Section::Patches | Section::Deletes => {
                note(format_args!("{parent}: {} is left out, since {why}", step.id))
            }
            _ => {}
        }
    }
}

fn no_parent(rules: &[Arc<Rule>], server: &Server) -> String {
    let wants = rules.iter().map(|rule| match server.of_kind(&rule.parent.kind).next() {
        Some(object) => {
            format!("\n  {} fails the `parent.selector` or `parent.when` of `{}`", object.key(), rule.name)
        }
        None => format!("\n  `{}` is for {}", rule.name, rule.parent.kind),
    });
    let kinds = BTreeSet::from_iter(server.objects().map(|object| object.kind().to_string()));
    let found = if kinds.is_empty() { "no object".into() } else { Vec::from_iter(kinds).join(", ") };
    format!("the input holds no parent of any rule{}\n  the input has {found}", wants.collect::<String>())
}
