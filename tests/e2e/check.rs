//! `krule check`, the same checks in `krule run`, and the other commands that need no cluster.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::*;

const HEAD: &str = "apiVersion: krule.dev/v1\nkind: Rule\nmetadata: {name: a}\nspec:\n  parent: {apiVersion: v1, kind: Pod}\n";

fn check_in(folder: &Path, arguments: &[&str]) -> Output {
    output(krule().arg("check").args(arguments).current_dir(folder))
}

fn check_fixture(arguments: &[&str]) -> Output {
    check_in(&project_path("tests/e2e/check"), &[arguments, &["--crds", "crd.yaml"]].concat())
}

/// Checks a folder that holds this one file. If that starts as a rule does, an editor must be shown the same.
fn check_file(name: &str, content: impl AsRef<[u8]>, arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), &content).unwrap();
    if std::str::from_utf8(content.as_ref()).is_ok_and(|text| text.starts_with(HEAD) && !text.contains('\0'))
    {
        crate::editor::diagnostics::assert_agrees(&folder.path().join(name));
    }
    check_in(folder.path(), &[&["--rules", "."], arguments].concat())
}

fn errors(ended: &Output) -> Vec<Value> {
    let report: Value = serde_json::from_str(&ended.stdout).unwrap_or_else(|_| panic!("{ended:?}"));
    report["errors"].as_array().unwrap().clone()
}

fn describe(error: &Value) -> String {
    let [message, help] = ["message", "help"].map(|key| error[key].as_str().unwrap());
    format!("{}:{}: {message}\n    {help}\n", error["line"], error["column"])
}

#[test]
fn every_mistake_is_found_at_once_with_its_place_and_cure() {
    let ended = check_fixture(&["--rules", "mistaken.yaml", "-o", "json"]);
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(1), ""));
    let errors = errors(&ended);
    insta::assert_snapshot!(errors.iter().map(describe).collect::<String>());

    let marked =
        include_str!("check/mistaken.yaml").lines().zip(1..).filter(|(line, _)| line.ends_with("# !"));
    let found: Vec<u64> = errors.iter().map(|error| error["line"].as_u64().unwrap()).collect();
    assert_eq!(found, marked.map(|(_, number)| number).collect::<Vec<u64>>());
}

#[test]
fn mistakes_in_libraries_patches_and_deletes_are_found_too() {
    let errors = errors(&check_fixture(&["--rules", "sharing.yaml", "-o", "json"]));
    insta::assert_snapshot!(errors.iter().map(describe).collect::<String>());
}

#[test]
fn what_is_right_or_uncertain_passes() {
    let ended = check_fixture(&["--rules", "sound.yaml"]);
    assert_eq!(
        (ended.code, ended.stdout.as_str()),
        (Some(0), "3 rules checked, no mistakes\n"),
        "{}",
        ended.stderr
    );
    assert!(ended.stderr.contains("Thing (other.example.com/v1) were not checked"), "{}", ended.stderr);
}

