//! A standing order destroys data only while its exact text is approved.

use super::*;

const SWEEP: &str = "
    parent: {apiVersion: v1, kind: PersistentVolumeClaim}
    status: null
    deletes:
      done: {when: $.parent.metadata.labels.state == 'done', target: parent}
";
const ROTATE: &str = "$.vars.age)";

fn claims(t: &Test, prefix: &str, state: &str, count: usize) {
    for number in 0..count {
        t.apply(json!({
            "apiVersion": "v1", "kind": PVC, "metadata": {"name": format!("{prefix}{number}"), "labels": {"state": state}},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        }));
    }
}

fn left(t: &Test) -> usize {
    t.list(PVC).iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_null()).count()
}

#[track_caller]
fn expect(t: &Test, engine: &Engine, expected: (usize, usize)) {
    wait_until("the claims and holds", || (left(t), held(t, PVC)), |counts| *counts == expected);
    engine.settle();
    assert_eq!((left(t), held(t, PVC)), expected);
}

/// Returns the orders that `krule status` says need approval.
fn waiting(t: &Test) -> Vec<Value> {
    let status = wait_some("a report", || {
        serde_json::from_str::<Value>(&t.krule(&["status", "demo", "-n", "$NS", "-o", "json"]).stdout).ok()
    });
    status["rules"][0]["unapprovedOrders"].as_array().unwrap().clone()
}

fn with_state<'t>(t: &'t Test, spec: &str) -> EngineBuilder<'t> {
    demo(t, spec).args(&["--system-namespace", "$NS", "--state", "state"])
}

#[test]
fn a_first_version_covers_what_is_created_after_it_and_one_approval_covers_the_rest() {
    let t = Test::new();
    claims(&t, "old", "done", 3);
    claims(&t, "later", "busy", 1);
    let mut engine = demo(&t, SWEEP).least_privilege().start();
    claims(&t, "new", "done", 12);
    expect(&t, &engine, (4, 3));
    engine.restart();
    expect(&t, &engine, (4, 3));
    approve_all(&t, PVC);
    expect(&t, &engine, (1, 0));
    assert_quiet_restart(&mut engine);
    claims(&t, "later", "done", 1);
    expect(&t, &engine, (0, 0));
}

#[test]
fn a_rules_first_delete_that_comes_by_an_edit_is_held() {
    let t = Test::new();
    let engine = demo(&t, &SWEEP[..SWEEP.find("    deletes").unwrap()]).start();
    claims(&t, "busy", "busy", 8);
    reload(&engine, &SWEEP.replace("==", "!="));
    expect(&t, &engine, (8, 8));
}

#[test]
fn a_typo_that_comes_due_later_is_announced_and_held_and_so_is_the_way_back() {
    let t = Test::new();
    let timed = SWEEP.replace("'done',", "'done' && $.now >= $.parent.metadata.annotations.due,");
    let engine = with_state(&t, &timed).start();
    claims(&t, "busy", "busy", 12);
    approve_all(&t, PVC);
    assert_eq!(waiting(&t), Vec::<Value>::new());

    let mistyped = timed.replace("==", "!=");
    t.write("typo.yaml", rule("demo", &mistyped));
    let diff = t.krule(&["diff", "--rules", "typo.yaml", "-n", "$NS"]);
    assert_contains(&diff.stdout, "deletes.done needs approval");
    reload(&engine, &mistyped);
    assert_match(&waiting(&t).into(), "[{name: deletes.done}]");
    assert_contains(&t.krule(&["status", "demo", "-n", "$NS"]).stdout, "deletes.done needs approval");

    let due = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2);
    let set_due =
        |name: &str| t.patch(PVC, name, json!({"metadata": {"annotations": {"due": due.to_string()}}}));
    (0..12).for_each(|number| _ = set_due(&format!("busy{number}")));
    expect(&t, &engine, (12, 12));

    reload(&engine, &timed);
    claims(&t, "done", "done", 1);
    set_due("done0");
    expect(&t, &engine, (13, 1));
    approve_all(&t, PVC);
    expect(&t, &engine, (12, 0));
}

#[test]
fn an_approval_in_the_rule_covers_one_text_with_its_params() {
    let t = Test::new();
    claims(&t, "done", "done", 2);
    claims(&t, "busy", "busy", 2);
    let spec = with_setting(&SWEEP.replace("'done'", "$.params.state"), "params: {state: done}");
    let engine = with_state(&t, &spec).start();
    expect(&t, &engine, (4, 2));
    let approved = with_setting(&spec, &format!("approved: [{}]", waiting(&t)[0]["digest"]));
    reload(&engine, &approved);
    expect(&t, &engine, (2, 0));
    reload(&engine, &approved.replace("state: done", "state: busy"));
    expect(&t, &engine, (2, 2));
}

