//! Promise 9: one slow or broken parent, rule, API or remote host delays no other.

use std::net::TcpListener;

use super::*;

fn for_gadgets(spec: &str) -> Value {
    let mut rule = rule("gadgets", spec);
    rule["spec"]["parent"]["kind"] = json!("Gadget");
    rule
}

#[track_caller]
fn wait_trouble(engine: &Engine, rule: &str, parts: &[&str]) {
    let names_all = |error: &String| parts.iter().all(|part| error.contains(part));
    wait_until("the rule's error", || engine.rule(rule)["error"].to_string(), names_all);
}

#[test]
fn a_stuck_write_a_silent_host_and_a_broken_parent_hold_up_nobody_even_with_one_worker() {
    let t = Test::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let call =
        r#"    calls: {ask: {when: $.parent.spec.url, timeout: 10m, http: {url: "{{parent.spec.url}}"}}}"#;
    let engine =
        demo(&t, &format!("{COPY}{call}")).args(&["--workers", "1", "--allow-calls", "127.0.0.1"]).start();
    widget(&t, "calling", json!({"url": format!("http://{}/", silent.local_addr().unwrap())}));
    let _connection = wait_some("the call", || silent.accept().ok());
    let stuck = engine.proxy.on("PATCH", "/configmaps/stuck").hold();
    widget(&t, "stuck", "{}");
    stuck.wait();
    widget(&t, "broken", "data: {'not a key': v}");
    widget(&t, "healthy", "data: {k: v}");

    wait_done(&t, "healthy");
    wait_reason(&t, "broken", "Invalid");
    for name in ["calling", "stuck"] {
        assert_match(&t.get("Widget", name), "status: null");
    }
    stuck.release();
    wait_done(&t, "stuck");
}

#[test]
fn manifests_that_the_server_answers_with_500_are_reported_and_backed_off() {
    let t = Test::new();
    let spec = r#"
        children:
          service: {template: {apiVersion: v1, kind: Service, metadata: {name: "{{parent.metadata.name}}"}, spec: "{{parent.spec}}"}}
    "#;
    let engine = demo(&t, spec).start();
    for (name, spec, cause) in [
        ("undeclared", "{ports: [{port: 80}], colour: red}", "colour"),
        ("mistyped", "ports: [{port: eighty}]", "port"),
        ("repeated", "ports: [{port: 80}, {port: 80}]", "duplicate"),
    ] {
        widget(&t, name, spec);
        assert_contains(&wait_reason(&t, name, "Invalid"), cause);
    }
    let tries =
        wait_until("four tries", || engine.proxy.find("WRITE", "/services/undeclared"), |all| all.len() >= 4);
    assert!((tries[3].at - tries[0].at).as_millis() >= 750, "no back-off: {tries:#?}");
}

#[test]
fn a_rule_waits_for_its_crds_alone_and_starts_by_itself() {
    let t = Test::new();
    let optional = r#"
      extra:
        when: $.parent.spec.extra
        template: {apiVersion: $GROUP/v1, kind: Extra, metadata: {name: a}}
    "#;
    let engine = demo(&t, &format!("{COPY}{optional}")).rule("gadgets", for_gadgets(COPY)).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    wait_trouble(&engine, "gadgets", &["Gadget", "install its CRD"]);
    widget(&t, "a", "extra: true");
    assert_contains(&wait_reason(&t, "a", "KindNotServed"), "Extra");

    t.define("Gadget");
    t.define("Extra");
    parent(&t, "Gadget", "g", "{}");
    t.wait("ConfigMap", "g");
    wait_done(&t, "a");

    for definition in ["gadgets.$GROUP", "extras.$GROUP"] {
        t.delete("CustomResourceDefinition", definition);
        t.wait_gone("CustomResourceDefinition", definition);
    }
    wait_trouble(&engine, "gadgets", &["Gadget"]);
    wait_reason(&t, "a", "KindNotServed");
    t.define("Gadget");
    t.define("Extra");
    parent(&t, "Gadget", "h", "{}");
    t.wait("ConfigMap", "h");
    t.wait("Extra", "a");
}

#[test]
fn a_missing_permission_is_named_steadily_and_other_rules_run() {
    let t = Test::new();
    t.define("Gadget");
    let roles = r#"
        kind: Role
        rules:
          - {apiGroups: [$GROUP], resources: ["*"], verbs: ["*"]}
          - {apiGroups: [""], resources: [configmaps, events], verbs: ["*"]}
          - {apiGroups: [""], resources: [secrets], verbs: [get, watch, create, patch]}
          - {apiGroups: [""], resources: [services, serviceaccounts], verbs: [get, list]}
    "#;
    let child = |kind| {
        json!({"children": {"x": {"template": {"apiVersion": "v1", "kind": kind, "metadata": {"name": "x"}}}},
                              "parent": {"apiVersion": "$GROUP/v1", "kind": "Gadget"}, "status": null})
    };
    let reads = r#"
        lookups: {account: {apiVersion: v1, kind: ServiceAccount, name: none, optional: true}}
        checks: {absent: {require: "!$.lookups.account"}}
    "#;
    let engine = demo(&t, COPY).rule("gadgets", for_gadgets(reads)).rbac(roles);
    let engine = engine
        .rule("lists", rule("lists", child("Secret")))
        .rule("watches", rule("watches", child("Service")));
    let engine = engine.start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    wait_trouble(&engine, "lists", &["cannot list", "secrets"]);
    wait_trouble(&engine, "watches", &["cannot watch", "services"]);

    parent(&t, "Gadget", "g", "{}");
    let gadget = t.wait_condition("Gadget", "g", "{type: Ready, reason: Forbidden}");
    assert_contains(condition(&gadget, "Ready")["message"].as_str().unwrap(), "cannot watch");
    // Each retry's list succeeds, and that must not pass for a recovery.
    engine.proxy.forget();
    eventually("two retries", || engine.proxy.find("WATCH", "/serviceaccounts?").len() >= 2);
    assert_eq!(t.get("Gadget", "g"), gadget);
}

#[test]
fn a_broken_aggregated_api_does_not_affect_start_up() {
    let t = bare_cluster(&[]);
    t.apply(
        "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.broken.example.com},
          spec: {group: broken.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1,
                 service: {namespace: $NS, name: absent}}}",
    );
    eventually("the API to fail", || {
        t.request("GET", "/apis/broken.example.com/v1", "", Value::Null).status == 503
    });
    let engine = demo(&t, COPY).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    assert!(engine.proxy.find("*", "broken").is_empty());
    assert_match(&engine.rule("demo"), "{state: running, error: null}");
}
