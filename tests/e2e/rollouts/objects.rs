//! Rules as objects. Every engine with `--rule-objects` runs all of them, so each test has a cluster of its own.

use super::*;

const KIND: &str = "Rule.krule.dev";

fn apply(t: &Test, rule: impl Document) {
    t.kubectl(&["apply", "-f", t.write("rule.yaml", rule).to_str().unwrap()]);
}

fn wait_kind(t: &Test) {
    t.wait_condition("CustomResourceDefinition", "rules.krule.dev", "{type: Established, status: 'True'}");
}

/// Waits for the status of the present generation, and asserts which condition is true in it.
#[track_caller]
fn wait_rule(t: &Test, state: &str, holds: &str) -> Value {
    let is_due = |rule: &Value| {
        rule["status"]["state"] == state
            && rule["status"]["observedGeneration"] == rule["metadata"]["generation"]
    };
    let rule = t.wait_for(KIND, "$NS", is_due);
    for name in ["Ready", "Reconciling", "Stalled"] {
        assert_eq!(condition(&rule, name)["status"] == "True", name == holds, "{rule}");
    }
    rule["status"].clone()
}

#[test]
fn a_rule_object_runs_tells_of_each_edit_and_frees_its_parents_when_it_goes() {
    let t = with_widgets(Test::private(), 4);
    let finalizing = |rule: &str| rule.replace("events: []", "events: []\n  finalizer: {}");
    let file = t.write("rule.yaml", finalizing(RULE));
    let roles =
        t.krule(&["rbac", "--rules", file.to_str().unwrap(), "--rule-objects", "--system-namespace", "$NS"]);
    let mut engine =
        t.engine().all_namespaces().rbac(roles.stdout).with_state().args(&["--rule-objects"]).start();
    wait_kind(&t);
    apply(&t, finalizing(RULE));
    t.kubectl(&["wait", "--for=condition=Ready", "rule/$NS"]);
    assert_eq!(lamps(&t, "red").len(), 4);
    assert!(t.kubectl(&["get", "rules"]).contains("Running"));
    light(&t, &engine);
    let good =
        t.wait_match(KIND, "$NS", "status: {parents: {total: 4, ready: 4, failed: 0}}")["status"].take();

    apply(&t, finalizing(RULE).replace("events:", "evnets:"));
    let broken = wait_rule(&t, "Broken", "Stalled");
    assert!(broken["message"].as_str().unwrap().contains("did you mean `events`?"), "{broken}");
    assert_eq!((&broken["runningVersion"], status(&t).0), (&good["runningVersion"], Some(1)));
    engine.restart();
    t.delete("Lamp", "w0");
    t.wait("Lamp", "w0");
    light(&t, &engine);

    apply(&t, finalizing(&coloured("broken")));
    wait_rule(&t, "RollingOut", "Reconciling");
    light(&t, &engine);
    assert_match(&wait_rule(&t, "Halted", "Stalled"), "rollout: {versions: [{parents: 3}, {parents: 1}]}");
    assert!(t.kubectl(&["get", "events", "-n", "default"]).contains("Halted"));
    assert_eq!(t.krule(&["resume", "$NS"]).code, Some(0));
    apply(&t, finalizing(&coloured("green")));
    finish(&t, "green", 4);
    wait_rule(&t, "Running", "Ready");

    engine.settle();
    let before = t.get(KIND, "$NS");
    engine.restart();
    engine.settle();
    assert_eq!(t.get(KIND, "$NS"), before);
    engine.terminate();
    t.delete(KIND, "$NS");
    engine.start();
    t.wait_gone(KIND, "$NS");
    assert!(t.list("Widget").iter().all(|widget| widget["metadata"]["finalizers"].is_null()));
    assert_eq!(lamps(&t, "green").len(), 4);
    engine.assert_never_forbidden();
}

#[test]
fn a_new_rule_is_not_ready_until_its_last_parent_has_had_a_pass() {
    let t = with_widgets(Test::private(), 4);
    let engine = t.engine().args(&["--rule-objects"]).start();
    let create = engine.proxy.on("PATCH", "/lamps/w0?").once().hold();
    wait_kind(&t);
    apply(&t, RULE);
    create.wait();
    for name in ["w1", "w2", "w3"] {
        t.wait("Lamp", name);
        t.delete("Lamp", name);
        t.wait("Lamp", name);
    }
    wait_rule(&t, "Pending", "Reconciling");
    create.release();
    assert_eq!(wait_rule(&t, "Running", "Ready")["parents"]["total"], 4);
}

