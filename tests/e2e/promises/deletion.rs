//! Promise 3: a child is deleted only on proof that it is not wanted, and then it is.

use super::*;

/// A child that garbage collection cannot remove.
const FAR: &str = r#"
    children:
      far: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}", namespace: $NS-other}}}
"#;

fn with_other_namespace<'t>(t: &'t Test, spec: &str) -> Engine<'t> {
    demo(t, spec).namespace(&t.make_namespace("$NS-other")).start()
}

#[test]
fn an_unready_source_a_failed_read_and_a_failed_template_delete_nothing() {
    let t = Test::new();
    let spec = r#"
        lookups: {switch: {apiVersion: v1, kind: Secret, name: "{{parent.spec.switch}}", optional: true}}
        children:
          a:
            ready: "!$.self.data.broken"
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {text: "is {{parent.spec.text}}"}}
          b:
            after: [children.a]
            when: $.lookups.switch
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: b}, data: {text: "{{children.a.data.text}}"}}
          many:
            each: "{{parent.spec.items}}"
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "item-{{item.name}}"}}
    "#;
    let mut engine = demo(&t, spec).start();
    for name in ["one", "two"] {
        t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}));
    }
    let good = "{switch: one, text: x, items: [{name: p}, {name: q}]}";
    widget(&t, "w", good);
    wait_done(&t, "w");
    let uid = t.uid("ConfigMap", "b");

    t.patch("ConfigMap", "a", "data: {broken: 'true'}");
    wait_reason(&t, "w", "Waiting");
    t.patch("ConfigMap", "a", "data: {broken: null}");
    engine.proxy.on("GET", "/secrets/two").status(500);
    t.patch("Widget", "w", "spec: {switch: two}");
    wait_reason(&t, "w", "InternalError");
    for broken in ["{switch: one, text: null}", "{text: x, items: null}", "{items: [{name: p}, {}]}"] {
        t.patch("Widget", "w", json!({"spec": yaml(broken)}));
        wait_reason(&t, "w", "RenderFailed");
    }
    // A start with no child cache is no proof either.
    engine.terminate();
    widget(&t, "w", good);
    let list = engine.proxy.on("GET", "/configmaps?").status(500);
    engine.spawn();
    wait_reason(&t, "w", "InternalError");
    list.release();
    wait_done(&t, "w");
    assert_no_deletes(&engine);
    assert_eq!(t.uid("ConfigMap", "b"), uid);

    widget(&t, "w", "{switch: none, text: x, items: [{name: p}]}");
    wait_done(&t, "w");
    assert_eq!(t.names("ConfigMap"), ["a", "item-p"]);
}

