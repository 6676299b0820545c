use std::fs;

use tempfile::TempDir;

use super::*;

const HEAD: &str = "apiVersion: krule.dev/v1\nkind: RuleTest\ngiven: [parent.yaml]\ncases:\n";

/// A copy of the smallest example, with these cases.
fn hello(cases: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["rule.yaml", "parent.yaml"] {
        fs::copy(project_path("examples/hello").join(name), folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("rule.test.yaml"), format!("{HEAD}{cases}")).unwrap();
    folder
}

fn run(folder: &TempDir, arguments: &[&str]) -> Output {
    output(krule().args(["test", "rule.test.yaml"]).args(arguments).current_dir(folder))
}

#[test]
fn every_bundled_rule_and_example_has_cases_that_pass() {
    let ended = output(krule().args(["test", "rules", "examples"]));
    assert_eq!(ended.code, Some(0), "{}", ended.stdout);
    let paths = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let rules = paths("rules").chain(paths("examples").map(|folder| folder.join("rule.yaml")));
    let is_rule = |text: String| text.contains("\nkind: Rule\n");
    let rules: Vec<_> = rules.filter(|path| fs::read_to_string(path).is_ok_and(is_rule)).collect();
    assert!(rules.len() >= 8);
    for rule in rules {
        assert_shows(&ended.stdout, &[&format!("{}\n  ok", rule.with_extension("test.yaml").display())]);
    }
}

#[test]
fn a_failure_shows_a_diff_and_an_update_records_what_happened() {
    let folder = hello(
        "  - name: wrong # kept\n    expect:\n      children:\n        ConfigMap/world-greeting: {data: {text: Hi}}\n\
        \x20 - name: right\n    expect: {created: [ConfigMap/world-greeting]}\n",
    );
    let failed = run(&folder, &[]);
    assert_eq!(failed.code, Some(1));
    insta::assert_snapshot!(failed.stdout);
    assert_eq!(run(&folder, &["--filter", "right"]).code, Some(0));

    assert_shows(&run(&folder, &["--update"]).stdout, &["1 passed, 1 updated, 0 failed"]);
    let recorded = fs::read_to_string(folder.path().join("rule.test.yaml")).unwrap();
    assert_shows(&recorded, &["# kept", "Hello, world!", "expect: {created: [ConfigMap/world-greeting]}"]);
    assert_shows(&run(&folder, &[]).stdout, &["2 passed, 0 failed"]);
}

#[test]
fn a_case_that_expects_nothing_fails_until_it_is_recorded() {
    for case in ["  - name: bare\n", "  - name: empty\n    expect: {}\n"] {
        let folder = hello(case);
        let ended = run(&folder, &[]);
        assert!(ended.code == Some(1) && ended.stdout.contains("expects nothing"), "{ended:?}");
        assert_eq!(run(&folder, &["--update"]).code, Some(0));
        assert_eq!(run(&folder, &[]).code, Some(0));
        // The recording has teeth.
        let rule = folder.path().join("rule.yaml");
        fs::write(&rule, fs::read_to_string(&rule).unwrap().replace("Hello,", "Bye,")).unwrap();
        assert_eq!(run(&folder, &[]).code, Some(1));
    }
}

#[test]
fn a_mistake_in_a_case_has_its_place_and_cure() {
    let ended = run(&hello("  - name: a\n    expect: {childern: {}}\n"), &[]);
    assert_eq!(ended.code, Some(1));
    assert_shows(&ended.stdout, &["rule.test.yaml:6:14", "did you mean `children`?"]);
}
