//! Fields on an object that is not a child.

use super::*;

const WEB: &str = "
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 5
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          nodeSelector: {disk: ssd}
          tolerations: [{key: theirs, operator: Exists}]
          containers:
            - {name: proxy, image: proxy}
            - {name: web, image: 'web:1', env: [{name: THEIRS, value: x}], ports: [{containerPort: 80}]}
";

/// Each Widget's `spec.fields` are set on the object of this kind that is named `web`.
fn patching(kind: &str, keys: &str) -> String {
    format!(
        "
patches:
  it:
    when: $.parent.spec.fields
    target: {{{kind}, name: web}}
    fields: {{$merge: '{{{{parent.spec.fields}}}}'}}
    {keys}
$REPORT"
    )
}

fn on_deployment(keys: &str) -> String {
    patching("apiVersion: apps/v1, kind: Deployment", keys)
}

/// All that a patch could leave behind.
fn state(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let managers = metadata["managedFields"].as_array().unwrap().iter();
    let managers: std::collections::BTreeMap<_, _> = managers
        .map(|entry| {
            (
                format!("{} {} {}", entry["manager"], entry["operation"], entry["subresource"]),
                &entry["fieldsV1"],
            )
        })
        .collect();
    json!([
        object["spec"],
        object["data"],
        metadata["labels"],
        metadata["annotations"],
        metadata["finalizers"],
        managers
    ])
}

#[test]
fn what_was_forced_is_given_back_to_its_owner_and_what_was_added_goes() {
    let t = Test::new();
    let before = t.apply_as("owner", WEB);
    let mut engine = engine(&t, &on_deployment("force: true")).least_privilege().start();
    let pod = "{nodeSelector: {zone: a}, tolerations: [{key: ours, operator: Exists}], containers: [
        {name: web, image: 'web:2', env: [{name: OURS, value: a}], livenessProbe: {httpGet: {port: 80}},
         ports: [{containerPort: 81}], resources: {limits: {cpu: 1000m}}},
        {name: sidecar, image: sidecar}]}";
    let metadata = "{labels: {ours: a}, finalizers: [example.com/ours]}";
    widget(
        &t,
        &format!("fields: {{metadata: {metadata}, spec: {{replicas: 0, template: {{spec: {pod}}}}}}}"),
    );
    wait_status(&t, "ready: true");
    let patched = t.get("Deployment", "web");
    let containers =
        "[{name: proxy}, {image: 'web:2', env: [{name: THEIRS}, {name: OURS}]}, {name: sidecar}]";
    assert_match(&patched["spec"]["template"]["spec"]["containers"], containers);
    assert_match(&patched, "{metadata: {labels: {ours: a}, ownerReferences: null}, spec: {replicas: 0}}");
    engine.kill();
    let writes = engine.proxy.writes().len();
    engine.start();
    engine.assert_quiet(|| t.patch_status("Deployment", "web", "replicas: 1"));
    assert_eq!(engine.proxy.writes().len(), writes);
    t.patch_status("Deployment", "web", "replicas: null");

    widget(&t, "fields: {spec: {replicas: 1}}");
    let fewer = t.wait_match("Deployment", "web", "spec: {replicas: 1}");
    assert_eq!(fewer["spec"]["template"], before["spec"]["template"]);
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert_eq!(state(&t.get("Deployment", "web")), state(&before));
    t.apply_as("owner", WEB.replace("replicas: 5", "replicas: 6"));
}

#[test]
fn a_crash_between_any_two_writes_loses_no_value() {
    for skipped in 0..2 {
        let t = Test::new();
        let before = t.create_as("owner", WEB);
        let mut engine = engine(&t, &on_deployment("force: true")).start();
        widget(&t, "fields: {spec: {replicas: 0, minReadySeconds: 9}}");
        wait_status(&t, "ready: true");
        let fault = engine.proxy.on("WRITE", "/deployments/web").skip(skipped).once().hold_reply();
        widget(&t, "{}");
        fault.wait();
        t.wait_for("Deployment", "web", |web| web["spec"]["replicas"] == 5);
        engine.kill();
        fault.abandon();
        engine.start();
        engine.settle();
        assert_eq!(state(&t.get("Deployment", "web")), state(&before), "after {skipped} writes");
    }
}

