//! The node tainter, beside another writer of the same list.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

const OURS: &str = "example.com/reserved";

fn taints(node: &Value) -> Vec<Value> {
    node["spec"]["taints"].as_array().cloned().unwrap_or_default()
}

#[test]
fn only_its_own_taint_comes_and_goes() {
    let t = Test::private();
    let engine = example(&t, "node-tainter").all_namespaces().least_privilege().start();
    let (given, is_done) = (
        taints(&t.wait_for("Node", "gpu-1", |node| taints(node).iter().any(|taint| taint["key"] == OURS))),
        AtomicBool::new(false),
    );
    let written = std::thread::scope(|scope| {
        // It writes the whole list from what it has read, as the node controller does, and keeps every third of its taints.
        let rival = scope.spawn(|| {
            let mut written = 0;
            while !is_done.load(SeqCst) {
                let node = t.get("Node", "gpu-1");
                let mut list = taints(&node);
                list.retain(|taint| written % 3 == 1 || taint["key"] != format!("rival-{}", written - 1));
                list.push(json!({"key": format!("rival-{written}"), "effect": "NoExecute"}));
                let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": list}});
                let reply = t.request("PATCH", &t.path("Node", "gpu-1"), "application/merge-patch+json", patch);
                written += i32::from(reply.status == 200);
                // A writer that never pauses would starve every other.
                std::thread::sleep(std::time::Duration::from_millis(40));
            }
            written
        });
        let rounds = scope.spawn(|| {
            for team in [None, Some("video"), Some("audio"), None].repeat(4) {
                t.patch("Node", "gpu-1", json!({"metadata": {"labels": {OURS: team}}}));
                let ours = |node: &Value| {
                    taints(node)
                        .into_iter()
                        .filter(|taint| taint["key"] == OURS)
                        .map(|taint| taint["value"].clone())
                };
                t.wait_for("Node", "gpu-1", |node| ours(node).eq(team.map(Value::from)));
            }
        });
        let ended = rounds.join();
        is_done.store(true, SeqCst);
        ended.unwrap();
        rival.join().unwrap()
    });
    engine.settle();
    let kept = (0..written)
        .filter(|number| number % 3 == 0 || *number == written - 1)
        .map(|number| json!(format!("rival-{number}")));
    let expected: Vec<Value> =
        given.iter().map(|taint| taint["key"].clone()).filter(|key| key != OURS).chain(kept).collect();
    assert_eq!(
        taints(&t.get("Node", "gpu-1")).iter().map(|taint| taint["key"].clone()).collect::<Vec<_>>(),
        expected
    );
    assert!(written > 2 && !t.get("Node", "gpu-1")["metadata"].to_string().contains("krule"));
}