#[test]
fn mistakes_are_drawn_as_a_compiler_draws_them() {
    let endings = [
        "  vars:\n    name: {{parent.metadata.name}}\n",
        "  checks:\n    a:\n      when: !$.deleting\n      require: true\n",
        "  vars:\n    a: \"node {{parent.spec.nodName}}\"\n    b: \"{{vars.c}}\"\n",
    ];
    let drawn = endings.map(|ending| {
        let ended = check_file("a.yaml", format!("{HEAD}{ending}"), &[]);
        assert_eq!((ended.code, ended.stdout.as_str()), (Some(1), ""));
        ended.stderr
    });
    insta::assert_snapshot!(drawn.join("\n"));

    let mut coloured = krule();
    coloured.args(["check", "--rules", "tests/e2e/check/mistaken.yaml"]).current_dir(project_path("."));
    assert!(output(coloured.env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1")).stderr.contains('\x1b'));
}

#[test]
fn misuse_is_told_from_a_finding() {
    for (arguments, cause) in [
        (&["--crds", "missing"][..], "cannot read missing"),
        (&["--crds", "a.yaml"], "holds no CustomResourceDefinition"),
        (&["--set", "b.size=1"], "names the rule `b`"),
        (&["--cluster"], "no cluster to talk to"),
    ] {
        let ended = check_file("a.yaml", HEAD, arguments);
        assert!(ended.code == Some(2) && ended.stderr.contains(cause), "{ended:?}");
    }
}

fn assert_bundled_rules_pass(crds: &Path) {
    let examples = std::fs::read_dir(project_path("examples")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<PathBuf> = examples.filter(|folder| folder.join("rule.yaml").exists()).collect();
    assert!(folders.len() >= 4);
    let mut command = krule();
    command.args(["check", "--rules", "rules", "--crds", "examples/crds", "--crds"]).arg(crds);
    command.args(folders.iter().flat_map(|folder| [Path::new("--rules"), folder]));
    let ended = output(command.current_dir(project_path(".")));
    // With nothing on stderr, no kind went unchecked.
    assert!(ended.code == Some(0) && ended.stderr.is_empty(), "{}", ended.stderr);
}

#[test]
fn the_bundled_rules_and_examples_pass() {
    assert_bundled_rules_pass(Path::new("schemas/crds"));
}

mod recorded {
    #[test]
    #[ignore = "needs KRULE_UPSTREAM"]
    fn the_bundled_rules_pass_on_the_original_crds() {
        super::assert_bundled_rules_pass(&crate::support::upstream_path("crds"));
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = format!("{HEAD}  vars:\n    a: \"é {{{{parent.spec.nodName}}}}\"\n");
    let rule = yaml(&clean);
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(unit).collect();
    let merged = clean
        .replace("{name: a}", "{name: a, labels: &pod {kind: Pod}}")
        .replace("v1, kind: Pod}", "v1, <<: *pod}");
    let forms: [(&str, Vec<u8>); 10] = [
        ("bom.yaml", format!("\u{feff}{clean}").into()),
        ("crlf.yaml", clean.replace('\n', "\r\n").into()),
        ("little.yaml", utf16(u16::to_le_bytes)),
        ("big.yaml", utf16(u16::to_be_bytes)),
        ("short.YML", clean.clone().into()),
        (
            "several.yaml",
            format!("---\n# nothing\n---\n{{apiVersion: v1, kind: Pod}}\n---\n{clean}...\n").into(),
        ),
        ("merged.yaml", merged.into()),
        ("comments.yaml", clean.replace('\n', " # note\n# {{\n").into()),
        ("rule.json", format!("{rule:#}").replace("  ", "\t").into()),
        ("list.yaml", json!({"apiVersion": "v1", "kind": "List", "items": [rule]}).to_string().into()),
    ];
    for (name, content) in forms {
        let found = Value::from(errors(&check_file(name, content, &["-o", "json"])));
        assert_match(&found, json!([{"file": format!("./{name}"), "help": "did you mean `nodeName`?"}]));
    }
    for (content, cause) in [
        (&b"# caf\xe9\n"[..], "error: ./a.yaml: is not valid UTF-8 on line 1"),
        (b"", "is empty"),
        (b"apiVersion:\xc2\xa0v1\nkind: Rule\n", "line 1 has a no-break space"),
        (b"```yaml\nkind: Rule\n```\n", "Markdown fence"),
        (b"spec:\n\tparent: {}\n", "tab"),
        (b"{apiVersion: v1, kind: Pod}", "holds no rule"),
    ] {
        let ended = check_file("a.yaml", content, &[]);
        assert!(ended.code == Some(1) && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[test]
fn the_json_schema_is_current_and_describes_every_key() {
    fn assert_described(schema: &Value) {
        for (name, key) in schema["properties"].as_object().into_iter().flatten() {
            assert!(key["description"].as_str().is_some_and(|text| text.ends_with('.')), "{name}");
        }
        let inner = schema.as_object().into_iter().flat_map(|map| map.values());
        inner.chain(schema.as_array().into_iter().flatten()).for_each(assert_described);
    }
    let printed = output(krule().arg("schema")).stdout;
    let stored = std::fs::read_to_string(project_path("schemas/rule.schema.json")).unwrap();
    assert!(printed == stored, "it is stale; run: cargo run -- schema > schemas/rule.schema.json");
    assert_described(&yaml(printed));
}

#[test]
fn completions_complete_and_a_closed_pipe_is_no_error() {
    let script = output(krule().args(["completions", "bash"])).stdout;
    let ask =
        "COMP_WORDS=(krule check --cr); COMP_CWORD=2; _krule krule --cr check; echo \"${COMPREPLY[@]}\"";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ask"), format!("{script}\n{ask}")).unwrap();
    assert_eq!(output(std::process::Command::new("bash").arg(folder.path().join("ask"))).stdout, "--crds\n");

    for arguments in
        [&["completions", "zsh"][..], &["schema"], &["check", "--rules", "examples/hello"], &["--help"]]
    {
        let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let mut command = krule();
        let ended =
            command.args(arguments).current_dir(project_path(".")).stdout(closed).stderr(Stdio::piped());
        let ended = ended.output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{arguments:?}: {ended:?}");
    }
}

const WIDGET: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: widget}
    spec:
      parent: {apiVersion: $GROUP/v1, kind: Widget}
      children:
        config:
          template: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {size: '{{parent.spec.size}}'}}
      status: {fields: {seen: true}}
    ";

#[test]
fn run_checks_against_the_cluster_with_no_more_permissions() {
    let t = Test::new();
    t.define_with("Widget", |spec| {
        spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
            yaml("spec: {type: object, properties: {size: {type: integer}}}");
    });
    let typo = t.write("typo.yaml", WIDGET.replace("spec.size", "spec.sise"));
    let published = || t.krule(&["check", "--rules", "typo.yaml", "--cluster"]);
    wait_until("the schema to be published", published, |ended| {
        ended.stderr.contains("did you mean `size`?")
    });
    assert_eq!(t.krule(&["check", "--rules", "typo.yaml"]).code, Some(0));

    let powerless = t.kubeconfig_for(&t.service_account("{apiVersion: v1, kind: List, items: []}"));
    let ended = output(krule().args(["run", "--rules"]).arg(typo).arg("--kubeconfig").arg(powerless));
    assert!(ended.code == Some(1) && ended.stderr.contains("did you mean `size`?"), "{ended:?}");

    let engine = t.engine().rule("widget", WIDGET).start();
    assert!(engine.proxy.find("GET", "/openapi/v3/api/").is_empty(), "the embedded schemas should do");
    let version = engine.rule("widget")["version"].clone();
    engine.edit_rule("widget", " data:", " dta:");
    assert!(engine.rule("widget")["error"].as_str().unwrap().contains("ConfigMap has no field `dta`"));
    // The cluster had the last word.
    assert!(!engine.proxy.find("GET", "/openapi/v3/api/v1").is_empty());
    assert_eq!(engine.rule("widget")["version"], version);
    engine.reload("widget", WIDGET);

    // A rival is refused, whether its name comes before or after that of the rule that runs.
    engine.reload("rival", WIDGET.replace("name: widget", "name: rival"));
    assert!(engine.rule("rival")["error"].as_str().unwrap().contains("also writes the status field `seen`"));
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}, spec: {size: 2}}");
    t.wait_match("ConfigMap", "a", "{metadata: {labels: {krule.dev/rule: widget}}, data: {size: '2'}}");
    drop(engine);

    let mut blind = t.engine().rule("widget", WIDGET.replace("spec.size", "spec.sise")).build();
    let _down = blind.proxy.on("GET", "/openapi/").status(503);
    blind.start();
    t.wait_match("ConfigMap", "a", "data: null");
}

#[test]
fn a_step_that_could_not_do_what_it_says_is_a_mistake() {
    let call = |once: &str| {
        format!("calls: {{a: {{each: [a], http: {{url: 'http://a', json: {{}}}}, once: {{{once}}}}}}}")
    };
    let patch = |merge: &str, fields: &str| {
        format!("patches: {{a: {{target: parent, merge: {{{merge}}}, fields: {fields}}}}}")
    };
    for (steps, message) in [
        (call("key: a, undo: {http: {url: 'http://a'}}"), "would send a GET"),
        (call("key: '{{index}}'"), "`index` can change"),
        (call("key: '{{parent.metadata.resourceVersion}}'"), "can change while"),
        (call("key: a, find: {http: {url: 'http://a/{{once.idempotencyKey}}'}}"), "does not send"),
        (call("key: a, find: {http: {url: 'http://a'}, result: '{{self.result.bdy}}'}"), "`bdy`"),
        ("lookups: {a: {apiVersion: v1, kind: Pod, namespaces: ['a, b']}}".into(), "no namespace can have"),
        ("checks: {a: {assert: [{message: a}]}}".into(), "exactly one of"),
        ("checks: {a: {assert: [{assert: [{requires: true}]}]}}".into(), "`requires`"),
        ("checks: {a: {message: a}}".into(), "`require` is missing"),
        (
            patch("nodeselector: items", "{spec: {nodeSelector: '{{parent.metadata.labels}}'}}"),
            "`nodeselector`",
        ),
        (patch("tolerations: whole", "{spec: {nodeName: a}}"), "`tolerations`"),
        (patch("annotations: whole", "{metadata: {annotations: {a: b}}}"), "cannot replace the whole"),
    ] {
        let errors = errors(&check_file("a.yaml", format!("{HEAD}  {steps}\n"), &["-o", "json"]));
        assert_eq!(errors.len(), 1, "{errors:#?}");
        assert_contains(errors[0]["message"].as_str().unwrap(), message);
    }
}

#[test]
fn a_key_that_kubectl_would_respell_gets_a_note() {
    let keys = [
        ("1.30", "1.3"),
        ("2.0", "2"),
        ("0x10", "16"),
        ("010", "8"),
        ("1e7", "1e+07"),
        ("1.23456789", "1.2345679"),
    ];
    for (written, stored) in keys {
        let ended =
            check_file("a.yaml", format!("{HEAD}  vars:\n    a: {{{written}: a, 1.5: b, '1.50': c}}\n"), &[]);
        assert_contains(&ended.stderr, &format!("the key `{written}` as `{stored}`"));
        assert_eq!((ended.code, ended.stderr.matches("note").count()), (Some(0), 1));
    }
}

#[test]
fn a_rule_test_may_have_its_lists_as_kubectl_prints_them() {
    let test = "
apiVersion: krule.dev/v1
kind: RuleTest
given:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: a}
cases:
- name: it runs
  given:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}
  expect: {errors: []}
  steps:
  - apply:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: c}
      data: {a: b}
    expect: {objects: {ConfigMap/c: {data: {a: b}}}}
";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("a.test.yaml"),
        format!("{}---{test}", HEAD.replace("Pod", "ConfigMap")),
    )
    .unwrap();
    let ended = output(krule().args(["test", "a.test.yaml"]).current_dir(&folder));
    assert_eq!(ended.code, Some(0), "{ended:#?}");
}

#[test]
fn two_keys_that_kubectl_would_store_as_one_hide_no_note() {
    let t = Test::new();
    let head = "apiVersion: krule.dev/v1\nkind: Rule\nmetadata: {name: a}\nspec:\n  parent: {apiVersion: v1, kind: Pod}\n";
    t.write(
        "rule.yaml",
        format!("{head}  params: {{a: {{1.10: x, 1.1: z}}, b: {{yes: 1, on: 2}}, c: NO}}\n"),
    );
    let said = t.krule(&["check", "--rules", "rule.yaml"]).stderr;
    for note in ["the key `1.10` as `1.1`", "`yes` as a boolean", "`on` as a boolean", "`NO` as a boolean"] {
        assert_contains(&said, note);
    }
}