#[test]
fn a_stale_lookup_or_parent_is_no_proof() {
    let t = Test::new();
    let spec = r#"
        lookups: {switch: {apiVersion: v1, kind: ConfigMap, name: switch}}
        vars: {wanted: "{{or lookups.switch.data.on parent.spec.on}}"}
        children: {child: {when: $.vars.wanted, template: {apiVersion: v1, kind: Secret, metadata: {name: a}}}}
    "#;
    let engine = demo(&t, spec).start();
    config_map(&t, "switch", "{}");
    widget(&t, "a", json!({"on": true}));
    wait_done(&t, "a");

    // In the cluster, one of the two switches is on at every moment. In the caches, neither is.
    let late = engine.proxy.on("WATCH", "/configmaps?").hold_events();
    config_map(&t, "switch", json!({"on": "true"}));
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    late.release();
    engine.settle();

    let late = engine.proxy.on("WATCH", "/widgets?").hold_events();
    engine.proxy.forget();
    widget(&t, "a", json!({"on": true}));
    config_map(&t, "switch", "{}");
    engine.proxy.wait("GET", "/widgets/a?");
    late.release();
    wait_done(&t, "a");
    assert!(engine.logs(r#""message":"deleted""#).is_empty());

    widget(&t, "a", "{}");
    t.wait_gone("Secret", "a");
}

#[test]
fn an_immutable_change_is_reported_and_recreates_only_when_allowed_and_valid() {
    let t = Test::new();
    let spec = r#"
        children:
          job:
            onImmutable: fail
            template:
              apiVersion: batch/v1
              kind: Job
              metadata: {name: a}
              spec:
                template:
                  metadata: {annotations: {token: {$once: "{{random 32}}"}}}
                  spec: {restartPolicy: Never, containers: [{name: "{{parent.spec.name}}", image: "{{parent.spec.image}}"}]}
          next: {after: [children.job], template: {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}}
    "#;
    let engine = demo(&t, spec).start();
    widget(&t, "a", "{name: work, image: v1}");
    wait_reason(&t, "a", "Waiting");
    assert!(!t.exists("ConfigMap", "b"));
    let finished = "{startTime: '2026-01-01T00:00:00Z', completionTime: '2026-01-01T00:00:01Z', succeeded: 1,
        conditions: [{type: SuccessCriteriaMet, status: 'True'}, {type: Complete, status: 'True'}]}";
    let job = t.patch_status("Job", "a", finished);
    wait_done(&t, "a");
    let next = t.uid("ConfigMap", "b");

    engine.proxy.forget();
    widget(&t, "a", "{name: work, image: v2}");
    let message = wait_reason(&t, "a", "Invalid");
    assert!(message.contains("spec.template") && message.contains("immutable"), "{message}");
    let tries = wait_until("four tries", || engine.proxy.find("WRITE", "/jobs/"), |tries| tries.len() >= 4);
    assert!((tries[3].at - tries[0].at).as_millis() >= 750, "no back-off: {tries:#?}");

    widget(&t, "a", "{name: Not_A_Name, image: v2}");
    wait_reason(&t, "a", "Invalid");
    engine.edit_rule("demo", r#""fail""#, r#""recreate""#);
    engine.proxy.wait("POST", "/jobs?dryRun");
    engine.settle();
    assert_eq!(t.get("Job", "a")["metadata"]["uid"], job["metadata"]["uid"]);

    widget(&t, "a", "{name: work, image: v2}");
    let template = json!({"metadata": {"annotations": job["spec"]["template"]["metadata"]["annotations"]},
                          "spec": {"containers": [{"image": "v2"}]}});
    t.wait_match("Job", "a", json!({"spec": {"template": template}}));
    assert_eq!(engine.proxy.wait("DELETE", "/jobs/a").body["propagationPolicy"], "Background");
    assert_eq!(t.uid("ConfigMap", "b"), next);
}

#[test]
fn deleting_one_parent_takes_only_its_children_among_similar_names() {
    let t = Test::new();
    let other = t.make_namespace("$NS-other");
    let spec = |name: &str| {
        let secret = |namespace| {
            let metadata =
                json!({"name": format!("{{{{parent.metadata.name}}}}-{name}"), "namespace": namespace});
            json!({"template": {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}})
        };
        let children = json!({"near": secret("$NS"), "far": secret("$NS-other")});
        rule(
            name,
            json!({"parent": {"apiVersion": "v1", "kind": "ConfigMap"}, "status": null, "children": children}),
        )
    };
    let mut engine =
        t.engine().namespace(&other).rule("web", spec("web")).rule("web-2", spec("web-2")).start();
    for name in ["a", "a-web", "a.web"] {
        config_map(&t, name, "{}");
    }
    let secrets = || [t.list("Secret"), t.list_in(&other, "Secret", "")].concat();
    let mut expected = wait_until("12 children", secrets, |all| all.len() == 12);
    assert_quiet_restart(&mut engine);

    t.delete("ConfigMap", "a");
    t.wait_gone("ConfigMap", "a");
    expected.retain(|secret| !["a-web", "a-web-2"].contains(&secret["metadata"]["name"].as_str().unwrap()));
    wait_until("the children of `a` to go", secrets, |left| *left == expected);
}

#[test]
fn children_beyond_garbage_collection_live_and_go_with_the_parent() {
    let t = Test::new();
    t.define_cluster_scoped("Global");
    let more = "
      global: {template: {apiVersion: $GROUP/v1, kind: Global, metadata: {name: a}}}
      kept: {onDelete: orphan, template: {apiVersion: v1, kind: ConfigMap, metadata: {name: kept}}}";
    let mut engine = with_other_namespace(&t, &format!("{FAR}{more}"));
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    for (kind, name) in [("ConfigMap", "$NS-other/a"), ("Global", "a"), ("ConfigMap", "kept")] {
        assert_match(&t.get(kind, name), "metadata: {ownerReferences: null}");
    }
    assert!(engine.proxy.writes_for_parents()[0].is("PATCH", "/widgets/a?"), "the finalizer comes first");

    engine.kill();
    t.delete("Widget", "a");
    engine.start();
    t.wait_gone("Widget", "a");
    assert!(!t.exists("ConfigMap", "$NS-other/a") && !t.exists("Global", "a"));
    assert_match(&t.get("ConfigMap", "kept"), "metadata: {labels: null}");
}

#[test]
fn clean_up_finds_a_child_that_the_cache_never_saw() {
    let t = Test::new();
    let engine = with_other_namespace(&t, FAR);
    engine.proxy.on("WATCH", "/configmaps?").hold_events();
    let create = engine.proxy.on("PATCH", "/configmaps/").once().hold_reply();
    widget(&t, "a", "{}");
    create.wait();
    engine.proxy.on("PATCH", "/configmaps/").status(500);
    t.delete("Widget", "a");
    create.abandon();
    t.wait_gone("Widget", "a");
    assert!(!t.exists("ConfigMap", "$NS-other/a"));
}

#[test]
fn clean_up_needs_no_render_and_says_what_it_waits_for() {
    let t = Test::new();
    let spec = r#"
        lookups: {settings: {apiVersion: v1, kind: ConfigMap, name: settings}}
        children:
          far: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{lookups.settings.data.name}}", namespace: $NS-other}}}
    "#;
    let _engine = with_other_namespace(&t, spec);
    config_map(&t, "settings", "name: far");
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    t.patch("ConfigMap", "$NS-other/far", "metadata: {finalizers: [example.com/slow]}");
    t.delete("ConfigMap", "settings");
    wait_reason(&t, "a", "NotFound");

    t.delete("Widget", "a");
    let message = t.wait_event("Widget", "a", "DeletionHeld")["message"].to_string();
    assert!(message.contains("-other/far") && message.contains("example.com/slow"), "{message}");
    assert!(t.exists("Widget", "a"));
    t.patch("ConfigMap", "$NS-other/far", "metadata: {finalizers: null}");
    t.wait_gone("Widget", "a");
}

#[test]
fn a_parent_that_leaves_the_selector_keeps_its_children_until_it_is_deleted() {
    let t = Test::new();
    let spec = format!("{FAR}    parent: {{apiVersion: $GROUP/v1, kind: Widget, selector: {{by: us}}}}");
    let mut engine = with_other_namespace(&t, &spec);
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a, labels: {by: us}}}");
    wait_done(&t, "a");
    engine.assert_quiet(|| t.patch("Widget", "a", "metadata: {labels: null}"));
    assert_quiet_restart(&mut engine);
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert!(!t.exists("ConfigMap", "$NS-other/a"));
}

#[test]
fn removing_a_rule_deletes_nothing_and_release_frees_its_parents() {
    for is_running in [true, false] {
        let t = Test::new();
        t.define("Gadget");
        let mut engine = with_other_namespace(&t, FAR);
        engine.reload("other", rule("other", "parent: {apiVersion: $GROUP/v1, kind: Gadget}"));
        widget(&t, "a", "{}");
        wait_done(&t, "a");
        if is_running {
            engine.remove_rule("demo");
            engine.wait_log("krule release demo");
        } else {
            engine.terminate();
            std::fs::remove_file(engine.rule_path("demo")).unwrap();
            engine.start();
        }
        engine.assert_quiet(|| t.delete("Widget", "a"));
        assert!(t.exists("Widget", "a"));

        let released = t.krule(&["release", "demo", "-n", "$NS"]);
        assert_eq!(released.code, Some(0), "{released:?}");
        t.wait_gone("Widget", "a");
        assert!(t.exists("ConfigMap", "$NS-other/a"));
    }
}
