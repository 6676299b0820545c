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
    assert_eq!(t.list("Lease").len(), 3 + 1, "each has its own, and they share the registry");
    t.wait_for("ConfigMap", "state", |state| state["data"].as_object().unwrap().len() == 1 + 3 * 4);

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

fn put_in_shard(t: &Test, name: &str, shard: &str) {
    t.patch("Widget", name, json!({"metadata": {"labels": {"shard": shard}}}));
}

fn shard<'t>(t: &'t Test, rule: &str, selector: &str) -> Engine<'t> {
    t.engine().rule("widget", rule).args(&["--lease-duration", "2s", "--shard-selector", selector]).start()
}

#[test]
fn a_shard_holds_only_its_own_children_and_finds_those_of_a_parent_that_moves_in() {
    let t = with_widgets(&["a0", "a1", "b0"]);
    ["a0", "a1", "b0"].iter().for_each(|name| put_in_shard(&t, name, &name[..1]));
    let ([a, mut b], children) =
        (["shard=a", "shard=b"].map(|selector| shard(&t, RULE, selector)), cached("ConfigMap", "children"));
    a.wait_metric(&children, 4.0);
    b.restart();
    b.settle();
    assert_eq!(b.metric(&children), Some(2.0));

    // A child that the rule no longer wants has no name to be looked for by, so it must not be forgotten.
    b.proxy.forget();
    t.patch("Widget", "a0", "{metadata: {labels: {shard: b}}, spec: {plain: true}}");
    t.wait_gone("ConfigMap", "a0-extra");
    a.wait_metric(&children, 2.0);
    b.wait_metric(&children, 3.0);
    assert_eq!(work(&b).len(), 1, "{:#?}", work(&b));
    assert!(b.proxy.find("GET", "/configmaps?").is_empty(), "a move costs no list");

    t.patch("ConfigMap", "a0", "data: {size: changed}");
    t.wait_match("ConfigMap", "a0", "data: {size: is 1}");
    a.settle();
    a.proxy.forget();
    put_in_shard(&t, "a0", "a");
    a.wait_metric(&children, 3.0);
    b.wait_metric(&children, 2.0);
    a.settle();
    assert_eq!(work(&a).len(), 0);
}

#[test]
fn of_two_shards_that_overlap_the_later_says_so_and_stands_back_until_the_other_is_gone() {
    let t = with_widgets(&["both", "own"]);
    put_in_shard(&t, "both", "a");
    put_in_shard(&t, "own", "b");
    let mut first = shard(&t, &RULE.replace("nobody", "first"), "shard=a");
    t.wait_match("ConfigMap", "both", "data: {by: first}");
    let second = shard(&t, &RULE.replace("nobody", "second"), "shard in (a,b)");
    t.wait_match("ConfigMap", "own", "data: {by: second}");
    assert_match(&second.wait_log("shards overlap"), t.expand("{parent: $NS/both, keeper: shard=a}"));
    let status = second.rule("widget");
    assert_eq!(status["state"], "degraded");
    assert_has(status["error"].as_str().unwrap(), &["1 of its parents", "`shard=a`"]);

    // The parent that it leaves alone holds up no roll-out.
    second.edit_rule("widget", "edition: first", "edition: second");
    t.wait_match("ConfigMap", "own", "data: {edition: second}");
    eventually("the roll-out to end", || second.rule("widget")["rollout"].is_null());
    widget(&t, "both", json!({"size": 2}));
    t.wait_match("ConfigMap", "both", "data: {size: is 2, by: first}");
    assert!(second.proxy.find("WRITE", "/configmaps/both").is_empty());

    first.kill();
    t.wait_match("ConfigMap", "both", "data: {by: second}");
    eventually("the report to end", || second.rule("widget")["state"] == "running");
    first.proxy.forget();
    first.start();
    first.wait_log("shards overlap");
    assert_eq!(work(&first).len(), 0);
    second.terminate();
    t.wait_match("ConfigMap", "both", "data: {by: first}");
}

#[test]
fn a_shard_whose_roles_lack_the_registry_warns_and_runs() {
    let t = with_widgets(&["a"]);
    let mut engine = t.engine().rule("widget", RULE).args(&["--shard-selector", "!shard"]).build();
    engine.proxy.on("*", "/leases/krule-shards").status(403);
    engine.start();
    t.wait("ConfigMap", "a");
    assert_has(&engine.wait_log("cannot tell whether shards overlap").to_string(), &["krule rbac"]);
}
