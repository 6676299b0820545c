//! The floor: a bare client that sends each bus's seven writes, then one apply for each edit, and nothing else.

use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::client::{APPLY, Client, MERGE, in_parallel, text};
use crate::{Result, bus};

pub async fn run() -> Result<()> {
    let client = Client::new(kube::Config::infer().await?, "floor")?;
    let path = format!("{}/eventbus", bus::GROUP);
    let parents = client.list(&path).await?;
    in_parallel(parents.iter().map(|parent| deploy(&client, parent))).await?;
    // Not sooner, or it would be sent its own writes.
    let mut edited = client.watch(&path).await?;
    while let Some(parent) = edited.try_next().await? {
        let [_, map, .., set] = bus::children(&parent);
        // The benchmark edits a bus for its ConfigMap first, and then for its StatefulSet.
        let child = if parent["metadata"]["generation"] == 2 { map } else { set };
        apply(&client, &parent, child).await?;
    }
    Err("the watch ended".into())
}

async fn deploy(client: &Client, parent: &Value) -> Result<()> {
    let metadata = &parent["metadata"];
    let path = format!(
        "{}/namespaces/{}/eventbus/{}",
        bus::GROUP,
        text(&metadata["namespace"]),
        text(&metadata["name"])
    );
    client.patch(&path, MERGE, &json!({"metadata": {"finalizers": ["eventbus-controller"]}})).await?;
    for child in bus::children(parent) {
        apply(client, parent, child).await?;
    }
    client.patch(&format!("{path}/status"), MERGE, &json!({"status": bus::status(parent)})).await
}

pub async fn apply(client: &Client, parent: &Value, mut child: Value) -> Result<()> {
    child["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "EventBus",
        "name": parent["metadata"]["name"],
        "uid": parent["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    }]);
    let group = if child["apiVersion"] == "v1" { "/api/v1" } else { "/apis/apps/v1" };
    let (metadata, plural) = (&child["metadata"], text(&child["kind"]).to_lowercase() + "s");
    let path = format!(
        "{group}/namespaces/{}/{plural}/{}?fieldManager=floor&force=true",
        text(&metadata["namespace"]),
        text(&metadata["name"])
    );
    client.patch(&path, APPLY, &child).await
}
