//! Promise 1: no write when nothing differs.

use super::*;

#[test]
fn defaulted_and_normalised_fields_cause_one_create_and_no_more() {
    let t = Test::new();
    t.define("Gadget");
    // Until its schema says that a Gadget has no conditions to wait for, the parent rightly waits, and says so.
    eventually("the schema to be published", || {
        t.request("GET", "/openapi/v3/apis/$GROUP/v1", "", Value::Null).status == 200
    });
    let spec = r#"
        resync: 100ms
        children:
          deployment:
            ready: true
            template:
              apiVersion: apps/v1
              kind: Deployment
              metadata: {name: web}
              spec:
                paused: false
                selector: {matchLabels: {app: web}}
                template:
                  metadata: {labels: {app: web}, annotations: {}}
                  spec:
                    volumes: [{name: scratch, emptyDir: {}}]
                    tolerations: []
                    containers:
                      - name: web
                        image: web
                        args: []
                        env: [{name: EMPTY, value: ""}]
                        ports: [{containerPort: 80}]
                        resources: {requests: {cpu: 1000m}, limits: {cpu: 1}}
          secret:
            template: {apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {text: hello, none: ""}}
          gadget:
            template:
              apiVersion: $GROUP/v1
              kind: Gadget
              metadata: {name: web, labels: {}, annotations: {}, finalizers: []}
              spec: {list: [], map: {}}
    "#;
    let mut engine = demo(&t, spec).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    t.patch_status("Deployment", "web", "observedGeneration: 1");
    let resync = |engine: &Engine| {
        let passes = || engine.rule("demo")["passes"].as_u64().unwrap();
        let before = passes();
        eventually("three more passes", || passes() >= before + 3);
    };
    resync(&engine);
    engine.restart();
    resync(&engine);

    for target in ["/deployments/", "/secrets/", "/gadgets/", "/widgets/"] {
        let writes = engine.proxy.find("WRITE", target);
        assert_eq!(writes.len(), 1, "{writes:#?}");
    }
    assert_match(
        &engine.proxy.find("WRITE", "/secrets/")[0].body,
        "{stringData: null, data: {text: aGVsbG8=}}",
    );
    assert_match(&engine.proxy.find("WRITE", "/gadgets/")[0].body, "metadata: {finalizers: null}");
}

#[test]
fn a_map_renders_to_the_same_bytes_in_every_pass_and_process() {
    let t = Test::new();
    let spec = r#"
        status: null
        children:
          pod:
            template:
              apiVersion: v1
              kind: PodTemplate
              metadata: {name: "{{parent.metadata.name}}"}
              template:
                metadata: {annotations: {checksum: "{{sha256 parent.spec.env}}"}}
                spec:
                  containers:
                    - name: web
                      image: web
                      env: [{$each: "{{parent.spec.env}}", name: "{{item.key}}", value: "{{item.value}}"}]
    "#;
    let mut engine = demo(&t, spec).build();
    let env: Value = (0..20).map(|n| (format!("KEY_{}", n * 7 % 20), json!(n))).collect();
    for process in 1..=4 {
        for n in 0..25 {
            widget(&t, &format!("p{process}-{n}"), json!({"env": env}));
        }
        engine.start();
        eventually("25 more children", || t.list("PodTemplate").len() == process * 25);
        engine.settle();
    }
    // Each process also rendered the earlier parents, and found nothing to change.
    let writes = engine.proxy.find("WRITE", "/podtemplates/");
    assert_eq!(writes.len(), 100);
    assert_eq!(writes[0].body["template"]["spec"]["containers"][0]["env"].as_array().unwrap().len(), 20);
    assert!(writes.iter().all(|write| write.body["template"] == writes[0].body["template"]));
}

#[test]
fn status_without_a_subresource_is_refused_until_the_crd_has_one() {
    let t = Test::new();
    t.define_with("Widget", |spec| spec["versions"][0]["subresources"] = json!({}));
    widget(&t, "a", "data: {k: v}");
    let engine = t.engine().rule("demo", rule("demo", COPY)).start();
    engine.wait_log("has no status subresource");
    engine.assert_quiet(|| nudge(&t, "a"));
    assert_eq!(engine.proxy.writes_for_parents().len(), 0);

    t.define("Widget");
    wait_done(&t, "a");
}

#[test]
fn a_status_that_the_server_prunes_is_not_written_again() {
    let t = Test::new();
    t.define_with("Widget", |spec| {
        spec["versions"][0]["schema"]["openAPIV3Schema"] =
            yaml("{type: object, properties: {status: {type: object, properties: {kept: {type: string}}}}}");
    });
    // With the schema at hand, the rule would be refused at load.
    let mut engine = t.engine().rule("demo", rule("demo", "status: {fields: {kept: a, pruned: b}}")).build();
    let _no_schemas = engine.proxy.on("GET", "/openapi/").status(503);
    engine.start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}}");
    t.wait_match("Widget", "a", "status: {kept: a, pruned: null}");
    engine.assert_quiet(|| nudge(&t, "a"));
}

#[test]
fn fields_that_admission_rewrites_cause_no_loop() {
    let t = bare_cluster(&[
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]);
    t.apply(
        r#"
        apiVersion: admissionregistration.k8s.io/v1beta1
        kind: MutatingAdmissionPolicy
        metadata: {name: rewrite}
        spec:
          reinvocationPolicy: Never
          matchConstraints:
            resourceRules:
              - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps, secrets]}
          matchConditions: [{name: ours, expression: "object.metadata.name == 'a'"}]
          mutations:
            - patchType: JSONPatch
              jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/data/k', value: 'bmV3'}]"}
        ---
        apiVersion: admissionregistration.k8s.io/v1beta1
        kind: MutatingAdmissionPolicyBinding
        metadata: {name: rewrite}
        spec: {policyName: rewrite}
        "#,
    );
    eventually("the policy to take effect", || {
        let path = "/api/v1/namespaces/$NS/configmaps?dryRun=All";
        t.request("POST", path, "application/json", "{metadata: {name: a}, data: {k: v}}").body["data"]["k"]
            == "bmV3"
    });
    let spec = r#"
        children:
          plain: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: old}}}
          secret: {template: {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: old}}}
    "#;
    let mut engine = demo(&t, spec).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    t.wait_match("ConfigMap", "a", "data: {k: bmV3}");
    let secret = t.wait_match("Secret", "a", "data: {k: bmV3}");
    engine.assert_quiet(|| nudge(&t, "a"));

    // A Secret's data is kept out of the hash, so a new process must ask once what the server makes of it.
    engine.restart();
    engine.assert_quiet(|| nudge(&t, "a"));
    assert_eq!(engine.proxy.find("WRITE", "/configmaps/").len(), 1);
    assert_eq!(engine.proxy.find("WRITE", "/secrets/").len(), 2);
    assert_eq!(t.get("Secret", "a")["data"], secret["data"]);
    assert!(engine.logs("repaired").is_empty());
}
