//! The released rules for argo-events give way to the present ones.

use super::*;

const RULES: [&str; 4] = ["argo-events", "jetstream", "eventsource", "sensor"];

fn configured<'t>(t: &'t Test, file: impl Fn(&str) -> std::path::PathBuf) -> EngineBuilder<'t> {
    let engine =
        RULES.iter().fold(t.engine(), |engine, name| engine.rule_file(file(&format!("rules/{name}.yaml"))));
    engine.set("jetstream.namespace=$NS").set("eventsource.image=events").set("sensor.image=events")
}

#[test]
fn every_credential_stays_and_only_a_bus_that_keeps_its_messages_restarts() {
    let t = SECOND.leaves("argo-events", |t| {
        for mut object in read_yaml("examples/argo-events").into_iter().filter(|object| object["kind"] != "Namespace") {
            object["metadata"]["namespace"] = json!("$NS");
            if object["kind"] == "EventBus" {
                object["spec"] = yaml("jetstream: {version: 2.9.16}");
            }
            t.apply(object);
        }
        t.apply("{apiVersion: argoproj.io/v1alpha1, kind: EventBus, metadata: {name: kept}, spec: {jetstream: {version: 2.9.16, persistence: {}}}}");
        let old = SECOND.engine(configured(t, |file| SECOND.file(file))).start();
        old.settle();
        old.terminate();
    });
    let lasting = || {
        let secrets =
            t.list_in("$NS", "Secret", "krule.dev/rule").into_iter().map(|secret| secret["data"].clone());
        let workloads = t.list("Deployment").into_iter().chain([t.get("StatefulSet", "eventbus-default-js")]);
        secrets.chain(workloads.map(|workload| workload["spec"].clone())).collect::<Vec<_>>()
    };
    let before = lasting();
    assert_eq!(before.len(), 7);

    let mut new = configured(&t, |file| project_path(file)).with_state().start();
    t.wait_match(
        "StatefulSet",
        "eventbus-kept-js",
        "spec: {template: {spec: {containers: [{readinessProbe: {}}, {command: null}, {}]}}}",
    );
    assert_quiet_restart(&mut new);
    assert_eq!(lasting(), before);
    for (bus, duration) in [("default", "120s"), ("kept", "30s")] {
        let configuration = t.get("ConfigMap", &format!("eventbus-{bus}-js-config"))["data"].to_string();
        assert_contains(&configuration, "key: $JS_KEY");
        assert_contains(&configuration, &format!("lame_duck_duration: {duration}"));
    }
}
