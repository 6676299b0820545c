//! Versions that differ, which the API server has krule convert.

use super::*;

fn generation(t: &Test) -> Value {
    t.get(CRD, POOLS)["metadata"]["generation"].take()
}

pub fn without_former_versions(rule: &str) -> String {
    let (start, end) = (rule.find("formerVersions:").unwrap(), rule.find("      children:").unwrap());
    format!("{}\n{}", rule[..start].trim_end(), &rule[end..])
}

#[test]
fn old_clients_go_on_and_so_does_the_earlier_rule() {
    let t = Test::private();
    let mut engine = t.engine().rule("pool", V1).args(&WEBHOOK).with_state().build();
    engine.write_rule("pool", ALPHA);
    engine.start();
    try_apply(&t, "old", "v1alpha1", "a", "{replicas: 4, tier: large, disk: 1Gi}").ok();
    try_apply(&t, "old", "v1alpha1", "plain", "{}").ok();
    t.wait_match("ConfigMap", "a", "data: {count: '4'}");
    engine.settle();
    let (before, uid) = (read(&t, "v1alpha1", "a").ok(), t.uid("ConfigMap", "a"));
    assert!(!t.exists("Secret", "krule-webhook"));

    let forgotten = V1.replace("spec.replicas: spec.instances, ", "");
    assert_harmless(&t, &engine, &forgotten, "v1alpha1 would lose its field `spec.replicas`");
    assert_harmless(&t, &engine, &V1.replace("default: 1}", "default: 1, maximum: 3}"), "is above `maximum`");
    let failing = V1.replace("'{{parent.spec.storage.size}}'", "'{{div 1 0}}'");
    assert_harmless(&t, &engine, &failing, "it would fail for 2 parents");
    t.write("v1.yaml", V1);
    assert_contains(&t.krule(&["diff", "--rules", "v1.yaml", "-n", "$NS"]).stdout, "2 to update");

    engine.reload("pool", V1);
    wait_stored_as(&t, "v1");
    let current = "{spec: {instances: 4, tier: Large, storage: {size: 1Gi}}, metadata: {generation: 1, annotations: null}}";
    assert_match(&read(&t, "v1", "a").ok(), current);
    assert_match(&read(&t, "v1", "plain").ok(), "spec: {instances: 3}");
    assert_eq!(read(&t, "v1alpha1", "a").ok()["spec"], before["spec"]);

    // The old client still owns its fields, so what it leaves out goes.
    try_apply(&t, "old", "v1alpha1", "a", "{replicas: 5, tier: large}").ok();
    t.wait_for("ConfigMap", "a", |child| child["data"] == json!({"count": "5"}));
    wait_until("the roll-out to end", || engine.rule("pool"), |rule| rule["rollout"].is_null());
    assert_harmless(&t, &engine, &forgotten, "v1alpha1 would lose its field `spec.replicas`");

    // The earlier rule leaves the CRD alone, even after a restart that gives the webhook another port and authority.
    let unchanged = generation(&t);
    engine.reload("pool", ALPHA);
    try_apply(&t, "new", "v1", "a", "{instances: 6}").ok();
    t.wait_match(
        "ConfigMap",
        "a",
        "{data: {count: '6'}, metadata: {ownerReferences: [{apiVersion: $GROUP/v1alpha1}]}}",
    );
    assert_eq!(generation(&t), unchanged);
    assert_harmless(
        &t,
        &engine,
        &ALPHA.replace("disk: quantity", "disk: quantity\n            zone: string"),
        "has moved on to v1",
    );
    engine.reload("pool", ALPHA);
    engine.kill();
    assert_match(&try_apply(&t, "new", "v1", "plain", "{instances: 2}").ok(), "spec: {instances: 2}");
    t.delete("Secret", "krule-webhook");
    engine.start();
    t.wait_match("ConfigMap", "plain", "data: {count: '2'}");
    assert_eq!(t.uid("ConfigMap", "a"), uid);
}

#[test]
fn a_webhook_that_is_missing_or_out_of_reach_leaves_the_last_good_rule_running() {
    let t = Test::private();
    let engine = t.engine().rule("pool", ALPHA).start();
    t.apply(pool("v1alpha1", "a", "{replicas: 4}"));
    assert_harmless(&t, &engine, V1, "--webhook-listen");
    drop(engine);

    // This port is the test's own, and hangs up on whoever connects.
    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", deaf.local_addr().unwrap());
    std::thread::spawn(move || deaf.incoming().for_each(drop));
    let engine = t.engine().rule("pool", ALPHA).args(&WEBHOOK).args(&["--webhook-url", &url]).start();
    engine.reload("pool", V1);
    assert_refused(&engine, "the API server cannot convert this kind");
    engine.reload("pool", ALPHA);
    t.wait_for(CRD, POOLS, |crd| crd["spec"]["versions"].as_array().unwrap().len() == 1);
    assert_match(
        &t.get(CRD, POOLS),
        "{spec: {conversion: {strategy: None}}, status: {storedVersions: [v1alpha1]}}",
    );
    try_apply(&t, "test", "v1alpha1", "a", "{replicas: 5}").ok();
    t.wait_match("ConfigMap", "a", "data: {count: '5'}");
    drop(engine);

    // The API server expects a certificate for the Service's name. This Service leads to loopback.
    t.apply("{apiVersion: v1, kind: Service, metadata: {name: hook}, spec: {type: ExternalName, externalName: localhost}}");
    let engine = t.engine().rule("pool", V1).args(&WEBHOOK).args(&["--webhook-service", "hook"]).start();
    wait_stored_as(&t, "v1");
    assert_match(&read(&t, "v1alpha1", "a").ok(), "spec: {replicas: 5}");
    drop(engine);

    // A Service leads only to ready pods, so a pod must get ready while it cannot list its parents for lack of a conversion.
    t.restart_api_server();
    let engine = t.engine().rule("pool", ALPHA).args(&WEBHOOK).args(&["--webhook-url", &url]).start();
    assert_eq!(engine.rule("pool")["passes"], 0);
}

