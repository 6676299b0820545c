//! What is written to a child, who owns it, and how it ends.

use super::*;

#[test]
fn a_web_app_gets_a_deployment_a_service_and_a_status() {
    let t = Test::new();
    let engine = engine(
        &t,
        r#"
        labels: {app.kubernetes.io/instance: "{{parent.metadata.name}}"}
        vars:
          port: "{{default parent.spec.port 8080}}"
          pods: {app: "{{parent.metadata.name}}"}
        children:
          pods:
            template:
              apiVersion: apps/v1
              kind: Deployment
              metadata: {name: "{{parent.metadata.name}}"}
              spec:
                replicas: "{{parent.spec.replicas}}"
                selector: {matchLabels: "{{vars.pods}}"}
                template:
                  metadata: {labels: "{{vars.pods}}"}
                  spec:
                    containers:
                      - name: web
                        image: "{{parent.spec.image}}"
                        ports: [{containerPort: "{{vars.port}}"}]
                        env: [{name: PORT, value: "{{vars.port}}"}]
          service:
            when: $.parent.spec.expose
            template:
              apiVersion: v1
              kind: Service
              metadata: {name: "{{parent.metadata.name}}"}
              spec: {selector: "{{vars.pods}}", ports: [{port: 80, targetPort: "{{vars.port}}"}]}
        status:
          fields: {clusterIP: "{{children.service.spec.clusterIP}}"}
          conditions:
            Ready:
              - {when: $.error, status: "False", reason: "{{error.reason}}", message: "{{error.message}}"}
              - {when: $.ready, status: "True", reason: Available}
              - {status: Unknown, reason: Progressing, message: "waiting for {{join waiting ', '}}"}
        "#,
    )
    .start();
    widget(&t, "{image: web, expose: true}");
    let status = wait_status(&t, "conditions: [{status: Unknown, message: waiting for children.pods}]");
    assert_eq!(status["clusterIP"], t.get("Service", "a")["spec"]["clusterIP"]);
    let pods = t.get("Deployment", "a");
    assert_match(&pods, "metadata: {labels: {app.kubernetes.io/instance: a}}");
    assert_eq!(pods["spec"]["template"]["metadata"]["labels"], json!({"app": "a"}));
    let container = &pods["spec"]["template"]["spec"]["containers"][0];
    assert_match(container, "{ports: [{containerPort: 8080}], env: [{value: '8080'}]}");

    t.patch_status("Deployment", "a", rolled_out(1));
    wait_status(&t, "conditions: [{status: 'True', reason: Available, message: null}]");

    // `replicas` was left out, so it is an autoscaler's to set.
    t.patch("Deployment", "a", "spec: {replicas: 4}");
    widget(&t, "image: web");
    wait_status(&t, "{clusterIP: null, conditions: [{status: Unknown}]}");
    engine.settle();
    assert!(!t.exists("Service", "a"));
    assert_match(&t.get("Deployment", "a"), "spec: {replicas: 4}");

    widget(&t, "{image: web, replicas: -1}");
    let status = wait_status(&t, "conditions: [{status: 'False'}]");
    assert!(status["conditions"][0]["message"].as_str().unwrap().contains("spec.replicas"), "{status}");
}

