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

    let engine = t.engine().with_state().args(&["--system-namespace", "$NS"]).rule("site", RULE).start();
    wait_until("the state", || run(&t, &["status"]).stdout, |text| text.contains("Running"));
    engine.settle();
    t.write(
        "renamed.yaml",
        RULE.replace(r#"Secret, metadata: {name: ""#, r#"Secret, metadata: {name: "new-"#),
    );
    let unseen = with("renamed.yaml", "sites, deployments, configmaps, controllerrevisions");
    assert!(
        unseen.code == Some(1) && unseen.stdout.contains("? UNSEEN edit for 2 × Site (site, children.copy)"),
        "{unseen:?}"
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

#[test]
fn generated_values_and_parts_of_secrets_are_masked_and_nothing_else() {
    let t = Test::new();
    t.apply(r#"{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {url: "db://app:Pass77@host"}}"#);
    let engine = shops(&t);
    let rule = SHOP.replace(
        "      children:",
        "      lookups: {login: {apiVersion: v1, kind: Secret, name: login}}\n      children:",
    );
    let rule = rule.replace("look: plain", r#"look: plain, key: {$once: "{{random 16}}"}, part: "{{regexFind (b64dec lookups.login.data.url) ':([^:@]+)@'}}""#);
    engine.reload("shop", &rule);
    let keys = ["a", "b", "c"]
        .map(|name| t.wait_match("ConfigMap", name, "data: {part: Pass77}")["data"]["key"].take());
    assert_eq!(run(&t, &["status", "--watch"]).code, Some(0));
    let shown = diff(&t, &rule.replace("look: plain", "look: bold"), &[]).stdout;
    assert_shows(&shown, &["-   look: plain", r#"key: "***""#, r#"part: "***""#]);
    assert!(
        !shown.contains("Pass77") && keys.iter().all(|key| !shown.contains(key.as_str().unwrap())),
        "{shown}"
    );
}

#[test]
fn a_reader_learns_of_an_object_in_the_way_and_of_the_permissions_that_an_edit_adds() {
    let t = Test::new();
    let _engine = shops(&t);
    t.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}");
    t.make_namespace("$NS-unserved");
    t.apply("{apiVersion: $GROUP/v1, kind: Shop, metadata: {name: far, namespace: $NS-unserved}, spec: {}}");
    let account = "\n        account: {template: {apiVersion: v1, kind: ServiceAccount, metadata: {name: '{{parent.metadata.name}}'}}}\n        page:";
    let (edit, viewer) = (SHOP.replace("\n        page:", account), reader(&t, "'*'"));
    let ended = diff(&t, &edit, &["--kubeconfig", &viewer, "-n", "$NS-unserved"]);
    assert_shows(&ended.stdout, &["! FAIL on Shop NS/a", "+ create 2 × ServiceAccount", "3 of 3 parents"]);
    assert_shows(&ended.stderr, &["whether krule has the permissions", "watch on serviceaccounts"]);
    assert_shows(
        &diff(&t, &edit.replace("account: {", "account: {adopt: true, "), &["--kubeconfig", &viewer]).stdout,
        &["~ adopt ServiceAccount NS/a"],
    );
}

#[test]
fn going_back_shows_what_is_taken_back() {
    let t = Test::new();
    let engine = shops(&t);
    let extra = "\n        extra: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}-extra'}}}\n        page:";
    engine
        .reload("shop", SHOP.replace("\n        page:", extra).replace("rollout: {", "rollout: {soak: 1h, "));
    t.wait("ConfigMap", "b-extra");
    assert_shows(
        &diff(&t, SHOP, &[]).stdout,
        &["- DELETE ConfigMap NS/b-extra", "1 of 3 parents affected: 1 to delete."],
    );
    engine.reload("shop", SHOP);
    t.wait_gone("ConfigMap", "b-extra");
}

#[test]
fn a_rule_may_use_a_kind_that_the_same_edit_defines() {
    let t = Test::new();
    let engine = shops(&t);
    let till = "{apiVersion: krule.dev/v1, kind: Rule, metadata: {name: till}, spec: {parent: {apiVersion: $GROUP/v1, kind: Till, define: {spec: {FIELDS}}}}}";
    let child = "\n        till: {template: {apiVersion: $GROUP/v1, kind: Till, metadata: {name: '{{parent.metadata.name}}'}, spec: {FIELDS}}}\n        page:";
    for (fields, values) in [("a: integer", "a: 1"), ("a: integer, b: integer", "a: 1, b: 2")] {
        let (till, shop) = (
            till.replace("FIELDS", fields),
            SHOP.replace("\n        page:", &child.replace("FIELDS", values)),
        );
        t.write("next/till.yaml", &till);
        let ended = diff(&t, &shop, &["--fail-on", "error"]);
        assert!(ended.code == Some(0) && ended.stdout.contains("1 CRD to write"), "{ended:?}");
        engine.write_rule("till", &till);
        engine.write_rule("shop", &shop);
        t.wait_served(&t.group, "Till");
        ["a", "b", "c"].iter().for_each(|name| _ = t.wait_match("Till", name, format!("spec: {{{values}}}")));
    }
}

#[test]
fn a_secret_that_a_patch_or_a_call_has_left_in_an_object_is_masked_although_no_pass_reads_it() {
    let (t, web) = (Test::new(), crate::standins::web::Web::start());
    t.apply(LOGIN);
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: p, labels: {shop: open}}}");
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: board}}");
    let containers =
        "containers: [{name: side, image: x}, {name: main, image: x, env: [{name: A, value: a}]}]";
    t.apply(format!(
        "{{apiVersion: v1, kind: PodTemplate, metadata: {{name: pod}}, template: {{spec: {{{containers}}}}}}}"
    ));
    let rule = r#"
        apiVersion: krule.dev/v1
        kind: Rule
        metadata: {name: shop}
        spec:
          parent: {apiVersion: v1, kind: ConfigMap, selector: {shop: open}}
          lookups: {login: {apiVersion: v1, kind: Secret, name: login}}
          calls:
            sign: {http: {url: URL, method: POST, json: {token: hunter-token}}}
          patches:
            copy: {target: {apiVersion: v1, kind: ConfigMap, name: board}, fields: {data: {b: "{{b64dec lookups.login.data.password}}"}}}
            plain: {target: {apiVersion: v1, kind: ConfigMap, name: board}, fields: {data: {a: one}}, ready: "$.self.data.b != 'q'"}
            env: {target: {apiVersion: v1, kind: PodTemplate, name: pod}, fields: {template: {spec: {containers: [{name: main, env: [{name: B, value: "{{b64dec lookups.login.data.password}}"}]}]}}}}
          children:
            page:
              template:
                apiVersion: v1
                kind: ConfigMap
                metadata: {name: page}
                data: {token: "{{calls.sign.result.body.json.token}}", whole: "{{toJson calls.sign.result.body}}"}
    "#
    .replace("URL", &web.url("/"));
    let arguments = ["--system-namespace", "$NS", "--allow-calls", "127.0.0.1"];
    let _engine = t.engine().with_state().args(&arguments).rule("shop", &rule).start();
    t.wait_match("ConfigMap", "board", "data: {a: one, b: hunter-two}");
    t.wait_match("ConfigMap", "page", "data: {token: hunter-token}");
    t.wait_for("PodTemplate", "pod", |pod| pod.to_string().contains("hunter-two"));
    wait_until("the state", || run(&t, &["status"]).stdout, |text| text.contains("Running"));

    let viewer = reader(&t, "configmaps, podtemplates, controllerrevisions");
    let without =
        |step: &str| rule.lines().filter(|line| !line.contains(step)).collect::<Vec<_>>().join("\n");
    let literal = rule
        .replace("{{calls.sign.result.body.json.token}}", "x")
        .replace("{{toJson calls.sign.result.body}}", "y");
    for (edit, shown) in [
        (without("copy:"), "? UNSEEN edit for ConfigMap NS/p (shop, patches.copy)"),
        (without("b64dec"), r#"-   b: "***""#),
        (without("b64dec"), r#"value: "***""#),
        (rule.replace("a: one", "a: two"), "+   a: two"),
        (literal, r#"-   whole: "***""#),
    ] {
        let ended = diff(&t, &edit, &["--kubeconfig", &viewer]);
        assert!(ended.stdout.contains(shown) && !ended.stdout.contains("hunter"), "{shown}: {ended:?}");
    }
    t.write("unready.yaml", rule.replace("!= 'q'", "== 'q'"));
    let explained =
        run(&t, &["explain", "configmap/p", "--rules", "unready.yaml", "--kubeconfig", &viewer]).stdout;
    assert!(explained.contains(r#"$.self.data.b is "***""#) && !explained.contains("hunter"), "{explained}");

    let keyed = rule.replace("{a: one}", "{'{{b64dec lookups.login.data.password}}': one}");
    let text = diff(&t, &keyed, &[]).stdout;
    assert!(text.contains(r#"+   "***": "#) && !text.contains("hunter"), "{text}");
}

#[test]
fn parents_that_would_all_create_one_object_fail_but_for_the_first() {
    let t = Test::new();
    let _engine = shops(&t);
    let edit = format!(
        "{SHOP}        sign: {{template: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: sign}}}}}}\n"
    );
    let ended = diff(&t, &edit, &["--fail-on", "error"]);
    assert_eq!(ended.code, Some(1), "{ended:?}");
    assert_shows(
        &ended.stdout,
        &["+ create ConfigMap NS/sign", "! FAIL on 2 × Shop", "is also wanted by Shop NS/a of rule shop"],
    );
}
