//! The cluster that the simulated rule acts on, and what others do to it.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::scenario::{Drift, Event, Start};
use crate::driver::backend::server::Server;
use crate::object::hold::Hold;
use crate::object::{ApiError, ErrorClass, Kind, Name, Object, ObjectKey, items, merge_patch};
use crate::plan::{Operation, Write};

/// The first is listed twice, so that more of a run's steps meet in one parent.
pub const PARENTS: &[&str] = &["a", "a", "b"];
pub const CHILDREN: &[&str] =
    &["token", "copy", "worker", "x", "y", "gated", "far", "shared", "claim", "disk-p", "key"];
pub const FLAGS: &[&str] = &[
    "copy", "worker", "x", "y", "gated", "far", "shared", "claim", "disk", "key", "many", "dim", "bin",
    "broken", "invalid",
];
/// The label on every object that the engine must never write.
pub const FOREIGN: &str = "foreign";
pub const SIZE: &str = "/spec/resources/requests/storage";

/// What the rule looks up.
#[derive(Clone)]
pub struct Surroundings {
    pub config: Option<Arc<Object>>,
    pub pool: Option<Arc<Object>>,
    pub is_pool_unserved: bool,
}

impl Surroundings {
    pub fn of(server: &Server) -> Self {
        let [config, pool, crd] =
            [config_key(), pool_key(), upgrade_key()].map(|key| server.get(&key).cloned());
        Self { config, pool, is_pool_unserved: crd.is_some() }
    }
}

/// What a real server would answer, and the one in memory does not.
pub fn check_served(server: &Server, kind: &Kind) -> Result<(), ApiError> {
    let is_unserved = *kind == pool_key().kind && Surroundings::of(server).is_pool_unserved;
    if is_unserved { Err(ApiError::new(ErrorClass::VersionNotServed, "it has moved")) } else { Ok(()) }
}

/// A claim cannot shrink, or change its class.
pub fn check_mutable(write: &Write) -> Result<(), ApiError> {
    let (Operation::Apply { manifest, .. }, Some(live)) = (&write.operation, &write.live) else {
        return Ok(());
    };
    let fields = [("/spec/storageClassName", "spec"), (SIZE, "spec.resources.requests.storage")];
    let changed =
        fields.into_iter().filter(|(pointer, _)| manifest.pointer(pointer) != live.value().pointer(pointer));
    let fields: Vec<String> = changed.map(|(_, field)| field.into()).collect();
    if fields.is_empty() {
        Ok(())
    } else {
        Err(ApiError { fields, ..ApiError::new(ErrorClass::Immutable, "it is fixed") })
    }
}

pub fn key(api_version: &str, kind: &str, namespace: &str, name: &str) -> ObjectKey {
    ObjectKey { kind: Kind::new(api_version, kind), name: Name::new(namespace, name) }
}

pub fn parent_key(name: &str) -> ObjectKey {
    key("example.com/v1", "Widget", "default", name)
}

fn pool_key() -> ObjectKey {
    key("example.com/v1", "Pool", "default", "pool")
}

/// While this exists, the version of pools that the rule names is not served.
fn upgrade_key() -> ObjectKey {
    key("v1", "ConfigMap", "default", "upgrade")
}

fn config_key() -> ObjectKey {
    key("v1", "ConfigMap", "default", "config")
}

pub fn child_key(parent: &str, child: &str) -> ObjectKey {
    let name = format!("{parent}-{child}");
    match child.split('-').next().unwrap().trim_end_matches(char::is_numeric) {
        "token" | "copy" | "key" => key("v1", "Secret", "default", &name),
        "claim" | "volume" | "disk" => key("v1", "PersistentVolumeClaim", "default", &name),
        "many" => key("v1", "ServiceAccount", "default", &name),
        "worker" | "mount" => key("example.com/v1", "Worker", "default", &name),
        "far" => key("v1", "ConfigMap", "far", &name),
        "shared" => key("v1", "ConfigMap", "default", "shared"),
        _ => key("v1", "ConfigMap", "default", &name),
    }
}

