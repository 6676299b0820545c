//! Server-side apply of plain objects of any kind, in an order that works on an empty cluster.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::{GroupVersionKind, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use serde_json::{Value, json};

use super::error::{Context, Error, Result};
use crate::object::tracking;
use crate::schema::DEFINED_BY_LABEL;

const FIELD_MANAGER: &str = "krule-sandbox";
const DEFINITION_TIMEOUT: Duration = Duration::from_secs(60);

/// The CRDs, and the other objects, each in their given order. A `List` stands for its items.
pub fn split_definitions(objects: &[Value]) -> (Vec<&Value>, Vec<&Value>) {
    objects
        .iter()
        .flat_map(|object| match object["items"].as_array() {
            Some(items) if object["kind"] == "List" => items.as_slice(),
            _ => std::slice::from_ref(object),
        })
        .filter(|object| !object.is_null())
        .partition(|object| object["kind"] == "CustomResourceDefinition")
}

pub struct Applier {
    client: kube::Client,
    kinds: HashMap<GroupVersionKind, (ApiResource, Scope)>,
    namespaces: HashSet<String>,
}

impl Applier {
    pub fn new(client: kube::Client) -> Self {
        Self { client, kinds: HashMap::new(), namespaces: HashSet::new() }
    }

    /// Applies CRDs and waits until discovery lists each version that they serve.
    pub async fn define(&mut self, definitions: &[&Value]) -> Result<()> {
        for definition in definitions {
            self.apply(definition).await?;
        }
        let started = Instant::now();
        for kind in definitions.iter().flat_map(|definition| served_kinds(definition)) {
            while self.discover(&kind).await.is_err() {
                if started.elapsed() > DEFINITION_TIMEOUT {
                    let cause = "the API server does not serve it; do its names clash with another CRD's?";
                    return Err(Error::failed(format_args!("define {}.{}", kind.kind, kind.group), cause));
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        }
        Ok(())
    }

    pub async fn apply(&mut self, object: &Value) -> Result<()> {
        let (Some(api_version), Some(kind), Some(name)) =
            (object["apiVersion"].as_str(), object["kind"].as_str(), object["metadata"]["name"].as_str())
        else {
            let step = format!("apply {}", object["kind"].as_str().unwrap_or("an object"));
            return Err(Error::failed(step, "it needs `apiVersion`, `kind` and `metadata.name`"));
        };
        let step = format!("apply {kind} {name}");
        let types = TypeMeta { api_version: api_version.into(), kind: kind.into() };
        let (resource, scope) = match self.discover(&types.try_into().context(&step)?).await {
            Err(kube::Error::Discovery(_)) => return Err(unknown_kind(&step, api_version, kind)),
            Err(kube::Error::Api(status)) if status.code == 404 => {
                return Err(unknown_kind(&step, api_version, kind));
            }
            outcome => outcome.context(&step)?,
        };
        let api = match scope {
            Scope::Cluster => Api::all_with(self.client.clone(), &resource),
            Scope::Namespaced => {
                let named = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
                let namespace = named.unwrap_or("default");
                self.ensure_namespace(namespace).await?;
                Api::namespaced_with(self.client.clone(), namespace, &resource)
            }
        };
        // A rule could never remove from its CRD what another manager has applied.
        let definer = object["metadata"]["labels"][DEFINED_BY_LABEL].as_str().map(tracking::field_manager);
        send(&api, name, object, definer.as_deref().unwrap_or(FIELD_MANAGER), &step).await
    }

    async fn discover(&mut self, kind: &GroupVersionKind) -> kube::Result<(ApiResource, Scope)> {
        if let Some(known) = self.kinds.get(kind) {
            return Ok(known.clone());
        }
        let (resource, capabilities) = pinned_kind(&self.client, kind).await?;
        Ok(self.kinds.entry(kind.clone()).or_insert((resource, capabilities.scope)).clone())
    }

    async fn ensure_namespace(&mut self, name: &str) -> Result<()> {
        if !self.namespaces.insert(name.into()) {
            return Ok(());
        }
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Namespace>(&());
        let api = Api::all_with(self.client.clone(), &resource);
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        // Under the usual manager, this would remove the labels of a Namespace that was applied before.
        send(&api, name, &namespace, "krule-sandbox-namespaces", &format!("make namespace {name}")).await
    }
}

async fn send(api: &Api<DynamicObject>, name: &str, object: &Value, manager: &str, step: &str) -> Result<()> {
    match api.patch(name, &PatchParams::apply(manager).force(), &Patch::Apply(object)).await {
        Err(kube::Error::Api(status)) => Err(Error::failed(step, status.message)),
        outcome => outcome.map(drop).context(step),
    }
}

fn unknown_kind(step: &str, api_version: &str, kind: &str) -> Error {
    Error::failed(step, format_args!("the sandbox has no kind {kind} in {api_version}; apply its CRD too"))
}

fn served_kinds(definition: &Value) -> Vec<GroupVersionKind> {
    let spec = &definition["spec"];
    let versions = spec["versions"].as_array().into_iter().flatten();
    versions
        .filter(|version| version["served"] == true)
        .filter_map(|version| {
            let (group, kind) = (spec["group"].as_str()?, spec["names"]["kind"].as_str()?);
            Some(GroupVersionKind::gvk(group, version["name"].as_str()?, kind))
        })
        .collect()
}
