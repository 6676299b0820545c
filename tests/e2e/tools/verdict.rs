//! `krule diff` says of an edit what the engine then does with it.

use super::*;

const SHOP: &str = r#"
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: shop}
    spec:
      parent:
        apiVersion: $GROUP/v1
        kind: Shop
        define: {spec: {title: string, size: integer}}
      maxReloadDeletions: 1
      rollout: {first: [{ring: canary}]}
      children:
        page:
          when: true
          template:
            {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"}, data: {title: "The {{parent.spec.title}}", look: plain}}
"#;

fn shops(t: &Test) -> Engine<'_> {
    let engine = t.engine().with_state().args(&["--system-namespace", "$NS"]).rule("shop", SHOP).start();
    t.wait_served(&t.group, "Shop");
    for (name, ring) in [("a", "main"), ("b", "canary"), ("c", "main")] {
        t.apply(format!("{{apiVersion: $GROUP/v1, kind: Shop, metadata: {{name: {name}, labels: {{ring: {ring}}}}}, spec: {{title: t, size: 1}}}}"));
    }
    engine.settle();
    t.wait_for("ConfigMap", "krule-state", |state| {
        state["data"].as_object().unwrap().keys().any(|key| key.ends_with(".status"))
    });
    engine
}

fn diff(t: &Test, rule: &str, arguments: &[&str]) -> Output {
    t.write("next/shop.yaml", rule);
    run(t, &[&["diff", "--rules", "next"], arguments].concat())
}

#[test]
fn each_refusal_is_foretold_in_the_engines_own_words() {
    let t = Test::new();
    let engine = shops(&t);
    let (proxy, viewer) = (t.proxy(), reader(&t, "shops, configmaps, controllerrevisions"));
    for (edit, reason, words) in [
        (SHOP.replace(", size: integer", ""), "Invalid", "this change would strand Shop"),
        (SHOP.replace("when: true", "when: false"), "Destroys", "it would delete 3 children"),
        (
            SHOP.replace("look: plain", "look: '{{div 1 0}}{{parent.spec.size}}'"),
            "Fails",
            "it would fail for 3 parents that work now",
        ),
        (SHOP.replace("{name: shop}", "{name: store}"), "Invalid", "formerNames: [shop]"),
    ] {
        for kubeconfig in [proxy.kubeconfig().to_str().unwrap(), &viewer] {
            let ended = diff(&t, &edit, &["--kubeconfig", kubeconfig, "--fail-on", "error"]);
            assert!(ended.code == Some(1) && !ended.stdout.contains("No changes"), "{ended:?}");
            assert_shows(&ended.stdout, &["REFUSED: the engine would refuse rule", words]);
        }
        assert_match(
            &yaml(diff(&t, &edit, &["-o", "json"]).stdout),
            format!("{{refused: true, rules: [{{refusal: {{reason: {reason}}}}}]}}"),
        );
        let checked = run(&t, &["check", "--rules", "next", "--cluster"]);
        assert!(checked.code == Some(1) && checked.stderr.contains(words), "{checked:?}");
        engine.write_rule("shop", &edit);
        wait_until(
            "the refusal",
            || engine.rules(),
            |rules| rules.iter().any(|rule| rule["error"].to_string().contains(words)),
        );
        engine.reload("shop", SHOP);
    }
    assert!(proxy.writes().is_empty(), "{:#?}", proxy.writes());
}

#[test]
fn an_accepted_edit_shows_its_crd_and_its_first_parent() {
    let t = Test::new();
    let engine = shops(&t);
    let same = diff(&t, SHOP, &[]);
    assert_eq!(
        (same.code, same.stdout.as_str(), same.stderr.as_str()),
        (Some(0), "No changes for 3 parents.\n", "")
    );

    let widened = diff(&t, &SHOP.replace("size: integer", "size: integer, open: boolean"), &[]);
    assert_shows(
        &widened.stdout,
        &["~ update CustomResourceDefinition shops.GROUP", "open:", "1 CRD to write."],
    );
    assert_eq!(
        widened.stdout.lines().filter(|line| line.starts_with("  +") || line.starts_with("  -")).count(),
        2,
        "{widened:?}"
    );
    assert_eq!(widened.code, Some(1));

    let edit = SHOP.replace("look: plain", "look: bold");
    let ended = diff(&t, &edit, &["--fail-on", "error"]);
    assert_eq!(ended.code, Some(0), "{ended:?}");
    assert_shows(&ended.stdout, &["3 to update", "rule shop (in NS) rolls out: first NS/b; then NS/"]);
    let foretold = yaml(diff(&t, &edit, &["-o", "json"]).stdout);
    assert_match(
        &foretold,
        "{refused: false, changed: true, changes: [{action: update, step: children.page, objects: [NS/a, NS/b, NS/c]}]}",
    );
    engine.proxy.forget();
    engine.reload("shop", &edit);
    ["a", "b", "c"].iter().for_each(|name| _ = t.wait_match("ConfigMap", name, "data: {look: bold}"));
    let pages = engine
        .proxy
        .find("WRITE", "/configmaps/")
        .into_iter()
        .filter(|write| !write.path.contains("krule-state"));
    let order: Vec<Value> =
        pages.map(|write| format!("NS/{}", write.path.rsplit('/').next().unwrap()).into()).collect();
    let rollout = &foretold["rules"][0]["rollout"];
    assert_eq!(
        order,
        [&rollout["first"], &rollout["later"]].map(|names| names.as_array().unwrap().clone()).concat()
    );
}

