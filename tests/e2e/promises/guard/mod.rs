//! Nothing is destroyed that nobody asked to destroy. `docs/safety.md` says how.

mod answers;
mod approve;
mod coincidences;
mod drawn;
mod drift;
mod edits;
mod evidence;
mod forgeries;
mod namespaces;
mod orders;
mod orphans;
mod stacks;
mod tools;
mod worth;

use std::collections::BTreeMap;

use super::*;

/// A claim for each Widget that does not say `bare`.
const CLAIM: &str = r#"
    params: {class: slow}
    children:
      data:
        when: "!$.parent.spec.bare"
        ready: true
        template:
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata: {name: "{{parent.metadata.name}}-data"}
          spec:
            storageClassName: "{{params.class}}"
            accessModes: ["{{default parent.spec.mode 'ReadWriteOnce'}}"]
            resources: {requests: {storage: 1Gi}}
"#;
const PVC: &str = "PersistentVolumeClaim";

/// The spec, with one more key in its step `data`.
fn with_key(spec: &str, key: &str) -> String {
    assert_contains(spec, "      data:\n");
    spec.replace("      data:\n", &format!("      data:\n        {key}\n"))
}

/// The spec, with one more key of its own.
fn with_setting(spec: &str, key: &str) -> String {
    format!("{}\n    {key}\n", spec.trim_end())
}

/// Runs the spec as the rule `demo` until the Widgets `w0`, `w1`… are done.
fn fleet<'t>(t: &'t Test, spec: &str, size: usize) -> Engine<'t> {
    let engine = demo(t, spec).start();
    populate(t, &engine, size);
    engine
}

fn populate(t: &Test, engine: &Engine, size: usize) {
    (0..size).for_each(|number| _ = widget(t, &format!("w{number}"), "{}"));
    (0..size).for_each(|number| wait_done(t, &format!("w{number}")));
    engine.settle();
}

/// The name of each of the rule's children that is not being deleted, by UID.
fn living(t: &Test, kind: &str) -> BTreeMap<String, String> {
    let text = |object: &Value, key: &str| object["metadata"][key].as_str().unwrap().to_owned();
    let children = t.list_in("$NS", kind, "krule.dev/rule").into_iter();
    let living = children.filter(|child| child["metadata"]["deletionTimestamp"].is_null());
    living.map(|child| (text(&child, "uid"), text(&child, "name"))).collect()
}

fn survivors(t: &Test, kind: &str, before: &BTreeMap<String, String>) -> usize {
    living(t, kind).keys().filter(|uid| before.contains_key(*uid)).count()
}

fn held(t: &Test, kind: &str) -> usize {
    t.list_in("$NS", kind, "krule.dev/held=demo").len()
}

/// Puts a version to work that no preflight has seen.
fn edit_while_down(engine: &mut Engine, spec: &str) {
    engine.kill();
    engine.write_rule("demo", rule("demo", spec));
    engine.start();
    engine.settle();
}

#[track_caller]
fn reload(engine: &Engine, spec: &str) {
    engine.reload("demo", rule("demo", spec));
    engine.settle();
    assert_match(&engine.rule("demo"), "{current: true, error: null}");
}

/// Gives the reason.
#[track_caller]
fn refused(engine: &Engine, spec: &str) -> String {
    engine.reload("demo", rule("demo", spec));
    engine.settle();
    let state = engine.rule("demo");
    assert_eq!(state["current"], false, "{state}");
    state["error"].as_str().unwrap().into()
}

#[track_caller]
fn approve_all(t: &Test, kind: &str) {
    let ended = t.krule(&["approve", "demo", "-n", "$NS", "--kind", kind, "--yes"]);
    assert_eq!(ended.code, Some(0), "{ended:?}");
}

/// Defines a kind at `v1` and `v2`, and serves `v1` or not.
fn serve_v1(t: &Test, kind: &str, is_served: bool) {
    t.define_with(kind, |spec| {
        let [mut first, mut second] = [0, 0].map(|at| spec["versions"][at].clone());
        (first["served"], first["storage"], second["name"]) = (json!(is_served), json!(false), json!("v2"));
        spec["versions"] = json!([first, second]);
    });
}
