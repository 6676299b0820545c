//! Upgrades from each release, on objects that its own binary has made.
//!
//! Each test starts with the steps that the release went through. Those run only under `./renew`, which saves what they
//! leave in `recorded/`. Every other run loads that in their place.

mod argo_events;
mod children;
mod guard;
mod patches;
mod recording;
mod rollouts;

use recording::Release;

use crate::support::*;

const FIRST: Release = Release("0.1.0");
const SECOND: Release = Release("0.2.0");
const PVC: &str = "PersistentVolumeClaim";

/// Lists the objects that are not being deleted.
fn living(t: &Test, kind: &str) -> Vec<String> {
    let objects = t.list_in("$NS", kind, "!krule.dev/stored");
    let living = objects.iter().filter(|object| object["metadata"]["deletionTimestamp"].is_null());
    living.map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
}

fn held(t: &Test, kind: &str) -> usize {
    t.list_in("$NS", kind, "krule.dev/held").len()
}

#[track_caller]
fn assert_quiet_restart(engine: &mut Engine) {
    engine.settle();
    engine.terminate();
    engine.proxy.forget();
    engine.start();
    engine.settle();
    assert!(engine.proxy.writes().is_empty(), "{:#?}", engine.proxy.writes());
}