#[test]
fn a_lost_record_approves_nothing() {
    for keeps_state in [true, false] {
        let t = Test::new();
        let mut engine = if keeps_state { with_state(&t, SWEEP) } else { demo(&t, SWEEP) }.start();
        claims(&t, "busy", "busy", 2);
        reload(&engine, &SWEEP.replace("==", "!="));
        expect(&t, &engine, (2, 2));
        engine.terminate();
        t.delete("ControllerRevision", "krule-rule-demo");
        engine.start();
        claims(&t, "more", "busy", usize::from(keeps_state));
        expect(&t, &engine, if keeps_state { (3, 3) } else { (2, 2) });
    }
}

#[test]
fn the_secret_generator_rotates_what_it_generated_but_not_for_a_test_value() {
    let t = Test::new();
    let secret = |name: &str, age: &str| {
        let annotations = json!({"example.com/passwords": "token", "example.com/rotate-after": age});
        t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "annotations": annotations}}));
    };
    let token =
        |name: &str| t.wait_for("Secret", name, |secret| secret["data"]["token"].is_string())["data"].take();
    // The Secret is older than the rule, and its value is not.
    secret("brief", "2s");
    let engine = t.engine().rule_file("examples/secret-generator/rule.yaml").least_privilege().start();
    let first = token("brief");
    t.wait_for("Secret", "brief", |secret| secret["data"] != first);
    t.delete("Secret", "brief");

    let names: Vec<_> = (0..12).map(|number| format!("s{number}")).collect();
    names.iter().for_each(|name| secret(name, "90d"));
    let tokens = || names.iter().map(|name| token(name)).collect::<Vec<_>>();
    let before = tokens();
    engine.edit_rule("rule", ROTATE, "'3s')");
    let holds = || t.list_in("$NS", "Secret", "krule.dev/held").len();
    wait_until("the holds", holds, |count| *count == 12);
    assert_eq!(tokens(), before);
    // A value that is held back keeps no other from being generated.
    t.patch("Secret", "s0", "metadata: {annotations: {example.com/passwords: 'token,pin'}}");
    t.wait_for("Secret", "s0", |secret| {
        secret["data"]["pin"].is_string() && secret["data"]["token"] == before[0]["token"]
    });

    t.krule(&["approve", "secret-generator", "-n", "$NS", "--kind", "Secret", "--yes"]);
    t.wait_for("Secret", "s11", |secret| secret["data"] != before[11]);
}

#[test]
fn an_edited_replacement_or_time_limit_of_a_child_is_held() {
    let replaced = with_key(CLAIM, "replaceWhen: $.parent.spec.again == 'now'");
    let limited = CLAIM
        .replace("\"!$.parent.spec.bare\"", "$.now < default($.parent.spec.until, '2999-01-01T00:00:00Z')");
    for (spec, typo, edit) in [
        (replaced, ("== 'now'", "!= 'never'"), "again: now"),
        (limited, (".until", ".since"), "until: '2020-01-01T00:00:00Z'"),
    ] {
        let t = Test::new();
        let mut engine = fleet(&t, &spec, 2);
        let claims = living(&t, PVC);
        widget(&t, "w0", edit);
        wait_until("the first claim to go", || survivors(&t, PVC, &claims), |count| *count == 1);
        t.delete("Widget", "w0");
        edit_while_down(&mut engine, &spec.replace(typo.0, typo.1));
        widget(&t, "w1", "since: '2020-01-01T00:00:00Z'");
        assert_contains(&wait_reason(&t, "w1", "Held"), "is not approved");
        assert_eq!(survivors(&t, PVC, &claims), 1);
    }
}

#[test]
fn an_edited_clean_up_takes_no_claim_of_another_parent() {
    let t = Test::new();
    let spec = "finalizer: {delete: [{apiVersion: v1, kind: PersistentVolumeClaim, selector: {state: '{{parent.metadata.name}}'}}]}";
    (0..3).for_each(|number| claims(&t, &format!("of{number}-"), &format!("w{number}"), 1));
    let engine = fleet(&t, spec, 3);
    t.delete("Widget", "w0");
    expect(&t, &engine, (2, 0));

    reload(&engine, &spec.replace("'{{parent.metadata.name}}'", "w2"));
    t.delete("Widget", "w1");
    assert_contains(t.wait_event("Widget", "w1", "Held")["message"].as_str().unwrap(), "krule approve demo");
    expect(&t, &engine, (2, 0));
    // A selector that names the parent needs no approval.
    reload(&engine, spec);
    t.wait_gone("Widget", "w1");
    assert_eq!((left(&t), t.exists(PVC, "of2-0")), (1, true));
}

