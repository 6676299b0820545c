//! Reading, writing and waiting for objects of any kind, as the cluster's administrator.

use serde_json::{Value, json};

use super::cluster::{Reply, Resource, TEST_GROUPS, block_on};
use super::document::{Document, condition, mismatch, show, yaml, yaml_all};
use super::test::Test;
use super::wait::{poll, wait_some};

const MANAGER: &str = "test";
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

impl Test {
    /// Any request, whatever its answer. A null body is not sent.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, content_type: &str, body: impl Document) -> Reply {
        let mut request = self.cluster.admin.request(method, &self.expand(path));
        // The API server names a write's field manager after it, where the request names none.
        request = request.header("user-agent", MANAGER);
        let body = self.yaml(body);
        if !body.is_null() {
            request = request.header("content-type", content_type).body(body.to_string());
        }
        block_on(Reply::to(request)).unwrap()
    }

    /// One document, with `$NS` and `$GROUP` filled in.
    #[track_caller]
    pub fn yaml(&self, document: impl Document) -> Value {
        yaml(self.expand(document))
    }

    /// The URL path of an object.
    #[track_caller]
    pub fn path(&self, kind: &str, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or(("$NS", name));
        self.expand(format!("{}/{name}", self.resource(kind).collection(namespace)))
    }

    /// Applies every document by force, and returns the last as stored.
    #[track_caller]
    pub fn apply(&self, documents: impl Document) -> Value {
        self.apply_as(MANAGER, documents)
    }

    #[track_caller]
    pub fn apply_as(&self, manager: &str, documents: impl Document) -> Value {
        let mut stored = Value::Null;
        for object in yaml_all(self.expand(documents)) {
            stored = self.try_apply_as(manager, object).ok();
        }
        stored
    }

    /// Applies one object, whatever the answer.
    #[track_caller]
    pub fn try_apply_as(&self, manager: &str, object: impl Document) -> Reply {
        let object = self.yaml(object);
        let name = object["metadata"]["name"].as_str().expect("an object needs a name");
        let path = format!("{}/{name}?force=true&fieldManager={manager}", self.collection_for(&object));
        self.request("PATCH", &path, "application/apply-patch+yaml", &object)
    }

    /// POSTs every document, and returns the last as stored. The API server delays a POST by two seconds
    /// while the kind is new, so prefer [`apply`](Self::apply).
    #[track_caller]
    pub fn create(&self, documents: impl Document) -> Value {
        self.create_as(MANAGER, documents)
    }

    #[track_caller]
    pub fn create_as(&self, manager: &str, documents: impl Document) -> Value {
        let mut stored = Value::Null;
        for object in yaml_all(self.expand(documents)) {
            let path = format!("{}?fieldManager={manager}", self.collection_for(&object));
            stored = self.request("POST", &path, JSON, object).ok();
        }
        stored
    }

    /// POSTs one object's text as it is, and asks for no more than its metadata back.
    #[track_caller]
    pub fn upload(&self, kind: &str, content_type: &str, text: String) {
        let request = self.cluster.admin.request("POST", &self.resource(kind).collection(&self.namespace));
        let request =
            request.header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        block_on(Reply::to(request.header("content-type", content_type).body(text))).unwrap().ok();
    }

    #[track_caller]
    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        let reply = self.request("GET", &self.path(kind, name), JSON, Value::Null);
        if reply.status == 404 { None } else { Some(reply.ok()) }
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        let Some(object) = self.find(kind, name) else { panic!("there is no {kind} {name}") };
        object
    }

    #[track_caller]
    pub fn exists(&self, kind: &str, name: &str) -> bool {
        self.find(kind, name).is_some()
    }

    #[track_caller]
    pub fn uid(&self, kind: &str, name: &str) -> String {
        self.get(kind, name)["metadata"]["uid"].as_str().unwrap().into()
    }

    /// The objects in the test's namespace, by name.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.list_in("$NS", kind, "")
    }

    /// The objects that a label selector picks in a namespace, or with `*` in all.
    #[track_caller]
    pub fn list_in(&self, namespace: &str, kind: &str, selector: &str) -> Vec<Value> {
        let selector: String = form_urlencoded::byte_serialize(self.expand(selector).as_bytes()).collect();
        let path = format!("{}?labelSelector={selector}", self.resource(kind).collection(namespace));
        serde_json::from_value(self.request("GET", &path, JSON, Value::Null).ok()["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind).iter().map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    /// A merge patch: `null` removes a field, and a list replaces a list.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: impl Document) -> Value {
        self.patch_as(MANAGER, kind, name, patch)
    }

    #[track_caller]
    pub fn patch_as(&self, manager: &str, kind: &str, name: &str, patch: impl Document) -> Value {
        let path = format!("{}?fieldManager={manager}", self.path(kind, name));
        self.request("PATCH", &path, MERGE_PATCH, patch).ok()
    }

    #[track_caller]
    pub fn json_patch(&self, kind: &str, name: &str, operations: impl Document) -> Value {
        self.request("PATCH", &self.path(kind, name), "application/json-patch+json", operations).ok()
    }

    /// Merges `status`, given without that key, into the status subresource.
    #[track_caller]
    pub fn patch_status(&self, kind: &str, name: &str, status: impl Document) -> Value {
        let path = format!("{}/status", self.path(kind, name));
        self.request("PATCH", &path, MERGE_PATCH, json!({"status": self.yaml(status)})).ok()
    }

    /// Asks for deletion, and does not wait for it.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.delete_with("Background", kind, name);
    }

    /// `propagation` is `Background`, `Foreground` or `Orphan`.
    #[track_caller]
    pub fn delete_with(&self, propagation: &str, kind: &str, name: &str) {
        self.request("DELETE", &self.path(kind, name), JSON, json!({"propagationPolicy": propagation})).ok();
    }

    /// The core/v1 Events about an object, which may be gone.
    #[track_caller]
    pub fn events(&self, kind: &str, name: &str) -> Vec<Value> {
        let resource = self.resource(kind);
        let (namespace, name) = name.split_once('/').unwrap_or(("$NS", name));
        let about =
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": self.expand(name)});
        let mut events = self.list_in(if resource.namespaced { namespace } else { "*" }, "Event", "");
        events.retain(|event| mismatch(&event["involvedObject"], &about, "").is_none());
        events
    }

    /// Waits for an Event with this reason about an object.
    #[track_caller]
    pub fn wait_event(&self, kind: &str, name: &str, reason: &str) -> Value {
        poll(&format!("the event {reason} about {kind} {name}"), || {
            let events = self.events(kind, name);
            let found = events.iter().find(|event| event["reason"] == reason).cloned();
            found.ok_or_else(|| {
                events.iter().map(|each| format!("{} {}\n", each["reason"], each["message"])).collect()
            })
        })
    }

    /// Waits until the object exists.
    #[track_caller]
    pub fn wait(&self, kind: &str, name: &str) -> Value {
        self.wait_for(kind, name, |_| true)
    }

    #[track_caller]
    pub fn wait_for(&self, kind: &str, name: &str, accept: impl Fn(&Value) -> bool) -> Value {
        self.wait_without(kind, name, |object| (!accept(object)).then(|| "it is not as expected".into()))
    }

    /// Waits until the object fits the pattern, in the sense of [`is_match`](super::is_match).
    #[track_caller]
    pub fn wait_match(&self, kind: &str, name: &str, pattern: impl Document) -> Value {
        let pattern = self.yaml(pattern);
        self.wait_without(kind, name, |object| mismatch(object, &pattern, "$"))
    }

    /// Waits until a condition fits a pattern such as `{type: Ready, status: "True"}`. Returns the object.
    #[track_caller]
    pub fn wait_condition(&self, kind: &str, name: &str, pattern: impl Document) -> Value {
        let pattern = self.yaml(pattern);
        let wanted = pattern["type"].as_str().expect("the pattern needs a type");
        self.wait_without(kind, name, |object| mismatch(condition(object, wanted), &pattern, wanted))
    }

    #[track_caller]
    pub fn wait_gone(&self, kind: &str, name: &str) {
        poll(&format!("{kind} {name} to go"), || {
            self.find(kind, name).map_or(Ok(()), |left| Err(show(&left)))
        });
    }

    #[track_caller]
    fn wait_without(&self, kind: &str, name: &str, fault: impl Fn(&Value) -> Option<String>) -> Value {
        poll(&format!("{kind} {name}"), || {
            let object = self.find(kind, name).ok_or("it does not exist")?;
            match fault(&object) {
                Some(fault) => Err(format!("{fault}: {}", show(&object))),
                None => Ok(object),
            }
        })
    }

    /// A bare kind means the test's own, else the core one, else the only other.
    #[track_caller]
    fn resource(&self, kind: &str) -> Resource {
        let named = self.expand(kind);
        let (kind, group) =
            named.split_once('.').map_or((&*named, None), |(kind, group)| (kind, Some(group)));
        let found = wait_some(&format!("the kind {named} to be served"), || {
            let visible = |other: &str| other == self.group || !other.ends_with(TEST_GROUPS);
            let found = self.cluster.resources(|each| {
                each.kind == kind && group.map_or(visible(&each.group), |group| each.group == group)
            });
            (!found.is_empty()).then_some(found)
        });
        let in_group = |group: &str| found.iter().find(|each| each.group == group);
        if let Some(nearest) = in_group(&self.group).or(in_group("")) {
            return nearest.clone();
        }
        assert!(
            found.iter().all(|each| each.group == found[0].group),
            "write {kind}.GROUP, for one of {found:?}"
        );
        found[0].clone()
    }

    /// Where a new object goes. Notes those that the test must take away again.
    #[track_caller]
    fn collection_for(&self, object: &Value) -> String {
        let (api_version, kind) = (&object["apiVersion"], &object["kind"]);
        let resource = wait_some(&format!("the kind {kind} to be served in {api_version}"), || {
            self.cluster.resources(|each| *api_version == each.api_version && *kind == each.kind).pop()
        });
        let collection =
            resource.collection(object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace));
        // Deleting these two is slow, and they are in nobody's way.
        let stays = kind == "Namespace" || kind == "CustomResourceDefinition";
        if let Some(name) = object["metadata"]["name"].as_str().filter(|_| !resource.namespaced && !stays) {
            self.leftovers.lock().insert(format!("{collection}/{name}"));
        }
        collection
    }
}

/// What the Deployment controller writes once the first roll-out of this many replicas is complete.
pub fn rolled_out(replicas: u32) -> Value {
    let conditions = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]);
    json!({
        "observedGeneration": 1, "conditions": conditions,
        "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas,
    })
}
