//! A change is staged however it arrives, and a halt outlives whatever happens to the state.

use super::*;

const COUNT: usize = 6;

/// The colour is a param, and so is something that no step reads.
fn with_params(colour: &str) -> String {
    let params = format!("events: []\n  params: {{colour: {colour}, other: x}}");
    coloured("'{{params.colour}}'").replace("events: []", &params)
}

fn run<'t>(t: &'t Test, rule: &str, settings: &[&str]) -> Engine<'t> {
    let engine = t.engine().rule("rule", rule).with_state();
    let engine =
        settings.iter().fold(engine, |engine, setting| engine.set(&format!("$NS.{setting}"))).start();
    light(t, &engine);
    engine
}

/// Returns a test in which an edit has halted at one Lamp, and the data of its state before that edit.
fn halted(settings: &[&str]) -> (Test, Value) {
    let t = with_widgets(Test::new(), COUNT);
    let engine = run(&t, &with_params("red"), settings);
    let before = state(&t);
    engine.reload("rule", with_params("broken"));
    light(&t, &engine);
    wait_halt(&t, &engine);
    engine.terminate();
    drop(engine);
    (t, before)
}

fn state(t: &Test) -> Value {
    t.get("ConfigMap", "krule-state")["data"].take()
}

fn restore(t: &Test, data: &Value) {
    t.json_patch("ConfigMap", "krule-state", json!([{"op": "replace", "path": "/data", "value": data}]));
}

fn generations(t: &Test) -> Vec<Value> {
    t.list("Lamp").iter().map(|lamp| lamp["metadata"]["generation"].clone()).collect()
}

#[test]
fn a_value_from_the_command_line_is_staged() {
    let t = with_widgets(Test::new(), COUNT);
    run(&t, &with_params("red"), &["colour=green"]).terminate();
    let engine = run(&t, &with_params("red"), &["colour=broken"]);
    assert_eq!((&wait_halt(&t, &engine)["waiting"], lamps(&t, "broken").len()), (&json!(COUNT - 1), 1));
    assert!(t.krule(&["status", "$NS"]).stdout.contains("5 parents, left unchanged"));
    assert!(!state(&t).to_string().contains("green"));

    // A waiting parent's Lamp is neither edited nor lost, and a new parent gets one.
    let waiting = lamps(&t, "green");
    engine.assert_quiet(|| t.patch("Widget", &waiting[0], "spec: {size: 2}"));
    engine.wait_log("WaitingForRollout");
    t.delete("Lamp", &waiting[1]);
    t.wait("Lamp", &waiting[1]);
    widget(&t, "new");
    t.wait("Lamp", "new");
    engine.terminate();

    let engine = run(&t, &with_params("red"), &["colour=blue"]);
    finish(&t, "blue", COUNT + 1);
    t.wait_match("Lamp", &waiting[0], "spec: {size: 2}");
    engine.terminate();
    let mut engine = t.engine().rule("rule", with_params("red")).with_state().set("$NS.colour=blue").start();
    engine.settle();
    engine.proxy.forget();
    engine.restart();
    engine.settle();
    assert_eq!(writes(&engine), [].into());
}

#[test]
fn what_authors_do_while_krule_is_down_is_not_staged() {
    let t = with_widgets(Test::new(), COUNT);
    for (size, has_state) in [(2, true), (3, false)] {
        let engine = run(&t, &with_params("red"), &["other=y"]);
        engine.terminate();
        if !has_state {
            t.delete("ConfigMap", "krule-state");
        }
        t.names("Widget")
            .iter()
            .for_each(|name| _ = t.patch("Widget", name, json!({"spec": {"size": size}})));
        let engine = t.engine().rule("rule", with_params("red")).with_state().set("$NS.other=y").start();
        engine.settle();
        assert!(t.list("Lamp").iter().all(|lamp| lamp["spec"]["size"] == size));
        assert_eq!(engine.logs("rolling out").len(), 0);
    }
}

