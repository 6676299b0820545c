//! Which parents are handled, and which issuer each gets.

use super::*;

#[track_caller]
fn wait_issuer(t: &Test, name: &str, expected: &str) {
    let expected = t.yaml(expected);
    wait_until(
        "the issuer",
        || t.wait(CHILD, name)["spec"]["issuerRef"].take(),
        |issuer| *issuer == expected,
    );
}

#[test]
fn a_change_reaches_every_parent_of_the_class_and_no_other() {
    let t = configured();
    let engine = start(&t);
    let ignored = [
        ("other", json!({CLASS_KEY: "another.example.com"})),
        ("none", json!({})),
        ("misspelt", json!({"networking.knative.dev/certificate-class": CLASS})),
    ]
    .map(|(name, annotations)| {
        let mut parent = parent(name);
        parent["metadata"]["annotations"] = annotations;
        (name, t.apply(parent))
    });
    for name in ["a", "b", "former"] {
        reconciled(&t, parent(name));
    }
    engine.assert_quiet(|| t.patch(PARENT, "former", "metadata: {annotations: null}"));

    let default = "{kind: ClusterIssuer, name: knative-selfsigned-issuer}";
    for (data, expected) in [
        ("{_example: 'issuerRef: not used'}", default),
        ("{issuerRef: 'name: x'}", "{kind: ClusterIssuer, name: x}"),
        ("{issuerRef: ''}", default),
        (
            "{issuerRef: '{kind: Vault, name: v, group: a.b, more: [1]}'}",
            "{kind: Vault, name: v, group: a.b}",
        ),
        ("{issuerRef: '{kind: null, name: z, group: null}'}", "{kind: ClusterIssuer, name: z}"),
    ] {
        configure(&t, data);
        wait_issuer(&t, "a", expected);
        wait_issuer(&t, "b", expected);
    }
    engine.settle();
    wait_issuer(&t, "former", "{kind: ClusterIssuer, name: $NS}");
    assert_eq!(t.names(CHILD), ["a", "b", "former"]);
    for (name, applied) in ignored {
        assert_eq!(t.get(PARENT, name), applied);
        assert!(t.events(PARENT, name).is_empty());
    }
}

#[test]
fn a_bad_configuration_fails_only_new_certificates() {
    let t = configured();
    let mut engine = start(&t);
    reconciled(&t, parent("old"));
    let before = (issue(&t, "old"), t.get(CHILD, "old"));
    let expect = |problem: &str| {
        let message = format!("ConfigMap $NS/config-certmanager {problem}");
        t.apply(parent("new"));
        let refused =
            json!({"type": "Ready", "status": "False", "reason": "InvalidConfiguration", "message": message});
        t.wait_condition(PARENT, "new", refused);
        wait_event(&t, "old", "Warning", "InvalidConfiguration", &message);
        assert!(!t.exists(CHILD, "new"));
        assert_eq!((t.get(PARENT, "old"), t.get(CHILD, "old")), before);
    };
    for (key, value) in [
        ("issuerRef", "wrong format"),
        ("clusterLocalIssuerRef", "name: [a, b]"),
        ("systemInternalIssuerRef", "name: [unclosed"),
    ] {
        configure(&t, json!({key: value}));
        expect(&format!("is invalid: {key} must be a YAML mapping whose name, kind and group are text"));
    }
    t.delete("ConfigMap", "config-certmanager");
    engine.restart();
    expect("does not exist");

    t.patch_status(CHILD, "old", "conditions: [{type: Ready, status: 'False', reason: Expired}]");
    t.wait_condition(PARENT, "old", "{type: Ready, reason: Expired}");
    configure(&t, "{issuerRef: 'name: $NS'}");
    t.wait_condition(PARENT, "new", NO_CONDITION);
}

#[test]
fn the_type_picks_the_issuer() {
    let t = Test::new();
    configure(
        &t,
        "{issuerRef: 'name: a', clusterLocalIssuerRef: 'name: b', systemInternalIssuerRef: 'name: c'}",
    );
    let _engine = start(&t);
    for (kind, issuer) in [("external-domain", "a"), ("cluster-local-domain", "b"), ("system-internal", "c")]
    {
        assert_eq!(reconciled(&t, parent_of_type(kind, kind))["spec"]["issuerRef"]["name"], issuer);
    }
    for (name, kind) in [("bogus", "bogus"), ("empty", "")] {
        t.apply(parent_of_type(name, kind));
        let message = format!("error creating cert-manager certificate: certificate type {kind} is invalid");
        let refused = json!({"type": "Ready", "status": "False", "reason": "certificate type invalid", "message": message});
        t.wait_condition(PARENT, name, refused);
        assert!(!t.exists(CHILD, name));
    }
}
