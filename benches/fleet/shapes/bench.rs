//! A control plane with a made-up kind, for small rules.

use std::path::Path;

use krule::sandbox::{ControlPlane, Controllers, Options};
use serde_json::{Value, json};

use super::engine::Engine;
use crate::Result;
use crate::client::{AGENT, Client, in_parallel};

pub const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";

pub struct Bench<'a> {
    pub folder: &'a Path,
    pub plane: ControlPlane,
    pub client: Client,
}

impl<'a> Bench<'a> {
    pub async fn new(folder: &'a Path) -> Result<Self> {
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

    pub async fn create(&self, path: &str, count: usize, object: impl Fn(usize) -> Value) -> Result<()> {
        in_parallel((0..count).map(async |index| self.client.post(path, &object(index)).await)).await
    }

    pub fn add_rule(&self, name: &str, spec: Value) -> Result<()> {
        Ok(std::fs::write(self.folder.join(format!("rules/{name}.yaml")), rule(name, spec).to_string())?)
    }

    pub async fn run(&self) -> Result<Engine> {
        let engine = Engine::start(self.plane.kubeconfig(), self.folder, "krule", "").await?;
        engine.settle().await?;
        Ok(engine)
    }

    /// Fails unless every Widget's status has this count.
    pub async fn expect_count(&self, count: usize) -> Result<()> {
        match self.client.list(WIDGETS).await?.iter().find(|widget| widget["status"]["count"] != count) {
            Some(wrong) => Err(format!("the count is not {count}: {wrong}").into()),
            None => Ok(()),
        }
    }
}

pub fn widget(index: usize) -> Value {
    let name = format!("w{index}");
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "labels": {"name": name}}, "spec": {"size": index}})
}

pub fn rule(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": name}, "spec": spec})
}

pub fn parent() -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget"})
}

/// Returns a step that makes a ConfigMap, whose name is the parent's with this ending.
pub fn note(ending: &str, data: Value) -> Value {
    let metadata = json!({"name": format!("{{{{parent.metadata.name}}}}-{ending}")});
    json!({"template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}})
}
