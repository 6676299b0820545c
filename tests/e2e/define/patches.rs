//! Patches on a kind whose version changes.

use super::conversion::{TEMPLATED, without_former_versions};
use super::*;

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
    let (alpha, v1) = (
        format!("{}{own}", ALPHA.trim_end()),
        format!("{}{}", V1.trim_end(), in_v1(own).replace("sleep:", "rest:")),
    );
    let engine = t.engine().rule("pool", &alpha).rule("night", NIGHT).args(&WEBHOOK).with_state().start();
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

fn night(name: &str) -> String {
    format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, labels: {{night: 'yes'}}}}}}")
}

/// A rule for pools with these fields, and with these patches.
fn pool_rule(version: &str, define: &str, patches: &str) -> String {
    let parent = format!("{{apiVersion: $GROUP/{version}, kind: Pool, define: {{{define}}}}}");
    let rest = format!("patches: {{{patches}}}, status: {{fields: {{seen: true}}}}");
    format!(
        "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: pool}}, spec: {{parent: {parent}, {rest}}}}}"
    )
}

fn wait_alpha(t: &Test, name: &str, spec: Value) {
    wait_until(name, || read(t, "v1alpha1", name).ok(), |pool| pool["spec"] == spec);
}

#[test]
fn a_patch_comes_off_swapped_restored_and_merely_kept_fields() {
    let t = Test::private();
    let own = "old: {target: parent, when: $.parent.metadata.name == 'own', force: true, fields: {spec: {a: 0, old: patched}}}";
    let fields = "spec: {a: integer, b: integer, old: string}";
    let sleep = NIGHT.replace("replicas: 0, tier: small, disk: 9Gi", "a: 0");
    let alpha = pool_rule("v1alpha1", fields, own);
    let engine = t.engine().rule("pool", alpha).rule("night", &sleep).args(&WEBHOOK).with_state().start();
    for name in ["own", "stays", "restored"] {
        try_apply(&t, "old", "v1alpha1", name, "{a: 1, b: 2, old: mine}").ok();
    }
    for name in ["stays", "restored"] {
        t.apply(night(name));
        wait_alpha(&t, name, json!({"a": 0, "b": 2, "old": "mine"}));
    }
    wait_alpha(&t, "own", json!({"a": 0, "b": 2, "old": "patched"}));
    engine.settle();

    let former = format!("{fields}, renamed: {{spec.a: spec.b, spec.b: spec.a}}, kept: [spec.old]");
    let define = format!("spec: {{a: integer, b: integer}}, formerVersions: {{v1alpha1: {{{former}}}}}");
    engine.reload("pool", pool_rule("v1", &define, ""));
    wait_stored_as(&t, "v1");
    t.delete("Secret", "stays");

    engine.settle();
    let mut export = read(&t, "v1", "restored").ok();
    export["metadata"] = json!({"name": "restored", "labels": export["metadata"]["labels"], "annotations": export["metadata"]["annotations"]});
    t.request("DELETE", &format!("{}/restored", pools("v1")), "", Value::Null).ok();
    t.request("POST", &pools("v1"), "application/json", export).ok();
    engine.settle();
    engine.reload("night", sleep.replace("v1alpha1", "v1").replace("a: 0", "b: 0"));
    engine.settle();
    t.delete("Secret", "restored");
    for name in ["own", "stays", "restored"] {
        wait_alpha(&t, name, json!({"a": 1, "b": 2, "old": "mine"}));
    }
    // The client has its field again, so it can give that up.
    engine.settle();
    for name in ["own", "stays"] {
        assert_eq!(try_apply(&t, "old", "v1alpha1", name, "{b: 2}").ok()["spec"]["a"], Value::Null, "{name}");
    }
}

#[test]
fn two_patches_that_end_together_give_their_field_back() {
    let t = Test::new();
    let own = "own: {target: parent, when: $.parent.metadata.labels.done != 'yes', force: true, fields: {spec: {a: 0}}}";
    let rule = pool_rule("v1alpha1", "spec: {a: integer}", own);
    let sleep = NIGHT.replace("replicas: 0, tier: small, disk: 9Gi", "a: 0");
    let engine = t.engine().rule("pool", rule).rule("night", sleep).start();
    let names: Vec<_> = (0..12).map(|number| format!("p{number}")).collect();
    for name in &names {
        try_apply(&t, "old", "v1alpha1", name, "{a: 5}").ok();
        t.apply(night(name));
    }
    for name in &names {
        let has_both = |pool: &Value| pool["metadata"]["annotations"].to_string().matches("f:a").count() == 2;
        wait_until("both patches", || read(&t, "v1alpha1", name).ok(), has_both);
    }
    engine.settle();
    for name in &names {
        let done = json!({"metadata": {"labels": {"done": "yes"}}});
        t.request("PATCH", &format!("{}/{name}", pools("v1alpha1")), "application/merge-patch+json", done)
            .ok();
        t.delete("Secret", name);
    }
    names.iter().for_each(|name| wait_alpha(&t, name, json!({"a": 5})));
}
