//! HTTP-01: the chain from issuer to solver Service to Challenge.

use super::*;

/// The Adler-32 of each of `NAMES`.
const SUMS: [&str; 2] = ["1930889501", "1931741470"];

fn acme_issuer(t: &Test, kind: &str, solver: &str) {
    t.apply(format!(
        "
        apiVersion: cert-manager.io/v1
        kind: {kind}
        metadata: {{name: $NS}}
        spec:
          acme: {{server: 'https://acme.example.com', privateKeySecretRef: {{name: key}}, solvers: [{solver}]}}"
    ));
}

fn challenge(t: &Test, name: &str, host: &str) -> Value {
    let url = "https://acme.example.com";
    t.apply(json!({
        "apiVersion": "acme.cert-manager.io/v1", "kind": "Challenge", "metadata": {"name": name},
        "spec": {
            "type": "HTTP-01", "dnsName": host, "token": format!("token-{name}"), "key": "key",
            "url": url, "authorizationURL": url, "solver": {}, "issuerRef": {"name": "$NS"},
        },
    }))
}

fn solver(t: &Test, name: &str, sum: &str, owner: Option<&Value>) {
    let owners = owner.map(|owner| {
        let metadata = &owner["metadata"];
        [json!({"apiVersion": owner["apiVersion"], "kind": "Challenge", "name": metadata["name"], "uid": metadata["uid"]})]
    });
    t.apply(json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": name, "labels": {"acme.cert-manager.io/http-domain": sum}, "ownerReferences": owners},
        "spec": {"clusterIP": "None", "ports": [{"port": 80, "targetPort": 8089}]},
    }));
}

fn entry(host: &str, token: &str, service: &str) -> Value {
    let url = format!("http://{host}/.well-known/acme-challenge/{token}");
    json!({"url": url, "serviceName": service, "serviceNamespace": "$NS", "servicePort": 8089})
}

#[track_caller]
fn wait_entries(t: &Test, name: &str, entries: Value) -> Value {
    t.wait_match(PARENT, name, json!({"status": {"http01Challenges": entries}}))
}

#[test]
fn solvers_are_listed_while_a_certificate_is_issued() {
    let t = configured();
    acme_issuer(&t, "ClusterIssuer", "{http01: {ingress: {}}}");
    let _engine = start(&t);
    let wait_error = |message: &str| wait_event(&t, "a", "Warning", "InternalError", message);
    reconciled(&t, parent("a"));
    t.wait_condition(PARENT, "a", RECONCILE_FAILED);
    wait_error(
        "no challenge solver service for domain correct-dns1.example.com; selector=acme.cert-manager.io/http-domain=1930889501",
    );

    let (first, second) = (challenge(&t, "first", NAMES[0]), challenge(&t, "second", NAMES[1]));
    solver(&t, "z", SUMS[0], Some(&first));
    solver(&t, "b", SUMS[1], Some(&second));
    let both = json!([entry(NAMES[0], "token-first", "z"), entry(NAMES[1], "token-second", "b")]);
    assert_match(condition(&wait_entries(&t, "a", both.clone()), "Ready"), NO_CONDITION);

    // An error keeps the list, and hides any Ready but False.
    solver(&t, "stray", SUMS[1], None);
    wait_error("challenge solver service stray has no owner");
    t.wait_condition(PARENT, "a", RECONCILE_FAILED);
    t.patch_status(CHILD, "a", "conditions: [{type: Ready, status: 'False', reason: DoesNotExist}]");
    t.wait_condition(PARENT, "a", "{type: Ready, status: 'False', reason: DoesNotExist}");
    // The garbage collector cannot tell that an owner of an unserved version is gone, so the Service stays.
    let owners =
        json!([{"apiVersion": "acme.cert-manager.io/v0", "kind": "Challenge", "name": "lost", "uid": "1"}]);
    t.patch("Service", "stray", json!({"metadata": {"ownerReferences": owners}}));
    wait_error("challenge.acme.cert-manager.io \"lost\" not found");
    t.delete("Service", "stray");
    wait_entries(&t, "a", both.clone());

    assert_match(&issue(&t, "a"), "status: {http01Challenges: null}");
    t.patch_status(CHILD, "a", "renewalTime: 2020-01-01T00:00:00Z");
    assert_match(condition(&wait_entries(&t, "a", both), "Ready"), READY);
}

/// No pass fails here once it waits, so no retry can stand in for a wake-up.
#[test]
fn each_link_of_the_chain_wakes_the_parent() {
    let t = configured();
    let engine = start(&t);
    let first = challenge(&t, "first", NAMES[0]);
    solver(&t, "b", SUMS[0], Some(&first));
    let mut one_name = parent("a");
    one_name["spec"]["dnsNames"] = json!(["k.example.com", NAMES[0]]);
    one_name["spec"]["domain"] = json!("example.com");
    reconciled(&t, one_name);
    engine.assert_quiet(|| acme_issuer(&t, "ClusterIssuer", "{dns01: {}}, {http01: {ingress: {}}}"));

    acme_issuer(&t, "ClusterIssuer", "{http01: {ingress: {}}}");
    wait_entries(&t, "a", json!([entry(NAMES[0], "token-first", "b")]));
    engine.settle();
    solver(&t, "c", SUMS[0], Some(&first));
    wait_entries(&t, "a", json!([entry(NAMES[0], "token-first", "b"), entry(NAMES[0], "token-first", "c")]));
    engine.settle();
    t.patch("Challenge", "first", "spec: {token: new}");
    wait_entries(&t, "a", json!([entry(NAMES[0], "new", "b"), entry(NAMES[0], "new", "c")]));
}

#[test]
fn the_issuer_is_read_by_its_kind() {
    let t = Test::new();
    configure(&t, "{issuerRef: 'name: $NS'}");
    let _engine = start(&t);
    let mut one_name = parent("a");
    one_name["spec"]["dnsNames"] = json!([NAMES[0]]);
    reconciled(&t, one_name);
    t.wait_condition(PARENT, "a", RECONCILE_FAILED);
    wait_event(&t, "a", "Warning", "InternalError", "clusterissuer.cert-manager.io \"$NS\" not found");

    configure(&t, "{issuerRef: '{name: $NS, group: example.com}'}");
    t.wait_condition(PARENT, "a", NO_CONDITION);

    configure(&t, "{issuerRef: '{name: $NS, kind: Issuer, group: cert-manager.io}'}");
    wait_event(&t, "a", "Warning", "InternalError", "issuer.cert-manager.io \"$NS\" not found");
    solver(&t, "b", SUMS[0], Some(&challenge(&t, "first", NAMES[0])));
    acme_issuer(&t, "Issuer", "{http01: {ingress: {}}}");
    wait_entries(&t, "a", json!([entry(NAMES[0], "token-first", "b")]));
}
