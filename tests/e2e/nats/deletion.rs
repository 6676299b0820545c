//! What holds a deleted bus, and what goes with it.

use super::*;

fn connect(t: &Test, kind: &str, name: &str, spec: &str) {
    t.apply(format!(
        "{{apiVersion: argoproj.io/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}"
    ));
}

/// A claim as a StatefulSet makes it, held as if by a pod.
fn claim(t: &Test, bus: &str) {
    t.apply(format!(
        "
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata:
          name: {bus}
          labels: {{controller: eventbus-controller, eventbus-name: {bus}, owner-name: {bus}}}
          finalizers: [example.com/in-use]
        spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}
        "
    ));
}

fn is_claim_deleted(t: &Test, bus: &str) -> bool {
    t.get("PersistentVolumeClaim", bus)["metadata"]["deletionTimestamp"].is_string()
}

#[test]
fn sources_and_sensors_hold_their_bus() {
    let t = Test::new();
    let engine = start(&t);
    for name in ["test-sa", "default", "unused"] {
        deploy(&t, name, "{}");
    }
    claim(&t, "test-sa");
    connect(&t, "EventSource", "named", "{eventBusName: test-sa}");
    connect(&t, "Sensor", "named", "{eventBusName: test-sa}");
    connect(&t, "Sensor", "absent", "{}");
    connect(&t, "Sensor", "empty", "{eventBusName: ''}");
    for name in ["test-sa", "default", "unused"] {
        t.delete("EventBus", name);
    }
    t.wait_gone("EventBus", "unused");
    engine.wait_log("can not delete an EventBus with 1 EventSources connected");
    engine.wait_log("can not delete an EventBus with 2 Sensors connected");

    // A bus that is being deleted no longer has its children put back.
    engine.assert_quiet(|| t.delete("Service", "eventbus-test-sa-stan-svc"));
    t.delete("EventSource", "named");
    engine.wait_log("can not delete an EventBus with 1 Sensors connected");
    assert!(t.exists("EventBus", "test-sa") && !is_claim_deleted(&t, "test-sa"));
    t.delete("Sensor", "named");
    t.wait_gone("EventBus", "test-sa");

    engine.assert_quiet(|| t.delete("Sensor", "absent"));
    t.delete("Sensor", "empty");
    t.wait_gone("EventBus", "default");
}

#[test]
fn a_bus_takes_its_claims_along_without_waiting_for_them() {
    let t = Test::new();
    let _engine = start(&t);
    for name in ["a", "other", "moved"] {
        deploy(&t, name, "persistence: {}");
        claim(&t, name);
    }
    apply_bus(&t, "moved", "nats: {exotic: {url: u, clusterID: c}}");
    wait_reason(&t, "moved", "Skipped");
    assert!(!is_claim_deleted(&t, "moved"));
    for name in ["a", "moved"] {
        t.delete("EventBus", name);
        t.wait_gone("EventBus", name);
        assert!(is_claim_deleted(&t, name));
    }
    assert!(!is_claim_deleted(&t, "other"));
}

#[test]
fn a_failed_list_is_not_taken_for_an_empty_one() {
    let t = Test::new();
    let engine = start(&t);
    deploy(&t, "a", "{}");
    let refusal = engine.proxy.on("*", "/sensors").status(403);
    t.delete("EventBus", "a");
    engine.wait_log("deletion held");
    assert!(t.exists("EventBus", "a"));
    refusal.release();
    t.wait_gone("EventBus", "a");
}
