//! The rules in `examples/`, each on the objects in its own folder.

mod chores;
mod database;
mod gitea;
mod previews;
mod tainter;

use crate::support::*;

/// Applies an example's objects, with the test's namespace for `default`, and describes its engine.
fn example<'t>(t: &'t Test, name: &str) -> EngineBuilder<'t> {
    apply_objects(t, name);
    t.engine().rule_file(format!("examples/{name}/rule.yaml"))
}

fn apply_objects(t: &Test, name: &str) {
    let mut objects = read_yaml(format!("examples/{name}"));
    objects.retain(|object| object["kind"].is_string() && object["apiVersion"] != "krule.dev/v1");
    for mut object in objects {
        if object["metadata"]["namespace"] == "default" {
            object["metadata"]["namespace"] = json!("$NS");
        }
        t.apply(object);
    }
}

#[test]
fn hello_greets() {
    let t = Test::new();
    let _engine = example(&t, "hello").start();
    t.wait_match("ConfigMap", "world-greeting", "data: {text: 'Hello, world!'}");
    t.patch("ConfigMap", "world", "data: {name: again}");
    t.wait_match("ConfigMap", "world-greeting", "data: {text: 'Hello, again!'}");
}

#[test]
fn a_namespace_is_furnished_while_it_has_the_label() {
    let t = Test::new();
    let engine = example(&t, "namespace").all_namespaces().start();
    let original = t.get("Secret", "platform/registry");
    t.wait_match("Secret", "shop/registry", json!({"type": original["type"], "data": original["data"]}));
    t.wait_match("ResourceQuota", "shop/team", "spec: {hard: {requests.cpu: '8', requests.memory: 16Gi}}");
    for (role, group) in [("admin", "leads"), ("edit", "developers"), ("view", "guests")] {
        let binding = json!({"roleRef": {"name": role}, "subjects": [{"name": format!("checkout-{group}")}]});
        t.wait_match("RoleBinding", &format!("shop/team-{role}"), binding);
    }

    t.patch("Secret", "platform/registry", "stringData: {.dockerconfigjson: '{}'}");
    t.wait_for("Secret", "shop/registry", |copy| secret_text(copy, ".dockerconfigjson") == "{}");

    t.patch("Namespace", "shop", "metadata: {labels: {example.com/team: null}}");
    for kind in ["Secret", "ResourceQuota", "RoleBinding"] {
        wait_until(kind, || t.list_in("*", kind, "krule.dev/rule=namespace"), Vec::is_empty);
    }
    assert!(t.exists("Secret", "platform/registry"));
    let mut elsewhere = engine.proxy.writes_for_parents();
    elsewhere.retain(|write| !write.is("*", "/namespaces/shop/") && !write.is("*", "/events"));
    assert!(elsewhere.is_empty(), "{elsewhere:#?}");
}

#[test]
fn a_deployment_is_guarded_and_never_written() {
    let t = Test::new();
    let engine = example(&t, "deployment-guard").start();
    t.wait_match(
        "PodDisruptionBudget",
        "web",
        "spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}",
    );
    let alert = r#"
        expr: kube_deployment_status_replicas_unavailable{namespace="$NS",deployment="web"} > 1
        annotations:
          summary: "{{ $labels.deployment }} is short of pods"
          description: "{{ $value }} pods are unavailable; the limit is 1.""#;
    assert_match(&t.wait("PrometheusRule", "web")["spec"]["groups"][0]["rules"][0], t.yaml(alert));

    let annotate = |limit: Option<&str>| {
        t.patch(
            "Deployment",
            "web",
            json!({"metadata": {"annotations": {"example.com/max-unavailable": limit}}}),
        )
    };
    annotate(Some("2"));
    t.wait_match("PodDisruptionBudget", "web", "spec: {maxUnavailable: 2}");
    annotate(Some("some"));
    t.wait_event("Deployment", "web", "InvalidAnnotation");
    assert_match(&t.get("PodDisruptionBudget", "web"), "spec: {maxUnavailable: 2}");
    annotate(None);
    t.wait_gone("PodDisruptionBudget", "web");
    t.wait_gone("PrometheusRule", "web");
    assert!(engine.proxy.find("WRITE", "/deployments").is_empty());
}

/// Waits for the App's only Job to be that of this image, and ends it in the Job controller's place.
#[track_caller]
fn end_migration(t: &Test, engine: &Engine, image: &str, succeeds: bool) {
    let container = json!({"image": image, "command": ["shop", "migrate"]});
    let only = json!([{"spec": {"template": {"spec": {"containers": [container]}}}}]);
    let jobs = wait_until("the migration", || Value::from(t.list("Job")), |jobs| is_match(jobs, &only));
    t.wait_condition("App", "shop", "{type: Ready, message: waiting for children.migration}");
    engine.settle();
    assert_ne!(deployed_image(t), image);

    let time = "2020-01-01T00:00:00Z";
    let types = if succeeds { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
    let conditions = types.map(|kind| json!({"type": kind, "status": "True"}));
    let status =
        json!({"startTime": time, "completionTime": succeeds.then_some(time), "conditions": conditions});
    t.patch_status("Job", jobs[0]["metadata"]["name"].as_str().unwrap(), status);
}

fn deployed_image(t: &Test) -> Value {
    t.find("Deployment", "shop").unwrap_or_default()["spec"]["template"]["spec"]["containers"][0]["image"]
        .clone()
}

#[test]
fn an_app_migrates_then_deploys_scales_and_restarts() {
    let t = Test::new();
    let engine = t.engine().rule_file("examples/app/rule.yaml").start();
    apply_objects(&t, "app");
    let [first, broken, second] = ["1.0", "1.1", "1.2"].map(|tag| format!("registry.example.com/shop:{tag}"));
    end_migration(&t, &engine, &first, true);
    let deployment = t.wait_match("Deployment", "shop", "spec: {replicas: 2}");
    t.wait_match("HorizontalPodAutoscaler", "shop", "spec: {minReplicas: 2, maxReplicas: 10}");
    t.patch_status("Deployment", "shop", rolled_out(2));
    t.wait_condition("App", "shop", "{type: Ready, status: 'True'}");

    let scale = t.path("Deployment", "shop") + "/scale";
    let writes = engine.writes_after(|| {
        t.request("PATCH", &scale, "application/merge-patch+json", "spec: {replicas: 7}").ok()
    });
    assert!(!writes.iter().any(|write| write.is("*", "/deployments/")), "{writes:#?}");
    t.patch("ConfigMap", "shop", "data: {LOG_LEVEL: debug}");
    let template = &deployment["spec"]["template"];
    let restarted = t.wait_for("Deployment", "shop", |now| now["spec"]["template"] != *template);
    assert_eq!(restarted["spec"]["replicas"], 7);

    t.patch("App", "shop", json!({"spec": {"image": broken}}));
    end_migration(&t, &engine, &broken, false);
    let failed = t.wait_condition("App", "shop", "{type: Ready, status: 'False', reason: JobFailed}");
    assert_eq!([&failed["status"]["image"], &deployed_image(&t)], [&json!(first); 2]);

    t.patch("App", "shop", json!({"spec": {"image": second}}));
    end_migration(&t, &engine, &second, true);
    t.wait_match("App", "shop", json!({"status": {"image": second}}));
    assert_eq!(t.get("Deployment", "shop")["spec"]["replicas"], 7);

    t.patch("App", "shop", "spec: {maxReplicas: null}");
    t.wait_gone("HorizontalPodAutoscaler", "shop");
    t.wait_match("Deployment", "shop", "spec: {replicas: 2}");
}