pub fn bare(key: &ObjectKey) -> Value {
    let metadata = json!({"name": key.name.name(), "namespace": key.name.namespace()});
    json!({"apiVersion": key.kind.api_version(), "kind": key.kind.name(), "metadata": metadata})
}

pub fn cluster(start: &Start) -> Server {
    let mut server = Server::new(Timestamp::UNIX_EPOCH);
    Event::Configure(Some(true)).happen(&mut server);
    Event::Pool(Some(&["p", "q"])).happen(&mut server);
    super::targets::furnish(&mut server);
    for (parent, flags) in ["a", "b"].into_iter().zip(start) {
        Event::DeleteOrCreate(parent).happen(&mut server);
        flags.iter().for_each(|flag| Event::Toggle(parent, flag).happen(&mut server));
    }
    server
}

/// A pass over a cached parent can make a child after its owner has gone.
pub fn collect_garbage(server: &mut Server) {
    let is_gone = |uid: &str| server.objects().all(|owner| owner.uid() != uid);
    let is_ownerless = |object: &Object| {
        object.value().pointer("/metadata/ownerReferences/0/uid").and_then(Value::as_str).is_some_and(is_gone)
    };
    let garbage = server.objects().filter(|object| object.label(FOREIGN).is_none() && is_ownerless(object));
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
            Self::Reclass(parent) => (parent_key(parent), json!({"spec": {"class": server.revision()}})),
            Self::Busy(parent, busy) => (child_key(parent, "worker"), json!({"status": {"busy": busy}})),
            Self::Scale(parent) => {
                (child_key(parent, "worker"), json!({"spec": {"replicas": server.revision()}}))
            }
            Self::DeleteOrCreate(parent) => {
                if server.delete(&parent_key(parent)).is_err() {
                    let mut widget = bare(&parent_key(parent));
                    widget["spec"] = json!({"text": 0, "class": 0, "items": []});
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
            Self::Pool(None) => return drop(server.delete(&pool_key())),
            Self::Pool(Some(disks)) => {
                let mut pool = bare(&pool_key());
                pool["spec"] = json!({"disks": disks});
                return drop(server.put(pool).unwrap());
            }
            Self::ServePools(true) => return drop(server.delete(&upgrade_key())),
            Self::ServePools(false) => return drop(server.put(bare(&upgrade_key())).unwrap()),
            Self::Approve => {
                let held = server.objects().filter_map(|object| Some((object.key(), Hold::of(object)?)));
                for (key, hold) in held.collect::<Vec<_>>() {
                    server.patch(&key, &hold.approval()).unwrap();
                }
                return;
            }
            Self::Handle(handling) => return handling.happen(server),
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
        Drift::Unmark => {
            _ = server.patch(key, &json!({"metadata": {"annotations": {"krule.dev/provenance": null}}}))
        }
        Drift::Resize if live.as_ref().is_some_and(|live| live.value().pointer(SIZE).is_some()) => {
            let mut manifest = bare(key);
            manifest["spec"] = json!({"resources": {"requests": {"storage": "5Gi"}}});
            let operation = Operation::Apply {
                permit: crate::plan::Permit::FOR_TESTS,
                manifest,
                recreate: false,
                repair: false,
                once_backup: None,
                former_manager: None,
            };
            server.write(&Write { key: key.clone(), live, operation }, "resizer").unwrap();
        }
        Drift::Resize => {}
        Drift::Restore => {
            let Some(live) = live.filter(|live| live.annotation("krule.dev/provenance").is_some()) else {
                return;
            };
            let mut copy = live.value().clone();
            let metadata = json!({
                "namespace": "restored", "uid": null, "ownerReferences": null,
                "labels": {FOREIGN: "yes"}, "managedFields": live.managed_entries(),
            });
            merge_patch(&mut copy, &json!({"metadata": metadata}));
            _ = server.delete(&Object::from(copy.clone()).key());
            server.put(copy).unwrap();
        }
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
