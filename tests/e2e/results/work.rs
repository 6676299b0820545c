//! What a parent brings is charged at its real cost.

use super::*;

#[test]
fn a_costly_pattern_or_document_is_answered_or_refused() {
    let t = Test::new();
    let engine = start(
        &t,
        r#"
        vars:
          matched: {$each: "{{default parent.spec.texts []}}", $value: "{{regexReplace item parent.spec.pattern '-'}}"}
          parsed: {$each: "{{default parent.spec.documents []}}", $value: "{{isYaml item}}"}
        checks: {run: {require: length($.vars.matched) >= 0 && length($.vars.parsed) >= 0}}
        "#,
    );
    let doubling: String =
        (1..16).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}]\n", level - 1)).collect();
    let cases = [
        (
            "search",
            json!({"pattern": "[ab]*a[ab]{30000}[cd]", "texts": ["ab".repeat(350_000)]}),
            "RenderFailed",
        ),
        ("overshoot", json!({"pattern": ".*[^A-Z]|[A-Z]", "texts": ["A".repeat(700_000)]}), "RenderFailed"),
        ("aliases", json!({"documents": vec![format!("l0: &l0 [a]\n{doubling}"); 2000]}), "RenderFailed"),
        ("many", json!({"pattern": r"\w{1,63}", "texts": vec!["name"; 9000]}), "Reconciled"),
    ];
    cases.iter().for_each(|(name, spec, _)| _ = named_widget(&t, name, spec.clone()));
    widget(&t, "{}");
    wait_ready(&t, "status: 'True'");
    for (name, _, reason) in cases {
        t.wait_condition("Widget", name, json!({"type": "Ready", "reason": reason}));
    }
    assert_eq!(engine.get("/healthz").status, 200);
    assert!(engine.terminate().success());
}
