//! Versions that differ, which the API server has krule convert.

use super::*;

fn generation(t: &Test) -> Value {
    t.get(CRD, POOLS)["metadata"]["generation"].take()
}

fn without_former_versions(rule: &str) -> String {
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
    assert_contains(&t.krule(&["diff", "--rules", "v1.yaml"]).stdout, "2 to update");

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

const TEMPLATED: &str = "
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

const NIGHT: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: night}
    spec:
      parent: {apiVersion: v1, kind: Secret, selector: {matchLabels: {night: 'yes'}}}
      patches:
        sleep:
          target: {apiVersion: $GROUP/v1alpha1, kind: Pool, name: '{{parent.metadata.name}}'}
          force: true
          fields: {spec: {replicas: 0, tier: small, disk: 9Gi}}
    ";

fn in_v1(patch: &str) -> String {
    let fields = "instances: 0, tier: Small, storage: {size: 9Gi}";
    patch.replace("v1alpha1", "v1").replace("replicas: 0, tier: small, disk: 9Gi", fields)
}

#[test]
fn a_patch_on_renamed_fields_gives_back_what_they_were() {
    let t = Test::private();
    let own = "
      patches:
        sleep:
          target: parent
          when: $.parent.metadata.labels.asleep == 'yes'
          force: true
          fields: {spec: {replicas: 0, tier: small, disk: 9Gi}}
    ";
    let (alpha, v1) = (format!("{}{own}", ALPHA.trim_end()), format!("{}{}", V1.trim_end(), in_v1(own)));
    let engine = t.engine().rule("pool", &alpha).rule("night", NIGHT).args(&WEBHOOK).with_state().start();
    let night = |name: &str| {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, labels: {{night: 'yes'}}}}}}")
    };
    let label = |name: &str, value: Value| {
        let patch = json!({"metadata": {"labels": {"asleep": value}}});
        t.request("PATCH", &format!("{}/{name}", pools("v1alpha1")), "application/merge-patch+json", patch)
            .ok()
    };
    let wait_spec = |name: &str, spec: &Value| {
        wait_until(name, || read(&t, "v1", name).ok(), |pool| pool["spec"] == *spec);
    };
    for name in ["own", "other"] {
        try_apply(&t, "old", "v1alpha1", name, "{replicas: 4, tier: large}").ok();
    }
    label("own", "yes".into());
    t.apply(night("other"));
    for name in ["own", "other"] {
        t.wait_match("ConfigMap", name, "data: {count: '0', disk: 9Gi}");
    }
    engine.settle();
    let generations =
        || ["own", "other"].map(|name| read(&t, "v1alpha1", name).ok()["metadata"]["generation"].take());
    let patched = generations();

    engine.reload("pool", &v1);
    wait_stored_as(&t, "v1");
    engine.reload("night", in_v1(NIGHT));
    for name in ["own", "other"] {
        let has_moved = |pool: &Value| pool["metadata"]["annotations"].to_string().contains("f:instances");
        wait_until("the patch to move", || read(&t, "v1", name).ok(), has_moved);
        wait_spec(name, &json!({"instances": 0, "tier": "Small", "storage": {"size": "9Gi"}}));
    }
    engine.settle();
    assert_match(&t.get("ConfigMap", "own"), "data: {count: '0'}");

    engine.reload("night", NIGHT);
    let has_returned = |pool: &Value| pool["metadata"]["annotations"].to_string().contains("f:replicas");
    wait_until("the patch to move back", || read(&t, "v1", "other").ok(), has_returned);
    assert_eq!(generations(), patched, "no target was without its patch, even for a moment");

    label("own", Value::Null);
    t.delete("Secret", "other");
    for name in ["own", "other"] {
        wait_spec(name, &json!({"instances": 4, "tier": "Large"}));
    }
    // The client has its field again, so it can give that up.
    try_apply(&t, "old", "v1alpha1", "own", "{tier: large}").ok();
    wait_spec("own", &json!({"instances": 1, "tier": "Large"}));

    // A patch whose version has gone cannot tell what the field was, and waits for that version.
    t.wait_gone("Secret", "other");
    t.apply(night("other"));
    t.wait_match("ConfigMap", "other", "data: {count: '0'}");
    engine.settle();
    wait_until("the roll-out to end", || engine.rule("pool"), |rule| rule["rollout"].is_null());
    drop(engine);
    let retired = without_former_versions(&v1);
    let engine = t.engine().rule("pool", &retired).args(&WEBHOOK).start();
    wait_until("the version to go", || read(&t, "v1alpha1", "other").status, |status| *status == 404);
    t.wait_for(CRD, POOLS, |crd| crd["spec"]["conversion"] == json!({"strategy": "None"}));
    drop(engine);
    let engine = t.engine().rule("pool", &retired).rule("night", in_v1(NIGHT)).args(&WEBHOOK).start();
    engine.wait_log("Serve that version again");
    engine.reload("pool", &v1);
    t.delete("Secret", "other");
    wait_spec("other", &json!({"instances": 4, "tier": "Large"}));
}

