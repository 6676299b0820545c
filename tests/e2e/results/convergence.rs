use super::*;

fn service_rule(on_immutable: &str) -> String {
    format!(
        "children: {{service: {{onImmutable: {on_immutable}, ready: true, template:
            {{apiVersion: v1, kind: Service, metadata: {{name: '{{{{parent.spec.name}}}}'}}, spec: '{{{{parent.spec.service}}}}'}}}}}}"
    )
}

fn service(t: &Test, name: &str, spec: &str) {
    widget(t, json!({"name": name, "service": yaml(spec)}));
}

#[test]
fn a_dropped_service_account_is_gone() {
    let t = Test::new();
    let engine = start(&t, &format!("children: {{web: {{ready: true, template: {DEPLOYMENT}}}}}"));
    widget(&t, "account: privileged");
    t.wait_match("Deployment", "web", "spec: {template: {spec: {serviceAccount: privileged}}}");
    widget(&t, "other: 1");
    t.wait_match(
        "Deployment",
        "web",
        "spec: {template: {spec: {serviceAccountName: null, serviceAccount: null}}}",
    );
    engine.assert_quiet(|| t.patch("Deployment", "web", "metadata: {annotations: {note: x}}"));
}

#[test]
fn a_service_that_is_to_be_headless_no_longer_is_reported_or_recreated() {
    let t = Test::new();
    let engine = start(&t, &service_rule("fail"));
    service(&t, "web", "{clusterIP: None, ports: [{port: 80}]}");
    wait_ready(&t, "status: 'True'");
    service(&t, "web", "ports: [{port: 80}]");
    assert_has(&wait_ready(&t, "reason: Invalid"), "onImmutable: recreate");
    engine.reload("test", rule(&service_rule("recreate")));
    t.wait_for("Service", "web", |service| service["spec"]["clusterIP"] != "None");
    wait_ready(&t, "status: 'True'");
}

#[test]
fn a_recreation_does_not_trip_over_the_port_or_the_quota_that_the_old_object_holds() {
    let t = Test::new();
    let _engine = start(&t, &service_rule("recreate"));
    let balanced = |class: &str, port: u16| {
        format!(
            "{{type: LoadBalancer, loadBalancerClass: example.com/{class}, ports: [{{port: 80, nodePort: {port}}}]}}"
        )
    };
    service(&t, "web", &balanced("a", 30010));
    let first = t.wait("Service", "web")["metadata"]["uid"].clone();
    service(&t, "web", &balanced("b", 30010));
    t.wait_for("Service", "web", |service| service["metadata"]["uid"] != first);

    t.apply("{apiVersion: v1, kind: Service, metadata: {name: other}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30011}]}}");
    let second = t.uid("Service", "web");
    service(&t, "web", &balanced("c", 30011));
    assert_has(&wait_ready(&t, "reason: Invalid"), "already allocated");
    assert_eq!(t.uid("Service", "web"), second);

    t.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {services.loadbalancers: 1}}}");
    t.patch_status(
        "ResourceQuota",
        "full",
        "{hard: {services.loadbalancers: 1}, used: {services.loadbalancers: 1}}",
    );
    let probe = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "probe"}, "spec": yaml(balanced("a", 0))});
    let path = format!("/api/v1/namespaces/{}/services?dryRun=All", t.namespace);
    eventually("the quota to hold", || {
        t.request("POST", &path, "application/json", probe.clone()).status == 403
    });
    service(&t, "web", &balanced("c", 30010));
    eventually("the old one to go", || {
        t.find("Service", "web").is_none_or(|found| found["metadata"]["uid"] != second)
    });
    t.delete("ResourceQuota", "full");
    t.wait_match("Service", "web", "spec: {loadBalancerClass: example.com/c}");
}

#[test]
fn a_renamed_service_takes_its_node_port_along_only_if_it_may_be_recreated_and_is_valid() {
    let t = Test::new();
    let engine = start(&t, &service_rule("fail"));
    let spec = |port: u32| format!("{{type: NodePort, ports: [{{port: {port}, nodePort: 30012}}]}}");
    service(&t, "old", &spec(80));
    wait_ready(&t, "status: 'True'");
    service(&t, "new", &spec(800_000));
    assert_has(&wait_ready(&t, "reason: Invalid"), "onImmutable: recreate");
    engine.reload("test", rule(&service_rule("recreate")));
    t.wait_for("Widget", "a", |parent| {
        !condition(parent, "Ready")["message"].to_string().contains("onImmutable")
    });
    assert_eq!(t.names("Service"), ["old"]);
    service(&t, "new", &spec(80));
    wait_ready(&t, "status: 'True'");
    assert_eq!(t.names("Service"), ["new"]);
}

