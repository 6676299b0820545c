//! Equality with what Knative Serving's own controller made from the same objects.

use super::*;

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn children_and_status_equal_every_recording() {
    let folder = std::fs::read_dir(upstream_path("recorded/cert-manager")).unwrap();
    let files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        println!("replaying {}", file.display());
        replay(&std::fs::read_to_string(file).unwrap());
    }
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn the_stock_configuration_gives_the_default_issuer() {
    let t = Test::new();
    let _engine = start(&t);
    for sample in ["config-certmanager.yaml", "knative-certificate-routing-serving-certs.yaml"] {
        let mut object = read_yaml(upstream_path("samples").join(sample)).remove(0);
        object["metadata"]["namespace"] = json!("$NS");
        t.apply(object);
    }
    let issuer = &t.wait(CHILD, "routing-serving-certs")["spec"]["issuerRef"];
    assert_eq!(*issuer, json!({"kind": "ClusterIssuer", "name": "knative-selfsigned-issuer"}));
}

fn replay(recording: &str) {
    let t = Test::new();
    t.lock("recorded ClusterIssuers");
    let mut recording =
        t.yaml(recording.replace("\"foo\"", "\"$NS\"").replace("\"knative-serving\"", "\"$NS\""));
    for object in recording["given"].as_array_mut().unwrap() {
        if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0") {
            owner["uid"] = t.uid(owner["kind"].as_str().unwrap(), owner["name"].as_str().unwrap()).into();
        }
        t.apply(&*object);
    }
    let engine = start(&t);
    t.wait_match(PARENT, "kn-cert", "status: {observedGeneration: 1}");
    if !recording["childStatus"].is_null() {
        t.patch_status(CHILD, "kn-cert", &recording["childStatus"]);
    }
    engine.settle();

    let made = json!({"children": t.list(CHILD), "status": t.get(PARENT, "kn-cert")["status"]});
    let mut made = yaml(made.to_string().replace(&t.uid(PARENT, "kn-cert"), "<parent UID>"));
    strip(&mut made);
    assert_eq!(made["children"], recording["children"]);
    assert_eq!(made["status"], recording["status"]);
}

/// Removes what recordings leave out, and the engine's own marks.
fn strip(value: &mut Value) {
    const UNRECORDED: [&str; 5] =
        ["uid", "resourceVersion", "creationTimestamp", "lastTransitionTime", "managedFields"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(strip),
        Value::Object(map) => map.retain(|key, value| {
            strip(value);
            let emptied = key == "labels" && *value == json!({});
            !(emptied || key.starts_with("krule.dev/") || UNRECORDED.contains(&key.as_str()))
        }),
        _ => {}
    }
}