#[test]
fn pods_that_their_controller_replaces_are_not_counted() {
    let t = Test::new();
    let spec = SWEEP.replace(PVC, "Pod");
    let engine = demo(&t, &spec).start();
    let owner = t.apply(
        "{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: set}, spec: {replicas: 0, selector: {matchLabels: {a: b}},
          template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: c}]}}}}",
    );
    let owners = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "set", "uid": owner["metadata"]["uid"], "controller": true}]);
    for number in 0..13 {
        let metadata = json!({"name": format!("p{number}"), "ownerReferences": if number == 0 { json!([]) } else { owners.clone() }});
        t.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "c", "image": "c"}]}}));
    }
    reload(&engine, &spec.replace("==", "!="));
    wait_until("the restarts", || t.names("Pod"), |names| *names == ["p0"]);
    assert_eq!(held(&t, "Pod"), 1);
}

#[test]
fn two_rules_that_hold_one_claim_for_steps_of_one_name_are_quiet() {
    let t = Test::new();
    let mut engine = demo(&t, SWEEP).rule("other", rule("other", SWEEP)).start();
    claims(&t, "busy", "busy", 1);
    engine.kill();
    for name in ["demo", "other"] {
        engine.write_rule(name, rule(name, SWEEP.replace("==", "!=")));
    }
    engine.start();
    t.wait_for(PVC, "busy0", |claim| claim["metadata"]["labels"]["krule.dev/held"].is_string());
    engine.settle();
    let holds = engine.proxy.find("PATCH", "/persistentvolumeclaims/");
    assert!(holds.len() <= 2, "{holds:#?}");
    // The rule whose hold found no room hears of its approval too.
    let second = if held(&t, PVC) == 1 { "other" } else { "demo" };
    t.krule(&["approve", second, "-n", "$NS", "--kind", PVC, "--yes"]);
    wait_until("the claim to go", || left(&t), |count| *count == 0);
}

/// Makes a claim that is due in the test's namespace, and one in another, whose name it returns.
fn due_here_and_elsewhere(t: &Test) -> String {
    let other = t.make_namespace("$NS-other");
    claims(t, "here", "done", 1);
    let mut there = t.get(PVC, "here0");
    there["metadata"] = json!({"name": "there", "namespace": other, "labels": {"state": "done"}});
    t.apply(there);
    other
}

#[test]
fn an_approval_for_one_namespace_reaches_no_other() {
    let t = Test::new();
    let other = due_here_and_elsewhere(&t);
    let engine = demo(&t, SWEEP).namespace(&other).start();
    expect(&t, &engine, (1, 1));
    approve_all(&t, PVC);
    expect(&t, &engine, (0, 0));
    assert_match(&t.get(PVC, "$NS-other/there"), "metadata: {deletionTimestamp: null}");
    assert_eq!(
        t.krule(&["approve", "demo", "-n", "$NS", "-n", &other, "--kind", PVC, "--yes"]).code,
        Some(0)
    );
    t.wait_gone(PVC, "$NS-other/there");
}

#[test]
fn another_first_namespace_does_not_make_an_edited_rule_a_new_one() {
    let t = Test::new();
    let typo = SWEEP.replace("==", "!=");
    let engine = with_state(&t, SWEEP).start();
    reload(&engine, &typo);
    t.wait("ConfigMap", "state");
    engine.terminate();
    let engine = with_state(&t, &typo).namespace(&t.make_namespace("a-$NS")).start();
    claims(&t, "new", "busy", 1);
    expect(&t, &engine, (1, 1));
}

#[test]
fn diff_says_that_a_first_setting_needs_approval() {
    let t = Test::new();
    let spec = with_setting(&SWEEP.replace("'done'", "$.params.state"), "params: {state: done}");
    let engine = demo(&t, &spec).start();
    let rules = engine.rules_directory().to_str().unwrap();
    let ended = t.krule(&["diff", "--rules", rules, "-n", "$NS", "--set", "demo.state=busy"]);
    assert_eq!(ended.code, Some(1), "{ended:?}");
    assert_contains(&ended.stdout, "deletes.done needs approval\n");
}

#[test]
fn an_approval_does_not_spread_to_a_namespace_that_is_added_later() {
    let t = Test::new();
    let other = due_here_and_elsewhere(&t);
    let engine = demo(&t, SWEEP).start();
    approve_all(&t, PVC);
    expect(&t, &engine, (0, 0));
    engine.terminate();
    let _wider = demo(&t, SWEEP).namespace(&other).start();
    t.wait_match(PVC, "$NS-other/there", "metadata: {labels: {krule.dev/held: demo}}");
}
