//! The simulated rule, said again in plain code, and the cluster that it acts on.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::scenario::{Drift, Event, Start};
use crate::driver::server::Server;
use crate::object::{Kind, Name, Object, ObjectKey, items};
use crate::rule::{Rule, files};

/// The first is listed twice, so that more of a run's steps meet in one parent.
pub const PARENTS: &[&str] = &["a", "a", "b"];
pub const CHILDREN: &[&str] = &["token", "copy", "worker", "x", "y", "gated", "far", "shared"];
pub const FLAGS: &[&str] = &["copy", "worker", "x", "y", "gated", "far", "shared", "broken", "invalid"];
/// The label on every object that the engine must never write.
pub const FOREIGN: &str = "foreign";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    First,
    Reworded,
    /// The items get other names.
    Renamed,
    /// The step `shared` is gone.
    Dropped,
    Retired,
}

impl Version {
    pub const ALL: &[Self] = &[Self::First, Self::Reworded, Self::Renamed, Self::Dropped, Self::Retired];

    pub fn rule(self) -> &'static Rule {
        static RULES: LazyLock<Vec<Arc<Rule>>> =
            LazyLock::new(|| Version::ALL.iter().map(|v| v.load()).collect());
        &RULES[self as usize]
    }

    fn load(self) -> Arc<Rule> {
        let first = include_str!("rule.yaml");
        let dropped = first.split("    # Both parents").next().unwrap();
        let text = match self {
            Self::First => first.into(),
            Self::Reworded => first.replace("edition: one", "edition: two"),
            Self::Renamed => first.replace(r#"suffix: """#, "suffix: -new"),
            Self::Dropped => dropped.into(),
            Self::Retired => format!("{dropped}  retired: {{shared: {{apiVersion: v1, kind: ConfigMap}}}}\n"),
        };
        let mut loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
        assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
        loaded.rules.remove(0)
    }

    /// What each child's `text` should say.
    pub fn text(self, parent: &Object) -> String {
        format!("{} {}", if self == Self::Reworded { "two" } else { "one" }, parent.value()["spec"]["text"])
    }

    /// The children that a step should have; `None` where nothing proves what those are.
    pub fn wanted(self, step: &str, parent: &Object, config: Option<&Object>) -> Option<Vec<ObjectKey>> {
        let (spec, name) = (&parent.value()["spec"], parent.name());
        let one =
            |is_wanted: bool| Some(is_wanted.then(|| child_key(name.name(), step)).into_iter().collect());
        let suffix = if self == Self::Renamed { "-new" } else { "" };
        let item = |item: &Value| child_key(name.name(), &format!("{}{suffix}", item.as_str().unwrap()));
        match (step, self) {
            ("far", _) if parent.is_deleting() => one(false),
            _ if parent.is_deleting() => None,
            ("shared", Self::Retired) => one(false),
            ("shared", Self::Dropped) => None,
            _ if spec["invalid"] == true => None,
            ("token", _) => one(true),
            ("item", _) => Some(items(&spec["items"]).iter().map(item).collect()),
            ("gated", _) => one(config?.value()["data"]["open"] == "yes" && spec["gated"] == true),
            (flag, _) => one(spec[flag] == true),
        }
    }
}

fn key(api_version: &str, kind: &str, namespace: &str, name: &str) -> ObjectKey {
    ObjectKey { kind: Kind::new(api_version, kind), name: Name::new(namespace, name) }
}

pub fn parent_key(name: &str) -> ObjectKey {
    key("example.com/v1", "Widget", "default", name)
}

pub fn config_key() -> ObjectKey {
    key("v1", "ConfigMap", "default", "config")
}

pub fn child_key(parent: &str, child: &str) -> ObjectKey {
    let name = format!("{parent}-{child}");
    match child {
        "token" | "copy" => key("v1", "Secret", "default", &name),
        "worker" => key("example.com/v1", "Worker", "default", &name),
        "far" => key("v1", "ConfigMap", "far", &name),
        "shared" => key("v1", "ConfigMap", "default", "shared"),
        _ => key("v1", "ConfigMap", "default", &name),
    }
}

fn bare(key: &ObjectKey) -> Value {
    let metadata = json!({"name": key.name.name(), "namespace": key.name.namespace()});
    json!({"apiVersion": key.kind.api_version(), "kind": key.kind.name(), "metadata": metadata})
}

