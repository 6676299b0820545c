use super::*;
use crate::object::fields::covers;

fn yaml(text: &str) -> Value {
    crate::yaml::from_str(text).unwrap()
}

fn deployment(spec: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web, namespace: default}}, spec: {spec}}}"
    ))
}

/// Returns a server that knows the kind `Thing`, whose `env` merges by name.
fn server_of_things() -> Server {
    let mut server = Server::new(Timestamp::UNIX_EPOCH);
    server.define(&yaml(
        "{kind: CustomResourceDefinition, spec: {group: a.b, names: {kind: Thing}, versions: [{name: v1, schema: {openAPIV3Schema:
           {type: object, properties: {spec: {type: object, properties:
             {env: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name]}}}}}}}]}}",
    ));
    server
}

fn thing(spec: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: a.b/v1, kind: Thing, metadata: {{name: web, namespace: default}}, spec: {spec}}}"
    ))
}

fn apply(
    server: &mut Server,
    live: Option<&Arc<Object>>,
    manifest: &Value,
) -> Result<Arc<Object>, ErrorClass> {
    let operation = Operation::Apply {
        permit: crate::plan::Permit::FOR_TESTS,
        manifest: manifest.clone(),
        recreate: false,
        repair: false,
        once_backup: None,
        former_manager: None,
    };
    let write = Write { key: Object::from(manifest.clone()).key(), live: live.cloned(), operation };
    match server.write(&write, "us").map_err(|error| error.class)? {
        Written::Stored(object) => Ok(object),
        other => panic!("{other:?}"),
    }
}

fn is_met(manifest: &Value, object: &Object) -> bool {
    covers(manifest, &serde_json::from_str(object.applied_fields("us").unwrap()).unwrap(), object.value())
}

#[test]
fn writes_are_guarded_by_uid_and_version() {
    let mut server = Server::new(Timestamp::UNIX_EPOCH);
    let manifest = deployment("{replicas: 1}");
    let first = apply(&mut server, None, &manifest).unwrap();
    assert_eq!(apply(&mut server, None, &manifest).unwrap_err(), ErrorClass::Conflict);
    let same = apply(&mut server, Some(&first), &manifest).unwrap();
    assert_eq!(same.resource_version(), first.resource_version());

    let observed = server.patch(&first.key(), &yaml("{status: {replicas: 1}}")).unwrap();
    assert_eq!(observed.value()["metadata"]["generation"], 1);
    assert_eq!(apply(&mut server, Some(&first), &manifest).unwrap_err(), ErrorClass::Conflict);
    let scaled = apply(&mut server, Some(&observed), &deployment("{replicas: 2}")).unwrap();
    assert_eq!(scaled.value()["metadata"]["generation"], 2);
    assert_eq!(scaled.value()["status"]["replicas"], 1);

    server.delete(&first.key()).unwrap();
    assert_eq!(apply(&mut server, Some(&scaled), &manifest).unwrap_err(), ErrorClass::Conflict);
    assert_ne!(apply(&mut server, None, &manifest).unwrap().uid(), first.uid());
}

#[test]
fn only_an_edit_to_an_applied_field_is_drift() {
    let manifest = thing("{replicas: 1, args: [a], env: [{name: a, value: x}, {name: b}], strategy: {}}");
    for (patch, expected) in [
        ("{paused: true}", true),
        ("{strategy: {type: Recreate}}", true),
        ("{env: [{name: a, value: x}, {name: b}, {name: theirs}]}", true),
        ("{replicas: 2}", false),
        ("{replicas: null}", false),
        ("{args: [a, b]}", false),
        ("{env: [{name: a, value: z}, {name: b}]}", false),
        ("{env: [{name: b}, {name: a, value: x}]}", false),
        ("{env: null}", false),
    ] {
        let mut server = server_of_things();
        let created = apply(&mut server, None, &manifest).unwrap();
        assert!(is_met(&manifest, &created));
        let edited = server.patch(&created.key(), &json!({"spec": yaml(patch)})).unwrap();
        assert_eq!(is_met(&manifest, &edited), expected, "{patch}");
        assert!(is_met(&manifest, &apply(&mut server, Some(&edited), &manifest).unwrap()), "{patch}");
    }
}

#[test]
fn an_apply_removes_what_it_dropped_and_leaves_the_rest() {
    let mut server = server_of_things();
    let key = apply(&mut server, None, &thing("{a: {b: 1}, env: [{name: a}, {name: b}]}")).unwrap().key();
    let edited = server.patch(&key, &yaml("{spec: {c: 1, env: [{name: a}, {name: b}, {name: c}]}}")).unwrap();
    let applied = apply(&mut server, Some(&edited), &thing("{env: [{name: b}]}")).unwrap();
    assert_eq!(applied.value()["spec"], yaml("{c: 1, env: [{name: b}, {name: c}]}"));
    let ours = serde_json::from_str(applied.applied_fields("us").unwrap()).unwrap();
    assert_eq!(crate::object::field_set::extract(applied.value(), &ours), yaml("{spec: {env: [{name: b}]}}"));
}

#[test]
fn a_finalizer_keeps_an_object_and_what_it_owns() {
    let mut server = Server::new(Timestamp::UNIX_EPOCH);
    let pod = |metadata: &str| yaml(&format!("{{apiVersion: v1, kind: Pod, metadata: {metadata}}}"));
    let objects = [
        pod("{name: owner, finalizers: [hold]}"),
        pod("{name: other}"),
        pod("{name: owned, ownerReferences: [{kind: Pod, name: owner}]}"),
        pod("{name: shared, ownerReferences: [{kind: Pod, name: owner}, {kind: Pod, name: other}]}"),
    ];
    let owner = server.load(&objects).unwrap()[0].key();
    assert!(matches!(server.delete(&owner), Ok(Written::Terminating)));
    assert!(server.get(&owner).unwrap().is_deleting());
    assert_eq!(server.objects().count(), 4);
    server.patch(&owner, &yaml("{metadata: {finalizers: []}}")).unwrap();
    let left: Vec<String> = server.objects().map(|object| object.name().to_string()).collect();
    assert_eq!(left, ["default/other", "default/shared"]);
}

#[test]
fn a_crd_gives_scope_and_defaults() {
    let mut server = Server::new(Timestamp::UNIX_EPOCH);
    let crd = yaml(
        "
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: things.a.b}
        spec:
          group: a.b
          scope: Cluster
          names: {kind: Thing, plural: things}
          versions:
            - name: v1
              schema:
                openAPIV3Schema:
                  properties:
                    spec: {default: {}, properties: {size: {default: 3}}}",
    );
    let thing =
        &server.load(&[yaml("{apiVersion: a.b/v1, kind: Thing, metadata: {name: x}}"), crd]).unwrap()[0];
    assert_eq!((thing.name().as_str(), &thing.value()["spec"]), ("x", &json!({"size": 3})));
}

#[test]
fn an_object_of_a_kind_without_a_status_can_be_replaced() {
    let mut server = server_of_things();
    server.is_strict = true;
    for value in ["a", "b"] {
        let manifest = yaml(&format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, data: {{k: {value}}}}}"
        ));
        let stored = server.put(manifest).unwrap();
        assert!(stored.value()["data"]["k"] == value && stored.value().get("status").is_none());
    }
}
