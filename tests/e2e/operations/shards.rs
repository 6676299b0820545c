//! `--shard-selector`

use super::*;

#[test]
fn three_shards_converge_a_fleet_and_hand_a_parent_over() {
    let t = with_widgets(&[]);
    let shards = [("a", json!("a")), ("b", json!("b")), ("rest", Value::Null)];
    for (shard, label) in &shards {
        for name in (0..4).map(|number| format!("{shard}{number}")) {
            widget(&t, &name, json!({"size": 1}));
            t.patch("Widget", &name, json!({"metadata": {"labels": {"shard": label}}}));
        }
    }
    let rule = rule_with("finalizer: {}\n  status: {fields: {size: '{{parent.spec.size}}'}}");
    let [a, b, rest] = ["shard=a", "shard in (b)", "!shard"].map(|selector| {
        t.engine()
            .rule("widget", &rule)
            .args(&["--leader-elect", "--state", "state", "--shard-selector", selector])
            .start()
    });
    let ready = r#"krule_parents{rule="widget",state="ready"}"#;
    for (engine, (shard, _)) in [&a, &b, &rest].into_iter().zip(&shards) {
        engine.wait_metric(ready, 4.0);
        let children = engine
            .proxy
            .find("PATCH", "/configmaps/")
            .into_iter()
            .filter(|write| !write.path.ends_with("/state"));
        let own = children.map(|write| write.path.contains(&format!("/configmaps/{shard}")));
        assert_eq!(own.collect::<Vec<_>>(), [true; 8]);
    }
    assert_eq!(t.list("Lease").len(), 3);
    t.wait_for("ConfigMap", "state", |state| state["data"].as_object().unwrap().len() == 1 + 3 * 3);

    let children = || ["a0", "a0-extra"].map(|name| t.get("ConfigMap", name));
    let before = children();
    [&a, &b].iter().for_each(|engine| engine.proxy.forget());
    t.patch("Widget", "a0", "metadata: {labels: {shard: b}}");
    a.wait_metric(ready, 3.0);
    b.wait_metric(ready, 5.0);
    assert_eq!(children(), before);
    assert_eq!(work(&a).len() + work(&b).len(), 0);

    // A parent that moves in the middle of a pass must not stay behind in the old shard's cache.
    let status = a.proxy.on("PATCH", "/widgets/a1/status").once().hold();
    t.patch("Widget", "a1", "spec: {size: 2}");
    status.wait();
    t.patch("Widget", "a1", "metadata: {labels: {shard: b}}");
    t.wait_match("Widget", "a1", "status: {size: 2}");
    eventually("the old shard to hear of it", || a.proxy.is_caught_up());
    status.release();
    a.wait_metric(ready, 2.0);

    t.delete("Widget", "a0");
    t.wait_gone("Widget", "a0");
    assert!(a.proxy.find("WRITE", "/widgets/a0").is_empty());
}