#[test]
fn labels_annotations_and_the_hash_mark_each_child() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        labels: {shared: rule, contested: rule, size: '{{parent.spec.size}}'}
        annotations: {shared: true, contested: rule}
        hashAnnotation: example.com/hash
        children:
          only:
            template:
              {$MAP, metadata: {name: only, labels: {$merge: '{{parent.spec.labels}}', contested: own}, annotations: {contested: own}},
               data: {a: '{{parent.spec.text}}', b: {$raw: '{{kept}}'}, c: {$once: '{{parent.spec.size}}'}}}
        ",
    )
    .start();
    let parent = widget(&t, r#"{size: 1, text: "<x>\nb: {{y}}", labels: {krule.dev/rule: other}}"#);
    let child = t.wait("ConfigMap", "only");
    assert_eq!(child["data"], json!({"a": "<x>\nb: {{y}}", "b": "{{kept}}", "c": "1"}));
    let labels = "{shared: rule, contested: own, size: '1', krule.dev/rule: test, krule.dev/parent: $NS.a}";
    assert_eq!(child["metadata"]["labels"], t.yaml(labels));
    let annotations = &child["metadata"]["annotations"];
    assert_match(annotations, "{shared: 'true', contested: own, krule.dev/hash: null}");
    let hash = annotations["example.com/hash"].as_str().unwrap();

    let before = "a: '{{parent.spec.text}}', b: {$raw: '{{kept}}'}";
    engine.assert_quiet(|| {
        engine.edit_rule("test", before, "b: {$raw: '{{kept}}'}, a: '{{ parent.spec.text }}'")
    });
    assert_eq!(t.get("Widget", "a"), parent, "a rule without a status has written to its parent");

    widget(&t, "size: 2");
    let child =
        t.wait_match("ConfigMap", "only", "{metadata: {labels: {size: '2'}}, data: {a: null, c: '1'}}");
    assert_ne!(child["metadata"]["annotations"]["example.com/hash"], hash);
}

#[test]
fn a_renamed_child_is_replaced_and_one_dropped_from_the_rule_stays() {
    let t = Test::new();
    let named = "named: {template: {$MAP, metadata: {name: '{{parent.spec.name}}'}}}";
    let dropped = "dropped: {template: {$MAP, metadata: {name: dropped}}}";
    let engine = engine(&t, &format!("children: {{{named}, {dropped}}}")).start();
    widget(&t, "name: old");
    t.wait("ConfigMap", "old");
    widget(&t, "name: new");
    t.wait_gone("ConfigMap", "old");
    engine.assert_quiet(|| engine.reload("test", rule(&format!("children: {{{named}}}"))));
    assert_match(&engine.wait_log("left in place"), "step: dropped");
    assert_eq!(t.names("ConfigMap"), ["dropped", "new"]);
}

#[test]
fn adopt_takes_only_what_has_no_controller() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        children:
          eager:
            each: [free, controlled]
            adopt: true
            template: {$MAP, metadata: {name: '{{item}}'}, data: {ours: x}}
          polite: {template: {$MAP, metadata: {name: polite}, data: {ours: x}}}
        $REPORT
        ",
    )
    .start();
    let free = config_map(&t, "metadata: {name: free}, data: {theirs: x}");
    let polite = config_map(&t, "metadata: {name: polite}");
    let owner = format!("{{$MAP, name: polite, uid: {}, controller: true}}", polite["metadata"]["uid"]);
    let owner = owner.replace("$MAP", "apiVersion: v1, kind: ConfigMap");
    let controlled = config_map(&t, &format!("metadata: {{name: controlled, ownerReferences: [{owner}]}}"));
    widget(&t, "{}");
    wait_status(
        &t,
        "{error: {step: children.eager, verb: create, reason: NotOwned}, waiting: [children.eager, children.polite]}",
    );
    let adopted = t.get("ConfigMap", "free");
    assert_match(
        &adopted,
        "{metadata: {ownerReferences: [{name: a, controller: true}]}, data: {ours: x, theirs: x}}",
    );
    assert_eq!(adopted["metadata"]["uid"], free["metadata"]["uid"]);
    assert_eq!([t.get("ConfigMap", "polite"), t.get("ConfigMap", "controlled")], [polite, controlled]);
}

