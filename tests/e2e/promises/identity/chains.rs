//! Children that are parents.

use super::*;

/// Each ConfigMap labelled `from` gets these children, labelled `to`.
fn breeder(name: &str, from: &str, to: &str, children: &[&str]) -> Value {
    let child = |step: &&str| {
        let metadata = json!({"name": format!("{{{{parent.metadata.name}}}}-{step}"), "labels": {"kin": to}});
        (
            step.to_string(),
            json!({"template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}}),
        )
    };
    let parent = json!({"apiVersion": "v1", "kind": "ConfigMap", "selector": {"kin": from}});
    rule(
        name,
        json!({"parent": parent, "status": null, "children": Value::from_iter(children.iter().map(child))}),
    )
}

fn seed(t: &Test) {
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: root, labels: {kin: a}}}");
}

fn family(t: &Test) -> usize {
    t.list_in("$NS", "ConfigMap", "krule.dev/rule").len()
}

#[test]
fn a_rule_that_copies_its_parents_labels_ends_with_an_error_that_names_the_loop() {
    let t = Test::new();
    let mut copying = breeder("demo", "a", "a", &["x", "y"]);
    copying["spec"]["labels"] = json!("{{parent.metadata.labels}}");
    for step in ["x", "y"] {
        copying["spec"]["children"][step]["template"]["metadata"]["labels"] = json!({});
    }
    let mut engine = t.engine().rule("demo", copying).start();
    seed(&t);
    assert_contains(&engine.wait_log("is not made").to_string(), "the loop demo/");
    engine.settle();
    assert_eq!(family(&t), 2 + 4 + 8 + 16 + 32 + 64 + 128);
    engine.restart();
    engine.settle();
    assert_eq!(family(&t), 254);
}

#[test]
fn a_loop_through_two_rules_ends_at_a_depth() {
    let t = Test::new();
    let engine = t.engine().rule("one", breeder("one", "a", "b", &["x"]));
    let engine = engine.rule("two", breeder("two", "b", "a", &["y"])).start();
    seed(&t);
    assert_contains(&engine.wait_log("is not made").to_string(), "one/x -> two/y -> one/x");
    engine.settle();
    assert_eq!(family(&t), 8);
}
