//! Two rules, two engines or two parents want the same object.

use super::*;

#[test]
fn a_child_of_one_rule_is_not_written_by_another_under_the_same_parent() {
    let t = Test::new();
    let engine = demo(&t, COPY).start();
    widget(&t, "a", "data: {by: demo}");
    wait_done(&t, "a");
    let child = t.get("ConfigMap", "a");
    let rival = COPY.replace("\"{{parent.spec.data}}\"", "{by: rival}") + "    status: null\n";
    engine.reload("rival", rule("rival", rival));
    assert_contains(
        t.wait_event("Widget", "a", "NotOwned")["message"].as_str().unwrap(),
        "rule `demo` made it",
    );
    engine.settle();
    assert_eq!(t.get("ConfigMap", "a"), child);
}

#[test]
fn two_engines_with_different_versions_back_off_and_say_so() {
    let by = |name: &str| COPY.replace("\"{{parent.spec.data}}\"", &format!("{{by: {name}}}"));
    let without = COPY.replace("copy:", "copy:\n        when: false");
    for other in [by("two"), without] {
        let t = Test::new();
        let engines = [demo(&t, &by("one")).start(), demo(&t, &other).start()];
        widget(&t, "a", "{}");
        assert_contains(&wait_reason(&t, "a", "Contested"), "another krule");
        // Each round doubles the pause, so a few more take seconds, in which a fight would make hundreds.
        let fights =
            |engine: &Engine| engine.metric(r#"krule_fights_total{rule="demo"}"#).unwrap_or_default();
        eventually("four slowed rounds", || engines.iter().any(|engine| fights(engine) >= 4.0));
        let writes: usize =
            engines.iter().map(|engine| engine.proxy.find("WRITE", "/configmaps/").len()).sum();
        assert!(writes < 50, "{writes} writes");
    }
}

#[test]
fn parents_that_share_owns_labels_keep_their_children_and_are_told() {
    let t = Test::new();
    let engine = demo(&t, &COPY.replace("copy:", "copy:\n        owns: {app: shared}")).start();
    for name in ["a", "b"] {
        widget(&t, name, "data: {k: v}");
    }
    for name in ["a", "b"] {
        assert_contains(&wait_reason(&t, name, "Contested"), "Give each parent labels of its own");
    }
    engine.settle();
    assert_no_deletes(&engine);

    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    wait_done(&t, "b");
    assert_eq!(t.names("ConfigMap"), ["b"]);
}