#[test]
fn a_halt_outlives_a_change_of_flags() {
    let (t, _) = halted(&["other=y"]);
    let first = lamps(&t, "broken");
    let engine = run(&t, &with_params("broken"), &[]);
    wait_halt(&t, &engine);
    // The stable version still serves the rest.
    let other = &lamps(&t, "red")[0];
    t.patch("Widget", other, "spec: {size: 2}");
    t.wait_match("Lamp", other, "spec: {size: 2, colour: red}");
    engine.terminate();

    let wider = t.make_namespace("$NS-far");
    let engine = t.engine().rule("rule", with_params("broken")).namespace(&wider).with_state().start();
    engine.wait_log("roll-out halted");
    assert_eq!(lamps(&t, "broken"), first);
}

#[test]
fn a_halt_outlives_a_state_that_is_lost_damaged_or_rewound() {
    let (t, earlier) = halted(&[]);
    let (first, whole) = (lamps(&t, "broken"), state(&t));
    let damaged = |ending: &str, text: &str| {
        let entries = whole.as_object().unwrap().iter();
        entries
            .map(|(key, value)| (key, if key.ends_with(ending) { text.into() } else { value.clone() }))
            .collect()
    };
    for data in [json!({}), damaged("rollout", "{"), damaged("1.yaml", "spec: ["), damaged("", "?"), earlier]
    {
        restore(&t, &data);
        let engine = run(&t, &with_params("broken"), &[]);
        engine.wait_log("roll-out halted");
        wait_halt(&t, &engine);
        assert_eq!(lamps(&t, "broken"), first, "{data}");
        assert_eq!(generations(&t).iter().filter(|generation| **generation != 1).count(), 1, "{data}");
    }
    t.delete("ConfigMap", "krule-state");
    let engine = t.engine().rule("rule", with_params("broken")).start();
    engine.wait_log("roll-out halted");
    engine.reload("rule", with_params("red"));
    t.wait_match("Lamp", &first[0], "spec: {colour: red}");
}

#[test]
fn a_leader_mends_its_state() {
    let (t, earlier) = halted(&[]);
    let engine = run(&t, &with_params("broken"), &[]);
    wait_halt(&t, &engine);
    let whole = state(&t);
    t.delete("ConfigMap", "krule-state");
    t.wait_for("ConfigMap", "krule-state", |state| state["data"] == whole);
    restore(&t, &earlier);
    t.wait_for("ConfigMap", "krule-state", |state| state["data"] == whole);
}

#[test]
fn a_state_from_an_old_halt_takes_no_parent_back() {
    let (t, _) = halted(&[]);
    let backup = state(&t);
    let engine = run(&t, &with_params("green"), &[]);
    finish(&t, "green", COUNT);
    engine.terminate();
    let before = generations(&t);

    restore(&t, &backup);
    let engine = run(&t, &with_params("green"), &[]);
    wait_state(&t, "Running");
    assert_eq!(generations(&t), before);
    engine.terminate();

    // With a file that does not load, the old state's versions are all that krule has.
    restore(&t, &backup);
    let engine = run(&t, &with_params("green").replace("events:", "evnets:"), &[]);
    wait_state(&t, "Broken");
    engine.settle();
    assert_eq!(generations(&t), before);
}

#[test]
fn an_old_rule_that_is_restored_with_its_state_is_staged() {
    let t = with_widgets(Test::new(), COUNT);
    let engine = run(&t, &with_params("red"), &[]);
    let backup = state(&t);
    engine.reload("rule", with_params("green"));
    finish(&t, "green", COUNT);
    engine.terminate();
    restore(&t, &backup);
    let engine = t.engine().rule("rule", with_params("red")).with_state().start();
    engine.settle();
    assert_eq!(lamps(&t, "red").len(), 1);
    finish(&t, "red", COUNT);
}

