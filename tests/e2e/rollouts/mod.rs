//! Staged roll-outs, Rule objects and `krule status`.

mod argocd;
mod going_back;
mod objects;
mod pacing;
mod replicas;
mod routes;
mod state;
mod workloads;

use std::collections::BTreeMap;

use crate::support::*;

/// Each Widget gets a Lamp, which is healthy unless its colour is `broken`. The tests play the Lamps' controller.
const RULE: &str = "
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: $NS}
spec:
  parent: {apiVersion: $GROUP/v1, kind: Widget}
  events: []
  rollout: {maxBatch: 25%}
  children:
    lamp:
      ready: true
      template:
        apiVersion: $GROUP/v1
        kind: Lamp
        metadata: {name: '{{parent.metadata.name}}'}
        spec: {colour: red, size: '{{parent.spec.size}}'}
";

pub fn coloured(colour: &str) -> String {
    RULE.replace("colour: red", &format!("colour: {colour}"))
}

fn with_widgets(t: Test, count: usize) -> Test {
    t.define("Widget");
    t.define("Lamp");
    (0..count).for_each(|number| widget(&t, &format!("w{number}")));
    t
}

pub fn widget(t: &Test, name: &str) {
    t.apply(
        json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}}),
    );
}

/// An engine with the default state, whose Lamps are all healthy.
fn start(t: &Test) -> Engine<'_> {
    let engine = t.engine().rule("rule", RULE).with_state().start();
    light(t, &engine);
    engine
}

/// Reports on each Lamp that has changed, once the engine has done all that it can.
pub fn light(t: &Test, engine: &Engine) {
    engine.settle();
    report(t);
    engine.settle();
}

fn report(t: &Test) {
    for lamp in t.list("Lamp") {
        let (generation, is_broken) = (&lamp["metadata"]["generation"], lamp["spec"]["colour"] == "broken");
        if lamp["status"]["observedGeneration"] != *generation {
            let condition = json!({"type": if is_broken { "Stalled" } else { "Ready" }, "status": "True", "message": "it has blown"});
            let status = json!({"observedGeneration": generation, "conditions": [condition]});
            t.patch_status("Lamp", lamp["metadata"]["name"].as_str().unwrap(), status);
        }
    }
}

pub fn lamps(t: &Test, colour: &str) -> Vec<String> {
    let found = t.list("Lamp").into_iter().filter(|lamp| lamp["spec"]["colour"] == colour);
    found.map(|lamp| lamp["metadata"]["name"].as_str().unwrap().into()).collect()
}

/// Plays the Lamps' controller until so many have this colour and no roll-out is under way.
#[track_caller]
pub fn finish(t: &Test, colour: &str, count: usize) {
    eventually("the roll-out to end", || {
        report(t);
        lamps(t, colour).len() == count && status(t).1["state"] == "Running"
    });
}

/// Returns the exit code of `krule status`, and its first entry for the test's rule.
fn status(t: &Test) -> (Option<i32>, Value) {
    let ended = t.krule(&["status", "$NS", "-o", "json"]);
    (ended.code, serde_json::from_str::<Value>(&ended.stdout).unwrap_or_default()["rules"][0].clone())
}

#[track_caller]
pub fn wait_state(t: &Test, state: &str) -> Value {
    wait_until(&format!("the rule to be {state}"), || status(t).1, |rule| rule["state"] == state)
}

/// Waits for a halt, and then for all else that the engine will do.
#[track_caller]
pub fn wait_halt(t: &Test, engine: &Engine) -> Value {
    wait_state(t, "Halted");
    engine.settle();
    wait_state(t, "Halted")
}

/// Counts the engine's writes by the plural of their kind.
fn writes(engine: &Engine) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for write in engine.proxy.writes() {
        let plural = write
            .path
            .split('/')
            .skip_while(|part| *part != "namespaces")
            .nth(2)
            .unwrap_or_default()
            .to_owned();
        *counts.entry(plural).or_default() += 1;
    }
    counts
}
