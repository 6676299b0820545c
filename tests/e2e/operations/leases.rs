//! Leader election.

use super::*;
use crate::standins::sink::Sink;

/// Its children and calls say which replica made them.
fn replica<'t>(t: &'t Test, name: &str, rule: &str, duration: &str) -> Engine<'t> {
    let arguments = ["--leader-elect", "--lease-duration", duration, "--allow-calls", "127.0.0.1"];
    t.engine().rule("widget", rule).set(&format!("widget.by={name}")).args(&arguments).start()
}

#[test]
fn a_warm_standby_takes_over_at_sigterm_without_waiting_for_the_lease() {
    let t = with_widgets(&["a"]);
    let first = replica(&t, "first", RULE, "1h");
    t.wait_match("ConfigMap", "a", "data: {by: first}");
    let second = replica(&t, "second", RULE, "1h");
    second.wait_log("standing by");
    widget(&t, "b", json!({"size": 1}));
    t.wait_match("ConfigMap", "b", "data: {by: first}");
    assert_eq!((first.metric("krule_leader"), second.metric("krule_leader")), (Some(1.0), Some(0.0)));
    assert_eq!(second.metric(r#"krule_queue_depth{rule="widget"}"#), Some(0.0));
    assert!(second.proxy.writes().is_empty());

    second.proxy.forget();
    assert!(first.terminate().success());
    t.wait_match("ConfigMap", "a", "data: {by: second}");
    t.wait_match("ConfigMap", "b", "data: {by: second}");
    for collection in ["/widgets?", "/configmaps?"] {
        assert!(second.proxy.find("GET", collection).is_empty(), "it listed {collection} again");
    }
    assert_match(&t.get("Lease", "krule"), "spec: {leaseTransitions: 1, leaseDurationSeconds: 3600}");
}

#[test]
fn a_leader_that_was_frozen_cut_off_or_killed_is_replaced_and_does_nothing_more() {
    let (t, sink) = (with_widgets(&["a"]), Sink::start());
    let url = format!("{}/{{{{params.by}}}}", sink.url);
    let rule = rule_with(&format!("calls: {{ping: {{http: {{url: '{url}'}}, after: [children.main]}}}}"));
    let first = replica(&t, "first", &rule, "3s");
    t.wait_match("ConfigMap", "a", "data: {by: first}");
    let second = replica(&t, "second", &rule, "3s");
    eventually("the first call", || !sink.received("/first").is_empty());

    // It is frozen in the middle of a pass, whose next act would be a call.
    let reply = first.proxy.on("PATCH", "/configmaps/a?").once().hold_reply();
    t.patch("Widget", "a", "spec: {size: 2}");
    reply.wait();
    first.pause();
    t.wait_match("ConfigMap", "a", "data: {by: second}");
    widget(&t, "b", json!({"size": 1}));
    t.wait_match("ConfigMap", "b", "data: {by: second}");
    let before = (work(&first).len(), sink.received("/first").len());
    reply.release();
    first.resume();
    first.wait_log("lost the lease");
    eventually("its caches to catch up", || first.proxy.is_caught_up());
    assert_eq!((work(&first).len(), sink.received("/first").len()), before);

    // It has stayed on as a standby.
    second.proxy.cut();
    second.wait_metric("krule_leader", 0.0);
    t.wait_match("ConfigMap", "b", "data: {by: first}");
    let before = (work(&second).len(), sink.received("/second").len());
    second.proxy.heal();
    second.wait_log("lost the lease");
    t.patch("Widget", "b", "spec: {size: 3}");
    t.wait_match("ConfigMap", "b", "data: {by: first, size: is 3}");
    assert_eq!((work(&second).len(), sink.received("/second").len()), before);

    first.kill();
    t.wait_match("ConfigMap", "a", "data: {by: second}");
}

#[test]
fn a_deleted_lease_and_a_lost_reply_do_not_change_the_leader() {
    let t = with_widgets(&[]);
    let first = replica(&t, "first", RULE, "5s");
    first.wait_log("leading");
    let second = replica(&t, "second", RULE, "5s");
    second.wait_log("standing by");
    let holder = t.get("Lease", "krule")["spec"]["holderIdentity"].clone();
    first.proxy.on("PATCH", "/leases/").once().reset_after().wait();
    t.delete("Lease", "krule");
    assert_eq!(t.wait("Lease", "krule")["spec"]["holderIdentity"], holder);
    assert!(second.proxy.writes().is_empty());
}

#[test]
fn misuse_ends_the_process_with_a_cure() {
    let t = with_widgets(&[]);
    t.write("rule.yaml", RULE);
    for (arguments, cure) in [
        (&["--leader-elect", "--system-namespace", "$NS-absent"][..], "Its namespace must exist"),
        (&["--lease-duration", "1500ms"], "whole seconds"),
        (&["--shard-selector", "shard: a"], "not a valid label key"),
        (&["--state", "a/b/c"], "a name has"),
        (&["--otlp-endpoint", "collector:4318"], "http or https URL"),
    ] {
        let output = t.krule(&[&["run", "--rules", "rule.yaml", "-n", "$NS"], arguments].concat());
        assert_eq!(output.code, Some(2), "{output:?}");
        assert_has(&output.stderr, &[cure]);
    }
}
