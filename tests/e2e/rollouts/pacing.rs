//! One process takes an edit to its parents.

use super::*;

#[test]
fn a_good_edit_goes_in_doubling_batches_that_wait_for_health_at_one_write_each() {
    let t = with_widgets(Test::new(), 16);
    let engine = start(&t);
    engine.proxy.forget();
    engine.reload("rule", coloured("green"));
    for moved in [1, 3, 7, 11, 15, 16] {
        engine.settle();
        assert_eq!(lamps(&t, "green").len(), moved);
        assert_match(
            &engine.rule(&t.namespace),
            json!({"rollout": {"moved": moved, "parents": 16, "halted": false}}),
        );
        report(&t);
    }
    engine.settle();
    assert_match(&status(&t).1, "{state: Running, rollout: null, stalled: false}");
    let writes = writes(&engine);
    assert_eq!((writes["lamps"], writes.len()), (16, 2), "{writes:?}");
    assert!((7..=8).contains(&writes["configmaps"]), "{writes:?}");
}

#[test]
fn an_edit_that_changes_nothing_or_says_so_goes_at_once() {
    let t = with_widgets(Test::new(), 8);
    let engine = start(&t);
    engine.proxy.forget();
    engine.edit_rule("rule", "events: []", "events: []\n  vars: {unused: 1}");
    engine.settle();
    assert_eq!(writes(&engine), [("configmaps".into(), 1)].into());
    engine.reload("rule", coloured("green").replace("{maxBatch: 25%}", "false"));
    engine.settle();
    assert_eq!(lamps(&t, "green").len(), 8);
}