#[test]
fn a_rule_object_that_is_created_again_keeps_its_halt() {
    let t = with_widgets(Test::private(), COUNT);
    let engine = t.engine().all_namespaces().with_state().args(&["--rule-objects"]).start();
    t.wait_condition("CustomResourceDefinition", "rules.krule.dev", "{type: Established, status: 'True'}");
    let send = |verb: &[&str], rule: &str| {
        t.kubectl(&[verb, &["-f", t.write("rule.yaml", rule).to_str().unwrap()]].concat())
    };
    send(&["apply"], RULE);
    wait_state(&t, "Running");
    light(&t, &engine);
    send(&["apply"], &coloured("broken"));
    eventually("the first Lamp", || lamps(&t, "broken").len() == 1);
    light(&t, &engine);
    wait_halt(&t, &engine);

    send(&["replace", "--force"], &coloured("broken"));
    t.wait_condition("Rule.krule.dev", "$NS", "{type: Stalled, status: 'True', reason: Halted}");
    let other = &lamps(&t, "red")[0];
    t.patch("Widget", other, "spec: {size: 2}");
    t.wait_match("Lamp", other, "spec: {size: 2, colour: red}");
    assert_eq!(lamps(&t, "broken").len(), 1);
}

#[test]
fn a_new_name_and_an_adoption_are_staged() {
    let t = with_widgets(Test::new(), COUNT);
    for name in t.names("Widget") {
        let spec = json!({"colour": "white", "size": 1});
        t.apply(json!({"apiVersion": "$GROUP/v1", "kind": "Lamp", "metadata": {"name": name}, "spec": spec}));
    }
    report(&t);
    let adopting = |colour| coloured(colour).replace("ready: true", "adopt: true");
    let engine = t.engine().rule("rule", adopting("red")).with_state().start();
    engine.settle();
    assert_eq!(lamps(&t, "red").len(), 1);
    finish(&t, "red", COUNT);

    let renamed = adopting("broken")
        .replace("{name: $NS}", "{name: $NS-new}")
        .replace("events: []", "formerNames: [$NS]");
    engine.reload("rule", renamed);
    light(&t, &engine);
    engine.wait_log("roll-out halted");
    assert_eq!(lamps(&t, "broken").len(), 1);
}

#[test]
fn a_check_behind_a_waiting_write_halts_only_if_the_parent_had_passed_it() {
    let t = with_widgets(Test::new(), COUNT);
    (1..COUNT).for_each(|number| _ = t.patch("Widget", &format!("w{number}"), "spec: {size: 9}"));
    let checked = "params: {limit: '5'}
  vars: {limit: '{{int params.limit}}'}
  checks: {size: {after: [children.first], require: '$.parent.spec.size < $.vars.limit'}}
  children:
    first:
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}-{{params.limit}}'}}
    last:
      after: [checks.size]
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}'}}";
    let rule = RULE.replace("children:", checked).replace("ready: true", "after: [checks.size]");
    let rule = rule.replace("maxBatch: 25%", "maxBatch: 1");
    run(&t, &rule, &[]).terminate();

    let engine = run(&t, &rule, &["limit=6"]);
    let reached = || t.names("ConfigMap").iter().filter(|name| name.ends_with("-6")).count();
    eventually("every parent to have the change", || reached() == COUNT);
    wait_state(&t, "Running");
    engine.terminate();

    let engine = run(&t, &rule, &["limit=0"]);
    assert!(engine.wait_log("roll-out halted")["error"].as_str().unwrap().contains("/w0: checks.size"));
}

