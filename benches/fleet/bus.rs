//! The fleet, and what each bus in it must get.

use std::collections::HashMap;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::Result;
use crate::client::{Client, text};

pub const GROUP: &str = "/apis/argoproj.io/v1alpha1";
const PER_NAMESPACE: usize = 10;

/// A field of a bus, and the one child that shows it.
#[derive(Clone, Copy)]
pub struct Edit {
    pub field: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
    /// Where in the child.
    pub pointer: &'static str,
}

/// The second child and the last: each controller gets to them by different requests.
pub const CONFIG_MAP: Edit =
    Edit { field: "maxAge", group: "/api/v1", plural: "configmaps", pointer: "/data/stan-config" };
pub const STATEFUL_SET: Edit = Edit {
    field: "priorityClassName",
    group: "/apis/apps/v1",
    plural: "statefulsets",
    pointer: "/spec/template/spec/priorityClassName",
};

pub fn namespace(index: usize) -> String {
    format!("fleet-{}", index / PER_NAMESPACE)
}

pub fn parent(index: usize) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "EventBus",
        "metadata": {"name": format!("bus-{index}"), "namespace": namespace(index), "labels": {"group": format!("g{}", index % 50)}},
        "spec": {"nats": {"native": {"auth": "token", "maxAge": "72h", "priorityClassName": "usual"}}},
    })
}

pub fn status(parent: &Value) -> Value {
    let bus = format!("eventbus-{}", text(&parent["metadata"]["name"]));
    let time = &parent["metadata"]["creationTimestamp"];
    json!({
        "conditions": [
            {"type": "Configured", "status": "True", "lastTransitionTime": time},
            {"type": "Deployed", "status": "True", "reason": "Succeeded", "message": "NATS is deployed", "lastTransitionTime": time},
        ],
        "config": {"nats": {
            "url": format!("nats://{bus}-stan-svc:4222"),
            "clusterID": bus,
            "auth": "token",
            "accessSecret": {"name": format!("{bus}-client"), "key": "client-auth"},
        }},
    })
}

