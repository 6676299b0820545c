//! The database operator, with Kubernetes' own controllers behind its StatefulSets, Jobs and claims.

use super::*;

const DATABASES: [&str; 2] = ["orders", "users"];
const SERVERS: &str = "example.com/database";

fn servers(t: &Test) -> Vec<(String, String)> {
    let name_and_image = |pod: &Value| {
        [&pod["metadata"]["name"], &pod["spec"]["containers"][0]["image"]]
            .map(|text| text.as_str().unwrap().into())
            .into()
    };
    t.list_in("$NS", "Pod", SERVERS).iter().map(name_and_image).collect()
}

/// Gives the example's rule or objects as they were in the kind's first version.
fn as_v1alpha1(text: &str) -> String {
    let is_later = |line: &&str| {
        ["formerVersions:", "v1alpha1:", "scale:"].iter().any(|key| line.trim_start().starts_with(key))
    };
    let text: String = text.split_inclusive('\n').filter(|line| !is_later(line)).collect();
    text.replace("example.com/v1", "example.com/v1alpha1").replace("instances", "replicas")
}

#[track_caller]
fn wait_running(t: &Test, engine: &Engine, image: &str) {
    for name in DATABASES {
        let status = json!({"image": image, "conditions": [{"type": "Ready", "status": "True"}]});
        t.wait_match("Database", name, json!({"status": status}));
    }
    wait_until("the roll-out to end", || engine.rule("database"), |rule| rule["rollout"].is_null());
    assert_eq!(servers(t).iter().filter(|(_, running)| running == image).count(), 5);
}

#[test]
fn a_good_image_reaches_every_database_and_a_bad_one_stops_at_the_first() {
    let t = Test::with_workloads();
    let current = std::fs::read_to_string("examples/database/rule.yaml").unwrap();
    let mut engine = t
        .engine()
        .rule("rule", &current)
        .args(&["--webhook-listen", "127.0.0.1:0"])
        .least_privilege()
        .build();
    engine.write_rule("rule", as_v1alpha1(&current));
    engine.start();
    t.wait_served("example.com", "Database");
    t.apply(as_v1alpha1(&std::fs::read_to_string("examples/database/objects.yaml").unwrap()));
    wait_running(&t, &engine, "postgres:17.2");
    let password = t.get("Secret", "orders-password")["data"].take();

    // The move to v1 replaces nothing. It changes the text of the order that replaces pods, so that needs approval.
    let uids = || {
        ["Pod", "StatefulSet", "PersistentVolumeClaim"].map(|kind| {
            t.list(kind).iter().map(|object| object["metadata"]["uid"].clone()).collect::<Vec<_>>()
        })
    };
    let before = uids();
    engine.reload("rule", &current);
    t.wait_match("CustomResourceDefinition", "databases.example.com", "status: {storedVersions: [v1]}");
    wait_running(&t, &engine, "postgres:17.2");
    assert_eq!(uids(), before);
    let approval = t.krule(&["approve", "database", "-n", "$NS", "--yes"]);
    assert_eq!(approval.code, Some(0), "{approval:?}");

    // One database goes after the other: its migration, and then its servers, the primary last.
    engine.proxy.forget();
    engine.edit_rule("rule", "postgres:17.2", "postgres:17.3");
    wait_running(&t, &engine, "postgres:17.3");
    let steps = engine.proxy.writes().into_iter().filter_map(|write| {
        let name = write.path.rsplit('/').next()?;
        let is_step = write.is("DELETE", "/pods/") || write.is("PATCH", "/jobs/");
        (is_step && write.status < Some(300))
            .then(|| name.split_inclusive("migrate").next().unwrap().to_owned())
    });
    let (orders, users) = ("orders-migrate orders-2 orders-1 orders-0", "users-migrate users-1 users-0");
    let steps = steps.collect::<Vec<_>>().join(" ");
    assert!([format!("{orders} {users}"), format!("{users} {orders}")].contains(&steps), "{steps}");
    assert!(t.get("CronJob", "users-backup").to_string().contains("postgres:17.3"));

    // This image's migration never starts, so no server gets it.
    let upgraded = std::fs::read_to_string(engine.rule_path("rule")).unwrap();
    let hasty = |rule: String| rule.replace("\nspec:\n", "\nspec:\n  rollout: {deadline: 8s}\n");
    engine.reload("rule", hasty(upgraded.replace("postgres:17.3", "postgres:broken")));
    engine.wait_log("roll-out halted");
    assert_eq!(t.names("Job").len(), 1);
    assert!(servers(&t).iter().all(|(_, image)| image == "postgres:17.3"));
    engine.reload("rule", &upgraded);
    wait_running(&t, &engine, "postgres:17.3");

    // This edit needs no migration, and breaks the first server that it reaches.
    let sidecar = "              containers:\n                - {name: exporter, image: broken}\n                - name: postgres\n";
    engine.reload(
        "rule",
        hasty(upgraded.replace("              containers:\n                - name: postgres\n", sidecar)),
    );
    wait_until("a halt", || engine.rule("database"), |rule| rule["rollout"]["halted"] == true);
    let broken: Vec<_> = servers(&t).into_iter().filter(|(_, image)| image == "broken").collect();
    assert!(broken.len() == 1 && !broken[0].0.ends_with("-0"), "{broken:?}");
    engine.reload("rule", &upgraded);
    eventually("the server to be replaced", || servers(&t).iter().all(|(_, image)| image != "broken"));
    wait_running(&t, &engine, "postgres:17.3");

    t.patch("Database", "orders", "spec: {storage: 2Gi}");
    for claim in ["data-orders-0", "data-orders-1", "data-orders-2", "orders-backup"] {
        t.wait_match("PersistentVolumeClaim", claim, "spec: {resources: {requests: {storage: 2Gi}}}");
    }
    assert_eq!(t.get("Secret", "orders-password")["data"], password);
}
