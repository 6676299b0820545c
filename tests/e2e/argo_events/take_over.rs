//! Objects that argo-events made, staged from what the rules make. [`super::recorded`] stages its own.

use super::*;

/// Stores children as argo-events does: by POST, after the parent has been given its finalizer.
pub fn stage(t: &Test, parent: &Value, children: &[Value]) -> Vec<Value> {
    let kind = parent["kind"].as_str().unwrap();
    let name = format!("{}/{}", parent["metadata"]["namespace"].as_str().unwrap(), name_of(parent));
    let finalizers = json!({"metadata": {"finalizers": [format!("{}-controller", kind.to_lowercase())]}});
    t.patch_as("argo-events", kind, &name, finalizers);
    let create = |child: &Value| {
        let mut child = child.clone();
        child["metadata"]["ownerReferences"][0]["uid"] = parent["metadata"]["uid"].clone();
        t.create_as("argo-events", child)
    };
    children.iter().map(create).collect()
}

/// Returns an object without what the server and the engine have added to its metadata.
pub fn bare(object: &Value) -> Value {
    let mut object = object.clone();
    let metadata = object["metadata"].as_object_mut().unwrap();
    for key in ["labels", "annotations"] {
        let map = metadata.entry(key).or_insert(json!({})).as_object_mut().unwrap();
        map.retain(|key, _| !key.starts_with("krule.dev/"));
    }
    let added = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
    metadata.retain(|key, _| !added.contains(&key.as_str()));
    object.as_object_mut().unwrap().remove("status");
    object
}

#[test]
fn every_object_and_credential_stays_and_is_then_kept_in_step() {
    let t = Test::new();
    let mut engine = engine(&t).start();
    // These zeros are in the spec of each EventSource that argo-events has seen.
    let webhook =
        "{service: {ports: [{port: 12000, targetPort: 0}]}, template: {container: {name: '', resources: {}}},
                    webhook: {a: {endpoint: /a, method: '', port: '12000', url: ''}}}";
    let parents = [("EventBus", JETSTREAM), ("EventSource", webhook), ("Sensor", LOGGER)];
    let parents = parents.map(|(kind, spec)| put(&t, kind, "default", spec));
    let all_children = || parents.iter().flat_map(|parent| children(&t, parent)).collect::<Vec<_>>();
    ["EventSource", "Sensor"].iter().for_each(|kind| _ = wait_deployed(&t, kind, "default"));
    engine.terminate();
    for parent in &parents {
        let mut made: Vec<Value> = children(&t, parent).iter().map(bare).collect();
        for child in &mut made {
            t.delete(child["kind"].as_str().unwrap(), name_of(child));
            if child["kind"] == "Deployment" {
                child["metadata"].as_object_mut().unwrap().remove("name");
            }
        }
        stage(&t, parent, &made);
    }
    let essence = |child: &Value| (child["metadata"]["uid"].clone(), bare(child));
    let before: Vec<_> = all_children().iter().map(essence).collect();
    assert_eq!(before.len(), 8);

    engine.start();
    let is_marked = |child: &Value| child["metadata"]["labels"]["krule.dev/rule"].is_string();
    eventually("the take-over", || all_children().iter().all(is_marked));
    assert_restart_is_quiet(&mut engine);
    assert_eq!(all_children().iter().map(essence).collect::<Vec<_>>(), before);

    let adopted = deployment_of(&t, &parents[2]);
    t.patch("Sensor", "default", "spec: {replicas: 2}");
    t.wait_match("Deployment", name_of(&adopted), "spec: {replicas: 2}");
    t.delete("Deployment", name_of(&adopted));
    eventually("one Deployment", || children(&t, &parents[2]).len() == 1);
    engine.settle();
    assert_eq!(deployment_of(&t, &parents[2])["spec"]["replicas"], 2);
}