/// The five children, for the floor and the webhook. The token derives from the UID, which costs them nothing.
pub fn children(parent: &Value) -> [Value; 5] {
    let metadata = &parent["metadata"];
    let (name, namespace) = (text(&metadata["name"]), text(&metadata["namespace"]));
    let (bus, token) = (format!("eventbus-{name}"), text(&metadata["uid"]).replace('-', "").repeat(2));
    let labels = json!({"controller": "eventbus-controller", "eventbus-name": name, "owner-name": name});
    let child = |api_version: &str, kind: &str, suffix: &str, key: &str, content: Value| {
        let metadata = json!({"name": format!("{bus}-{suffix}"), "namespace": namespace, "labels": labels, "annotations": {"resource-spec-hash": "0"}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, key: content})
    };
    let each_pod =
        |item: &dyn Fn(String) -> String| [0, 1, 2].map(|n| item(format!("{bus}-stan-{n}"))).join(",");
    let config = format!(
        "http: 8222\ninclude ./auth.conf\ncluster {{\n  port: 6222\n  routes: [{}]\n  cluster_advertise: $CLUSTER_ADVERTISE\n  \
         connect_retries: 10\n}}\nmax_payload: 1MB\nstreaming {{\n  id: {bus}\n  store: file\n  dir: /data/stan/store\n  cluster {{\n\t\
         node_id: $POD_NAME\n\tpeers: [{}]\n\tlog_path: /data/stan/logs\n\traft_heartbeat_timeout: \"2s\"\n\t\
         raft_election_timeout: \"2s\"\n\traft_lease_timeout: \"1s\"\n\traft_commit_timeout: \"100ms\"\n  }}\n  store_limits {{\n    \
         max_age: {}\n\tmax_msgs: 1000000\n\tmax_bytes: 1GB\n\tmax_subs: 1000\n  }}\n}}",
        each_pod(&|pod| format!("nats://{pod}.{bus}-stan-svc.{namespace}.svc:6222")),
        each_pod(&|pod| format!("\"{pod}\"")),
        text(&parent["spec"]["nats"]["native"]["maxAge"]),
    );
    let ports = |key: &str, first: &str| json!([{"name": first, key: 4222}, {"name": "cluster", key: 6222}, {"name": "monitor", key: 8222}]);
    let field =
        |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let pod = json!({
        "priorityClassName": parent["spec"]["nats"]["native"]["priorityClassName"],
        "volumes": [
            {"name": "config-volume", "projected": {"sources": [
                {"configMap": {"name": format!("{bus}-stan-configmap"), "items": [{"key": "stan-config", "path": "stan.conf"}]}},
                {"secret": {"name": format!("{bus}-server"), "items": [{"key": "auth", "path": "auth.conf"}]}},
            ]}},
            {"name": "stan-data", "emptyDir": {}},
        ],
        "containers": [{
            "name": "stan",
            "image": "nats-streaming:0.22.1",
            "command": ["/nats-streaming-server", "-sc", "/etc/stan-config/stan.conf"],
            "ports": ports("containerPort", "client"),
            "env": [
                field("POD_NAME", "metadata.name"),
                field("POD_NAMESPACE", "metadata.namespace"),
                {"name": "CLUSTER_ADVERTISE", "value": format!("$(POD_NAME).{bus}-stan-svc.$(POD_NAMESPACE).svc")},
            ],
            "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/stan-config"}, {"name": "stan-data", "mountPath": "/data/stan"}],
            "livenessProbe": {"httpGet": {"path": "/", "port": 8222}, "initialDelaySeconds": 10, "timeoutSeconds": 5},
            "resources": {"requests": {"cpu": "0"}},
        }, {
            "name": "metrics",
            "image": "natsio/prometheus-nats-exporter:0.8.0",
            "args": ["-connz", "-routez", "-subz", "-varz", "-channelz", "-serverz", "http://localhost:8222"],
            "ports": [{"name": "metrics", "containerPort": 7777}],
        }],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    [
        child(
            "v1",
            "Service",
            "stan-svc",
            "spec",
            json!({"type": "ClusterIP", "clusterIP": "None", "selector": labels, "ports": ports("port", "tcp-client")}),
        ),
        child("v1", "ConfigMap", "stan-configmap", "data", json!({"stan-config": config})),
        child(
            "v1",
            "Secret",
            "server",
            "data",
            json!({"auth": BASE64_STANDARD.encode(format!("authorization {{\n  token: \"{token}\"\n}}"))}),
        ),
        child(
            "v1",
            "Secret",
            "client",
            "data",
            json!({"client-auth": BASE64_STANDARD.encode(format!("token: \"{token}\""))}),
        ),
        child(
            "apps/v1",
            "StatefulSet",
            "stan",
            "spec",
            json!({"replicas": 3, "serviceName": format!("{bus}-stan-svc"), "selector": {"matchLabels": labels}, "template": template}),
        ),
    ]
}

/// A run counts only if every bus has exactly its five children, with the right content and one token.
pub async fn check(client: &Client, parents: &[Value]) -> Result<()> {
    let mut live = HashMap::new();
    for path in ["/api/v1/services", "/api/v1/configmaps", "/api/v1/secrets", "/apis/apps/v1/statefulsets"] {
        let objects = client.list(&format!("{path}?labelSelector=eventbus-name")).await?;
        live.extend(objects.into_iter().map(|object| (text(&object["metadata"]["name"]).to_owned(), object)));
    }
    if live.len() != parents.len() * 5 {
        return Err(format!("{} children for {} buses", live.len(), parents.len()).into());
    }
    for parent in parents {
        let mut tokens = Vec::new();
        for wanted in children(parent) {
            let name = text(&wanted["metadata"]["name"]);
            let found = live.get(name).ok_or_else(|| format!("{name} is missing"))?;
            if wanted["kind"] == "Secret" {
                let data = found["data"]
                    .as_object()
                    .and_then(|data| data.values().next())
                    .map(text)
                    .unwrap_or_default();
                tokens.extend(
                    String::from_utf8(BASE64_STANDARD.decode(data)?)?.split('"').nth(1).map(String::from),
                );
            } else if !has(&found["spec"], &wanted["spec"]) || !has(&found["data"], &wanted["data"]) {
                return Err(format!("{name} is wrong: {found}").into());
            }
        }
        if !matches!(tokens.as_slice(), [server, client] if server == client && server.len() == 64) {
            return Err(format!("{} has no shared token", parent["metadata"]["name"]).into());
        }
    }
    Ok(())
}

pub fn has(found: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(map) => map.iter().all(|(key, wanted)| has(&found[key], wanted)),
        Value::Array(items) => items.iter().enumerate().all(|(at, wanted)| has(&found[at], wanted)),
        _ => found == wanted,
    }
}
