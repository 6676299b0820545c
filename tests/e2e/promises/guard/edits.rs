//! The rule or a param changes, by a way that the preflight sees or by one that it does not.

use super::*;

/// A child that holds nothing, of the kind `KIND`.
const PLAIN: &str = r#"
    children:
      data:
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}-data"}}
"#;

fn renamed(spec: &str) -> String {
    spec.replace("-data", "-disk")
}

#[test]
fn a_mistyped_immutable_field_recreates_no_claim() {
    let t = Test::new();
    let spec = with_key(CLAIM, "onImmutable: recreate");
    let engine = fleet(&t, &spec, 3);
    let claims = living(&t, PVC);
    for mistyped in [spec.replace("slow", "slwo"), spec.replace("ReadWriteOnce", "ReadWriteMany")] {
        reload(&engine, &mistyped);
        assert_contains(&wait_reason(&t, "w0", "Held"), "be recreated because the rule or a param changed");
        // An edit of the parent does not make the rule's mistake its own.
        widget(&t, "w0", json!({"note": mistyped}));
        wait_reason(&t, "w0", "Held");
        assert_eq!((living(&t, PVC), held(&t, PVC)), (claims.clone(), 3));
        reload(&engine, &spec);
        wait_done(&t, "w0");
    }
    assert_no_deletes(&engine);

    reload(&engine, &spec.replace("slow", "fast"));
    approve_all(&t, PVC);
    t.wait_match(PVC, "w2-data", "spec: {storageClassName: fast}");
}

#[test]
fn recreations_count_against_the_limit() {
    let t = Test::new();
    let spec = with_key(PLAIN, "onImmutable: recreate").replace("ConfigMap", "Secret, type: a.b/one");
    let engine = fleet(&t, &spec, 12);
    let secrets = living(&t, "Secret");
    reload(&engine, &spec.replace("one", "two"));
    assert_eq!((survivors(&t, "Secret", &secrets), held(&t, "Secret")), (2, 2));
}

#[test]
fn a_rename_behind_a_new_job_is_held_when_the_job_ends() {
    let t = Test::new();
    let engine = fleet(&t, CLAIM, 2);
    let claims = living(&t, PVC);
    let job = r#"
      job:
        template:
          apiVersion: batch/v1
          kind: Job
          metadata: {name: "{{parent.metadata.name}}"}
          spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: c}]}}}
"#;
    reload(&engine, &(renamed(&with_key(CLAIM, "after: [children.job]")) + job));
    let mut waiting = vec!["w0", "w1"];
    while !waiting.is_empty() {
        // The edit reaches one parent at a time.
        let next = wait_some("the next Job", || waiting.iter().position(|name| t.exists("Job", name)));
        let name = waiting.remove(next);
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let time = "2030-01-01T00:00:00Z";
        t.patch_status(
            "Job",
            name,
            json!({"conditions": conditions, "startTime": time, "completionTime": time}),
        );
        wait_reason(&t, name, "Held");
    }
    assert_eq!(survivors(&t, PVC, &claims), 2);
}

#[test]
fn a_rename_while_krule_is_down_holds_what_has_worth_and_the_rest_of_the_parent_goes_on() {
    let custom = PLAIN.replace("v1, kind: ConfigMap", "$GROUP/v1, kind: Gadget");
    for (kind, spec, expected) in [
        (PVC, CLAIM.into(), 2),
        ("Gadget", custom.clone(), 2),
        ("ConfigMap", with_key(PLAIN, "protect: true"), 2),
        ("ConfigMap", PLAIN.into(), 0),
        (PVC, with_key(CLAIM, "protect: false"), 0),
        ("Gadget", with_key(&custom, "protect: false"), 0),
    ] {
        let t = Test::new();
        t.define("Gadget");
        let mut engine = fleet(&t, &spec, 2);
        let before = living(&t, kind);
        let next = "      next: {after: [children.data], template: {apiVersion: v1, kind: Secret, \
            metadata: {name: '{{parent.metadata.name}}'}}}\n";
        // Taking `protect` away in the same edit does not change what the child holds.
        edit_while_down(&mut engine, &(renamed(&spec).replace("protect: true", "") + next));
        // The roll-out waits a moment for a new Gadget's status.
        eventually("the new children", || t.exists(kind, "w0-disk") && t.exists(kind, "w1-disk"));
        engine.settle();
        assert_eq!((survivors(&t, kind, &before), held(&t, kind)), (expected, expected), "{spec}");
        assert!(t.exists("Secret", "w0"));
    }
}

