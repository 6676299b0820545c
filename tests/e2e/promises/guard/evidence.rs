//! A parent says something else, and it was not its author who asked for that.

use super::*;

const ON_UNMATCH: &str = "parent: {apiVersion: $GROUP/v1, kind: Widget, when: TEST, onUnmatch: delete}";

#[test]
fn a_parent_whose_test_cannot_be_evaluated_fails_and_keeps_its_claim() {
    let t = Test::new();
    let spec = with_setting(CLAIM, &ON_UNMATCH.replace("TEST", "quantity($.parent.spec.size) > 0"));
    let mut engine = demo(&t, &spec).start();
    widget(&t, "a", "size: 20Gi");
    wait_done(&t, "a");
    for name in ["a", "new"] {
        widget(&t, name, "size: 20GB");
        assert_contains(&wait_reason(&t, name, "RenderFailed"), "`parent.when`");
    }
    engine.restart();
    engine.settle();
    assert_eq!(t.names(PVC), ["a-data"]);
    assert_no_deletes(&engine);
    widget(&t, "a", "size: '0'");
    t.wait_gone(PVC, "a-data");
}

#[test]
fn a_test_that_cannot_read_its_input_is_no_proof() {
    for (test, sound, garbled) in [
        ("$.parent.spec.it > 0", "it: 20", "it: 20GB"),
        ("'match($.parent.metadata.name, $.parent.spec.it)'", "it: a", "it: '(a'"),
        ("$.now < $.parent.spec.it", "it: '2999-01-01T00:00:00Z'", "it: next year"),
    ] {
        let in_step = CLAIM.replace("\"!$.parent.spec.bare\"", test);
        let in_parent = with_setting(CLAIM, &ON_UNMATCH.replace("TEST", test));
        for spec in [in_step].into_iter().chain((!test.contains("now")).then_some(in_parent)) {
            let t = Test::new();
            let engine = demo(&t, &spec).start();
            widget(&t, "a", sound);
            wait_done(&t, "a");
            widget(&t, "a", garbled);
            wait_until(test, || held(&t, PVC), |count| *count == 1);
            assert_no_deletes(&engine);
        }
    }
}

#[test]
fn a_change_to_the_parents_crd_is_no_edit_even_after_one_that_was() {
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let pruning = json!({"type": "object", "properties": {"colour": {"type": "string"}}});
    let mut defaulting = open.clone();
    defaulting["properties"] = json!({"bare": {"type": "boolean", "default": true}});
    for (schema, seen) in [(pruning, "spec: {disk: null}"), (defaulting, "spec: {bare: true}")] {
        let t = Test::new();
        let spec = CLAIM.replace("!$.parent", "$.parent.spec.disk && !$.parent");
        // The rule no longer fits the pruning schema, so it is its saved version that runs.
        let mut engine = demo(&t, &spec).args(&["--system-namespace", "$NS", "--state", "state"]).start();
        for spec in ["disk: true", "{disk: true, colour: red}"] {
            widget(&t, "a", spec);
            wait_done(&t, "a");
        }
        engine.terminate();
        t.define_with("Widget", |spec| {
            spec["versions"][0]["schema"]["openAPIV3Schema"] =
                json!({"type": "object", "properties": {"spec": schema, "status": open}});
        });
        t.wait_match("Widget", "a", seen);
        engine.start();
        assert_contains(&wait_reason(&t, "a", "Held"), "not known");
        assert_no_deletes(&engine);
    }
}

#[test]
fn a_status_is_no_edit_whoever_writes_it() {
    let t = Test::new();
    let _engine = fleet(&t, &CLAIM.replace("spec.bare", "status.bare"), 1);
    t.patch_status("Widget", "w0", "bare: true");
    assert_contains(&wait_reason(&t, "w0", "Held"), "answered differently");
}

#[test]
fn a_new_parent_of_the_same_name_has_not_asked_for_its_predecessors_claim_to_go() {
    let t = Test::new();
    let mut engine = fleet(&t, CLAIM, 1);
    engine.terminate();
    t.patch(PVC, "w0-data", "metadata: {ownerReferences: null}");
    t.delete("Widget", "w0");
    widget(&t, "w0", "bare: true");
    engine.start();
    wait_reason(&t, "w0", "Held");
    assert_no_deletes(&engine);
}

#[test]
fn a_child_whose_deletion_is_seen_before_its_parents_is_not_made_again() {
    for is_restarted in [false, true] {
        let t = Test::new();
        let mut engine = fleet(&t, COPY, 1);
        let late = engine.proxy.on("WATCH", "/widgets").hold_events();
        let list = is_restarted.then(|| {
            engine.kill();
            let list =
                engine.proxy.on("GET", "/configmaps?").when(|request| !request.is_watch()).once().hold();
            engine.proxy.forget();
            engine.spawn();
            engine.proxy.wait("WATCH", "/widgets");
            list
        });
        engine.proxy.forget();
        t.delete("Widget", "w0");
        t.request("DELETE", &t.path("ConfigMap", "w0"), "", Value::Null);
        list.iter().for_each(Fault::release);
        let is_reaction = |request: &Request| request.path.ends_with("/w0");
        eventually("a pass", || engine.proxy.requests().iter().any(is_reaction));
        late.release();
        engine.wait_ready();
        engine.settle();
        assert!(engine.proxy.find("PATCH", "/configmaps/w0").is_empty(), "{is_restarted}");
    }
}
