//! `rules/cert-manager.yaml`. The tests write the child's status in cert-manager's place.

mod challenges;
mod child;
mod configuration;
mod recorded;
mod status;

use crate::support::*;

const PARENT: &str = "Certificate.networking.internal.knative.dev";
const CHILD: &str = "Certificate.cert-manager.io";
const CLASS_KEY: &str = "networking.knative.dev/certificate.class";
const CLASS: &str = "cert-manager.certificate.networking.knative.dev";
const NAMES: [&str; 2] = ["correct-dns1.example.com", "correct-dns2.example.com"];
const CHILD_WRITES: &str = "/apis/cert-manager.io/v1/namespaces/";

const NO_CONDITION: &str = "{type: Ready, status: Unknown, reason: NoCertManagerCertCondition,
    message: The ready condition of Cert Manager Certificate does not exist.}";
const RECONCILE_FAILED: &str = "{type: Ready, status: Unknown, reason: ReconcileFailed,
    message: Cert-Manager certificate has not yet been reconciled.}";
const READY: &str = "{type: Ready, status: 'True', reason: null, message: null}";

/// Every engine of this module starts here. It reads its configuration from the test's namespace.
fn start(t: &Test) -> Engine<'_> {
    t.engine()
        .rule_file("rules/cert-manager.yaml")
        .set("cert-manager.namespace=$NS")
        .least_privilege()
        .start()
}

/// A test whose configuration names a self-signed ClusterIssuer, called `$NS`.
fn configured() -> Test {
    let t = Test::new();
    cluster_issuer(&t, "$NS");
    configure(&t, "{issuerRef: 'name: $NS'}");
    t
}

fn cluster_issuer(t: &Test, name: &str) {
    t.apply(format!(
        "{{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {{name: {name}}}, spec: {{selfSigned: {{}}}}}}"
    ));
}

fn configure(t: &Test, data: impl Document) {
    let metadata = json!({"name": "config-certmanager"});
    t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": t.yaml(data)}));
}

fn parent(name: &str) -> Value {
    json!({
        "apiVersion": "networking.internal.knative.dev/v1alpha1",
        "kind": "Certificate",
        "metadata": {"name": name, "annotations": {CLASS_KEY: CLASS}},
        "spec": {"dnsNames": NAMES, "secretName": "secret0"},
    })
}

fn parent_of_type(name: &str, kind: &str) -> Value {
    let mut parent = parent(name);
    parent["metadata"]["labels"] = json!({"networking.knative.dev/certificate-type": kind});
    parent
}

/// Applies a parent, and returns its child once the parent has a status.
#[track_caller]
fn reconciled(t: &Test, parent: Value) -> Value {
    let name = parent["metadata"]["name"].as_str().unwrap();
    t.apply(&parent);
    t.wait_match(PARENT, name, "status: {observedGeneration: 1}");
    t.get(CHILD, name)
}

/// Gives the child a Ready condition for its first generation, and waits for the parent to follow.
#[track_caller]
fn issue(t: &Test, name: &str) -> Value {
    let status = "
        notAfter: 2099-01-01T00:00:00Z
        conditions: [{type: Ready, status: 'True', reason: Ready, message: Up to date, observedGeneration: 1}]";
    t.patch_status(CHILD, name, status);
    t.wait_condition(PARENT, name, READY)
}

#[track_caller]
fn wait_event(t: &Test, name: &str, kind: &str, reason: &str, message: &str) {
    let wanted = t.yaml(json!({"type": kind, "reason": reason, "message": message}));
    let read = || {
        let brief = |e: &Value| json!({"type": e["type"], "reason": e["reason"], "message": e["message"]});
        t.events(PARENT, name).iter().map(brief).collect::<Vec<_>>()
    };
    wait_until(&format!("the event {wanted}"), read, |events| events.contains(&wanted));
}

fn reasons(t: &Test, name: &str) -> Vec<Value> {
    t.events(PARENT, name).iter().map(|event| event["reason"].clone()).collect()
}
