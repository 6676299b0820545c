//! Preview environments, from a stand-in that lists two pull requests on a page.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::standins::frps::background::{LOOPBACK, serve_linked_json};

#[derive(Default)]
struct Forge {
    open: Vec<u32>,
    /// From this page on, it answers with this status.
    fault: Option<(usize, u16)>,
    requests: usize,
}

fn living(t: &Test) -> Vec<String> {
    let all = t.list_in("*", "Namespace", "krule.dev/rule=previews").into_iter();
    let living = all.filter(|namespace| namespace["metadata"]["deletionTimestamp"].is_null());
    living
        .map(|namespace| namespace["metadata"]["labels"]["example.com/pull-request"].as_str().unwrap().into())
        .collect()
}

#[test]
fn each_open_pull_request_has_a_namespace_and_only_a_whole_list_deletes_one() {
    let (t, forge) = (Test::new(), Arc::new(Mutex::new(Forge { open: vec![2, 1], ..Forge::default() })));
    let served = forge.clone();
    let (_server, port) = serve_linked_json(move |head, _| {
        assert_eq!(head.uri.path(), "/repos/example/shop/pulls");
        let page = head
            .uri
            .query()
            .and_then(|query| query.strip_prefix("page="))
            .map_or(0, |page| page.parse().unwrap());
        let mut forge = served.lock();
        forge.requests += 1;
        if let Some((_, status)) = forge.fault.filter(|(from, _)| page >= *from) {
            return (status, None, json!([]));
        }
        let pulls = forge
            .open
            .iter()
            .skip(page * 2)
            .take(2)
            .map(|id| json!({"id": id, "number": id, "head": {"sha": "a"}}));
        (200, (forge.open.len() > page * 2 + 2).then(|| format!("?page={}", page + 1)), pulls.collect())
    });
    let engine = t.engine().rule_file("examples/previews/rule.yaml").all_namespaces().least_privilege();
    let engine = engine.set(&format!("previews.api=http://{LOOPBACK}:{port}")).set("previews.interval=100ms");
    let engine = engine.args(&["--allow-calls", LOOPBACK]).start();
    t.wait_served("example.com", "Repository");
    apply_objects(&t, "previews");
    let expect = |numbers: &[&str]| _ = wait_until("the namespaces", || living(&t), |found| found == numbers);
    expect(&["1", "2"]);

    // The oldest moves to the second page, and then to the third.
    let first = t.uid("Namespace", "shop-pr-1");
    forge.lock().open = vec![5, 4, 3, 2, 1];
    expect(&["1", "2", "3", "4", "5"]);
    for (fault, reason) in [((0, 503), "Http503"), ((1, 404), "MissingPage")] {
        forge.lock().fault = Some(fault);
        t.wait_condition("Repository", "shop", json!({"type": "Ready", "status": "False", "reason": reason}));
    }
    *forge.lock() = Forge { open: vec![5, 3, 2, 1], ..Forge::default() };
    expect(&["1", "2", "3", "5"]);

    // A rule that knows nothing of pages deletes nothing for a list that has more.
    engine.edit_rule("rule", "allPages: true", "");
    t.wait_event("Repository", "shop", "IncompleteReply");
    let asked = forge.lock().requests;
    eventually("further passes", || forge.lock().requests > asked + 2);
    assert_eq!((living(&t).len(), t.uid("Namespace", "shop-pr-1")), (4, first));
    forge.lock().open = vec![1];
    expect(&["1"]);
}