#[test]
fn a_param_that_is_set_at_a_restart_is_an_edit_of_the_rule() {
    let t = Test::new();
    let spec = CLAIM.replace("-data", "-{{params.class}}");
    drop(fleet(&t, &spec, 2));
    let claims = living(&t, PVC);
    demo(&t, &spec).set("demo.class=fast").start().settle();
    assert_eq!((survivors(&t, PVC, &claims), held(&t, PVC)), (2, 2));
}

#[test]
fn a_defined_default_is_part_of_the_rule() {
    let t = Test::new();
    let spec = |default: bool| {
        let define = format!("{{spec: {{bare: {{type: boolean, default: {default}}}, mode: string}}}}");
        with_setting(CLAIM, &format!("parent: {{apiVersion: $GROUP/v1, kind: Widget, define: {define}}}"))
    };
    let without_default = spec(true).replace(", default: true", "");
    let mut engine = t.engine().rule("demo", rule("demo", &without_default)).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    assert_contains(&refused(&engine, &spec(true)), "would delete 1 child");
    edit_while_down(&mut engine, &spec(true));
    wait_reason(&t, "a", "Held");
    assert_no_deletes(&engine);
}

#[test]
fn the_limit_is_for_one_version_in_all_whatever_becomes_of_the_process() {
    let t = Test::new();
    // A count is stored before its deletion is sent, so a crash spares a child for each other pass under way.
    let mut engine = demo(&t, PLAIN).args(&["--workers", "1"]).start();
    populate(&t, &engine, 16);
    let before = living(&t, "ConfigMap");
    engine.kill();
    engine.write_rule("demo", rule("demo", renamed(PLAIN)));
    for left in [12, 8] {
        let fault = engine.proxy.on("DELETE", "/configmaps/").skip(3).hold();
        engine.spawn();
        fault.wait();
        engine.kill();
        fault.release();
        wait_until("the last deletion", || survivors(&t, "ConfigMap", &before), |count| *count == left);
    }
    engine.start();
    engine.settle();
    assert_eq!((survivors(&t, "ConfigMap", &before), held(&t, "ConfigMap")), (6, 6));

    edit_while_down(&mut engine, &with_key(&renamed(PLAIN), "ready: true"));
    assert_eq!(survivors(&t, "ConfigMap", &before), 6, "another version let more go");
    reload(&engine, &with_setting(&renamed(PLAIN), "maxReloadDeletions: 16"));
    assert_eq!(survivors(&t, "ConfigMap", &before), 0);
}

#[test]
fn a_renamed_namespace_is_refused() {
    let t = Test::new();
    let spec = PLAIN.replace("ConfigMap", "Namespace").replace("\"{{", "\"$NS-{{");
    let engine = fleet(&t, &spec, 2);
    assert_contains(&refused(&engine, &renamed(&spec)), "write `maxReloadDeletions: 2`");
    assert_no_deletes(&engine);
}

#[test]
fn a_written_limit_is_consent_as_far_as_it_reaches() {
    let t = Test::new();
    let mut engine = fleet(&t, CLAIM, 3);
    let claims = living(&t, PVC);
    let limited = |limit: usize| with_setting(&renamed(CLAIM), &format!("maxReloadDeletions: {limit}"));
    assert_contains(&refused(&engine, &limited(2)), "set it to 3");
    edit_while_down(&mut engine, &limited(2));
    assert_eq!((survivors(&t, PVC, &claims), held(&t, PVC)), (1, 1));
    reload(&engine, &limited(3));
    assert_eq!((survivors(&t, PVC, &claims), living(&t, PVC).len()), (0, 3));
}

#[test]
fn retired_is_consent() {
    let t = Test::new();
    let engine = fleet(&t, CLAIM, 2);
    reload(&engine, "retired: {data: {apiVersion: v1, kind: PersistentVolumeClaim}}");
    assert_eq!(living(&t, PVC).len(), 0);
}

#[test]
fn what_parents_ask_for_goes_with_no_limit_also_after_an_edit_and_a_crash() {
    let t = Test::new();
    let spec = with_setting(CLAIM, "maxReloadDeletions: 0");
    let mut engine = fleet(&t, &spec, 12);
    let reworded = spec.replace("!$.parent.spec.bare", "$.parent.spec.bare != true");
    reload(&engine, &reworded);
    engine.kill();
    (0..12).for_each(|number| _ = widget(&t, &format!("w{number}"), "bare: true"));
    // This edit has no part in whether a claim exists.
    edit_while_down(&mut engine, &reworded.replace("1Gi", "2Gi"));
    assert_eq!(living(&t, PVC).len(), 0);
}
