//! Past a limit, one rule or one parent is refused, and the rest go on.

use super::*;

#[test]
fn a_parent_that_asks_too_much_is_told_which_limit_it_met() {
    let t = Test::new();
    let spec = r#"
        children:
          many:
            each: "{{default parent.spec.names (range (default parent.spec.count 0))}}"
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}-{{item}}"}}
          large:
            template:
              apiVersion: v1
              kind: ConfigMap
              metadata: {name: "{{parent.metadata.name}}"}
              data: {text: "{{#each (range (default parent.spec.copies 0))}}{{parent.spec.text}}{{/each}}"}
        checks:
          heavy:
            each: "{{range (default parent.spec.rounds 0)}}"
            require: search($.parent.spec.text, 'x$')
    "#;
    let _engine = demo(&t, spec).start();
    let text = "x".repeat(500_000);
    for (name, spec, limit) in [
        ("range", json!({"count": 2_000_000_000}), "more than 10000 elements"),
        ("each", json!({"names": vec![0; 10_001]}), "the limit is 10000"),
        ("manifest", json!({"text": text, "copies": 7}), "the limit is 3145728"),
        ("rendering", json!({"text": text, "copies": 10_000}), "larger than 32 MiB"),
        ("work", json!({"text": text, "rounds": 10_000}), "units of work"),
    ] {
        widget(&t, name, spec);
        assert_contains(&wait_reason(&t, name, "RenderFailed"), limit);
    }
    widget(&t, "modest", "count: 2");
    wait_done(&t, "modest");
}

#[test]
fn a_pass_that_runs_out_of_time_says_so_and_the_next_goes_on() {
    let t = Test::new();
    let second = "      second: {after: [children.copy], template: {apiVersion: v1, kind: Secret, metadata: {name: b}}}";
    let engine = demo(&t, &format!("{COPY}{second}")).args(&["--pass-timeout", "2s"]).start();
    let _slow =
        engine.proxy.on("PATCH", "/configmaps/a").once().delay(std::time::Duration::from_millis(2100));
    widget(&t, "a", "{}");
    let event = t.wait_event("Widget", "a", "PassTimedOut");
    assert_contains(
        event["message"].as_str().unwrap(),
        "children.second: the pass ran past `--pass-timeout` (2s)",
    );
    wait_done(&t, "a");
}

#[test]
fn a_rule_past_a_limit_is_refused_at_load() {
    let head = "apiVersion: krule.dev/v1\nkind: Rule\nmetadata: {name: a}\nspec:\n  parent: {apiVersion: v1, kind: Pod}\n  vars:\n";
    let lines = |count, line: fn(usize) -> String| (1..=count).map(line).collect::<String>();
    let bomb = lines(30, |at| format!("    v{at}: &v{at} [*v{0}, *v{0}, *v{0}]\n", at - 1));
    let folder = tempfile::tempdir().unwrap();
    for (vars, limit) in [
        (format!("    a: {}", "x".repeat(33 << 20)), "32 MiB"),
        (format!("    a: {}", "[".repeat(100_000)), "100"),
        (format!("    v0: &v0 x\n{bomb}"), "250000"),
        (format!("    a: '{{{{not {}1{}}}}}'", "(not ".repeat(10_000), ")".repeat(10_000)), "32"),
        (format!("    a: '{}'", "{{#if 1}}".repeat(10_000)), "32"),
        (format!("    a: {{$all: '$.parent{}'}}", "[?@".repeat(10_000)), "10"),
        (lines(1001, |at| format!("    v{at}: 1\n")), "at most 1000 steps"),
        (
            format!("    v0: 1\n{}", lines(64, |at| format!("    v{at}: '{{{{vars.v{}}}}}'\n", at - 1))),
            "more than 64 steps",
        ),
    ] {
        std::fs::write(folder.path().join("a.yaml"), format!("{head}{vars}")).unwrap();
        let ended = output(krule().args(["check", "--rules", "a.yaml", "-o", "json"]).current_dir(&folder));
        assert_eq!(ended.code, Some(1), "{limit}: {}", ended.stderr);
        assert_contains(
            &yaml(ended.stdout)["errors"][0]["message"].as_str().unwrap().replace(',', ""),
            limit,
        );
    }
}