#[test]
fn a_change_behind_a_step_that_no_parent_can_run_is_staged_when_they_can() {
    let t = with_widgets(Test::new(), COUNT);
    let switch = |state: &str| {
        t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "switch"}, "data": {"is": state}}))
    };
    let checked = |colour| {
        let steps = "lookups: {switch: {apiVersion: v1, kind: ConfigMap, name: switch}}
  checks: {switch: {require: \"$.lookups.switch.data.is == 'up'\"}}";
        coloured(colour).replace("events: []", steps)
    };
    switch("up");
    let engine = run(&t, &checked("red"), &[]);
    switch("down");
    engine.settle();
    engine.reload("rule", checked("broken"));
    engine.settle();
    switch("up");
    light(&t, &engine);
    wait_halt(&t, &engine);
    assert_eq!(lamps(&t, "broken").len(), 1);
}

#[test]
fn an_edit_is_not_complete_while_a_part_of_it_is_held() {
    let t = with_widgets(Test::new(), 3);
    t.define("Note");
    t.names("Widget").iter().for_each(|name| {
        t.apply(json!({"apiVersion": "$GROUP/v1", "kind": "Note", "metadata": {"name": name}}));
    });
    let engine = run(&t, RULE, &[]);
    let step =
        "  deletes: {old: {target: {apiVersion: $GROUP/v1, kind: Note, name: '{{parent.metadata.name}}'}}}\n";
    engine.reload("rule", format!("{RULE}{step}"));
    assert!(
        wait_state(&t, "Waiting")["message"].as_str().unwrap().contains("holds a part of the change for 3")
    );
    assert_eq!((t.names("Note").len(), engine.logs("roll-out complete").len()), (3, 0));
    assert_eq!(t.krule(&["approve", "$NS", "-n", "$NS", "--yes"]).code, Some(0));
    wait_state(&t, "Running");
    assert_eq!(t.names("Note").len(), 0);
}

const SECOND_LAMP: &str = "
    spare:
      template: {apiVersion: $GROUP/v1, kind: Lamp, metadata: {name: '{{parent.metadata.name}}-spare'}, spec: {colour: broken}}
";

#[test]
fn with_no_state_a_halt_outlives_earlier_roll_outs_and_edits_of_the_parent_that_it_harmed() {
    for bad in [coloured("green") + SECOND_LAMP, coloured("broken")] {
        let t = with_widgets(Test::new(), COUNT);
        let mut engine = t.engine().rule("rule", RULE).start();
        light(&t, &engine);
        engine.reload("rule", coloured("green"));
        while !engine.rule(&t.namespace)["rollout"].is_null() {
            light(&t, &engine);
        }
        engine.reload("rule", &bad);
        for size in 2..5 {
            light(&t, &engine);
            engine.wait_log("roll-out halted");
            let harmed = lamps(&t, "broken");
            assert_eq!(harmed.len(), 1, "{bad}");
            engine.terminate();
            t.patch("Widget", &harmed[0][..2], json!({"spec": {"size": size}}));
            engine.start();
        }
    }
}

#[test]
fn with_no_state_an_edit_of_another_part_of_the_rule_delays_no_author() {
    let t = with_widgets(Test::new(), COUNT);
    let mut engine = t.engine().rule("rule", RULE).start();
    light(&t, &engine);
    engine.edit_rule("rule", "25%", "50%");
    engine.terminate();
    t.names("Widget").iter().for_each(|name| _ = t.patch("Widget", name, "spec: {size: 2}"));
    engine.start();
    engine.settle();
    assert!(t.list("Lamp").iter().all(|lamp| lamp["spec"]["size"] == 2));
}

#[test]
fn a_new_step_behind_an_unready_one_is_staged_and_rolled_back_when_parents_can_run_it() {
    let t = with_widgets(Test::new(), COUNT);
    let rule = |colour| {
        coloured(colour).replace("      ready: true\n", "").replace("maxBatch: 25%", "onFailure: rollBack")
    };
    let engine = run(&t, &rule("red"), &[]);
    let unready = "conditions: [{type: Ready, status: 'False'}]";
    t.names("Lamp").iter().for_each(|name| _ = t.patch_status("Lamp", name, unready));
    engine.settle();
    engine
        .reload("rule", rule("green") + SECOND_LAMP + "      protect: false\n      after: [children.lamp]\n");
    engine.settle();
    assert_eq!(lamps(&t, "green").len(), COUNT);
    // The others recover while the first is being tried, wherever they stand in the order.
    for name in t.names("Lamp") {
        let generation = &t.get("Lamp", &name)["metadata"]["generation"];
        let ready =
            json!({"observedGeneration": generation, "conditions": [{"type": "Ready", "status": "True"}]});
        t.patch_status("Lamp", &name, ready);
        eventually("a first try", || !lamps(&t, "broken").is_empty());
        engine.settle();
    }
    eventually("a halt", || {
        report(&t);
        assert!(lamps(&t, "broken").len() <= 1);
        status(&t).1["rollout"]["halt"]["rolledBack"] == true
    });
    engine.settle();
    assert_eq!((lamps(&t, "red").len(), t.names("Lamp").len()), (COUNT, COUNT));
}

#[test]
fn a_parent_that_has_recovered_since_the_edit_is_watched() {
    let t = with_widgets(Test::new(), COUNT);
    t.patch("Widget", "w0", "metadata: {labels: {tier: dev}}");
    let engine = run(&t, RULE, &[]);
    let set_ready = |truth| {
        let status = json!({"conditions": [{"type": "Ready", "status": truth}]});
        t.names("Lamp")[1..].iter().for_each(|name| _ = t.patch_status("Lamp", name, &status));
        engine.settle();
    };
    set_ready("False");
    engine.reload("rule", coloured("green").replace("maxBatch: 25%", "maxBatch: 1, first: [{tier: dev}]"));
    set_ready("True");
    light(&t, &engine);
    assert_eq!(lamps(&t, "green").len(), 2);
}

/// The upper rule's Lamps are this rule's parents, and each gets a Bulb.
fn lower(colour: &str) -> String {
    let status = "  status: {fields: {observedGeneration: '{{parent.metadata.generation}}'}}\n";
    let rule = with_params(colour).replace("kind: Lamp", "kind: Bulb").replace("kind: Widget", "kind: Lamp");
    rule.replace("{name: $NS}", "{name: $NS-lower}").replace("{{parent.spec.size}}", "{{parent.spec.colour}}")
        + status
}

fn light_bulbs(t: &Test) {
    for bulb in t.list("Bulb") {
        let status = json!({"observedGeneration": bulb["metadata"]["generation"]});
        if bulb["spec"]["colour"] != "broken" && bulb["status"] != status {
            t.patch_status("Bulb", bulb["metadata"]["name"].as_str().unwrap(), status);
        }
    }
}

#[test]
fn two_stacked_rules_that_change_together_neither_halt_each_other_nor_excuse_each_other() {
    let t = with_widgets(Test::new(), COUNT);
    t.define("Bulb");
    let rules =
        || t.engine().rule("rule", with_params("red").replace("maxBatch: 25%", "deadline: 1s")).with_state();
    let engine = rules().rule("lower", lower("red")).start();
    engine.settle();
    light_bulbs(&t);
    engine.terminate();

    let slow = lower("red").replace("maxBatch: 25%", "maxBatch: 1, soak: 1s");
    let engine = rules().rule("lower", &slow).set("$NS.colour=green").set("$NS-lower.colour=blue").start();
    eventually("both changes to reach all", || {
        light_bulbs(&t);
        t.list("Bulb").iter().all(|bulb| bulb["spec"] == json!({"colour": "blue", "size": "green"}))
    });
    assert_eq!(engine.logs("roll-out halted").len(), 0);
    light_bulbs(&t);
    wait_state(&t, "Running");
    engine.terminate();

    let hasty = lower("red").replace("maxBatch: 25%", "deadline: 2s");
    let engine = rules().rule("lower", hasty).set("$NS.colour=white").set("$NS-lower.colour=broken").start();
    engine.wait_log("roll-out halted");
    assert_eq!(t.list("Bulb").iter().filter(|bulb| bulb["spec"]["colour"] == "broken").count(), 1);
}
