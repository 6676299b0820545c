//! Going back takes back what the other version has added.

use super::*;

const POLICY: &str = "
    deny:
      template:
        apiVersion: networking.k8s.io/v1
        kind: NetworkPolicy
        metadata: {name: '{{parent.metadata.name}}'}
        spec: {podSelector: {}, policyTypes: [Ingress]}
";
const PATCH: &str = "
  patches:
    shut:
      target: {apiVersion: v1, kind: ConfigMap, name: '{{parent.metadata.name}}'}
      force: true
      fields: {data: {door: shut}}
  status: {fields: {door: shut}, conditions: {Shut: [{status: 'True'}]}}
  finalizer: {name: example.com/door}
";

fn rolling_back(rule: &str) -> String {
    rule.replace("maxBatch: 25%", "onFailure: rollBack")
}

fn with_doors(count: usize) -> Test {
    let t = with_widgets(Test::new(), count);
    for name in t.names("Widget") {
        t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"door": "open"}}));
    }
    t
}

fn shut_doors(t: &Test) -> usize {
    t.list("ConfigMap").iter().filter(|door| door["data"]["door"] == "shut").count()
}

#[track_caller]
fn assert_taken_back(t: &Test, engine: &Engine) {
    eventually("the policies to go", || t.names("NetworkPolicy").is_empty());
    engine.settle();
    assert_eq!(shut_doors(t), 0);
    for widget in t.list("Widget") {
        assert!(!widget["status"].to_string().to_lowercase().contains("shut"), "{widget}");
        assert!(widget["metadata"]["finalizers"].is_null(), "{widget}");
    }
}

#[test]
fn a_roll_back_takes_back_children_patches_status_and_a_finalizer() {
    let t = with_doors(4);
    let engine = start(&t);
    engine.reload("rule", rolling_back(&coloured("broken")) + POLICY + PATCH);
    engine.settle();
    assert_eq!((t.names("NetworkPolicy").len(), shut_doors(&t)), (1, 1));
    report(&t);
    assert_match(&wait_halt(&t, &engine), "rollout: {halt: {rolledBack: true}}");
    assert_taken_back(&t, &engine);
    assert_eq!(lamps(&t, "red").len(), 4);
}

#[test]
fn so_does_putting_the_text_back_while_krule_is_down_however_many_parents_had_the_edit() {
    let t = with_doors(24);
    let mut engine = start(&t);
    engine.reload("rule", coloured("green") + POLICY + PATCH);
    while lamps(&t, "green").len() <= 10 {
        light(&t, &engine);
    }
    engine.terminate();
    assert!((11..24).contains(&t.names("NetworkPolicy").len()));
    engine.write_rule("rule", RULE);
    engine.start();
    assert_taken_back(&t, &engine);
    t.wait_for("ConfigMap", "krule-state", |state| !state["data"].to_string().contains("NetworkPolicy"));
}

#[test]
fn so_does_a_further_edit_that_leaves_the_steps_out() {
    let t = with_doors(4);
    let engine = start(&t);
    engine.reload(
        "rule",
        coloured("broken") + POLICY + &PATCH.replace("  finalizer: {name: example.com/door}\n", ""),
    );
    light(&t, &engine);
    wait_halt(&t, &engine);
    engine.reload("rule", coloured("green"));
    finish(&t, "green", 4);
    assert_eq!((t.names("NetworkPolicy").len(), shut_doors(&t)), (0, 0));

    // A step of the stable version is not taken back when an edit drops it.
    engine.reload("rule", coloured("blue") + POLICY);
    finish(&t, "blue", 4);
    engine.reload("rule", coloured("green"));
    finish(&t, "green", 4);
    assert_eq!(t.names("NetworkPolicy").len(), 4);
}

