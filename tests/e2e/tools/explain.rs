use super::*;

fn explain(t: &Test, arguments: &[&str]) -> Output {
    let ended = t.krule(&[&["explain", "--rules", "site.yaml", "-n", "$NS"], arguments].concat());
    Output { stdout: ended.stdout.replace(&t.namespace, "NS"), ..ended }
}

#[test]
fn each_step_has_its_state_its_test_and_what_that_saw() {
    let t = converged(&[("a", "{strict: true, notes: true}"), ("b", "{}")]);
    let ready = explain(&t, &["Site/b"]).stdout;
    t.patch_status("Deployment", "a", "{replicas: 1}");
    t.delete("Secret", "login");
    t.delete("Deployment", "b");
    let [unready, behind] = ["sites/a", "site.$GROUP/b"].map(|parent| explain(&t, &[parent]).stdout);
    assert!(!t.exists("Deployment", "b"));
    t.patch("Site", "b", "metadata: {labels: {skip: me}}");
    let ignored = explain(&t, &["site/b"]).stdout;
    insta::assert_snapshot!([ready, unready, behind, ignored].join("\n"));

    let tree = yaml(explain(&t, &["site/a", "-o", "json"]).stdout);
    assert_match(&tree[0], "{verdict: not ready, rule: site}");
    assert_match(
        &tree[0]["steps"][2],
        "{step: children.copy, state: failed, causes: [{step: lookups.login}]}",
    );
    insta::assert_snapshot!(explain(&t, &["site/a", "-o", "mermaid"]).stdout);
}

#[test]
fn a_wrong_subject_is_named() {
    let t = converged(&[]);
    for (subject, code, cause) in [
        (&["site/nobody"][..], 1, "nobody does not exist"),
        (&["pod/a"], 2, "no rule has parents of the kind `pod`"),
        (&["site"], 2, "write KIND/NAME"),
        (&[], 2, "name a parent"),
    ] {
        let ended = explain(&t, subject);
        assert!(ended.code == Some(code) && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[test]
fn files_stand_in_for_a_cluster_and_a_rule_is_drawn_without_either() {
    let run = |line: &str| output(krule().args(line.split(' ')).current_dir(project_path(".")));
    let line = "explain --rules examples/app app/shop -f examples/app";
    let manual = std::fs::read_to_string(project_path("docs/inspect.md")).unwrap();
    assert_shows(&manual, &[&format!("$ krule {line}\n{}```", run(line).stdout)]);
    insta::assert_snapshot!(run("explain --rules examples/app -o mermaid").stdout);
}