#[test]
fn a_job_with_a_time_to_live_runs_once_for_each_manifest() {
    let t = Test::new();
    let mut engine = start(
        &t,
        "children: {task: {update: false, template: {apiVersion: batch/v1, kind: Job, metadata: {name: task}, spec: {
            ttlSecondsAfterFinished: 0,
            template: {spec: {restartPolicy: Never, containers: [{name: main, image: '{{parent.spec.image}}'}]}}}}}}",
    );
    widget(&t, "image: one");
    let first = t.wait("Job", "task");
    assert_match(&first, "spec: {ttlSecondsAfterFinished: null}");
    let times = "startTime: '2020-01-01T00:00:00Z', completionTime: '2020-01-01T00:00:00Z'";
    let ends = "[{type: SuccessCriteriaMet, status: 'True'}, {type: Complete, status: 'True'}]";
    t.patch_status("Job", "task", format!("{{{times}, conditions: {ends}}}"));
    wait_ready(&t, "status: 'True'");
    engine.restart();
    engine.settle();
    assert_eq!(t.uid("Job", "task"), first["metadata"]["uid"]);
    widget(&t, "image: two");
    t.wait_match("Job", "task", "spec: {template: {spec: {containers: [{image: two}]}}}");
    wait_ready(&t, "status: 'False'");
}

#[test]
fn a_child_converges_after_its_crd_drops_a_version_that_another_writer_used() {
    let t = Test::new();
    t.define_with("Thing", |spec| {
        let mut old = spec["versions"][0].clone();
        (old["name"], old["storage"]) = (json!("v1alpha1"), json!(false));
        spec["versions"].as_array_mut().unwrap().push(old);
    });
    let _engine = start(
        &t,
        "children: {thing: {template: {apiVersion: $GROUP/v1, kind: Thing, metadata: {name: a}, spec: '{{parent.spec}}'}}}",
    );
    widget(&t, "a: 1");
    wait_ready(&t, "status: 'True'");
    t.apply_as(
        "other",
        "{apiVersion: $GROUP/v1alpha1, kind: Thing, metadata: {name: a, labels: {seen: 'yes'}}}",
    );
    t.define("Thing");
    let path = t.expand("/apis/$GROUP/v1alpha1/namespaces/$NS/things");
    eventually("the version to go", || {
        t.request("GET", &path, "application/json", Value::Null).status == 404
    });
    widget(&t, "a: 2");
    t.wait_match("Thing", "a", "{metadata: {labels: {seen: 'yes'}}, spec: {a: 2}}");
}

#[test]
fn what_another_controller_fills_in_is_left_to_it_and_a_tools_marks_are_not_copied() {
    let t = Test::new();
    let engine = start(
        &t,
        "{labels: '{{parent.metadata.labels}}', annotations: '{{parent.metadata.annotations}}', children: {role: {template: {
            apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS},
            aggregationRule: {clusterRoleSelectors: [{matchLabels: {for: $NS}}]}, rules: []}}}}",
    );
    t.apply(
        "{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a, annotations: {argocd.argoproj.io/tracking-id: x},
          labels: {team: a, applyset.kubernetes.io/part-of: x, kustomize.toolkit.fluxcd.io/namespace: x}}}",
    );
    let role = t.wait("ClusterRole", "$NS");
    assert_match(
        &role["metadata"],
        "{labels: {team: a, applyset.kubernetes.io/part-of: null, kustomize.toolkit.fluxcd.io/namespace: null},
          annotations: {argocd.argoproj.io/tracking-id: null}}",
    );
    wait_ready(&t, "status: 'True'");
    engine.assert_quiet(|| {
        t.patch("ClusterRole", "$NS", "rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]")
    });
}

#[test]
fn a_field_that_the_kind_lacks_is_invalid_unless_the_step_drops_it() {
    let t = Test::new();
    let spec = |choice: &str| {
        format!("children: {{web: {{ready: true, onUnknownField: {choice}, template: {DEPLOYMENT}}}}}")
    };
    let engine = start(&t, &spec("fail"));
    widget(&t, "container: {env: [{name: A}, {name: A}]}");
    assert_has(&wait_ready(&t, "reason: Invalid"), "duplicate");
    widget(&t, "container: {securityContext: {runAsUser: 1, stray: 1}}");
    t.wait_for("Widget", "a", |parent| parent["status"].to_string().contains("stray"));
    wait_ready(&t, "reason: Invalid");
    engine.reload("test", rule(&spec("drop")));
    t.wait_match(
        "Deployment",
        "web",
        "spec: {template: {spec: {containers: [{securityContext: {runAsUser: 1}}]}}}",
    );
    let told = t.wait_event("Widget", "a", "UnknownField")["message"].to_string();
    assert_has(&told, "spec.template.spec.containers[0].securityContext.stray");
}

#[test]
fn a_warning_from_the_server_is_told_once_and_shown_by_diff() {
    let t = Test::new();
    t.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS, labels: {pod-security.kubernetes.io/warn: restricted}}}");
    let engine = start(&t, &format!("children: {{web: {{ready: true, template: {DEPLOYMENT}}}}}"));
    widget(&t, "account: one");
    assert_has(&t.wait_event("Widget", "a", "ServerWarning")["message"].to_string(), "PodSecurity");
    widget(&t, "account: two");
    t.wait_match("Deployment", "web", "spec: {template: {spec: {serviceAccountName: two}}}");
    engine.settle();
    assert_eq!(engine.logs("PodSecurity").len(), 1);
    engine.kill();
    widget(&t, "account: three");
    let shown = t.krule(&["diff", "--rules", engine.rules_directory().to_str().unwrap(), "-n", &t.namespace]);
    assert_has(&(shown.stdout + &shown.stderr), "PodSecurity");
}
