//! A large migration, while clients write to both versions and krule is killed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;

const COUNT: usize = 1000;
/// So many pools have a Deployment. With one each, the test would measure the API server.
const WORKLOADS: usize = 50;
const KILLS: usize = 6;

/// A pool's pods depend on all that the conversion touches, but for the count that the clients edit.
fn with_workload(rule: &str, disk: &str) -> String {
    let (head, _) = rule.split_once("      children:").unwrap();
    let pod = format!(
        "{{metadata: {{labels: {{a: b}}}}, spec: {{containers: [{{name: a, image: 'a:{{{{{disk}}}}}'}}]}}}}"
    );
    let spec = format!("{{selector: {{matchLabels: {{a: b}}}}, template: {pod}}}");
    let template = format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: '{{{{parent.metadata.name}}}}'}}, spec: {spec}}}"
    );
    format!("{head}      rollout: false\n      children: {{app: {{when: $.{disk}, template: {template}}}}}\n")
}

fn by_name(objects: &[Value], read: impl Fn(&Value) -> Value) -> BTreeMap<String, Value> {
    objects.iter().map(|object| (object["metadata"]["name"].as_str().unwrap().into(), read(object))).collect()
}

fn specs(t: &Test, version: &str) -> BTreeMap<String, Value> {
    by_name(t.request("GET", &pools(version), "", Value::Null).ok()["items"].as_array().unwrap(), |pool| {
        pool["spec"].clone()
    })
}

/// Edits its own share of the pools, and gives for each the counts that it may have: the last that was accepted, and any
/// whose write has failed since.
fn write_until(
    t: &Test,
    stop: &AtomicBool,
    (version, field, share): (&str, &str, usize),
) -> BTreeMap<String, Vec<usize>> {
    let (mut random, mut counts) = (fastrand::Rng::with_seed(share as u64), BTreeMap::<_, Vec<_>>::new());
    while !stop.load(Ordering::Relaxed) {
        let at = 2 * random.usize(..COUNT / 4) + share;
        let (name, count) = (format!("p{at}"), random.usize(..1000));
        let patch = json!({"spec": {field: count}});
        let reply =
            t.request("PATCH", &format!("{}/{name}", pools(version)), "application/merge-patch+json", patch);
        let possible = counts.entry(name).or_insert(vec![at]);
        possible.retain(|_| reply.status >= 300);
        possible.push(count);
        std::thread::sleep(Duration::from_millis(20));
    }
    counts
}

#[test]
fn a_thousand_objects_read_the_same_afterwards() {
    let t = Test::private();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let alpha = with_workload(ALPHA, "parent.spec.disk");
    let mut engine =
        t.engine().rule("pool", alpha).args(&["--webhook-listen", &address]).with_state().direct().start();
    let create = |at: usize| {
        let (tier, disk) = (
            ["small", "large"][at % 2],
            if at < WORKLOADS { format!(", disk: {at}Gi") } else { String::new() },
        );
        try_apply(
            &t,
            "test",
            "v1alpha1",
            &format!("p{at}"),
            &format!("{{replicas: {at}, tier: {tier}{disk}}}"),
        )
        .ok();
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|share| _ = scope.spawn(move || (share..COUNT).step_by(4).for_each(create)))
    });
    eventually("the Deployments", || t.list("Deployment").len() == WORKLOADS);
    let children =
        || by_name(&t.list("Deployment"), |child| json!([child["metadata"]["uid"], child["spec"]]));
    let (mut expected, children_before) = (specs(&t, "v1alpha1"), children());

    let (stop, mut random) = (AtomicBool::new(false), fastrand::Rng::with_seed(1));
    let written = std::thread::scope(|scope| {
        let (t, stop) = (&t, &stop);
        let clients = [("v1alpha1", "replicas", 0), ("v1", "instances", 1)]
            .map(|it| scope.spawn(move || write_until(t, stop, it)));
        let upgrade = std::panic::AssertUnwindSafe(|| {
            engine.write_rule("pool", with_workload(V1, "parent.spec.storage.size"));
            for kill in 0..KILLS {
                // The first kills fall on the change of the CRD, and the others on the rewriting.
                if kill >= KILLS / 2 {
                    engine.wait_log("migration started");
                }
                std::thread::sleep(Duration::from_millis(random.u64(..1500)));
                engine.spawn();
            }
            assert_eq!(t.get(CRD, POOLS)["status"]["storedVersions"], json!(["v1alpha1", "v1"]));
            wait_stored_as(t, "v1");
        });
        let outcome = std::panic::catch_unwind(upgrade);
        stop.store(true, Ordering::Relaxed);
        outcome.unwrap();
        clients.map(|client| client.join().unwrap())
    });

    let (former, current) = (specs(&t, "v1alpha1"), specs(&t, "v1"));
    for counts in &written {
        assert!(counts.values().filter(|possible| possible.len() == 1).count() > 20, "{counts:?}");
        for (name, possible) in counts {
            assert!(
                possible.iter().any(|count| former[name]["replicas"] == *count),
                "{name}: {} {possible:?}",
                former[name]
            );
            expected.get_mut(name).unwrap()["replicas"] = former[name]["replicas"].clone();
        }
    }
    assert_eq!(former, expected);
    assert!(current.iter().all(|(name, spec)| spec["instances"] == former[name]["replicas"]));
    eventually("the new rule to reach every child", || {
        !json!(t.list("Deployment")).to_string().contains("v1alpha1")
    });
    assert_eq!(children(), children_before);

    // No object is stored in the former version, so a new API server reads them all with no webhook.
    engine.kill();
    t.restart_api_server();
    wait_until("a list", || t.request("GET", &pools("v1"), "", Value::Null).status, |status| *status == 200);
    assert_eq!(specs(&t, "v1"), current);
}