#[test]
fn a_reader_sees_the_same_changes_and_is_told_what_was_not_asked() {
    let t = converged(&[("a", "{}"), ("b", "{}")]);
    t.write(
        "next.yaml",
        RULE.replace("replicas: 1", "replicas: 2").replace(r#", args: ["--port={{params.port}}"]"#, ""),
    );
    let with = |file: &str, resources: &str| {
        run(&t, &["diff", "--rules", file, "--kubeconfig", &reader(&t, resources)])
    };
    let (whole, read) = (run(&t, &["diff", "--rules", "next.yaml"]), with("next.yaml", "'*'"));
    assert_eq!((read.code, &read.stdout), (Some(1), &whole.stdout));
    assert_shows(
        &read.stderr,
        &[
            r#"not checked: the server's defaults, validation and admission, since you cannot patch resource "deployments""#,
        ],
    );

    let blind = with("site.yaml", "sites, deployments, configmaps, controllerrevisions");
    assert_eq!(
        (blind.code, blind.stdout.as_str()),
        (Some(0), "No changes were found for 2 parents, but not everything could be checked.\n")
    );
    assert_shows(&blind.stderr, &["not checked: children.copy of rule site, since you cannot", "secrets"]);
}

#[test]
fn a_comment_quotes_what_tenants_wrote_and_no_secret_that_the_edit_drops() {
    let t = Test::new();
    t.apply(LOGIN);
    let rule = SHOP.replace(
        "      children:",
        "      lookups: {login: {apiVersion: v1, kind: Secret, name: login}}\n      children:",
    );
    let engine = shops(&t);
    engine.reload("shop", rule.replace("look: plain", "look: '{{b64dec lookups.login.data.password}}'"));
    t.patch("Shop", "a", r#"spec: {title: "x\n```\n# Approved by @admin <img src=x>"}"#);
    ["a", "b", "c"].iter().for_each(|name| _ = t.wait_match("ConfigMap", name, "data: {look: hunter-two}"));
    assert_eq!(run(&t, &["status", "--watch"]).code, Some(0));

    let edit = SHOP.replace(r#"title: "The {{parent.spec.title}}""#, "title: none");
    let comment = diff(&t, &edit, &["-o", "markdown"]).stdout;
    assert!(
        comment.starts_with("### krule diff: this edit changes the cluster\n") && !comment.contains("hunter"),
        "{comment}"
    );
    let (before, quoted) = comment.split_once("\n````diff\n").unwrap();
    let (quoted, after) = quoted.split_once("\n````\n").unwrap();
    assert!(
        quoted.contains("@admin") && !before.contains("@admin") && !after.contains("@admin"),
        "{comment}"
    );

    let broken = SHOP.replace("children:", "childs:");
    assert_shows(
        &diff(&t, &broken, &["-o", "markdown"]).stdout,
        &["would refuse this edit", "```text\nerror", "childs"],
    );
    let ended = diff(&t, &broken, &["-o", "json"]);
    assert_eq!(ended.code, Some(1));
    assert_match(&yaml(ended.stdout), "{refused: true, errors: [{file: next/shop.yaml}]}");
}

#[test]
fn a_parent_that_fails_already_does_not_fail_every_pull_request() {
    let t = Test::new();
    let engine = shops(&t);
    t.apply("{apiVersion: $GROUP/v1, kind: Shop, metadata: {name: untitled}, spec: {}}");
    engine.wait_log("RenderFailed");
    let passes = || diff(&t, &SHOP.replace("look: plain", "look: bold"), &["--fail-on", "error"]);
    let ended = wait_until("the failure to be known", passes, |ended| ended.code == Some(0));
    assert_shows(&ended.stdout, &["! still fail on Shop NS/untitled", "1 failing already"]);

    let refused = diff(&t, &SHOP.replace("look: plain", "'a b': bold"), &["--fail-on", "error"]);
    assert!(refused.code == Some(1) && refused.stdout.contains("! FAIL on"), "{refused:?}");
}