#[test]
fn a_bad_edit_stops_at_one_parent_while_the_rest_are_served_and_going_back_cures_it() {
    let t = with_widgets(Test::new(), 8);
    let engine = start(&t);
    engine.reload("rule", coloured("broken"));
    light(&t, &engine);
    let (rule, first) = (wait_state(&t, "Halted"), lamps(&t, "broken"));
    assert_eq!((first.len(), status(&t).0), (1, Some(1)));
    assert_eq!(rule["rollout"]["halt"]["regressed"][0]["parent"], t.expand(format!("$NS/{}", first[0])));
    assert_ne!(rule["runningVersion"], rule["offeredVersion"]);
    let shown = t.krule(&["status", "$NS", "--watch"]).stdout;
    assert!(["Halted", "it has blown", "krule resume"].iter().all(|part| shown.contains(part)), "{shown}");
    t.wait_event("ConfigMap", "krule-state", "Halted");
    engine.wait_metric(&t.expand(r#"krule_rollout_halted{rule="$NS"}"#), 1.0);

    let others = lamps(&t, "red");
    t.patch("Lamp", &others[0], "spec: {colour: blue}");
    t.patch("Widget", &others[1], "spec: {size: 2}");
    t.wait_match("Lamp", &others[0], "spec: {colour: red}");
    t.wait_match("Lamp", &others[1], "spec: {colour: red, size: 2}");

    // A second mistake must not take the first one's victim for a parent that was broken anyway.
    engine.reload("rule", coloured("broken").replace("size: '", "shade: 1, size: '"));
    t.wait_match("Lamp", &first[0], "spec: {shade: 1}");
    light(&t, &engine);
    wait_state(&t, "Halted");
    assert_eq!(lamps(&t, "broken"), first);

    engine.reload("rule", RULE);
    engine.settle();
    assert_eq!((lamps(&t, "red").len(), status(&t).0), (8, Some(0)));
}

#[test]
fn a_child_that_only_the_server_refuses_halts_and_resume_goes_one_parent_further() {
    let t = with_widgets(Test::new(), 8);
    let engine = start(&t);
    let refused = "    extra: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}'}, data: {'a b': c}}}\n";
    engine.reload("rule", coloured("green") + refused);
    assert_eq!(wait_state(&t, "Halted")["rollout"]["halt"]["count"], 1);
    assert_eq!(lamps(&t, "green").len(), 1);
    assert_eq!(t.krule(&["resume", "$NS"]).code, Some(0));
    wait_until("a second halt", || status(&t).1, |rule| rule["rollout"]["halt"]["number"] == 2);
    assert_eq!(lamps(&t, "green").len(), 2);
    engine.reload("rule", coloured("green"));
    finish(&t, "green", 8);
}

#[test]
fn the_first_wave_goes_first_and_is_rolled_back_if_it_is_not_healthy_by_the_deadline() {
    let t = with_widgets(Test::new(), 8);
    t.patch("Widget", "w5", "metadata: {labels: {tier: dev}}");
    let engine = start(&t);
    engine.reload(
        "rule",
        coloured("green").replace("maxBatch: 25%", "first: [{tier: dev}], deadline: 1s, onFailure: rollBack"),
    );
    let halt = wait_state(&t, "Halted")["rollout"]["halt"].clone();
    assert_match(&halt, t.yaml("{rolledBack: true, regressed: [{parent: $NS/w5}]}"));
    engine.settle();
    assert_eq!(lamps(&t, "red").len(), 8);
    let changed = t.list("Lamp").into_iter().filter(|lamp| lamp["metadata"]["generation"] != 1);
    assert_eq!(changed.map(|lamp| lamp["metadata"]["name"].clone()).collect::<Vec<_>>(), ["w5"]);
}

#[test]
fn parents_that_were_broken_or_paused_block_nothing() {
    let t = with_widgets(Test::new(), 6);
    let engine = start(&t);
    t.patch("Widget", "w0", "metadata: {annotations: {krule.dev/paused: 'true'}}");
    let sick = ["w1", "w2", "w3"];
    sick.iter()
        .for_each(|name| _ = t.patch_status("Lamp", name, "conditions: [{type: Ready, status: 'False'}]"));
    engine.settle();
    engine.reload("rule", coloured("green"));
    eventually("the roll-out to end", || {
        for lamp in ["w4", "w5"].map(|name| t.get("Lamp", name)) {
            t.patch_status(
                "Lamp",
                lamp["metadata"]["name"].as_str().unwrap(),
                json!({"observedGeneration": lamp["metadata"]["generation"]}),
            );
        }
        lamps(&t, "red") == ["w0"] && status(&t).1["state"] == "Running"
    });
}

#[test]
fn a_parent_that_only_the_stable_version_selects_is_served_until_its_turn() {
    let t = with_widgets(Test::new(), 4);
    t.patch("Widget", "w0", "metadata: {labels: {tier: dev}}");
    let engine = start(&t);
    let narrowed = coloured("green").replace("kind: Widget}", "kind: Widget, selector: {tier: dev}}");
    engine.reload("rule", narrowed.replace("maxBatch: 25%", "first: [{tier: dev}]"));
    t.wait_match("Lamp", "w0", "spec: {colour: green}");
    t.patch("Widget", "w1", "spec: {size: 2}");
    t.wait_match("Lamp", "w1", "spec: {colour: red, size: 2}");
}

#[test]
fn a_defined_kind_must_suit_the_version_that_parents_stay_on() {
    let t = Test::new();
    let rule = |size: &str| {
        format!(
            "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: $NS}}, spec: {{
               parent: {{apiVersion: $GROUP/v1, kind: Widget, define: {{}}}}, status: {{fields: {{size: {size}}}}}}}}}"
        )
    };
    let engine = t.engine().rule("rule", rule("1")).with_state().start();
    widget(&t, "a");
    t.wait_match("Widget", "a", "status: {size: 1}");
    engine.reload("rule", rule("[1]"));
    assert!(wait_state(&t, "Broken")["message"].as_str().unwrap().contains("does not suit the version"));
    t.wait_event("ConfigMap", "krule-state", "Broken");
}
