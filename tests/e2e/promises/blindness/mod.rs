//! The engine sees the cluster as it is, or says that it does not.

mod credentials;
mod edits;
mod kubeconfig;
mod restores;
mod watches;

use super::*;

/// Waits until `/rules` has this state for the rule `demo`, and gives its error.
#[track_caller]
fn wait_state(engine: &Engine, state: &str) -> String {
    let rule = wait_until(state, || engine.rule("demo"), |rule| rule["state"] == state);
    rule["error"].as_str().unwrap_or_default().into()
}

/// Writes the administrator's kubeconfig with another user, and with more keys for the cluster.
fn write_kubeconfig(t: &Test, user: Value, cluster: Value) -> std::path::PathBuf {
    let mut kubeconfig = read_yaml(t.kubeconfig()).remove(0);
    kubeconfig["users"][0]["user"] = user;
    let known = kubeconfig["clusters"][0]["cluster"].as_object_mut().unwrap();
    known.extend(cluster.as_object().cloned().unwrap_or_default());
    t.write("kubeconfig", kubeconfig)
}

fn admin_token(t: &Test) -> String {
    read_yaml(t.kubeconfig())[0]["users"][0]["user"]["token"].as_str().unwrap().into()
}