#[test]
fn owns_goes_by_labels_alone() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        children:
          notes:
            each: [kept, made]
            owns: {widget: '{{parent.metadata.name}}'}
            template: {$MAP, metadata: {name: '{{item}}'}, data: {ours: x}}
        $REPORT
        ",
    )
    .start();
    for (name, owner) in [("kept", "a"), ("surplus", "a"), ("theirs", "b")] {
        config_map(&t, &format!("metadata: {{name: {name}, labels: {{widget: {owner}}}}}"));
    }
    widget(&t, "{}");
    // krule did not make it, so it may hold data.
    wait_status(&t, "error: {reason: Held}");
    assert_eq!(t.krule(&["approve", "test", "-n", "$NS", "--kind", "ConfigMap", "--yes"]).code, Some(0));
    wait_status(&t, "ready: true");
    assert_eq!(t.names("ConfigMap"), ["kept", "made", "theirs"]);
    for name in ["kept", "made"] {
        assert_match(
            &t.get("ConfigMap", name),
            "{metadata: {labels: {widget: a}, ownerReferences: null}, data: {ours: x}}",
        );
    }
    t.delete("ConfigMap", "made");
    t.wait("ConfigMap", "made");
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert_eq!(t.names("ConfigMap"), ["theirs"]);
}

#[test]
fn an_orphan_outlives_its_step_and_its_parent() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "children: {data: {each: '{{parent.spec.names}}', onDelete: orphan, template: {$MAP, metadata: {name: '{{item}}'}}}}",
    )
    .start();
    let released = "metadata: {ownerReferences: null, deletionTimestamp: null, labels: null}";
    widget(&t, "names: [early, late]");
    t.wait("ConfigMap", "early");
    widget(&t, "names: [late]");
    t.wait_match("ConfigMap", "early", released);
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert_match(&t.get("ConfigMap", "late"), released);
}

#[test]
fn a_child_can_fail_be_recreated_be_replaced_or_be_left_at_a_change() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        children:
          strict: {template: {$MAP, metadata: {name: strict}, immutable: true, data: &data {n: '{{parent.spec.n}}'}}}
          recreated: {onImmutable: recreate, template: {$MAP, metadata: {name: recreated}, immutable: true, data: *data}}
          replaced:
            replaceWhen: $.self.data.n != $.parent.spec.n
            template: {$MAP, metadata: {name: replaced}, data: *data}
          left: {update: false, template: {$MAP, metadata: {name: left}, data: *data}}
        $REPORT
        ",
    )
    .start();
    widget(&t, "n: one");
    wait_status(&t, "ready: true");
    let before = t.list("ConfigMap");
    widget(&t, "n: two");
    wait_status(&t, "{error: {step: children.strict, verb: update}, waiting: [children.strict]}");
    for old in before {
        let name = old["metadata"]["name"].as_str().unwrap();
        let new = t.get("ConfigMap", name);
        let is_new = matches!(name, "recreated" | "replaced");
        assert_eq!(new["data"]["n"], if is_new { "two" } else { "one" }, "{name}");
        assert_eq!(new["metadata"]["uid"] != old["metadata"]["uid"], is_new, "{name}");
    }
}

#[test]
fn a_failed_job_is_an_error() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        children:
          job:
            template:
              apiVersion: batch/v1
              kind: Job
              metadata: {name: a}
              spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}
        $REPORT
        ",
    )
    .start();
    widget(&t, "{}");
    wait_status(&t, "{waiting: [children.job], error: null}");
    let failed = |kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded"});
    let conditions = [failed("FailureTarget"), failed("Failed")];
    t.patch_status("Job", "a", json!({"startTime": "2024-01-01T00:00:00Z", "conditions": conditions}));
    wait_status(&t, "error: {step: children.job, reason: JobFailed}");
}

#[test]
fn a_pattern_allows_the_namespaces_that_it_matches_and_no_other() {
    let t = Test::new();
    let [allowed, other] = ["$NS-pr-1", "$NS-prod"].map(|name| t.make_namespace(name));
    let spec = "
        children:
          far: {namespaces: ['*-pr-*'], template: {$MAP, metadata: {name: far, namespace: '{{parent.spec.to}}'}}}
        $REPORT
        ";
    let _engine = engine(&t, spec).all_namespaces().least_privilege().start();
    widget(&t, &format!("to: {allowed}"));
    t.wait("ConfigMap", "$NS-pr-1/far");
    widget(&t, &format!("to: {other}"));
    wait_status(&t, "error: {reason: NamespaceNotAllowed}");
    t.delete("Widget", "a");
    t.wait_gone("ConfigMap", "$NS-pr-1/far");
}
