//! Small rules on a made-up kind.

use std::path::Path;

use krule::sandbox::{ControlPlane, Controllers, Options};
use serde_json::{Value, json};

use super::engine::Engine;
use super::{Column, mebibytes};
use crate::Result;
use crate::audit::Audit;
use crate::client::{AGENT, Client, MERGE, in_parallel};

const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const ANNOTATIONS: usize = 20;

struct Bench<'a> {
    folder: &'a Path,
    plane: ControlPlane,
    client: Client,
}

impl<'a> Bench<'a> {
    async fn new(folder: &'a Path) -> Result<Self> {
        let audit_log = Some(folder.join("audit"));
        let plane =
            ControlPlane::start(Options { audit_log, controllers: Controllers::None, ..Options::default() })
                .await?;
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "widgets.example.com"},
            "spec": {
                "group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
            },
        });
        plane.apply(&[definition]).await?;
        std::fs::create_dir(folder.join("rules"))?;
        Ok(Self { folder, client: Client::new(plane.config(), AGENT)?, plane })
    }

    async fn create(&self, path: &str, count: usize, object: impl Fn(usize) -> Value) -> Result<()> {
        in_parallel((0..count).map(async |index| self.client.post(path, &object(index)).await)).await
    }

    fn add_rule(&self, name: &str, spec: Value) -> Result<()> {
        let rule =
            json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": name}, "spec": spec});
        Ok(std::fs::write(self.folder.join(format!("rules/{name}.yaml")), rule.to_string())?)
    }

    async fn run(&self) -> Result<Engine> {
        let engine = Engine::start(self.plane.kubeconfig(), self.folder, "krule", "").await?;
        engine.settle().await?;
        Ok(engine)
    }

    /// Fails unless every Widget's status has this count.
    async fn expect_count(&self, count: usize) -> Result<()> {
        match self.client.list(WIDGETS).await?.iter().find(|widget| widget["status"]["count"] != count) {
            Some(wrong) => Err(format!("the count is not {count}: {wrong}").into()),
            None => Ok(()),
        }
    }
}

fn widget(index: usize) -> Value {
    let name = format!("w{index}");
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "labels": {"name": name}}, "spec": {"size": index}})
}

fn counting(lookup: Value) -> Value {
    json!({
        "parent": {"apiVersion": "example.com/v1", "kind": "Widget"},
        "lookups": {"found": lookup},
        "status": {"fields": {"count": "{{len lookups.found}}"}},
    })
}

pub async fn unmatched(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    // Random text, since the caches compress what they hold.
    let blob = || std::iter::repeat_with(fastrand::alphanumeric).take(700_000).collect::<String>();
    bench
        .create(
            SECRETS,
            size,
            |index| json!({"metadata": {"name": format!("s{index}")}, "stringData": {"blob": blob()}}),
        )
        .await?;
    let parent = json!({"apiVersion": "v1", "kind": "Secret", "when": "$.parent.metadata.annotations.copy"});
    let copy =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{parent.metadata.name}}"}});
    bench.add_rule("copy", json!({"parent": parent, "children": {"copy": {"template": copy}}}))?;
    Ok(vec![("Peak memory", mebibytes(bench.run().await?.process.peak_mebibytes()?))])
}

pub async fn peers(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, size, widget).await?;
    let others = json!({"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["{{parent.metadata.name}}"]}]});
    bench.add_rule(
        "peers",
        counting(json!({"apiVersion": "example.com/v1", "kind": "Widget", "selector": others})),
    )?;
    let engine = bench.run().await?;
    bench.expect_count(size - 1).await?;
    Ok(vec![("Peak memory", mebibytes(engine.process.peak_mebibytes()?))])
}

pub async fn annotation(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, size, widget).await?;
    let counted = |index| json!({"metadata": {"name": format!("c{index}"), "labels": {"counted": "yes"}}, "data": {"a": "b"}});
    bench.create(CONFIG_MAPS, size, counted).await?;
    bench.add_rule(
        "count",
        counting(json!({"apiVersion": "v1", "kind": "ConfigMap", "selector": {"counted": "yes"}})),
    )?;
    let engine = bench.run().await?;
    bench.expect_count(size).await?;
    engine.process.rest().await?;
    let (passes, before) = (engine.settle().await?, engine.process.cpu_seconds_precisely()?);
    for round in 0..ANNOTATIONS {
        let patch = json!({"metadata": {"annotations": {"round": round.to_string()}}});
        bench.client.patch(&format!("{CONFIG_MAPS}/c0"), MERGE, &patch).await?;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    let woken = engine.settle().await? - passes;
    let each = (engine.process.cpu_seconds_precisely()? - before) / ANNOTATIONS as f64;

    let before = engine.process.cpu_seconds_precisely()?;
    bench.client.post(CONFIG_MAPS, &counted(size)).await?;
    engine.settle().await?;
    bench.expect_count(size + 1).await?;
    Ok(vec![
        ("CPU for an annotation on one object", format!("{:.1} ms", each * 1000.0)),
        ("Passes for it", (woken / ANNOTATIONS as u64).to_string()),
        (
            "CPU for one more object, which changes every status",
            format!("{:.2} s", engine.process.cpu_seconds_precisely()? - before),
        ),
    ])
}

pub async fn rules(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, size, widget).await?;
    for index in 0..size {
        let parent = json!({"apiVersion": "example.com/v1", "kind": "Widget", "selector": {"name": format!("w{index}")}});
        bench
            .add_rule(&format!("r{index}"), json!({"parent": parent, "status": {"fields": {"count": 1}}}))?;
    }
    let mut audit = Audit::open(&folder.join("audit"))?;
    let _engine = bench.run().await?;
    bench.expect_count(1).await?;
    Ok(vec![("Lists of that kind at start", audit.lists_of("widgets")?.to_string())])
}