#[test]
fn a_patch_keeps_what_it_has_generated_or_added_to_a_list_and_respects_an_old_clients_choice() {
    let t = Test::private();
    let rule = |version: &str, [token, hosts, size]: [&str; 3], former: &str| {
        format!(
            "
            apiVersion: krule.dev/v1
            kind: Rule
            metadata: {{name: pool}}
            spec:
              parent:
                apiVersion: $GROUP/{version}
                kind: Pool
                define: {{spec: {{{token}: string, {hosts}: [string], {size}: integer}}, {former}}}
              patches:
                fill:
                  target: parent
                  when: $.parent.metadata.labels.done != 'yes'
                  force: true
                  fields: {{spec: {{{token}: {{$once: '{{{{random 20}}}}'}}, {hosts}: [spare]}}}}
            "
        )
    };
    let former = "formerVersions: {v1alpha1: {renamed: {spec.key: spec.token, spec.names: spec.hosts, spec.replicas: spec.instances}}}";
    let alpha = rule("v1alpha1", ["key", "names", "replicas"], "");
    let engine = t.engine().rule("pool", &alpha).args(&WEBHOOK).with_state().start();
    try_apply(&t, "old", "v1alpha1", "a", "{names: [main], replicas: 4}").ok();
    let before =
        wait_until("the patch", || read(&t, "v1alpha1", "a").ok(), |it| it["spec"]["key"].is_string());
    engine.settle();

    engine.reload("pool", rule("v1", ["token", "hosts", "instances"], former));
    wait_stored_as(&t, "v1");
    let has_moved = |pool: &Value| pool["metadata"]["annotations"].to_string().contains("/spec/token");
    let after = wait_until("the patch to move", || read(&t, "v1alpha1", "a").ok(), has_moved);
    assert_eq!(
        [&after["spec"], &after["metadata"]["generation"]],
        [&before["spec"], &before["metadata"]["generation"]]
    );

    // The client's entry is in v1 now, and does not name `replicas`.
    engine.reload("night", NIGHT.replace("force: true", "").replace(", tier: small, disk: 9Gi", ""));
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {night: 'yes'}}}");
    engine.wait_log("FieldConflict");
    assert_match(&read(&t, "v1", "a").ok(), "spec: {instances: 4}");

    let done = json!({"metadata": {"labels": {"done": "yes"}}});
    t.request("PATCH", &format!("{}/a", pools("v1")), "application/merge-patch+json", done).ok();
    wait_until(
        "the patch to end",
        || read(&t, "v1", "a").ok(),
        |it| it["spec"] == json!({"hosts": ["main"], "instances": 4}),
    );
}

#[test]
fn render_converts_by_a_librarys_template_for_a_patch_in_a_former_version() {
    let t = Test::new();
    let library = "{apiVersion: krule.dev/v1, kind: Library, metadata: {name: count}, spec: {templates: {less: {args: [all], template: '{{sub all 1}}'}}}}";
    t.write("rules/count.yaml", library);
    t.write(
        "rules/pool.yaml",
        TEMPLATED.replace(
            "'${self.spec.replicas - 1}'",
            "{$use: count.less, $with: {all: '${self.spec.replicas}'}}",
        ),
    );
    t.write("rules/night.yaml", NIGHT.replace("replicas: 0, tier: small, disk: 9Gi", "replicas: 2"));
    t.write("in/pool.yaml", pool("v1", "a", "{standbys: 4}"));
    t.write("in/night.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {night: 'yes'}}}");
    assert_contains(&t.krule(&["render", "--rules", "rules", "in"]).stdout, "standbys: 1");
}

#[test]
fn a_patch_stays_in_its_version_of_a_kind_that_krule_cannot_convert() {
    let t = Test::new();
    let rule = |version: &str, fields: &str| {
        NIGHT
            .replace(
                "$GROUP/v1alpha1, kind: Pool",
                &format!("autoscaling/{version}, kind: HorizontalPodAutoscaler"),
            )
            .replace("replicas: 0, tier: small, disk: 9Gi", fields)
    };
    let share = || {
        let path = "/apis/autoscaling/v1/namespaces/$NS/horizontalpodautoscalers/a";
        t.request("GET", path, "", Value::Null).ok()["spec"]["targetCPUUtilizationPercentage"].take()
    };
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}, "maxReplicas": 2, "targetCPUUtilizationPercentage": 40});
    let path = "/apis/autoscaling/v1/namespaces/$NS/horizontalpodautoscalers";
    t.request("POST", path, "application/json", json!({"metadata": {"name": "a"}, "spec": spec})).ok();
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {night: 'yes'}}}");
    let engine = t.engine().rule("night", rule("v1", "targetCPUUtilizationPercentage: 90")).start();
    wait_until("the patch", share, |share| *share == 90);
    drop(engine);

    let engine = t.engine().rule("night", rule("v2", "maxReplicas: 3")).start();
    engine.wait_log("cannot convert what those fields were before");
    t.delete("Secret", "a");
    wait_until("the former value", share, |share| *share == 40);
}