#[test]
fn somebody_elses_value_is_a_failure_and_a_missing_field_is_repaired() {
    let t = Test::new();
    let engine = engine(&t, &patching("$MAP", "")).start();
    widget(&t, "fields: {data: {ours: a, same: x}}");
    wait_status(&t, "{waiting: [patches.it], error: null}");
    assert!(!t.exists("ConfigMap", "web"));
    t.create_as(
        "owner",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {same: x, theirs: b}}",
    );
    wait_status(&t, "ready: true");
    t.patch("ConfigMap", "web", "data: {ours: null}");
    t.wait_match("ConfigMap", "web", "data: {ours: a}");

    widget(&t, "fields: {data: {ours: a, same: x, theirs: c}}");
    let status = wait_status(&t, "error: {step: patches.it, verb: update, reason: FieldConflict}");
    assert_contains(status["error"]["message"].as_str().unwrap(), "`owner` has set `data.theirs`");
    widget(&t, "fields: {metadata: {ownerReferences: [{name: a}]}}");
    wait_status(&t, "error: {message: a patch cannot set `ownerReferences`}");
    widget(&t, "{}");
    wait_status(&t, "ready: true");
    assert_eq!(t.get("ConfigMap", "web")["data"], json!({"same": "x", "theirs": "b"}));

    let racing = engine.proxy.on("WRITE", "/configmaps/web").once().hold();
    widget(&t, "fields: {data: {ours: a}}");
    racing.wait();
    t.delete("ConfigMap", "web");
    racing.release();
    wait_status(&t, "{waiting: [patches.it], error: null}");
    assert!(!t.exists("ConfigMap", "web"));
}

#[test]
fn two_parents_share_a_target_and_each_takes_back_only_its_own() {
    let t = Test::new();
    let before = config_map(&t, "metadata: {name: web}, data: {theirs: x}");
    let _engine = engine(&t, &patching("$MAP", "")).start();
    for name in ["a", "b"] {
        let spec = json!({"fields": {"data": {name: name, "both": "x"}}});
        t.apply(
            json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}),
        );
    }
    t.wait_match("ConfigMap", "web", "data: {a: a, b: b, both: x}");
    t.delete("Widget", "a");
    t.wait_match("ConfigMap", "web", "data: {a: null, b: b, both: x}");
    t.delete("Widget", "b");
    t.wait_gone("Widget", "b");
    assert_eq!(state(&t.get("ConfigMap", "web")), state(&before));
}

#[test]
fn a_secret_keeps_the_keys_that_nobody_owns_and_shows_no_former_value() {
    let t = Test::new();
    let before = t.apply(
        "{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {a: first-value, b: other}}",
    );
    let _engine = engine(&t, &patching("apiVersion: v1, kind: Secret", "force: true")).start();
    widget(&t, "fields: {stringData: {a: forced, c: added}}");
    let patched = t.wait_for("Secret", "web", |secret| secret_text(secret, "a") == "forced");
    let shown = patched["metadata"].to_string();
    assert!(
        !shown.contains("first-value") && !shown.contains(before["data"]["a"].as_str().unwrap()),
        "{shown}"
    );
    widget(&t, "{}");
    t.wait_for("Secret", "web", |secret| state(secret) == state(&before));
}

#[test]
fn a_value_outlives_a_change_of_step_and_a_renamed_step_restarts_nothing() {
    const NIGHTS: &str = "
        parent: {apiVersion: apps/v1, kind: Deployment}
        patches:
          night: {when: $.parent.metadata.labels.time == 'night', target: parent, force: true, fields: {spec: {replicas: 0}}}
          dawn: {when: $.parent.metadata.labels.time == 'dawn', target: parent, force: true, fields: {spec: {replicas: 1}}}
        ";
    let t = Test::new();
    t.apply_as("owner", WEB);
    let engine = engine(&t, NIGHTS).start();
    let at = |time: &str, replicas: u32| {
        t.patch("Deployment", "web", json!({"metadata": {"labels": {"time": time}}}));
        engine.settle();
        assert_eq!(t.get("Deployment", "web")["spec"]["replicas"], replicas, "{time}");
    };
    for (time, replicas) in [("night", 0), ("dawn", 1), ("night", 0), ("day", 5), ("night", 0)] {
        at(time, replicas);
    }
    let writes = engine.writes_after(|| engine.edit_rule("test", "  night: {", "  dark: {"));
    assert!(
        writes.iter().all(|write| [json!(0), Value::Null].contains(&write.body["spec"]["replicas"])),
        "{writes:#?}"
    );
    at("day", 5);
    at("dawn", 1);
    engine.reload("test", rule(NIGHTS.split("          dawn:").next().unwrap()));
    t.wait_match("Deployment", "web", "{metadata: {annotations: null}, spec: {replicas: 5}}");
}

#[test]
fn kept_fields_stay_and_need_no_finalizer() {
    let t = Test::new();
    config_map(&t, "metadata: {name: web}");
    let engine = engine(&t, &patching("$MAP", "onDelete: keep")).start();
    widget(&t, "fields: {data: {a: x, b: x}}");
    wait_status(&t, "ready: true");
    widget(&t, "fields: {data: {a: z}}");
    t.wait_match("ConfigMap", "web", "data: {a: z, b: x}");
    assert_match(&t.get("Widget", "a"), "metadata: {finalizers: null}");
    engine.assert_quiet(|| (widget(&t, "{}"), t.delete("Widget", "a")));
}

