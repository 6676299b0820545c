//! A lookup answers differently, or a parent says something else with no edit to it.

use super::*;

/// A claim and a ConfigMap for each word in the ConfigMap `list`.
const LISTED: &str = r#"
    lookups:
      list: {apiVersion: v1, kind: ConfigMap, name: "{{default parent.spec.list 'list'}}", optional: true}
    vars:
      words: "{{#if lookups.list.data.words}}{{lookups.list.data.words}}{{else}}[]{{/if}}"
      disks: "{{fromJson vars.words}}"
    children:
      data:
        when: "!$.parent.spec.bare"
        each: "{{vars.disks}}"
        ready: true
        template:
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata: {name: "{{parent.metadata.name}}-{{item}}"}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
      note:
        each: "{{vars.disks}}"
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}-{{item}}"}}
"#;

fn list(t: &Test, words: &[&str]) {
    config_map(t, "list", json!({"words": json!(words).to_string()}));
}

#[test]
fn an_emptied_list_holds_the_claims_and_says_so_until_it_is_filled_again() {
    let t = Test::new();
    list(&t, &["p", "q"]);
    let mut engine = fleet(&t, LISTED, 3);
    let claims = living(&t, PVC);
    assert_eq!(claims.len(), 6);

    list(&t, &[]);
    let message = wait_reason(&t, "w0", "Held");
    for part in ["w0-p is held, with 1 more", "answered differently", "krule approve demo"] {
        assert_contains(&message, part);
    }
    assert_eq!(t.wait_event("Widget", "w0", "Held")["type"], "Warning");
    engine.wait_metric(r#"krule_held_children{rule="demo"}"#, 6.0);
    engine.settle();
    assert_eq!((living(&t, PVC), living(&t, "ConfigMap").len()), (claims.clone(), 0));

    engine.kill();
    engine.proxy.forget();
    engine.start();
    engine.wait_metric(r#"krule_held_children{rule="demo"}"#, 6.0);
    engine.settle();
    assert!(engine.proxy.writes().iter().all(|write| write.path.contains("/events")));

    list(&t, &["p", "q"]);
    wait_done(&t, "w0");
    engine.wait_metric(r#"krule_held_children{rule="demo"}"#, 0.0);
    assert_eq!((living(&t, PVC), held(&t, PVC)), (claims, 0));
}

#[test]
fn a_list_that_went_while_krule_was_down_holds_them_though_the_parent_was_edited_too() {
    let t = Test::new();
    list(&t, &["p"]);
    let mut engine = fleet(&t, LISTED, 2);
    let claims = living(&t, PVC);
    engine.kill();
    t.delete("ConfigMap", "list");
    widget(&t, "w0", "colour: red");
    engine.start();
    for name in ["w0", "w1"] {
        wait_reason(&t, name, "Held");
    }
    widget(&t, "w1", "colour: red");
    wait_reason(&t, "w1", "Held");
    assert_eq!(living(&t, PVC), claims);
}

#[test]
fn a_parent_still_drops_claims_that_rest_on_a_lookup() {
    let t = Test::new();
    list(&t, &["p"]);
    config_map(&t, "other", json!({"words": r#"["r"]"#}));
    let engine = fleet(&t, LISTED, 2);
    list(&t, &["p", "q"]);
    t.wait(PVC, "w1-q");
    engine.settle();
    widget(&t, "w0", "bare: true");
    widget(&t, "w1", "list: other");
    for name in ["w0", "w1"] {
        wait_done(&t, name);
    }
    engine.settle();
    assert_eq!(living(&t, PVC).into_values().collect::<Vec<_>>(), ["w1-r"]);
}

#[test]
fn a_version_that_is_no_longer_served_is_a_failure_and_not_an_empty_answer() {
    let by_name = "{apiVersion: $GROUP/v1, kind: Pool, name: p, optional: true}";
    let by_list = "{apiVersion: $GROUP/v1, kind: Pool, optional: true}";
    for (lookup, disks) in
        [(by_name, "{{default lookups.pool.spec.disks []}}"), (by_list, "{{range (len lookups.pool)}}")]
    {
        let t = Test::new();
        serve_v1(&t, "Pool", true);
        parent(&t, "Pool", "p", "disks: [p]");
        let children = &LISTED[LISTED.find("    children:").unwrap()..];
        let spec = format!("    lookups: {{pool: {lookup}}}\n    vars: {{disks: \"{disks}\"}}\n{children}");
        let mut engine = fleet(&t, &spec, 3);
        serve_v1(&t, "Pool", false);
        assert_contains(&wait_reason(&t, "w0", "VersionNotServed"), "v2");
        engine.restart();
        engine.settle();
        wait_reason(&t, "w2", "VersionNotServed");
        assert_no_deletes(&engine);
        assert_eq!((living(&t, PVC).len(), living(&t, "ConfigMap").len()), (3, 3));
    }
}

#[test]
fn a_parent_waits_for_a_child_whose_version_is_not_served() {
    let t = Test::new();
    serve_v1(&t, "Gadget", true);
    let far = t.make_namespace("$NS-far");
    let spec = "children: {far: {template: {apiVersion: $GROUP/v1, kind: Gadget, metadata: {name: g, namespace: $NS-far}}}}";
    let mut engine = demo(&t, spec).namespace(&far).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    serve_v1(&t, "Gadget", false);
    engine.restart();
    t.delete("Widget", "a");
    assert_contains(t.wait_event("Widget", "a", "DeletionHeld")["message"].as_str().unwrap(), "v2");
    engine.settle();
    assert!(t.exists("Widget", "a"));

    reload(&engine, &spec.replace("/v1", "/v2"));
    t.wait_gone("Widget", "a");
    assert_eq!(
        t.request("GET", &format!("/apis/$GROUP/v2/namespaces/{far}/gadgets/g"), "", Value::Null).status,
        404
    );
}

#[test]
fn a_field_that_the_parents_crd_starts_to_prune_is_no_edit_of_the_parent() {
    let t = Test::new();
    let mut engine = demo(&t, &CLAIM.replace("!$.parent.spec.bare", "$.parent.spec.disk")).start();
    widget(&t, "a", "disk: true");
    wait_done(&t, "a");
    t.define_with("Widget", |spec| {
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        spec["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": {"spec": {"type": "object"}, "status": status}});
    });
    t.wait_match("Widget", "a", "spec: {disk: null}");
    engine.restart();
    assert_contains(&wait_reason(&t, "a", "Held"), "not known");
    assert_no_deletes(&engine);
}

#[test]
fn a_loop_over_a_call_is_quiet_follows_its_parent_and_takes_no_failed_element_for_gone() {
    for each in ["'{{calls.ask}}'", "'{{concat calls.ask []}}'"] {
        let (t, sink) = (Test::new(), crate::standins::sink::Sink::start());
        let call = "{each: '{{parent.spec.disks}}', partial: true, http: {url: 'URL/{{item}}'}}"
            .replace("URL", &sink.url);
        let spec = with_key(&CLAIM.replace("-data", "-{{item.item}}"), &format!("each: {each}"));
        let spec = with_setting(&spec, &format!("calls: {{ask: {call}}}"));
        let mut engine = demo(&t, &spec).args(&["--allow-calls", "127.0.0.1"]).start();
        widget(&t, "a", "disks: [p, q, r]");
        wait_done(&t, "a");
        assert_quiet_restart(&mut engine);
        widget(&t, "a", "disks: [p, q]");
        t.wait_gone(PVC, "a-r");

        let failing = spec.replace("/{{item}}'", "/{{required (ternary (eq item \"q\") null item) \"no\"}}'");
        edit_while_down(&mut engine, &with_setting(&failing, "maxReloadDeletions: 5"));
        wait_reason(&t, "a", "RenderFailed");
        assert_eq!(living(&t, PVC).len(), 2);
    }
}
