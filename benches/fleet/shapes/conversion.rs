//! Lists of a defined kind, in its current version and in former ones.

use std::path::Path;
use std::time::{Duration, Instant};

use krule::sandbox::{ControlPlane, Controllers, Options};
use serde_json::json;

use super::Column;
use super::engine::Engine;
use crate::Result;
use crate::client::{AGENT, Client, in_parallel};

const LISTS: usize = 9;
const RULE: &str = "
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: database}
spec:
  parent:
    apiVersion: example.com/v1
    kind: Database
    define:
      spec: {instances: integer, tier: string, storage: {fields: {size: quantity, class: string}}}
      formerVersions:
        v1beta1:
          renamed: {spec.replicas: spec.instances, spec.disk: spec.storage.size}
          mapped: {spec.tier: {large: Large}}
        v1alpha1:
          spec: {standbys: integer, tier: string}
          toCurrent: {spec: {instances: '{{add self.spec.standbys 1}}'}}
          fromCurrent: {spec: {standbys: '{{sub self.spec.instances 1}}'}}
";

fn databases(version: &str) -> String {
    format!("/apis/example.com/{version}/namespaces/default/databases")
}

/// Gives the median time of a list, in milliseconds.
async fn time(client: &Client, path: &str, size: usize) -> Result<f64> {
    // The server's cache of a version is filled at its first use.
    while !client.list(path).await.is_ok_and(|items| items.len() == size) {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let mut times = Vec::new();
    for _ in 0..LISTS {
        let began = Instant::now();
        client.inner().request_text(http::Request::get(path).body(Vec::new())?).await?;
        times.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[LISTS / 2])
}

pub async fn lists(folder: &Path, size: usize) -> Result<Column> {
    let mut column = measure(&folder.join("cached"), size, true).await?;
    column.extend(measure(&folder.join("uncached"), size, false).await?);
    Ok(column)
}

/// A server that has a cache converts an object when it changes, and not for each list.
async fn measure(folder: &Path, size: usize, has_cache: bool) -> Result<Column> {
    let api_server_flags = vec![format!("--watch-cache={has_cache}")];
    let plane = ControlPlane::start(Options {
        controllers: Controllers::None,
        api_server_flags,
        ..Options::default()
    })
    .await?;
    std::fs::create_dir_all(folder.join("rules"))?;
    std::fs::write(folder.join("rules/database.yaml"), RULE)?;
    let engine = Engine::start(plane.kubeconfig(), folder, "krule", "--webhook-listen 127.0.0.1:0").await?;
    engine.settle().await?;
    let client = Client::new(plane.config(), AGENT)?;
    let create = async |index: usize| {
        let spec =
            json!({"instances": index + 1, "tier": "Large", "storage": {"size": "10Gi", "class": "fast"}});
        let metadata = json!({"name": format!("d{index}"), "labels": {"team": "shop"}});
        client.post(&databases("v1"), &json!({"apiVersion": "example.com/v1", "kind": "Database", "metadata": metadata, "spec": spec})).await
    };
    in_parallel((0..size).map(create)).await?;
    engine.settle().await?;

    let first = if has_cache {
        "A list from the API server's cache, unconverted"
    } else {
        "A list from etcd, unconverted"
    };
    let mut column = Column::new();
    for (title, version) in [
        (first, "v1"),
        ("The same, with renamed and mapped fields", "v1beta1"),
        ("The same, with templates", "v1alpha1"),
    ] {
        column.push((
            title,
            format!("{:.0} ms", time(&client, &(databases(version) + "?resourceVersion=0"), size).await?),
        ));
    }
    if !has_cache {
        let before = engine.process.cpu_seconds_precisely()?;
        client.list(&databases("v1alpha1")).await?;
        let spent = engine.process.cpu_seconds_precisely()? - before;
        column.push(("krule's CPU for that last list", format!("{:.0} ms", spent * 1000.0)));
    }
    Ok(column)
}