#[test]
fn shards_share_an_objects_status_and_a_file_wins_over_it() {
    let t = with_widgets(Test::private(), 4);
    t.patch("Widget", "w0", "metadata: {labels: {shard: a}}");
    let [a, _rest] = ["shard=a", "!shard"]
        .map(|shard| t.engine().args(&["--rule-objects", "--shard-selector", shard]).start());
    wait_kind(&t);
    apply(&t, RULE);
    t.wait_match(KIND, "$NS", "status: {state: Running, parents: {total: 4}}");

    a.write_rule("rule", coloured("green"));
    assert!(wait_rule(&t, "Shadowed", "Stalled")["message"].as_str().unwrap().contains("rule.yaml"));
    t.wait_match("Lamp", "w0", "spec: {colour: green}");
    a.remove_rule("rule");
    t.wait_match("Lamp", "w0", "spec: {colour: red}");
    wait_rule(&t, "Running", "Ready");
}

#[test]
fn check_reads_rules_in_a_config_map_and_points_out_what_kubectl_would_change() {
    let t = Test::new();
    let check = |rule: String| {
        let data = json!({"rule.yaml": rule, "notes.txt": "apiVersion: krule.dev/v1"});
        t.write(
            "printed.yaml",
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rules"}, "data": data}),
        );
        t.krule(&["check", "--rules", "printed.yaml"])
    };
    let ended = check(RULE.replace("events:", "evnets:"));
    assert!(
        ended.code == Some(1) && ended.stderr.contains("printed.yaml[ConfigMap rules]/rule.yaml:7:3"),
        "{ended:?}"
    );
    let ended = check(coloured("no, on: 1, gone: null, also: '{{null}}'"));
    assert_eq!(
        (ended.code, ended.stderr.matches("`kubectl apply` would").count()),
        (Some(0), 3),
        "{ended:?}"
    );
}

#[test]
fn a_rule_that_may_not_write_says_which_permissions_it_lacks_until_it_has_them() {
    let t = with_widgets(Test::private(), 2);
    let rule = format!(
        "{RULE}    key: {{template: {{apiVersion: v1, kind: Secret, metadata: {{name: '{{{{parent.metadata.name}}}}'}}}}}}"
    );
    let file = t.write("rule.yaml", &rule);
    let arguments =
        ["rbac", "--rules", file.to_str().unwrap(), "--rule-objects", "--system-namespace", "$NS"];
    let (all, mut reading) = (t.krule(&arguments).stdout, yaml_all(t.krule(&arguments).stdout));
    for grant in reading.iter_mut().filter_map(|role| role["rules"].as_array_mut()).flatten() {
        if ["lamps", "secrets"].iter().any(|name| grant["resources"][0] == *name) {
            grant["verbs"] = json!(["get", "list", "watch"]);
        }
    }
    let engine = t.engine().all_namespaces().rbac(json!({"items": reading})).with_state();
    let _engine = engine.args(&["--rule-objects"]).start();
    wait_kind(&t);
    apply(&t, &rule);
    let message = t.expand(
        "krule cannot patch resource \"lamps\" in API group \"$GROUP\", and cannot patch resource \"secrets\" in API group \"\". \
         Apply the roles that `krule rbac` prints for this rule",
    );
    t.wait_match(KIND, "$NS", json!({"status": {"message": message}}));
    wait_rule(&t, "Waiting", "Reconciling");

    let subjects = json!([{"kind": "Group", "name": "system:serviceaccounts:$NS"}]);
    for mut object in yaml_all(all) {
        if object["subjects"].is_array() {
            object["subjects"] = subjects.clone();
        }
        t.apply(object);
    }
    assert!(wait_rule(&t, "Running", "Ready")["message"].is_null());
}

#[test]
fn a_rule_whose_roles_go_first_stays_and_says_why_unless_it_has_left_nothing() {
    for has_finalizer in [false, true] {
        let t = with_widgets(Test::private(), 2);
        let engine = t.engine().args(&["--rule-objects"]).start();
        wait_kind(&t);
        apply(
            &t,
            if has_finalizer {
                RULE.replace("events: []", "events: []\n  finalizer: {}")
            } else {
                RULE.into()
            },
        );
        wait_rule(&t, "Running", "Ready");
        engine.settle();
        let _refusals = engine.proxy.on("GET", "/widgets").status(403);
        t.delete(KIND, "$NS");
        if has_finalizer {
            assert_contains(
                wait_rule(&t, "Waiting", "Reconciling")["message"].as_str().unwrap(),
                "run `krule release",
            );
            assert_contains(&t.krule(&["release", "$NS"]).stdout, "removed its finalizers");
        }
        t.wait_gone(KIND, "$NS");
        assert!(t.list("Widget").iter().all(|widget| widget["metadata"]["finalizers"].is_null()));
    }
}

#[test]
fn the_engine_is_not_ready_until_a_rule_can_be_applied() {
    let t = Test::private();
    let mut engine = t.engine().args(&["--rule-objects"]).build();
    let install = engine.proxy.on("PATCH", "/rules.krule.dev").hold();
    engine.spawn();
    install.wait();
    eventually("the first listing", || engine.proxy.find("GET", "/apis/krule.dev/v1").len() > 2);
    assert_eq!(engine.get("/readyz").status, 503);
    install.release();
    engine.wait_ready();
    apply(&t, RULE);
}
