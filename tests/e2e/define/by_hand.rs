//! What a person adds to a rule's CRD.

use super::*;

#[test]
fn an_addition_outlasts_a_restart_and_stops_an_edit_that_would_remove_it() {
    let t = Test::new();
    let mut engine = t.engine().rule("pool", ALPHA).start();
    let column = "{name: Tier, type: string, jsonPath: .spec.tier}";
    t.json_patch(
        CRD,
        POOLS,
        format!("[{{op: add, path: /spec/versions/0/additionalPrinterColumns/0, value: {column}}}]"),
    );
    let has_column = || t.get(CRD, POOLS)["spec"]["versions"].to_string().contains(".spec.tier");
    engine.restart();
    engine.wait_log("edited by hand");
    wait_until("the rule to run", || engine.rule("pool"), |rule| rule["state"] == "running");
    assert!(has_column());

    let wider = ALPHA.replace("disk: quantity", "disk: quantity\n            zone: string");
    assert_harmless(&t, &engine, &wider, "would remove `versions[v1alpha1].additionalPrinterColumns[Tier]`");
    let adopted = wider
        .replace("      children:", "          columns: [{name: Tier, path: .spec.tier}]\n      children:");
    engine.reload("pool", adopted);
    t.wait_for(CRD, POOLS, |crd| crd.to_string().contains("zone"));
    assert!(has_column());

    t.json_patch(CRD, POOLS, "[{op: add, path: /spec/versions/0/deprecated, value: true}]");
    t.patch(CRD, POOLS, "metadata: {annotations: {krule.dev/hash: null}}");
    engine.reload("pool", wider);
    assert_contains(&engine.wait_log("the CRD loses")["removed"].to_string(), "deprecated");
    eventually("the column to go", || !has_column());
}

#[test]
fn a_restored_crd_has_not_been_edited() {
    let t = Test::new();
    let engine = t.engine().rule("pool", ALPHA).start();
    let entry = "{manager: restore, operation: Update, apiVersion: apiextensions.k8s.io/v1, fieldsType: FieldsV1, fieldsV1: {'f:spec': {'f:versions': {}}}}";
    t.patch(CRD, POOLS, format!("metadata: {{managedFields: [{entry}]}}"));
    engine.edit_rule("pool", "tier: {type: string, enum: [small, large], default: small}", "");
    t.wait_for(CRD, POOLS, |crd| !crd.to_string().contains("tier"));
}
