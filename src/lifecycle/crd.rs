//! Creates and updates the CRD of a rule that defines its parent. Nothing here deletes one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::refusal::Refusal;
use crate::cluster::{APPLY, Cluster, MERGE_PATCH, Url, WatchState, back_off, inherit};
use crate::driver::backend::live::Binding;
use crate::object::{ApiError, ErrorClass, depth, items};
use crate::rule::Rule;
use crate::rule::define::values::{Violation, fill_defaults, violations};
use crate::schema::{self, DEFINED_BY_LABEL};
use crate::yaml::{Diagnostic, Span};

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const PAGE: &str = "200";
const SERVING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Only find out whether the change is allowed.
    DryRun,
    Write,
}

fn refuse<T>(rule: &Rule, message: String, help: impl Into<String>) -> Result<T, Refusal> {
    let span = rule.parent.definition.as_ref().map_or(Span::default(), |define| define.span);
    Err(Refusal::invalid(rule, [Diagnostic::new(span, message).help(help)]))
}

fn parse(reply: &Bytes) -> Result<Value, ApiError> {
    depth::parse_bounded(reply).map_err(|_| ApiError::malformed("the API server's reply is not JSON"))
}

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Brings the CRD in line with the rule, if the rule defines one.
pub async fn establish(cluster: &Cluster, rule: &Rule, mode: Mode) -> Result<(), Refusal> {
    let Some(mut wanted) = schema::definition(rule) else { return Ok(()) };
    let (api, kind, name) = (cluster.api(), &rule.parent.kind, text(&wanted, "/metadata/name").to_owned());
    let url = Url::path(CRDS).join(&name);
    let mut live = match api.get(&url).await {
        Err(error) if error.class == ErrorClass::NotFound => None,
        reply => Some(parse(&reply?)?),
    };
    match &live {
        Some(live) if covers(live, &wanted) => return Ok(()),
        Some(live) => validate_change(cluster, rule, live, &wanted).await?,
        None => {
            // Discovery may still list a CRD that has just been deleted.
            let served = cluster.rediscover(kind).await.ok();
            if let Some(info) = served.filter(|info| info.plural != text(&wanted, "/spec/names/plural")) {
                let message = format!("the cluster has {kind} already, as `{}`", info.plural);
                return refuse(rule, message, format!("write `plural: {}`, or remove `define`", info.plural));
            }
        }
    }
    // A field that a former name still owned could never be removed.
    if let Some(crd) = live.as_mut().filter(|_| mode == Mode::Write)
        && let Some(entries) = inherit(&crd.clone().into(), &rule.field_manager(), None, &wanted)
    {
        let metadata =
            json!({"managedFields": entries, "resourceVersion": text(crd, "/metadata/resourceVersion")});
        *crd = parse(&api.patch(&url, MERGE_PATCH, &json!({"metadata": metadata})).await?)?;
    }
    // With the version `1`, an apply can create but not update.
    wanted["metadata"]["resourceVersion"] =
        live.as_ref().map_or("1", |live| text(live, "/metadata/resourceVersion")).into();
    let url = url
        .with("fieldManager", &rule.field_manager())
        .with("force", "true")
        .with("fieldValidation", "Strict");
    let url = url.dry_run_if(mode == Mode::DryRun);
    match api.patch(&url, APPLY, &wanted).await {
        Err(error) if matches!(error.class, ErrorClass::Invalid | ErrorClass::SchemaMismatch) => {
            return refuse(rule, format!("the API server refuses the CRD {name}"), error.message);
        }
        reply => _ = reply?,
    }
    if mode == Mode::Write {
        info!(rule = rule.name, crd = name, "CRD {}", if live.is_some() { "updated" } else { "created" });
        let served = async {
            while cluster.rediscover(kind).await.is_err() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        // A rule whose kind is not served yet waits, and says so.
        _ = timeout(SERVING_TIMEOUT, served).await;
    }
    Ok(())
}

/// Whether the live value has all of the wanted one. The server leaves out what is empty, and respells numbers.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(map) => map.iter().all(|(key, wanted)| covers(&live[key], wanted)),
        Value::Array(list) => {
            list.len() == items(live).len()
                && items(live).iter().zip(list).all(|(live, wanted)| covers(live, wanted))
        }
        Value::Number(number) => number.as_f64() == live.as_f64(),
        _ => live == wanted || live.is_null() && (*wanted == false || *wanted == ""),
    }
}

