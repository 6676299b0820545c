//! Versions of the same shape, which need no webhook.

use super::*;

fn as_v1(former: &str) -> String {
    let versions = format!("          formerVersions: {{{former}}}\n      children:");
    ALPHA.replace("$GROUP/v1alpha1", "$GROUP/v1").replace("      children:", &versions)
}

/// The child in another namespace gives each parent a sentinel.
fn with_far_child(rule: &str) -> String {
    let far = "far: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}', namespace: $NS-far}}}";
    rule.replace("      children:\n", &format!("      children:\n        {far}\n"))
}

#[test]
fn a_version_is_added_migrated_and_retired_with_only_the_derived_roles() {
    let t = Test::new();
    t.make_namespace("$NS-far");
    let [alpha, both, last] =
        [ALPHA.into(), as_v1("v1alpha1: {deprecated: true}"), as_v1("")].map(|it| with_far_child(&it));
    let mut engine = t.engine().rule("pool", &both).namespace("$NS-far").least_privilege().build();
    engine.write_rule("pool", &alpha);
    engine.start();
    for name in ["a", "paused"] {
        t.apply(pool("v1alpha1", name, "{replicas: 4}"));
        t.wait("ConfigMap", &format!("$NS-far/{name}"));
    }
    engine.settle();
    t.patch("Pool", "paused", "metadata: {annotations: {krule.dev/paused: 'true'}}");
    let uid = t.uid("ConfigMap", "a");

    assert_harmless(&t, &engine, &last, "stored in the version `v1alpha1`");
    let renamed = both.replace("replicas", "instances");
    assert_harmless(&t, &engine, &renamed, "v1alpha1 would lose its field `spec.replicas`");
    engine.reload("pool", &both);
    wait_stored_as(&t, "v1");
    assert_match(
        &t.get(CRD, POOLS),
        "spec: {conversion: {strategy: None}, versions: [{name: v1}, {deprecated: true}]}",
    );
    t.wait_match("ConfigMap", "a", "metadata: {ownerReferences: [{apiVersion: $GROUP/v1}]}");
    wait_until("the roll-out to end", || engine.rule("pool"), |rule| rule["rollout"].is_null());

    try_apply(&t, "late", "v1alpha1", "a", "{tier: large}").ok();
    engine.reload("pool", &last);
    t.wait_for(CRD, POOLS, |crd| crd["spec"]["versions"].as_array().unwrap().len() == 1);
    let mut named =
        [vec![read(&t, "v1", "a").ok()], t.list("ConfigMap"), t.list("ControllerRevision")].concat();
    named.retain(|object| object.to_string().contains("v1alpha1"));
    assert_eq!(named, [] as [Value; 0]);
    assert_match(
        &try_apply(&t, "late", "v1", "a", "{}").ok(),
        "{spec: {replicas: 4, tier: small}, metadata: {generation: 3}}",
    );
    assert_eq!(t.uid("ConfigMap", "a"), uid);
}

#[test]
fn a_version_stays_while_a_roll_out_or_another_rule_needs_it() {
    let t = Test::new();
    let both = as_v1("v1alpha1: {}");
    let reader = "{apiVersion: krule.dev/v1, kind: Rule, metadata: {name: reader}, spec: {parent: {apiVersion: $GROUP/v1alpha1, kind: Pool}}}";
    let engine = t.engine().rule("pool", ALPHA).rule("reader", reader).start();
    for name in ["a", "b"] {
        t.apply(pool("v1alpha1", name, "{}"));
    }
    engine.settle();
    let stuck = |rule: &str| rule.replace("        config:\n", "        config:\n          ready: false\n");
    engine.reload("pool", stuck(&both));
    wait_stored_as(&t, "v1");
    assert_harmless(&t, &engine, &stuck(&as_v1("v1alpha1: {served: false}")), "the roll-out has not ended");
    engine.reload("pool", &both);
    wait_until("the roll-out to end", || engine.rule("pool"), |rule| rule["rollout"].is_null());
    assert_harmless(&t, &engine, &as_v1(""), "rule `reader` still uses");
}
