//! The state that is kept by default.

use super::*;

#[test]
fn without_the_permission_it_says_so_once_and_still_stages() {
    let t = with_widgets(Test::new(), 4);
    let role = "{kind: Role, rules: [{apiGroups: [$GROUP], resources: [widgets, lamps], verbs: [get, list, watch, create, patch]}]}";
    let engine = t.engine().rule("rule", RULE).rbac(role).with_state().start();
    light(&t, &engine);
    engine.reload("rule", coloured("green"));
    for moved in [1, 2, 3, 4] {
        wait_until("a batch", || lamps(&t, "green").len(), |count| *count == moved);
        report(&t);
    }
    assert_eq!(engine.logs("cannot save the state").len(), 1);
}

#[test]
fn the_first_releases_state_is_read_and_taken_over() {
    let t = with_widgets(Test::new(), 4);
    light(&t, &t.engine().rule("rule", RULE).start());
    let data =
        json!({"format": "1", "$NS.yaml": RULE, "$NS.origin": r#"{"file":"/etc/krule/rule.yaml","set":[]}"#});
    t.apply(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "krule-state"}, "data": data}),
    );
    let engine = t.engine().rule("rule", coloured("green")).with_state().start();
    engine.settle();
    assert_eq!(lamps(&t, "green").len(), 1);
    assert!(t.get("ConfigMap", "krule-state")["data"][t.expand("$NS.yaml")].is_null());
    finish(&t, "green", 4);
}

#[test]
fn processes_with_other_rules_or_other_namespaces_leave_each_others_records_alone() {
    let t = with_widgets(Test::new(), 1);
    start(&t).terminate();
    let before = t.get("ConfigMap", "krule-state")["data"].take();
    let stranger =
        RULE.replace("{name: $NS}", "{name: $NS-other}").replace("{{parent.metadata.name}}", "other");
    let wider = t
        .engine()
        .rule("rule", format!("{RULE}  vars: {{other: text}}"))
        .namespace(&t.make_namespace("$NS-far"));
    for engine in [t.engine().rule("other", stranger), wider].map(|engine| engine.with_state().start()) {
        engine.settle();
        engine.wait_log("state saved");
        assert!(
            engine.rules().len() == 1
                && engine.rules()[0]["rollout"].is_null()
                && engine.rules()[0]["current"] == true
        );
    }
    assert_match(&t.get("ConfigMap", "krule-state")["data"], before);
}

#[test]
fn rules_may_be_larger_than_one_config_map() {
    let t = Test::new();
    t.define("Widget");
    let large = |name: &str| {
        RULE.replace("$NS}", &format!("{name}}}")).replace("Lamp", "Widget")
            + &format!("# {}\n", "x".repeat(400_000))
    };
    let names = ["a", "b", "c", "d"];
    let mut engine =
        names.iter().fold(t.engine(), |engine, name| engine.rule(name, large(name))).with_state().start();
    wait_until("the texts to be saved", || t.names("ConfigMap").len(), |count| *count == 4);
    engine.terminate();
    names.iter().for_each(|name| engine.write_rule(name, "spec: ["));
    engine.start();
    assert_eq!(engine.logs("running the saved version").len(), 4);
    names[1..].iter().for_each(|name| engine.remove_rule(name));
    let times = wait_until("the rules to be removed", || removal_times(&t), |times| times.len() == 3);
    assert_eq!(t.names("ConfigMap").len(), 4);

    // They are kept for a day.
    engine.terminate();
    t.patch(
        "ConfigMap",
        "krule-state",
        json!({"data": times.iter().map(|key| (key, "0")).collect::<Value>()}),
    );
    engine.start();
    wait_until("the texts to go", || t.names("ConfigMap"), |names| *names == ["krule-state"]);
}

fn removal_times(t: &Test) -> Vec<String> {
    let state = t.get("ConfigMap", "krule-state");
    state["data"].as_object().unwrap().keys().filter(|key| key.ends_with(".removed")).cloned().collect()
}
