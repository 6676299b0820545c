//! Against what argo-events itself made, and on its own samples.

use super::take_over::{essence, stage};
use super::*;

/// Each recording, moved into a test of its own, with its bus applied. The text is the bus's name.
fn recordings() -> impl Iterator<Item = (Test, String, Value)> {
    let files: Vec<_> = std::fs::read_dir(upstream_path("recorded/nats")).unwrap().flatten().collect();
    assert!(!files.is_empty());
    files.into_iter().map(|file| {
        eprintln!("recording {:?}", file.file_name());
        let t = Test::new();
        let text = std::fs::read_to_string(file.path()).unwrap();
        let metadata = yaml(&text)["given"][0]["metadata"].take();
        let recording = yaml(text.replace(metadata["namespace"].as_str().unwrap(), &t.namespace));
        configure_as_upstream(&t);
        recording["given"].as_array().unwrap().iter().for_each(|object| _ = t.apply(object));
        (t, metadata["name"].as_str().unwrap().into(), recording)
    })
}

fn configure_as_upstream(t: &Test) {
    configure(t, read_yaml(upstream_path("samples/argo-events-controller-config.yaml")).remove(0));
}

/// An object as a recording holds it. Tokens and hashes, which differ from run to run, keep only their shape.
fn comparable(mut object: Value) -> Value {
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| {
        !["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"]
            .contains(&key.as_str())
    });
    for key in ["labels", "annotations"] {
        metadata[key] = unmarked(&metadata[key]);
    }
    metadata["ownerReferences"][0].as_object_mut().unwrap().remove("uid");
    let hash = &mut metadata["annotations"]["resource-spec-hash"];
    *hash = json!(hash.is_string());
    if object["kind"] == "Secret" {
        let token = regex::Regex::new("[a-zA-Z0-9]{64}").unwrap();
        let keys = object["data"].as_object().unwrap().keys();
        let data =
            keys.map(|key| (key, token.replace(&secret_text(&object, key), "TOKEN").into_owned())).collect();
        object["data"] = data;
    }
    object.as_object_mut().unwrap().remove("status");
    object
}

#[track_caller]
fn assert_as_recorded(t: &Test, bus: &str, recording: &Value) {
    let mut status = t.wait_match("EventBus", bus, json!({"status": recording["status"]}))["status"].take();
    for condition in status["conditions"].as_array_mut().unwrap() {
        assert!(condition.as_object_mut().unwrap().remove("lastTransitionTime").is_some());
    }
    assert_eq!(status, recording["status"]);
    let recorded = recording["children"].as_array().unwrap();
    assert_eq!(children(t, bus).len(), recorded.len());
    for theirs in recorded {
        let ours = t.get(theirs["kind"].as_str().unwrap(), theirs["metadata"]["name"].as_str().unwrap());
        assert_eq!(comparable(ours), comparable(theirs.clone()));
    }
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn children_and_status_equal_every_recording() {
    for (t, bus, recording) in recordings() {
        let _engine = start(&t);
        assert_as_recorded(&t, &bus, &recording);
    }
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn taking_over_each_recording_changes_nothing() {
    for (t, bus, recording) in recordings() {
        stage(&t, &bus, recording["children"].as_array().unwrap().clone());
        let mut status = recording["status"].clone();
        for condition in status["conditions"].as_array_mut().unwrap() {
            condition["lastTransitionTime"] = json!("2024-01-01T00:00:00Z");
        }
        let parent = t.patch_status("EventBus", &bus, status);
        let before = essence(&t, &bus);

        let mut engine = start(&t);
        let is_marked = |child: &Value| child["metadata"]["labels"]["krule.dev/rule"] == "nats";
        eventually("the take-over", || children(&t, &bus).iter().all(is_marked));
        engine.settle();
        assert_eq!(essence(&t, &bus), before);
        assert_eq!(t.get("EventBus", &bus), parent);
        engine.proxy.forget();
        engine.restart();
        engine.settle();
        assert!(engine.proxy.writes().is_empty(), "{:#?}", engine.proxy.writes());
    }
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn the_sample_buses_are_deployed() {
    for sample in ["samples/eventbus-native.yaml", "samples/eventbus-stan.yaml"] {
        let t = Test::new();
        configure_as_upstream(&t);
        let _engine = start(&t);
        t.apply(read_yaml(upstream_path(sample)).remove(0));
        let recording = std::fs::read_to_string(upstream_path("recorded/nats/token.json")).unwrap();
        assert_as_recorded(&t, "default", &yaml(recording.replace("bus-token", &t.namespace)));
    }
}
