//! No parent says Ready falsely, every child converges or says why not, and the offline tools agree with a cluster.

mod convergence;
mod offline;
mod readiness;
mod secrets;
mod status;
mod work;

use crate::support::*;

const READY: &str = r#"{conditions: {Ready: [
    {when: $.error, status: "False", reason: "{{error.reason}}", message: "{{error.message}}"},
    {status: "{{ready}}", reason: Reconciled}]}}"#;

/// The rule `test`, from its `spec`. Unless that says otherwise, its parent is a Widget with a Ready condition.
fn rule(spec: &str) -> Value {
    let mut spec = yaml(spec);
    for (key, default) in [("parent", "{apiVersion: $GROUP/v1, kind: Widget}"), ("status", READY)] {
        spec.as_object_mut().unwrap().entry(key).or_insert_with(|| yaml(default));
    }
    json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": "test"}, "spec": spec})
}

fn start<'t>(t: &'t Test, spec: &str) -> Engine<'t> {
    t.define("Widget");
    t.engine().rule("test", rule(spec)).start()
}

/// Makes the Widget of this name, or replaces its spec.
fn named_widget(t: &Test, name: &str, spec: impl Document) -> Value {
    t.apply(
        json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": name}, "spec": yaml(spec)}),
    )
}

fn widget(t: &Test, spec: impl Document) -> Value {
    named_widget(t, "a", spec)
}

/// Waits until the Ready condition of the Widget `a` has these fields, and returns its message.
#[track_caller]
fn wait_ready(t: &Test, fields: &str) -> String {
    let parent = t.wait_condition("Widget", "a", format!("{{type: Ready, {fields}}}"));
    condition(&parent, "Ready")["message"].as_str().unwrap_or_default().into()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Defines a kind whose `status` has these properties.
fn define_with_status(t: &Test, kind: &str, properties: Value) {
    let schema = json!({"type": "object", "properties": {
        "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "status": {"type": "object", "properties": properties},
    }});
    t.define_with(kind, |spec| spec["versions"][0]["schema"]["openAPIV3Schema"] = schema);
}

/// The schema of a list of `metav1.Condition`.
fn standard_conditions() -> Value {
    yaml(
        "{type: array, items: {type: object, required: [type, status, reason, message, lastTransitionTime], properties: {
            type: {type: string}, status: {type: string}, message: {type: string}, lastTransitionTime: {type: string},
            reason: {type: string, minLength: 1, pattern: '^[A-Za-z][A-Za-z0-9_,:]*$'}}}}",
    )
}

const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {
    selector: {matchLabels: {app: web}},
    template: {metadata: {labels: {app: web}}, spec: {
        serviceAccountName: '{{parent.spec.account}}',
        containers: [{$merge: '{{parent.spec.container}}', name: main, image: example.com/web}]}}}}";
