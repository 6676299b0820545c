//! The child's shape, its ownership, and what happens when a write is refused.

use super::*;

const OTHER_NAMES: &str = "spec: {dnsNames: [other.example.com]}";

fn owner(parent: &Value) -> Value {
    json!({
        "apiVersion": parent["apiVersion"], "kind": "Certificate", "controller": true, "blockOwnerDeletion": true,
        "name": parent["metadata"]["name"], "uid": parent["metadata"]["uid"],
    })
}

fn spec_for(t: &Test, parent: &Value) -> Value {
    json!({
        "commonName": NAMES[0],
        "dnsNames": NAMES,
        "issuerRef": {"kind": "ClusterIssuer", "name": t.namespace},
        "secretName": "secret0",
        "secretTemplate": {"labels": {"networking.internal.knative.dev/certificate-uid": parent["metadata"]["uid"]}},
    })
}

fn certificate(metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": metadata, "spec": spec})
}

#[test]
fn is_made_from_the_parent_and_kept_in_step() {
    let t = configured();
    let engine = start(&t);
    let mut wanted = parent("a");
    wanted["metadata"]["labels"] = json!({"serving.knative.dev/route": "test-route"});
    wanted["metadata"]["annotations"]["serving.knative.dev/creator"] = json!("someone");
    wanted["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = json!("{}");
    let child = reconciled(&t, wanted);
    let parent = t.wait_condition(PARENT, "a", NO_CONDITION);
    assert_eq!(child["spec"], spec_for(&t, &parent));
    assert_eq!(child["metadata"]["ownerReferences"], json!([owner(&parent)]));
    assert_match(&child["metadata"]["labels"], "serving.knative.dev/route: test-route");
    assert_match(
        &child["metadata"]["annotations"],
        json!({
            CLASS_KEY: CLASS,
            "serving.knative.dev/creator": "someone",
            "kubectl.kubernetes.io/last-applied-configuration": null,
        }),
    );
    wait_event(&t, "a", "Normal", "Created", "Created Cert-Manager Certificate $NS/a");

    engine.assert_quiet(|| t.patch(CHILD, "a", "{metadata: {labels: {theirs: x}}, spec: {duration: 48h}}"));
    t.patch(CHILD, "a", "spec: {dnsNames: [incorrect-dns.example.com]}");
    wait_event(&t, "a", "Normal", "Updated", "Updated Spec for Cert-Manager Certificate $NS/a");
    assert_match(&t.get(CHILD, "a")["spec"], spec_for(&t, &parent));
    t.wait_condition(PARENT, "a", NO_CONDITION);

    t.patch(PARENT, "a", "metadata: {labels: {serving.knative.dev/route: null, added: later}}");
    let edited =
        t.wait_match(CHILD, "a", "metadata: {labels: {serving.knative.dev/route: null, added: later}}");
    assert_match(&edited, "{metadata: {labels: {theirs: x}}, spec: {duration: 48h}}");
    assert_eq!(edited["metadata"]["uid"], child["metadata"]["uid"]);

    t.patch(PARENT, "a", "spec: {dnsNames: []}");
    t.wait_match(CHILD, "a", "spec: {dnsNames: null, commonName: null}");
}

#[test]
fn refused_writes_are_reported_and_retried() {
    let t = configured();
    let engine = start(&t);
    let cause = "injected fault: Forbidden";
    let refusal = engine.proxy.on("WRITE", CHILD_WRITES).status(403);
    t.apply(parent("a"));
    assert_match(&t.wait_condition(PARENT, "a", RECONCILE_FAILED), "status: {observedGeneration: 1}");
    let message = format!("Failed to create Cert-Manager Certificate $NS/a: {cause}");
    wait_event(&t, "a", "Warning", "CreationFailed", &message);
    let message = format!("failed to create Cert-Manager Certificate: {cause}");
    wait_event(&t, "a", "Warning", "InternalError", &message);
    refusal.release();
    t.wait_condition(PARENT, "a", NO_CONDITION);

    issue(&t, "a");
    let refusal = engine.proxy.on("WRITE", CHILD_WRITES).status(403);
    t.patch(PARENT, "a", OTHER_NAMES);
    let failed = t.wait_condition(PARENT, "a", RECONCILE_FAILED);
    assert_match(&failed, "status: {observedGeneration: 2, notAfter: 2099-01-01T00:00:00Z}");
    let message = format!("Failed to update Cert-Manager Certificate $NS/a: {cause}");
    wait_event(&t, "a", "Warning", "UpdateFailed", &message);
    let message = format!("failed to update Cert-Manager Certificate: {cause}");
    wait_event(&t, "a", "Warning", "InternalError", &message);
    refusal.release();
    t.wait_match(CHILD, "a", OTHER_NAMES);
}

#[test]
fn a_status_conflict_is_silent_and_a_refusal_is_not() {
    let t = configured();
    let engine = start(&t);
    let conflict = engine.proxy.on("WRITE", "/conflicting/status").once().status(409);
    reconciled(&t, parent("conflicting"));
    t.wait_condition(PARENT, "conflicting", NO_CONDITION);
    assert_eq!(conflict.hits(), 1);

    engine.proxy.on("WRITE", "/refused/status").once().status(403);
    reconciled(&t, parent("refused"));
    let message = "Failed to update status for Certificate $NS/refused: injected fault: Forbidden";
    wait_event(&t, "refused", "Warning", "UpdateFailed", message);
    engine.settle();
    assert_eq!(reasons(&t, "refused"), ["Created", "UpdateFailed"]);
    assert_eq!(reasons(&t, "conflicting"), ["Created"]);
}

#[test]
fn a_certificate_of_somebody_else_is_left_alone() {
    let t = configured();
    let mut classless = parent("another");
    classless["metadata"]["annotations"] = json!({});
    let another = t.apply(classless);
    let engine = start(&t);
    for (name, owners) in [("unowned", json!(null)), ("owned", json!([owner(&another)]))] {
        let spec = json!({"secretName": "theirs", "issuerRef": {"name": "theirs"}});
        let theirs = t.apply(certificate(json!({"name": name, "ownerReferences": owners}), spec));
        t.apply(parent(name));
        let message = format!("There is an existing CertManagerCertificate \"{name}\" that we do not own.");
        let not_owned = json!({"type": "Ready", "status": "False", "reason": "NotOwned", "message": message});
        t.wait_condition(PARENT, name, not_owned);
        let message = format!(
            "knative Certificate {name} in namespace $NS does not own CertManager Certificate: {name}"
        );
        wait_event(&t, name, "Warning", "InternalError", &message);
        engine.settle();
        assert_eq!(reasons(&t, name), ["InternalError"]);
        assert_eq!(t.get(CHILD, name), theirs);

        t.delete(CHILD, name);
        let parent = t.wait_condition(PARENT, name, NO_CONDITION);
        assert_eq!(t.get(CHILD, name)["spec"], spec_for(&t, &parent));
    }
}

#[test]
fn comes_back_when_deleted_and_goes_with_its_parent() {
    let t = configured();
    t.collect_garbage();
    let engine = start(&t);
    let first = reconciled(&t, parent("a"));
    issue(&t, "a");
    t.delete(CHILD, "a");
    let parent_now = t.wait_condition(PARENT, "a", NO_CONDITION);
    assert_match(&parent_now, "{metadata: {finalizers: null}, status: {notAfter: null}}");
    assert_ne!(t.get(CHILD, "a")["metadata"]["uid"], first["metadata"]["uid"]);

    engine.assert_quiet(|| {
        t.delete(PARENT, "a");
        assert!(!t.exists(PARENT, "a"));
        t.wait_gone(CHILD, "a");
    });
    assert_eq!(engine.logs("failed"), [] as [Value; 0]);

    reconciled(&t, parent("leaving"));
    t.patch(PARENT, "leaving", "metadata: {finalizers: [example.com/hold]}");
    t.delete(PARENT, "leaving");
    engine.assert_quiet(|| t.delete(CHILD, "leaving"));
}

#[test]
fn taking_over_issues_nothing_again() {
    let t = configured();
    let parent = t.apply(parent("a"));
    let annotations = json!({CLASS_KEY: CLASS, "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let metadata = json!({"name": "a", "annotations": annotations, "ownerReferences": [owner(&parent)]});
    let child = t.create_as("controller", certificate(metadata, spec_for(&t, &parent)));
    t.patch_status(CHILD, "a", "conditions: [{type: Ready, status: 'True', observedGeneration: 1}]");
    let status = "
        observedGeneration: 1
        conditions: [{type: Ready, status: 'True', lastTransitionTime: 2020-01-01T00:00:00Z}]";
    let parent = t.patch_status(PARENT, "a", status);

    let mut engine = start(&t);
    let taken = t.wait_match(CHILD, "a", "metadata: {labels: {krule.dev/rule: cert-manager}}");
    assert_match(&taken["metadata"], json!({"uid": child["metadata"]["uid"], "generation": 1}));
    engine.settle();
    engine.proxy.forget();
    engine.restart();
    engine.settle();
    assert!(engine.proxy.writes().is_empty(), "{:?}", engine.proxy.writes());
    assert_eq!(t.get(PARENT, "a"), parent);
    assert_eq!(reasons(&t, "a"), [] as [Value; 0]);
}

#[test]
fn a_long_first_name_gives_way_to_the_domain() {
    let t = configured();
    let _engine = start(&t);
    let named = |name: &str, first: &str, domain: Option<&str>| {
        let mut parent = parent(name);
        parent["spec"]["dnsNames"] = json!([first]);
        if let Some(domain) = domain {
            parent["spec"]["domain"] = json!(domain);
        }
        parent
    };
    let [fits, longest_domain, too_long_domain, long] = [63, 61, 62, 64].map(|bytes| "x".repeat(bytes));
    let child = reconciled(&t, named("fits", &fits, Some("some.domain.test")));
    assert_match(&child["spec"], json!({"commonName": fits, "dnsNames": [fits]}));
    for (name, domain) in [("short", "some.domain.test"), ("longest", &longest_domain)] {
        let (child, short) = (reconciled(&t, named(name, &long, Some(domain))), format!("k.{domain}"));
        assert_match(&child["spec"], json!({"commonName": short, "dnsNames": [short, long]}));
    }

    let no_room = |domain: &str| {
        let bytes = domain.len();
        format!(
            "({domain})(length: {bytes}) too long, prepending short prefix of (k.)(length: 2) will be longer than 64 bytes"
        )
    };
    let other = "y".repeat(64);
    let empty =
        format!("({long}) too long and field spec.Domain on Kcert is empty, cannot attempt to shorten");
    for (name, domain, problem) in [
        ("absent", None, empty),
        ("same", Some(&long), format!("({long}) longer than 63 characters")),
        ("d62", Some(&too_long_domain), no_room(&too_long_domain)),
        ("d63", Some(&fits), no_room(&fits)),
        ("d64", Some(&other), no_room(&other)),
    ] {
        t.apply(named(name, &long, domain.map(String::as_str)));
        let message = format!("error creating cert-manager certificate: CommonName {problem}");
        let refused =
            json!({"type": "Ready", "status": "False", "reason": "CommonName Too Long", "message": message});
        t.wait_condition(PARENT, name, refused);
        wait_event(&t, name, "Warning", "InternalError", &message);
        assert!(!t.exists(CHILD, name));
    }

    let before = t.get(CHILD, "short");
    t.patch(PARENT, "short", "spec: {domain: ''}");
    t.wait_condition(PARENT, "short", "{type: Ready, reason: CommonName Too Long}");
    assert_eq!(t.get(CHILD, "short"), before);
}