#[test]
fn an_edit_of_the_rule_that_would_lose_a_drawn_value_is_held() {
    const DRAWING: &str = "
        patches:
          it:
            when: '!$.parent.spec.done'
            target: {apiVersion: v1, kind: Secret, name: web}
            fields: {stringData: {user: admin, token: {$once: '{{random 16}}'}}}
        $REPORT
        ";
    let t = Test::new();
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: web}}");
    let mut engine = engine(&t, DRAWING).least_privilege().start();
    widget(&t, "{}");
    wait_status(&t, "ready: true");
    let token = || t.get("Secret", "web")["data"]["token"].clone();
    let (drawn, dropping) = (token(), rule(&DRAWING.replace("token:", "tokne:")));
    engine.reload("test", &*dropping);
    assert_match(&engine.rule("test"), "current: false");
    engine.restart();
    wait_status(&t, "error: {reason: Held}");
    assert_eq!(token(), drawn);

    engine.reload("test", rule(DRAWING));
    wait_status(&t, "{ready: true, error: null}");
    assert!(token() == drawn && t.list_in("$NS", "Secret", "krule.dev/held").is_empty());
    engine.kill();
    engine.write_rule("test", &*dropping);
    engine.start();
    wait_status(&t, "error: {reason: Held}");
    assert_eq!(t.krule(&["approve", "test", "-n", "$NS", "--kind", "Secret", "--yes"]).code, Some(0));
    t.wait_for("Secret", "web", |secret| {
        secret["data"]["token"].is_null() && secret["data"]["tokne"].is_string()
    });
    widget(&t, "done: true");
    t.wait_match("Secret", "web", "{data: null, metadata: {labels: null, annotations: null}}");
}

#[test]
fn a_parent_chooses_a_namespace_only_from_the_list_and_the_old_target_is_put_back() {
    let t = Test::new();
    let [near, far] = ["$NS-near", "$NS-far"].map(|name| t.make_namespace(name));
    for namespace in [&near, &far, &t.namespace] {
        config_map(&t, &format!("metadata: {{name: web, namespace: {namespace}}}"));
    }
    let spec = "
        patches:
          it:
            namespaces: [$NS-near]
            target: {$MAP, name: web, namespace: '{{parent.spec.namespace}}'}
            fields: {data: {a: x}}
        $REPORT
        ";
    let engine = engine(&t, spec).namespace(&near).namespace(&far).least_privilege().start();
    widget(&t, "namespace: $NS-far");
    wait_status(&t, "error: {reason: NamespaceNotAllowed}");
    widget(&t, "namespace: $NS-near");
    t.wait_match("ConfigMap", "$NS-near/web", "data: {a: x}");
    widget(&t, "namespace: $NS");
    t.wait_match("ConfigMap", "web", "data: {a: x}");
    t.wait_match("ConfigMap", "$NS-near/web", "data: null");
    assert!(engine.proxy.find("WRITE", &far).is_empty());
    let unlisted = t.write("unlisted.yaml", rule(&spec.replace("namespaces: [$NS-near]", "")));
    assert_contains(
        &t.krule(&["check", "--rules", unlisted.to_str().unwrap()]).stderr,
        "could choose this namespace",
    );
}

#[test]
fn diff_and_explain_show_a_patch_and_its_removal_and_write_nothing() {
    let t = Test::new();
    t.apply_as("owner", WEB);
    let mut engine = engine(&t, &on_deployment("force: true")).build();
    widget(
        &t,
        "fields: {spec: {replicas: 2, template: {spec: {containers: [{name: web, image: 'web:2'}]}}}}",
    );
    let path = engine.rule_path("test");
    let shown = |command: &[&str], parts: &[&str]| {
        let before = t.get("Deployment", "web");
        let printed = t.krule(&[command, &["--rules", path.to_str().unwrap(), "-n", "$NS"]].concat());
        parts.iter().for_each(|part| assert_contains(&printed.stdout, part));
        assert_eq!(t.get("Deployment", "web"), before);
    };
    shown(&["diff"], &["patches.it", "RESTARTS PODS", "replicas: 2"]);
    shown(&["explain", "widget/a"], &["patches.it", "updated"]);
    engine.start();
    wait_status(&t, "ready: true");
    engine.kill();
    shown(&["diff"], &["No changes"]);
    widget(&t, "fields: {spec: {replicas: 3}}");
    shown(&["diff"], &["web:1", "replicas: 3"]);
}
