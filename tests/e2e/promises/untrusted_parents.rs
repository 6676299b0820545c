//! Promise 10: a parent supplies values, and can choose nothing else.

use std::net::TcpListener;

use super::*;

#[test]
fn missing_null_empty_and_set_fields_are_told_apart() {
    let t = Test::new();
    let spec = r#"
        children:
          alone: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"}, data: {k: "{{parent.spec.x}}"}}}
          inside: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}-text"}, data: {k: "<{{parent.spec.x}}>"}}}
    "#;
    let _engine = demo(&t, spec).start();
    for (name, spec) in [("missing", json!({})), ("null", json!({"x": null}))] {
        widget(&t, name, spec);
        assert_contains(&wait_reason(&t, name, "RenderFailed"), "parent.spec.x");
        assert_eq!(t.get("ConfigMap", name)["data"]["k"], Value::Null);
        assert!(!t.exists("ConfigMap", &format!("{name}-text")));
    }
    for (name, text) in [("empty", ""), ("set", "v")] {
        widget(&t, name, json!({"x": text}));
        wait_done(&t, name);
        assert_eq!(t.get("ConfigMap", name)["data"]["k"], text);
        assert_eq!(t.get("ConfigMap", &format!("{name}-text"))["data"]["k"], format!("<{text}>"));
    }
}

#[test]
fn text_that_looks_like_yaml_or_a_template_arrives_unchanged() {
    let t = Test::new();
    let texts = [
        "yes",
        "null",
        "0123",
        "1e3",
        "{{x}}",
        "a: b\nkind: Secret",
        "$once",
        "~",
        " 😀\t\u{85}\u{2028}\u{7f}\u{feff}\u{ffff}",
    ];
    let data: Value = texts.iter().enumerate().map(|(n, text)| (format!("k{n}"), json!(text))).collect();
    let printed = r#"
      printed:
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: printed},
                   data: {yaml: "{{toYaml (dict 'apiVersion' 'v1' 'kind' 'ConfigMap' 'data' parent.spec.data)}}"}}
    "#;
    let _engine = demo(&t, &format!("{COPY}{printed}")).start();
    t.create(json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"data": data}}));
    wait_done(&t, "a");
    assert_eq!(t.get("ConfigMap", "a")["data"], data);

    // The API server reads YAML with the library that kubectl uses.
    let printed = t.get("ConfigMap", "printed")["data"]["yaml"].as_str().unwrap().to_owned();
    t.upload("ConfigMap", "application/yaml", printed + "metadata: {name: read-back}\n");
    assert_eq!(t.get("ConfigMap", "read-back")["data"], data);
}

#[test]
fn a_parent_cannot_choose_a_childs_kind_owner_marks_or_namespace() {
    let t = Test::new();
    let other = t.make_namespace("$NS-other");
    let spec = r#"
        children:
          merged:
            template: {$merge: "{{parent.spec.extra}}", apiVersion: v1, kind: ConfigMap, metadata: {name: a}}
    "#;
    let engine = demo(&t, spec).namespace(&other).start();
    let extra = "
        apiVersion: apps/v1
        kind: Secret
        data: {k: v}
        metadata:
          name: chosen
          namespace: $NS-other
          labels: {krule.dev/rule: chosen, krule.dev/parent: chosen, plain: kept}
          annotations: {krule.dev/owner: chosen/x/y, krule.dev/hash: chosen}
          ownerReferences: [{apiVersion: v1, kind: Namespace, name: chosen, uid: chosen}]";
    widget(&t, "a", json!({"extra": yaml(extra)}));
    wait_done(&t, "a");
    let child = t.get("ConfigMap", "a");
    assert_match(
        &child,
        "{data: {k: v}, metadata: {labels: {plain: kept}, ownerReferences: [{kind: Widget}]}}",
    );
    assert!(!child.to_string().contains("chosen"), "{child:#}");
    assert!(engine.proxy.find("WRITE", &other).is_empty());
}

#[test]
fn a_parent_reaches_only_the_namespaces_and_hosts_that_were_allowed() {
    let t = Test::new();
    let (listed, unlisted) = (t.make_namespace("$NS-listed"), t.make_namespace("$NS-unlisted"));
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let spec = r#"
        lookups:
          source:
            {apiVersion: v1, kind: ConfigMap, optional: true, namespaces: [$NS-listed],
             namespace: "{{default parent.spec.from parent.metadata.namespace}}", name: "{{default parent.spec.name 'x'}}"}
        calls: {ask: {when: $.parent.spec.url, http: {url: "{{parent.spec.url}}"}}}
        children:
          copy:
            namespaces: [$NS-listed, $NS-unwatched]
            template:
              {apiVersion: v1, kind: ConfigMap, data: "{{lookups.source.data}}",
               metadata: {name: a, namespace: "{{default parent.spec.to parent.metadata.namespace}}"}}
    "#;
    let engine = demo(&t, spec).namespace(&listed).namespace(&unlisted).start();
    for (spec, reason) in [
        (json!({"from": unlisted}), "NamespaceNotAllowed"),
        (json!({"to": unlisted}), "NamespaceNotAllowed"),
        (json!({"to": "$NS-unwatched"}), "Forbidden"),
        (json!({"name": "../secrets/x"}), "RenderFailed"),
        (json!({"url": format!("http://{}/", server.local_addr().unwrap())}), "NotAllowed"),
        (json!({"from": listed, "to": listed}), "Done"),
    ] {
        widget(&t, "a", spec);
        wait_reason(&t, "a", reason);
    }
    assert!(t.exists("ConfigMap", "$NS-listed/a"));
    assert!(server.accept().is_err());
    for target in ["-unlisted/configmaps/", "-unwatched", "secrets"] {
        assert!(engine.proxy.find("*", target).is_empty(), "{target}");
    }
}
