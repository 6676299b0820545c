//! The floor: a bare client that sends each bus's seven writes and does nothing else.

use serde_json::{Value, json};

use crate::client::{APPLY, Client, MERGE, in_parallel, text};
use crate::{Result, bus};

pub async fn run() -> Result<()> {
    let client = Client::new(kube::Config::infer().await?, "floor")?;
    let parents = client.list(&format!("{}/eventbus", bus::GROUP)).await?;
    in_parallel(parents.iter().map(|parent| deploy(&client, parent))).await?;
    // The benchmark reads this process's figures before it ends it.
    std::future::pending().await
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