async fn validate_change(
    cluster: &Cluster,
    rule: &Rule,
    live: &Value,
    wanted: &Value,
) -> Result<(), Refusal> {
    let name = text(live, "/metadata/name");
    let owner = live["metadata"]["labels"][DEFINED_BY_LABEL].as_str();
    if !owner.is_some_and(|owner| rule.is_named(owner)) {
        let maker =
            owner.map_or("was not made by this rule".into(), |owner| format!("belongs to rule `{owner}`"));
        let hand_over = format!("kubectl label crd {name} {DEFINED_BY_LABEL}={} --overwrite", rule.name);
        let rename =
            owner.map(|owner| format!("if this is that rule, add `formerNames: [{owner}]`; otherwise "));
        let help = format!("{}remove `define`, or hand it over: {hand_over}", rename.unwrap_or_default());
        return refuse(rule, format!("the CRD {name} {maker}"), help);
    }
    let versions = items(&live["spec"]["versions"])
        .iter()
        .map(|version| ("version", text(version, "/name"), "/spec/versions/0/name"));
    let fixed =
        [("scope", "/spec/scope"), ("kind", "/spec/names/kind")].map(|(what, at)| (what, text(live, at), at));
    if let Some((what, was, _)) = versions.chain(fixed).find(|(_, was, at)| *was != text(wanted, at)) {
        let message =
            format!("{name} is stored with the {what} `{was}`, and a change would strand its objects");
        return refuse(
            rule,
            message,
            "change it back; or, to start afresh, remove the rule and then delete the CRD",
        );
    }
    let [earlier, schema] =
        [live, wanted].map(|crd| &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    let mut next = String::new();
    loop {
        // Stored objects count wherever they are, whichever namespaces this process serves.
        let url = Url::group(&rule.parent.kind).join(text(live, "/spec/names/plural"));
        let mut page = parse(&cluster.api().get(&url.with("limit", PAGE).with("continue", &next)).await?)?;
        for object in page.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(violation) = harm(earlier, schema, object) {
                let place = [text(object, "/metadata/namespace"), text(object, "/metadata/name")].join("/");
                let kind = rule.parent.kind.name();
                let message =
                    format!("this change would strand {kind} {}: {violation}", place.trim_start_matches('/'));
                return refuse(
                    rule,
                    message,
                    "change the stored objects first, or keep the schema wide enough for them",
                );
            }
        }
        next = text(&page, "/metadata/continue").into();
        if next.is_empty() {
            return Ok(());
        }
    }
}

/// The first thing that the new schema, unlike the earlier one, finds wrong with what the object's author wrote.
fn harm(earlier: &Value, schema: &Value, object: &mut Value) -> Option<Violation> {
    let known = violations(earlier, earlier, object);
    fill_defaults(schema, object);
    violations(schema, earlier, object).into_iter().find(|violation| {
        let top = violation.path.split(['.', '[']).nth(1).unwrap_or_default();
        !["apiVersion", "kind", "metadata", "status"].contains(&top) && !known.contains(violation)
    })
}

/// Establishes the CRD for each version of a rule, once this process may write, and again if it is deleted.
pub async fn keep(mut versions: watch::Receiver<Arc<Binding>>) {
    loop {
        let binding = versions.borrow_and_update().clone();
        tokio::select! {
            changed = versions.changed() => if changed.is_err() { return },
            () = maintain(&binding), if binding.rule.parent.definition.is_some() => {}
        }
    }
}

async fn maintain(binding: &Binding) {
    const PAUSE: Duration = Duration::from_secs(1);
    let (rule, mut failures, mut said) = (&binding.rule, 0, String::new());
    loop {
        binding.cluster.api().fence().opened().await;
        let error = match establish(&binding.cluster, rule, Mode::Write).await {
            Err(Refusal::Undecided(error)) => error.message,
            Err(refusal) => refusal.to_string(),
            Ok(()) => {
                (failures, said) = (0, String::new());
                // The informer needs a moment to notice a CRD that is new.
                sleep(PAUSE).await;
                let mut states = binding.cluster.watch_states();
                let is_gone = |state| matches!(state, WatchState::Failed(error) if error.class == ErrorClass::NotServed);
                _ = states.wait_for(|()| is_gone(binding.parents.state())).await;
                continue;
            }
        };
        if error != said {
            warn!(rule = rule.name, error, "cannot define the parent's kind");
        }
        (failures, said) = (failures + 1, error);
        sleep(back_off(failures, PAUSE / 4, PAUSE * 60)).await;
    }
}
