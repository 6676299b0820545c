//! What an edit of a rule leaves behind in the engine.

use super::*;

#[test]
fn a_refused_edit_that_widens_a_selector_lists_once_and_its_objects_go_with_it() {
    let t = Test::new();
    let narrow = format!("{COPY}    parent: {{apiVersion: $GROUP/v1, kind: Widget, selector: {{tier: a}}}}");
    let mut engine = demo(&t, &narrow).build();
    for (name, tier) in [("a", "a"), ("b", "b"), ("c", "b")] {
        widget(&t, name, "{}");
        t.patch("Widget", name, json!({"metadata": {"labels": {"tier": tier}}}));
    }
    engine.start();
    wait_done(&t, "a");
    engine.proxy.forget();

    let wide = format!("{COPY}    checks: {{never: {{require: false}}}}");
    engine.reload("demo", rule("demo", wide));
    // Each refusal names the parents in its way, so a change in those shows that it was judged again.
    t.patch("Widget", "b", "metadata: {labels: {tier: a}}");
    wait_until(
        "a second refusal",
        || engine.rule("demo")["error"].to_string(),
        |error| error.contains("2 parents"),
    );
    assert_eq!(engine.proxy.find("GET", "/widgets?").len(), 1);
    let cached = r#"krule_cached_objects{kind="Widget",role="parents"}"#;
    assert_eq!(engine.metric(cached), Some(3.0));

    engine.reload("demo", rule("demo", narrow));
    engine.wait_metric(cached, 2.0);
}

#[test]
fn a_rule_that_is_removed_and_restored_or_renamed_waits_for_the_pass_under_way() {
    for (name, former_names) in [("demo", "[]"), ("heir", "[demo]")] {
        let t = Test::new();
        let engine = demo(&t, COPY).start();
        let slow = engine.proxy.on("PATCH", "/configmaps/a?").hold();
        widget(&t, "a", "{}");
        slow.wait();
        engine.remove_rule("demo");
        engine.reload("demo", rule(name, format!("{COPY}    formerNames: {former_names}")));
        widget(&t, "b", "{}");
        wait_done(&t, "b");
        assert_eq!(slow.hits(), 1, "{name}");
        slow.release();
        wait_done(&t, "a");
        engine.wait_metric(&format!(r#"krule_parents{{rule="{name}",state="ready"}}"#), 2.0);
    }
}
