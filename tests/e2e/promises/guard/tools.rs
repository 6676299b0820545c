//! `diff`, `explain` and `test` ask the same guard as the engine.

use super::*;

#[test]
fn diff_and_explain_show_a_hold_and_store_none() {
    let t = Test::new();
    let spec = with_key(CLAIM, "onImmutable: recreate");
    drop(fleet(&t, &spec, 2));
    for (edited, act) in
        [(spec.replace("-data", "-disk"), "deleted"), (spec.replace("slow", "fast"), "recreated")]
    {
        t.write("next.yaml", rule("demo", &edited));
        let why = format!("it would be {act} because the rule or a param changed");
        let diff = t.krule(&["diff", "--rules", "next.yaml", "-n", "$NS"]);
        assert_eq!(diff.code, Some(1));
        for part in ["! HOLD 2 × PersistentVolumeClaim", &why, "2 held"] {
            assert_contains(&diff.stdout, part);
        }
        assert_contains(
            &t.krule(&["explain", "--rules", "next.yaml", "-n", "$NS", "widget/w0"]).stdout,
            &why,
        );

        t.write("next.yaml", rule("demo", with_setting(&edited, "maxReloadDeletions: 2")));
        let diff = t.krule(&["diff", "--rules", "next.yaml", "-n", "$NS"]).stdout;
        assert!(!diff.contains("HOLD") && diff.contains("E 2 × PersistentVolumeClaim"), "{diff}");
    }
    assert_eq!((living(&t, PVC).len(), held(&t, PVC)), (2, 0));
}

#[test]
fn a_rule_test_sees_a_hold() {
    let t = Test::new();
    t.write("demo.yaml", rule("demo", CLAIM.replace("-data", "-{{params.class}}")));
    let cases = "
        apiVersion: krule.dev/v1
        kind: RuleTest
        given: [{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}, spec: {}}]
        cases:
          - name: a param holds the claim, and the parent deletes its own
            expect: {created: [PersistentVolumeClaim/a-slow]}
            steps:
              - set: [demo.class=fast]
                expect: {deleted: [], errors: [{step: children.data, reason: Held}]}
              - patch: {Widget/a: {spec: {bare: true}}}
                expect: {deleted: [PersistentVolumeClaim/a-fast]}";
    t.write("demo.test.yaml", cases);
    let ended = t.krule(&["test", "demo.test.yaml"]);
    assert!(ended.code == Some(0) && ended.stdout.contains("1 passed"), "{ended:?}");
}
