//! Against what argo-events itself made of its own examples.

use regex::Regex;

use super::take_over::{bare, stage};
use super::*;

struct Case {
    parent: Value,
    children: Vec<Value>,
    status: Value,
}

/// Applies every recording, each in the namespace that it names. One engine serves them all, so the test needs a
/// cluster of its own.
fn apply_recordings(t: &Test, folder: &str, configuration: &str) -> Vec<Case> {
    configure(t, upstream_path(configuration));
    let read =
        |file| std::fs::read_to_string(upstream_path(format!("recorded/{folder}/{file}.jsonl"))).unwrap();
    let lines = ["buses", "eventsources", "sensors"].map(read).join("\n");
    let apply = |line: &str| {
        let recording: Value = serde_json::from_str(line).unwrap();
        let given = recording["given"].as_array().unwrap();
        t.make_namespace(given[0]["metadata"]["namespace"].as_str().unwrap());
        let parent = given.iter().map(|object| t.create(object)).collect::<Vec<_>>().pop().unwrap();
        let children = recording["children"].as_array().unwrap().clone();
        Case { parent, children, status: recording["status"].clone() }
    };
    let cases: Vec<Case> = lines.lines().filter(|line| !line.is_empty()).map(apply).collect();
    assert!(cases.len() > 100);
    cases
}

fn apply_current_recordings(t: &Test) -> Vec<Case> {
    let cases =
        apply_recordings(t, "argo-events-1.9.11", "recorded/argo-events-1.9.11/controller-config.yaml");
    assert_eq!(cases.len(), 172);
    cases
}

/// Go writes the zero of each field that a spec leaves out.
fn without_zeros(value: Value) -> Value {
    let is_zero = |value: &Value| {
        [json!(null), json!(""), json!(0), json!(false), json!([]), json!({})].contains(value)
    };
    match value {
        Value::Array(items) => items.into_iter().map(without_zeros).collect(),
        Value::Object(map) => map
            .into_iter()
            .map(|(key, value)| (key, without_zeros(value)))
            .filter(|(_, value)| !is_zero(value))
            .collect(),
        other => other,
    }
}