pub const TEMPLATED: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: pool}
    spec:
      language: cel
      parent:
        apiVersion: $GROUP/v1
        kind: Pool
        define:
          spec:
            standbys: {type: integer, default: 0}
            zone: string
            members: {items: {fields: {name: string, weight: integer}}}
          formerVersions:
            v1alpha1:
              spec:
                replicas: {type: integer, default: 1}
                legacy: string
                members: {items: {fields: {name: string}}}
              toCurrent: {spec: {standbys: '${self.spec.replicas - 1}'}}
              fromCurrent: {spec: {replicas: '${self.spec.standbys + 1}'}}
              kept: [spec.legacy]
      children:
        claim:
          each: ${lists.range(parent.spec.standbys + 1)}
          template:
            apiVersion: v1
            kind: PersistentVolumeClaim
            metadata: {name: '${parent.metadata.name}-${item}'}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
          ready: true
    ";

#[test]
fn each_version_keeps_what_the_other_cannot_hold_and_conversions_outlast_their_rule() {
    let t = Test::private();
    let engine = t.engine().rule("pool", TEMPLATED).args(&WEBHOOK).least_privilege().start();
    try_apply(&t, "old", "v1alpha1", "a", "{replicas: 3, legacy: x}").ok();
    try_apply(&t, "new", "v1", "a", "{zone: east, members: [{name: p, weight: 1}, {name: q, weight: 2}]}")
        .ok();
    t.wait("PersistentVolumeClaim", "a-2");

    engine.settle();
    let mut old = read(&t, "v1alpha1", "a").ok();
    assert_eq!(old["spec"], yaml("{replicas: 3, legacy: x, members: [{name: p}, {name: q}]}"));
    old["spec"]["members"] = yaml("[{name: r}, {name: q}]");
    t.request("PUT", &format!("{}/a", pools("v1alpha1")), "application/json", old).ok();
    assert_eq!(
        read(&t, "v1", "a").ok()["spec"],
        yaml("{standbys: 2, zone: east, members: [{name: r}, {name: q, weight: 2}]}")
    );

    // An old client's edit is its author's, so the guard lets the claim go.
    try_apply(&t, "old", "v1alpha1", "a", "{replicas: 2}").ok();
    eventually("the claim to go", || {
        t.find("PersistentVolumeClaim", "a-2")
            .is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string())
    });
    assert_match(&read(&t, "v1alpha1", "a").ok(), "spec: {replicas: 2, legacy: null}");
    assert_match(
        &read(&t, "v1", "a").ok(),
        "{spec: {standbys: 1, zone: east}, metadata: {annotations: null}}",
    );

    // This process runs no such rule, and listens where the CRD says.
    let address = engine.wait_log("serving conversions")["address"].as_str().unwrap().to_owned();
    drop(engine);
    let idle = "{apiVersion: krule.dev/v1, kind: Rule, metadata: {name: idle}, spec: {parent: {apiVersion: v1, kind: LimitRange}}}";
    let _other = t.engine().rule("idle", idle).args(&["--webhook-listen", &address]).start();
    wait_until("an answer", || read(&t, "v1alpha1", "a").body, |old| old["spec"]["replicas"] == 2);
}

#[test]
fn what_was_stored_before_a_default_or_is_only_kept_survives_the_change_of_version() {
    let t = Test::private();
    // Each write of the status would store the default too.
    let quiet = |rule: &str| rule.replace("fields: {count:", "fields: {one: 1} #");
    let bare = quiet(ALPHA).replace("{type: integer, default: 3}", "integer");
    let mut engine = t.engine().rule("pool", &bare).args(&WEBHOOK).with_state().start();
    try_apply(&t, "old", "v1alpha1", "a", "{disk: 1Gi}").ok();
    t.wait_match("ConfigMap", "a", "data: {disk: 1Gi}");
    engine.settle();
    engine.reload("pool", quiet(ALPHA));
    wait_until("the default", || read(&t, "v1alpha1", "a").ok(), |pool| pool["spec"]["replicas"] == 3);

    let former = "spec: {replicas: integer, tier: string, disk: quantity}\n              kept: [spec.disk]\n              renamed: {spec.replicas: spec.instances}";
    let later = quiet(V1)
        .replace("renamed: {spec.replicas: spec.instances, spec.disk: spec.storage.size}", former)
        .replace("tier: string", "tier: {type: string, enum: [small, large]}")
        .replace(
            "'{{parent.spec.storage.size}}'",
            "'{{toJson (default (dict) parent.metadata.annotations)}}'",
        );
    engine.reload("pool", &later);
    wait_stored_as(&t, "v1");
    assert_match(&read(&t, "v1alpha1", "a").ok(), "spec: {replicas: 3, disk: 1Gi}");
    t.wait_match("ConfigMap", "a", "data: {count: '3', disk: '{}'}");

    // The restart gives the webhook another port, which is written by a patch.
    engine.kill();
    engine.start();
    wait_until("the new address", || read(&t, "v1alpha1", "a").status, |status| *status == 200);
    wait_until("the roll-out to end", || engine.rule("pool"), |rule| rule["rollout"].is_null());
    engine.reload("pool", without_former_versions(&later));
    t.wait_for(CRD, POOLS, |crd| crd["spec"]["conversion"] == json!({"strategy": "None"}));
}