pub fn cluster(start: &Start) -> Server {
    let mut server = Server::new(Timestamp::UNIX_EPOCH);
    Event::Configure(Some(true)).happen(&mut server);
    for (parent, flags) in ["a", "b"].into_iter().zip(start) {
        Event::DeleteOrCreate(parent).happen(&mut server);
        flags.iter().for_each(|flag| Event::Toggle(parent, flag).happen(&mut server));
    }
    server
}

/// A pass over a cached parent can make a child after its owner has gone.
pub fn collect_garbage(server: &mut Server) {
    let is_gone = |uid: &str| server.objects().all(|owner| owner.uid() != uid);
    let garbage = server
        .objects()
        .filter(|object| object.label(FOREIGN).is_none() && object.controller_uid().is_some_and(is_gone));
    for key in garbage.map(|object| object.key()).collect::<Vec<_>>() {
        server.delete(&key).unwrap();
    }
}

impl Event {
    /// Does nothing to an object that is not there.
    pub fn happen(&self, server: &mut Server) {
        let spec = |parent| server.get(&parent_key(parent)).map(|parent| parent.value()["spec"].clone());
        let (key, patch) = match *self {
            Self::Toggle(parent, item @ ("x" | "y")) => {
                let has = |wanted: &str| {
                    spec(parent).is_some_and(|spec| items(&spec["items"]).contains(&wanted.into()))
                };
                let list: Vec<&str> =
                    ["x", "y"].into_iter().filter(|each| has(each) != (*each == item)).collect();
                (parent_key(parent), json!({"spec": {"items": list}}))
            }
            Self::Toggle(parent, flag) => (
                parent_key(parent),
                json!({"spec": {flag: spec(parent).is_some_and(|spec| spec[flag] != true)}}),
            ),
            Self::Retext(parent) => (parent_key(parent), json!({"spec": {"text": server.revision()}})),
            Self::Busy(parent, busy) => (child_key(parent, "worker"), json!({"status": {"busy": busy}})),
            Self::Scale(parent) => {
                (child_key(parent, "worker"), json!({"spec": {"replicas": server.revision()}}))
            }
            Self::DeleteOrCreate(parent) => {
                if server.delete(&parent_key(parent)).is_err() {
                    let mut widget = bare(&parent_key(parent));
                    widget["spec"] = json!({"text": 0, "items": []});
                    server.put(widget).unwrap();
                }
                return;
            }
            Self::Configure(None) => return drop(server.delete(&config_key())),
            Self::Configure(Some(open)) => {
                let mut config = bare(&config_key());
                config["data"] = json!({"open": if open { "yes" } else { "no" }});
                return drop(server.put(config).unwrap());
            }
            Self::Drift(parent, child, how) => return drift(server, &child_key(parent, child), how),
        };
        _ = server.patch(&key, &patch);
    }
}

fn drift(server: &mut Server, key: &ObjectKey, how: Drift) {
    let mut stranger = bare(key);
    let live = server.get(key).cloned();
    if let (Some(live), Drift::Impersonate | Drift::Mirror) = (&live, how) {
        stranger["metadata"]["labels"] = live.value()["metadata"]["labels"].clone();
        stranger["metadata"]["annotations"] = live.value()["metadata"]["annotations"].clone();
    }
    stranger["metadata"]["labels"][FOREIGN] = "yes".into();
    match how {
        Drift::Edit => _ = server.patch(key, &json!({"data": {"text": "ZWRpdA=="}})),
        Drift::AddField => _ = server.patch(key, &json!({"metadata": {"labels": {"theirs": "yes"}}})),
        Drift::Delete => _ = server.delete(key),
        Drift::Usurp | Drift::Impersonate => {
            if matches!(how, Drift::Impersonate) {
                stranger["metadata"]["ownerReferences"] = json!([{"uid": "another", "controller": true}]);
            }
            _ = server.delete(key);
            server.put(stranger).unwrap();
        }
        Drift::Mirror => {
            stranger["metadata"]["namespace"] = "mirror".into();
            let fields = json!({"f:metadata": {"f:labels": {"f:foreign": {}}}});
            stranger["metadata"]["managedFields"] =
                json!([{"manager": "mirror", "operation": "Apply", "fieldsV1": fields}]);
            _ = server.delete(&Object::from(stranger.clone()).key());
            server.put(stranger).unwrap();
        }
    }
}