/// Returns a child without the parts in which the two may differ.
fn comparable(child: &Value) -> Value {
    let mut child = bare(child);
    child["metadata"]["ownerReferences"][0].as_object_mut().unwrap().remove("uid");
    let hash = &mut child["metadata"]["annotations"]["resource-spec-hash"];
    *hash = json!(hash.is_string());
    match child["kind"].as_str().unwrap() {
        "ConfigMap" if child["data"]["nats-js"].is_string() => {
            // With the quotes, nats-server would not use the bus's own key.
            let text = child["data"]["nats-js"].as_str().unwrap().replace(r#""$JS_KEY""#, "$JS_KEY");
            child["data"]["nats-js"] = text.lines().filter(|line| !line.trim().starts_with('#')).collect();
        }
        "Deployment" => {
            child["metadata"]["name"] = name_of(&child)[..name_of(&child).len() - 5].into();
            for variable in child["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap()
            {
                if ["EVENTSOURCE_OBJECT", "SENSOR_OBJECT", "EVENTBUS_CONFIG"]
                    .iter()
                    .any(|name| variable["name"] == *name)
                {
                    variable["value"] = without_zeros(decoded(&variable["value"]));
                }
            }
        }
        "Secret" if child["data"].is_object() => {
            let keys = child["data"].as_object().unwrap().keys();
            child["stringData"] = keys.map(|key| (key, placeholders(&secret_text(&child, key)))).collect();
            child.as_object_mut().unwrap().remove("data");
        }
        "Service" if child["spec"]["clusterIP"] != "None" => {
            child["spec"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("clusterIP"));
        }
        _ => {}
    }
    child
}

fn key_line(child: &Value) -> Option<&str> {
    child["data"]["nats-js"].as_str()?.lines().find(|line| line.contains("JS_KEY"))
}

fn placeholders(text: &str) -> String {
    [
        ("(?s)-----BEGIN PRIVATE KEY-----.*-----", "<KEY>"),
        ("(?s)-----BEGIN CERTIFICATE-----.*-----", "<CERTIFICATE>"),
        (r#"(^|(?:user|pass)": "|token: "|(?:username|password): )[[:alnum:]]{8,}($|["\n])"#, "$1<DRAWN>$2"),
    ]
    .iter()
    .fold(text.into(), |text, (pattern, new)| Regex::new(pattern).unwrap().replace_all(&text, *new).into())
}

#[track_caller]
fn assert_as_recorded(t: &Test, case: &Case) -> Vec<Value> {
    let name =
        format!("{}/{}", case.parent["metadata"]["namespace"].as_str().unwrap(), name_of(&case.parent));
    let kind = case.parent["kind"].as_str().unwrap();
    let mut status = t.wait_match(kind, &name, json!({"status": case.status}))["status"].take();
    for condition in status["conditions"].as_array_mut().unwrap() {
        assert!(condition.as_object_mut().unwrap().remove("lastTransitionTime").is_some());
    }
    assert_eq!(status, case.status, "{name}");
    let ours = children(t, &case.parent);
    let mut theirs: Vec<Value> = case.children.iter().map(comparable).collect();
    theirs.sort_by_key(|child| (child["kind"].to_string(), name_of(child).to_owned()));
    assert_eq!(ours.iter().map(comparable).collect::<Vec<_>>(), theirs, "{name}");
    ours
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn children_and_status_equal_every_recording() {
    let t = Test::private();
    let cases = apply_current_recordings(&t);
    let _engine = engine(&t).all_namespaces().start();
    cases.iter().for_each(|case| _ = assert_as_recorded(&t, case));
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn taking_over_each_recording_keeps_every_object_and_restarts_no_bus() {
    let t = Test::private();
    let cases = apply_current_recordings(&t);
    let staged: Vec<_> = cases.iter().map(|case| stage(&t, &case.parent, &case.children)).collect();
    let _engine = engine(&t).all_namespaces().start();
    for (case, staged) in cases.iter().zip(staged) {
        for child in assert_as_recorded(&t, case) {
            let before =
                staged.iter().find(|before| before["metadata"]["uid"] == child["metadata"]["uid"]).unwrap();
            assert!(child["metadata"]["labels"]["krule.dev/rule"].is_string());
            assert_eq!(key_line(&child), key_line(before));
            if child["kind"] != "Deployment" && child["kind"] != "ConfigMap" {
                assert_eq!(bare(&child), bare(before));
                assert_eq!(child["metadata"]["generation"], before["metadata"]["generation"]);
            }
        }
    }
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn taking_over_from_1_9_1_keeps_every_credential_and_restarts_no_bus_that_would_lose_its_messages() {
    let t = Test::private();
    let cases = apply_recordings(&t, "argo-events", "samples/argo-events-controller-config.yaml");
    let staged: Vec<_> = cases.iter().map(|case| stage(&t, &case.parent, &case.children)).collect();
    let engine = engine(&t).all_namespaces().start();
    let is_marked = |child: &Value| child["metadata"]["labels"]["krule.dev/rule"].is_string();
    for case in &cases {
        eventually("the take-over", || children(&t, &case.parent).iter().all(is_marked));
    }
    engine.settle();
    for (case, staged) in cases.iter().zip(staged) {
        let after = children(&t, &case.parent);
        assert_eq!(after.len(), staged.len());
        for child in after {
            let before =
                staged.iter().find(|before| before["metadata"]["uid"] == child["metadata"]["uid"]).unwrap();
            assert_eq!(key_line(&child), key_line(before));
            match child["kind"].as_str().unwrap() {
                "StatefulSet" if child["spec"]["volumeClaimTemplates"].is_array() => {
                    assert!(child["spec"]["template"]["spec"]["containers"][0]["readinessProbe"].is_object())
                }
                "Deployment" | "ConfigMap" => {}
                _ => assert_eq!(bare(&child), bare(before)),
            }
        }
    }
}
