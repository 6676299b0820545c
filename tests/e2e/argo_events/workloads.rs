//! EventSources and Sensors. Their validation is in the rule tests.

use super::*;

const CLIENTS: [(&str, &str); 2] = [("EventSource", WEBHOOK), ("Sensor", LOGGER)];

#[test]
fn both_follow_their_bus_and_keep_their_deployment_while_it_is_unready() {
    let t = Test::new();
    let mut engine = engine(&t).start();
    let parents = CLIENTS.map(|(kind, spec)| put(&t, kind, "a", spec));
    let all = |wait: &dyn Fn(&str)| CLIENTS.iter().for_each(|(kind, _)| wait(kind));
    let deployments = || parents.each_ref().map(|parent| deployment_of(&t, parent));
    all(&|kind| _ = wait_reason(&t, kind, "a", "EventBusNotFound"));

    put(&t, "EventBus", "default", "jetstreamExotic: {url: 'nats://one:4222'}");
    all(&|kind| _ = wait_deployed(&t, kind, "a"));
    let before = deployments();
    put(&t, "EventBus", "default", "kafka: {}");
    all(&|kind| _ = wait_reason(&t, kind, "a", "EventBusNotReady"));
    assert_eq!(deployments(), before);

    put(&t, "EventBus", "default", "kafka: {url: 'two:9092', tls: {caCertSecret: {name: ca, key: crt}}}");
    all(&|kind| _ = wait_deployed(&t, kind, "a"));
    for (after, before) in deployments().iter().zip(&before) {
        assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
        assert_match(
            &embedded(after, "EVENTBUS_CONFIG"),
            t.expand("kafka: {url: 'two:9092', topic: $NS-default}"),
        );
        assert_match(&after["spec"]["template"]["spec"], "volumes: [{name: secret-ca}, {name: tmp}]");
    }
    assert_restart_is_quiet(&mut engine);
}

#[test]
fn the_service_follows_the_spec_even_where_it_cannot_be_changed_in_place() {
    let t = Test::new();
    let _engine = engine(&t).start();
    put(&t, "EventBus", "default", "kafka: {url: 'kafka:9092'}");
    put(&t, "EventSource", "a", WEBHOOK);
    t.wait_match("Service", "a-eventsource-svc", "spec: {ports: [{port: 12000, targetPort: 12000}]}");
    let headless = "{clusterIP: None, ports: [{name: web, port: 80, targetPort: 12000}]}";
    t.patch("EventSource", "a", format!("spec: {{service: {headless}}}"));
    t.wait_match("Service", "a-eventsource-svc", format!("spec: {headless}"));
    t.patch("EventSource", "a", "spec: {service: null}");
    t.wait_gone("Service", "a-eventsource-svc");
}

#[test]
fn a_template_may_name_a_variable_that_the_rule_sets_too() {
    let t = Test::new();
    let _engine = engine(&t).start();
    put(&t, "EventBus", "default", "kafka: {url: 'kafka:9092'}");
    let mut spec = yaml(LOGGER);
    spec["template"] =
        yaml("container: {env: [{name: POD_NAME, value: mine}, {name: TAG, value: $(POD_NAME)}]}");
    put(&t, "Sensor", "a", spec);
    let deployment = deployment_of(&t, &wait_deployed(&t, "Sensor", "a"));
    assert_match(
        &deployment["spec"]["template"]["spec"]["containers"][0]["env"],
        "[{name: POD_NAME, value: null, valueFrom: {}}, {name: TAG}, {name: SENSOR_OBJECT}, {}, {}, {}]",
    );
}

#[test]
fn a_tenant_chooses_no_image_and_is_told_of_each_field_that_has_no_effect() {
    let t = Test::new();
    let _engine = engine(&t).start();
    put(&t, "EventBus", "default", "kafka: {url: 'kafka:9092', future: 1}");
    put(&t, "EventBus", "old", "nats: {native: {future: 1, imagePullSecrets: [{name: a}, {name: a}]}}");
    put(&t, "EventBus", "js", "jetstream: {version: 2.9.16, imagePullSecrets: [{name: a}, {name: a}]}");
    for (kind, spec) in CLIENTS {
        let mut spec = yaml(spec);
        spec["future"] = json!(true);
        spec["template"] = yaml(
            "{imagePullSecrets: [{name: a}, {name: a, namespace: ''}, {name: ''}, {}],
              container: {name: '', image: mine, command: [sh], imagePullPolicy: Never, ports: [{containerPort: 7777}, {containerPort: 7777}]}}",
        );
        put(&t, kind, "a", spec);
        let container = json!({"image": IMAGE, "command": null, "imagePullPolicy": "Always", "ports": [{"name": "metrics"}]});
        assert_match(
            &deployment_of(&t, &wait_deployed(&t, kind, "a"))["spec"]["template"]["spec"],
            json!({"imagePullSecrets": [{"name": "a"}], "containers": [container]}),
        );
        let warning = t.wait_event(kind, "a", "UnknownField");
        let fields = ": spec.future, spec.template.container.command, spec.template.container.image, spec.template.container.ports";
        assert!(
            warning["type"] == "Warning" && warning["message"].as_str().unwrap().ends_with(fields),
            "{warning}"
        );
    }
    for (bus, field) in [("default", "spec.kafka.future"), ("old", "spec.nats.native.future")] {
        assert_contains(t.wait_event("EventBus", bus, "UnknownField")["message"].as_str().unwrap(), field);
    }
    ["old", "js"].iter().for_each(|bus| _ = wait_deployed(&t, "EventBus", bus));
}

#[test]
fn a_repeated_variable_stays_behind_those_that_it_refers_to() {
    let t = Test::new();
    let _engine = engine(&t).start();
    put(&t, "EventBus", "default", "kafka: {url: 'kafka:9092'}");
    let (kind, spec) = CLIENTS[0];
    let mut spec = yaml(spec);
    spec["template"] =
        yaml("container: {env: [{name: A, value: '1'}, {name: B, value: b}, {name: A, value: $(B)}]}");
    put(&t, kind, "a", spec);
    let deployment = deployment_of(&t, &wait_deployed(&t, kind, "a"));
    let env = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
    assert_match(&json!(env[..2]), "[{name: B}, {name: A, value: $(B)}]");
}
