use super::*;

#[test]
fn no_condition_stays_true_for_want_of_a_message_or_of_a_case() {
    let t = Test::new();
    let status = "{conditions: {
        Ready: [{when: $.children.web.status.availableReplicas, status: 'True'},
                {status: 'False', message: '{{children.web.status.availableReplicas}} available'}],
        Sized: [{when: $.parent.spec, status: '{{gt parent.spec.size 0}}'}],
        Available: [{from: \"$.children.web.status.conditions[?@.type == 'Available']\"}]}}";
    let _engine = start(&t, &format!("{{children: {{web: {{template: {DEPLOYMENT}}}}}, status: {status}}}"));
    widget(&t, "size: 1");
    t.wait("Deployment", "web");
    t.patch_status("Deployment", "web", rolled_out(1));
    t.wait_match(
        "Widget",
        "a",
        "status: {conditions: [{status: 'True'}, {status: 'True'}, {status: 'True'}]}",
    );

    t.patch_status("Deployment", "web", "{availableReplicas: 0, conditions: []}");
    assert_has(&wait_ready(&t, "status: 'False'"), "availableReplicas` is missing");
    t.wait_condition("Widget", "a", "{type: Available, status: Unknown, reason: Undecided}");
    widget(&t, "size: big");
    t.wait_condition("Widget", "a", "{type: Sized, status: Unknown, reason: Undecided}");
}

#[test]
fn conditions_fit_a_standard_schema_and_outlast_a_field_that_is_refused() {
    let t = Test::new();
    define_with_status(
        &t,
        "Widget",
        json!({"conditions": standard_conditions(), "size": {"type": "integer", "maximum": 9}}),
    );
    let mut test = rule("checks: {sized: {require: $.parent.spec.size, reason: No.Size At All}}");
    test["spec"]["status"]["fields"] = json!({"size": "{{parent.spec.size}}"});
    let engine = t.engine().rule("test", test).start();
    widget(&t, "{}");
    wait_ready(&t, "status: 'False', reason: NoSizeAtAll");
    widget(&t, "size: 1");
    wait_ready(&t, "status: 'True', message: ''");
    engine.assert_quiet(|| t.patch("Widget", "a", "metadata: {annotations: {note: x}}"));

    widget(&t, "size: 10");
    assert_has(&wait_ready(&t, "status: 'False', reason: Invalid"), "status.size");
    widget(&t, "size: 2");
    t.wait_match("Widget", "a", "status: {size: 2, conditions: [{status: 'True'}]}");
}

#[test]
fn a_peer_that_is_not_local_is_not_told_the_errors() {
    let t = Test::new();
    let engine = start(&t, "checks: {never: {require: false, message: a private matter}}");
    widget(&t, "{}");
    wait_ready(&t, "status: 'False'");
    eventually("the error to show", || engine.get("/rules").body.to_string().contains("a private matter"));
    // Istio passes other pods' requests on from this address.
    let client = reqwest::Client::builder().no_proxy().local_address(std::net::IpAddr::from([127, 0, 0, 6]));
    let client = client.tls_certs_only([]).build().unwrap();
    let url = format!("http://{}/rules", engine.address().trim_start_matches("http://"));
    let text = block_on(async { client.get(url).send().await.unwrap().text().await.unwrap() });
    assert_has(&text, "running");
    assert!(!text.contains("private") && !text.contains(&t.namespace), "{text}");
}
