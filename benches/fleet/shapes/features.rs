//! The controller with one feature at a time, on a made-up kind.

use std::path::Path;

use serde_json::{Value, json};

use super::Column;
use super::bench::{Bench, CONFIG_MAPS, WIDGETS, note, parent, widget};
use super::engine::Engine;
use crate::Result;
use crate::audit::Audit;

/// Lets the rules give each of so many Widgets the count 1, and then restarts the engine.
async fn converge(bench: &Bench<'_>, size: usize) -> Result<Column> {
    bench.create(WIDGETS, size, widget).await?;
    let (mut audit, mut column) = (Audit::open(&bench.folder.join("audit"))?, Column::new());
    for (name, cost, writes) in
        [("first", "To converge", "Its writes"), ("second", "A restart", "Its writes")]
    {
        audit.take()?;
        let engine =
            Engine::start(bench.plane.kubeconfig(), bench.folder, name, "--allow-calls 127.0.0.1").await?;
        engine.settle().await?;
        bench.expect_count(1).await?;
        column.extend([(cost, engine.cost()?), (writes, audit.take()?.writes.to_string())]);
    }
    Ok(column)
}

pub async fn patches(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.client.post(CONFIG_MAPS, &json!({"metadata": {"name": "directory"}})).await?;
    let patch = json!({
        "target": {"apiVersion": "v1", "kind": "ConfigMap", "name": "directory"},
        "fields": {"data": {"{{parent.metadata.name}}": "is {{parent.spec.size}}"}},
    });
    let status = json!({"fields": {"count": {"$if": "$.ready", "$value": 1}}});
    bench.add_rule(
        "list",
        json!({"parent": parent(), "events": [], "patches": {"entry": patch}, "status": status}),
    )?;
    converge(&bench, size).await
}

pub async fn calls(folder: &Path, size: usize) -> Result<Column> {
    let (bench, url) = (Bench::new(folder).await?, crate::webhook::serve().await?);
    let body = json!({"parent": {"metadata": {"name": "{{parent.metadata.name}}"}}});
    let call = json!({"once": {}, "http": {"url": url, "method": "POST", "json": body}});
    let status = json!({"fields": {"count": {"$if": "$.calls.register.result.status == 200", "$value": 1}}});
    bench.add_rule(
        "register",
        json!({"parent": parent(), "events": [], "calls": {"register": call}, "status": status}),
    )?;
    converge(&bench, size).await
}

/// Each Widget has an Upper, which has a Lower, which has a ConfigMap. The count travels back up through their statuses.
pub async fn stack(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    let defined = |kind: &str| json!({"apiVersion": "example.com/v1", "kind": kind, "define": {"spec": {"size": "integer"}}});
    let making = |parent: Value, kind: &str| {
        let metadata = json!({"name": "{{parent.metadata.name}}"});
        let template = json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata, "spec": {"size": "{{parent.spec.size}}"}});
        let status = json!({"fields": {"count": "{{children.below.status.count}}"}});
        json!({"parent": parent, "events": [], "children": {"below": {"template": template}}, "status": status})
    };
    let children = json!({"note": note("note", json!({"size": "is {{parent.spec.size}}"}))});
    bench.add_rule("a", json!({"parent": defined("Lower"), "events": [], "children": children, "status": {"fields": {"count": 1}}}))?;
    bench.add_rule("b", making(defined("Upper"), "Lower"))?;
    bench.add_rule("c", making(parent(), "Upper"))?;
    converge(&bench, size).await
}

pub async fn cel(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    let data = json!({"sizes": "${[1, 2, 3].map(n, string(n * parent.spec.size)).join(',')}"});
    let template = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "${parent.metadata.name}"}, "data": data});
    let status = json!({"fields": {"count": "${size(children.note.data)}"}});
    bench.add_rule(
        "cel",
        json!({"language": "cel", "parent": parent(), "events": [], "children": {"note": {"template": template}}, "status": status}),
    )?;
    converge(&bench, size).await
}
