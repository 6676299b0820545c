//! `krule import kro`, and the move from a running kro and back.

mod import;
mod recorded;
mod take_over;

use crate::support::*;

const WEBAPP: &str = include_str!("webapp.yaml");
const KROS_MANAGER: &str = "kro.run/applyset";
const INSTANCE_LABEL: &str = "kro.run/instance-id";

/// Returns the rules that the import prints for this file.
#[track_caller]
fn import(t: &Test, definitions: impl Document) -> String {
    t.write("definitions.yaml", definitions);
    let ended = t.krule(&["import", "kro", "definitions.yaml"]);
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    ended.stdout
}

/// Lists the path of each object that the engine has deleted, in order and once.
fn deleted(engine: &Engine) -> Vec<String> {
    let mut paths: Vec<_> = engine.proxy.find("DELETE", "").into_iter().map(|request| request.path).collect();
    paths.retain(|path| !path.contains("/controllerrevisions/"));
    paths.dedup();
    paths
}