#[test]
fn what_was_adopted_is_released_and_a_claim_is_held() {
    let t = with_widgets(Test::new(), 1);
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: theirs}, stringData: {key: precious}}");
    let engine = start(&t);
    let more = "
    secret: {adopt: true, protect: false, template: {apiVersion: v1, kind: Secret, metadata: {name: theirs}}}
    disk:
      ready: true
      template:
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata: {name: disk}
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  maxReloadDeletions: 5
";
    engine.reload("rule", rolling_back(&coloured("broken")) + more);
    t.wait_for("Secret", "theirs", |secret| secret["metadata"]["ownerReferences"].is_array());
    light(&t, &engine);
    wait_halt(&t, &engine);
    let secret = t.get("Secret", "theirs");
    assert_eq!(secret_text(&secret, "key"), "precious");
    assert!(!secret["metadata"].to_string().contains("\"krule.dev/"), "{secret}");
    assert!(secret["metadata"]["ownerReferences"].as_array().is_none_or(Vec::is_empty), "{secret}");

    engine.reload("rule", RULE);
    wait_until("the hold", || status(&t).1, |rule| rule["held"] == 1 && rule["state"] == "Running");
    assert_eq!(t.krule(&["approve", "$NS", "-n", "$NS", "--yes"]).code, Some(0));
    t.wait_gone("PersistentVolumeClaim", "disk");
}

#[test]
fn parents_that_only_the_other_version_selected_are_watched_and_lose_what_it_gave_them() {
    let t = with_widgets(Test::new(), 5);
    t.patch("Widget", "w0", "metadata: {labels: {tier: dev}}");
    let narrow = RULE.replace("kind: Widget}", "kind: Widget, selector: {tier: dev}}");
    let engine = t.engine().rule("rule", &narrow).with_state().start();
    light(&t, &engine);
    let wide = RULE
        .replace("ready: true", "protect: false")
        .replace("colour: red", "colour: \"{{default parent.metadata.labels.tier 'broken'}}\"");
    engine.reload("rule", &wide);
    eventually("a halt", || {
        report(&t);
        status(&t).1["state"] == "Halted"
    });
    assert_eq!(lamps(&t, "broken").len(), 1);
    engine.reload("rule", &narrow);
    wait_until("the Lamp to go", || t.names("Lamp"), |names| *names == ["w0"]);
}

#[test]
fn a_condition_or_field_that_the_rule_no_longer_has_is_removed() {
    let t = with_widgets(Test::new(), 2);
    let rule = |name: &str| {
        let status = format!(
            "  status: {{fields: {{old{name}: 1}}, conditions: {{{name}: [{{status: '{{{{ready}}}}'}}]}}}}\n"
        );
        RULE.replace("maxBatch: 25%", "") + &status
    };
    let types = |name: &str| -> Vec<Value> {
        let status = t.get("Widget", name)["status"].take();
        assert_eq!(
            status.as_object().unwrap().keys().filter(|key| key.starts_with("old")).count(),
            1,
            "{status}"
        );
        status["conditions"].as_array().unwrap().iter().map(|condition| condition["type"].clone()).collect()
    };
    t.patch_status("Widget", "w0", "{theirs: 1, conditions: [{type: Theirs, status: 'True'}]}");
    let mut engine = t.engine().rule("rule", rule("Ready")).start();
    light(&t, &engine);
    engine.reload("rule", rule("Available"));
    engine.settle();
    assert_eq!(
        (types("w0"), types("w1")),
        (vec![json!("Theirs"), json!("Available")], vec![json!("Available")])
    );

    // So it is with no state, for an edit that was made while krule was down.
    engine.terminate();
    engine.write_rule("rule", rule("Done"));
    engine.start();
    engine.settle();
    assert_eq!((types("w1"), &t.get("Widget", "w0")["status"]["theirs"]), (vec![json!("Done")], &json!(1)));

    // Another controller may take the name over.
    let theirs = json!({"type": "Ready", "status": "False"});
    let conditions = json!([t.get("Widget", "w1")["status"]["conditions"][0], theirs]);
    engine.assert_quiet(|| t.patch_status("Widget", "w1", json!({"conditions": conditions})));
}

#[test]
fn a_step_that_the_other_version_switched_on_loses_all_its_children() {
    let t = with_widgets(Test::new(), 24);
    let rule = |colour, is_on| format!("{}{POLICY}      when: {is_on}\n", coloured(colour));
    let engine = t.engine().rule("rule", rule("red", false)).with_state().start();
    light(&t, &engine);
    engine.reload("rule", rule("green", true));
    while t.names("NetworkPolicy").len() <= 10 {
        light(&t, &engine);
    }
    engine.reload("rule", rule("red", false));
    eventually("the policies to go", || t.names("NetworkPolicy").is_empty());
}
