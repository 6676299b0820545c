//! Credentials stop working, and new ones are put in their place.

use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

#[test]
fn a_revoked_token_is_reported_and_its_successor_is_loaded() {
    let t = Test::new();
    t.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: doomed}}");
    t.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: doomed},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin},
          subjects: [{kind: ServiceAccount, name: doomed, namespace: $NS}]}",
    );
    let kubeconfig = write_kubeconfig(&t, json!({"token": t.token("doomed")}), Value::Null);
    let flags = ["--watch-timeout", "1s", "--stuck-after", "2s"];
    let engine = demo(&t, COPY).kubeconfig(kubeconfig).args(&flags).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");

    t.delete("ServiceAccount", "doomed");
    assert_contains(&wait_state(&engine, "waiting"), "credentials");
    assert_eq!(engine.metric(r#"krule_rule_running{rule="demo"}"#), Some(0.0));
    let why = r#"krule_rule_state{rule="demo",state="waiting",kind="Widget",reason="Unauthorized"}"#;
    assert_eq!(engine.metric(why), Some(1.0));
    let health = wait_until("a failing probe", || engine.get("/healthz"), |reply| reply.status == 503);
    assert_contains(health.body.as_str().unwrap(), "credentials");

    let elsewhere = read_yaml(engine.proxy.kubeconfig())[0]["clusters"][0]["cluster"]["server"].take();
    // The token is good for another cluster, as far as the engine can tell.
    write_kubeconfig(&t, json!({"token": admin_token(&t)}), json!({"server": elsewhere}));
    wait_until(
        "a refusal to move",
        || wait_state(&engine, "waiting"),
        |error| error.contains("another server"),
    );

    write_kubeconfig(&t, json!({"token": admin_token(&t)}), Value::Null);
    widget(&t, "b", "{}");
    wait_done(&t, "b");
    wait_state(&engine, "running");
    assert_eq!(engine.get("/healthz").status, 200);
}

#[test]
fn an_exec_plugin_is_asked_again_once_its_certificate_has_expired() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let authority = CertifiedIssuer::self_signed(params, key()).unwrap();
    let trusted = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trusted, authority.pem()).unwrap();
    let t = bare_cluster(&[&format!("--client-ca-file={}", trusted.path().display())]);
    let issue = |seconds| {
        let (mut params, key) = (CertificateParams::default(), key());
        params.distinguished_name.push(DnType::CommonName, "engine");
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        params.not_after = (SystemTime::now() + Duration::from_secs(seconds)).into();
        let certificate = params.signed_by(&key, &authority).unwrap().pem();
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem()});
        t.write("credential", json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
    };
    let engine = demo(&t, COPY).args(&["--watch-timeout", "1s"]);
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [issue(10)], "interactiveMode": "Never"});
    let engine = engine.kubeconfig(write_kubeconfig(&t, json!({"exec": exec}), Value::Null)).start();

    wait_state(&engine, "waiting");
    issue(3600);
    widget(&t, "a", "{}");
    wait_done(&t, "a");
}
