//! The server's diagnostics are those of `krule check`.

use super::*;

fn line_of(diagnostic: &Value) -> String {
    let start = &diagnostic["range"]["start"];
    format!(
        "{} {}",
        start["line"].as_u64().unwrap() + 1,
        diagnostic["message"].as_str().unwrap().lines().next().unwrap()
    )
}

/// `report` is what `krule check -o json` has printed in `folder`.
#[track_caller]
pub fn assert_same(editor: &mut Editor, folder: &Path, file: &Path, report: &Value) {
    let text = std::fs::read_to_string(file).unwrap();
    let place = |line: &Value, column: &Value| {
        let start: usize =
            text.split_inclusive('\n').take(line.as_u64().unwrap() as usize - 1).map(str::len).sum();
        let before = text[start..].chars().take(column.as_u64().unwrap() as usize - 1);
        position(&text, start + before.map(char::len_utf8).sum::<usize>())
    };
    let mut expected = Vec::new();
    for (list, severity) in [("errors", 1), ("notes", 3)] {
        for found in report[list]
            .as_array()
            .unwrap()
            .iter()
            .filter(|found| folder.join(found["file"].as_str().unwrap()) == file)
        {
            let range = json!({"start": place(&found["line"], &found["column"]), "end": place(&found["endLine"], &found["endColumn"])});
            let message = ["message", "help"]
                .iter()
                .filter_map(|key| found[key].as_str())
                .collect::<Vec<_>>()
                .join("\n");
            expected
                .push(json!({"range": range, "severity": severity, "source": "krule", "message": message}));
        }
    }
    editor.edit(file, &text);
    let mut shown = editor.diagnostics(file);
    editor.close(file);
    [&mut shown, &mut expected].into_iter().for_each(|list| list.sort_by_key(Value::to_string));
    assert_eq!(shown, expected, "{file:?}");
}

/// Returns what `check` finds in the folder of one file, once the server has shown the same.
#[track_caller]
pub fn assert_agrees(file: &Path) -> Value {
    let folder = file.parent().unwrap();
    let report = yaml(output(krule().args(["check", "-o", "json", "--rules"]).arg(folder)).stdout);
    assert_same(&mut start(folder), folder, file, &report);
    report
}

#[test]
fn they_equal_those_of_check_for_every_rule_in_the_repository_as_it_is_and_with_typos() {
    let copy = TempDir::new().unwrap();
    let copied = output(
        std::process::Command::new("cp")
            .args(["-R", "rules", "examples", "schemas"])
            .arg(copy.path())
            .current_dir(project_path(".")),
    );
    assert_eq!(copied.code, Some(0));
    let (mut editor, mut mistakes) = (start(copy.path()), 0);
    for original in repository_files() {
        let file = copy.path().join(original.strip_prefix(project_path(".")).unwrap());
        let sound = std::fs::read_to_string(&file).unwrap();
        let mistyped = sound
            .replacen("metadata.name", "metadata.nmae", 2)
            .replacen("when:", "wen:", 1)
            .replacen("\"{{", "\"{{é", 1);
        for text in [mistyped, sound] {
            std::fs::write(&file, text).unwrap();
            let mut check = krule();
            check.args([
                "check",
                "-o",
                "json",
                "--crds",
                "schemas/crds",
                "--crds",
                "examples/crds",
                "--rules",
            ]);
            let report = yaml(output(check.arg(file.parent().unwrap()).current_dir(&copy)).stdout);
            assert_same(&mut editor, copy.path(), &file, &report);
            mistakes += report["errors"].as_array().unwrap().len();
        }
    }
    assert!(mistakes > 40, "{mistakes}");
}

#[test]
fn they_equal_those_of_check_for_the_broken_rules() {
    for name in ["mistaken.yaml", "sharing.yaml", "sound.yaml"] {
        let folder = TempDir::new().unwrap();
        for name in [name, "crd.yaml"] {
            std::fs::copy(project_path("tests/e2e/check").join(name), folder.path().join(name)).unwrap();
        }
        let report = assert_agrees(&folder.path().join(name));
        assert_eq!(report["errors"] == json!([]), name == "sound.yaml");
    }
}

#[test]
fn one_syntax_error_hides_no_other_mistake_and_causes_none() {
    let around = "    first: \"{{parent.spec.nodName}}\"\nBROKEN\n    last: \"{{vars.b}} {{vars.frist}}\"\n";
    for broken in [
        "    b: \"{{parent.kind}}",
        "    b: {{parent.kind}}",
        "    b: {c: [1, 2}",
        "    b: [1, 2",
        "    b: 'it's'",
        "    b: c: d",
        "    b: !$.parent",
        "     b: 1",
        "   b: 1",
        "\tb: 1",
        "    b",
        "    b: \"{{parent.",
    ] {
        let project =
            Project::new(&[("a.yaml", &format!("{HEAD}  vars:\n{}", around.replace("BROKEN", broken)))]);
        let report = assert_agrees(&project.path("a.yaml"));
        let messages: Vec<&str> = report["errors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|error| error["message"].as_str().unwrap())
            .collect();
        assert!(
            messages.len() == 3
                && messages[0].contains("nodName")
                && messages.iter().any(|message| message.contains("frist")),
            "{broken}: {messages:?}"
        );
    }
}

#[test]
fn a_lost_colon_or_quote_is_one_mistake_on_its_own_line() {
    let sound = format!(
        "{HEAD}  vars:\n    one: x\n    two: \"y\"\n    six: z\n  children:\n    a:\n      template:\n        apiVersion: v1\n        kind: Secret\n        \
         metadata: {{name: \"{{{{vars.one}}}}{{{{vars.two}}}}{{{{vars.six}}}}\"}}\n        stringData: {{$use: lib.data, $with: {{size: a}}}}\n"
    );
    let library = format!("{LIBRARY}    data:\n      args: [size]\n      template: {{a: '{{{{size}}}}'}}\n");
    for (right, wrong) in [
        ("one:", "one"),
        ("six:", "six"),
        ("\"y\"", "\"y"),
        ("template:\n", "template\n"),
        ("[size]", "[size"),
    ] {
        let texts = [&sound, &library].map(|text| text.replace(right, wrong));
        let project = Project::new(&[("a.yaml", &texts[0]), ("lib.yaml", &texts[1])]);
        let line = [&sound, &library]
            .iter()
            .find_map(|text| Some(text[..text.find(right)?].matches('\n').count() + 1));
        assert_match(&assert_agrees(&project.path("a.yaml"))["errors"], json!([{"line": line}]));
    }
}

#[test]
fn they_follow_edits_to_a_library_and_to_a_definition_elsewhere_in_the_workspace() {
    let library = format!("{LIBRARY}    name: {{template: '{{{{parent.spec.size}}}}'}}\n");
    let crd = std::fs::read_to_string(project_path("tests/e2e/check/crd.yaml")).unwrap();
    let kind = &yaml(crd.as_str())["spec"];
    let parent = format!(
        "{}/{}, kind: {}",
        kind["group"].as_str().unwrap(),
        kind["versions"][0]["name"].as_str().unwrap(),
        kind["names"]["kind"].as_str().unwrap()
    );
    let rule = HEAD.replace("v1, kind: Pod", &parent)
        + "  vars: {a: {$use: lib.name}, b: '{{parent.spec.stray}}'}\n";
    let mut project =
        Project::new(&[("shared/lib.yaml", &library), ("crds/all.yaml", &crd), ("rules/a.yaml", &rule)]);
    let (rule_path, library_path) = (project.path("rules/a.yaml"), project.path("shared/lib.yaml"));
    project.editor.edit(&rule_path, &rule);
    let lines = |diagnostics: Vec<Value>| diagnostics.iter().map(line_of).collect::<Vec<_>>();
    assert_eq!(lines(project.editor.diagnostics(&rule_path)), ["6 `parent.spec` has no field `stray`"]);
    project.editor.edit(&library_path, &library.replace("    name:", "    title:"));
    assert_eq!(lines(project.editor.diagnostics(&rule_path))[0], "6 unknown template `name`");
}

#[test]
fn each_did_you_mean_is_a_quick_fix() {
    let sound = format!(
        "{HEAD}  vars:\n    a: >-\n      é {{{{parent.metadata.name}}}} and\n      {{{{upper parent.spec.nodeName}}}}\n  \
         children:\n    one:\n      when: $.parent.spec.hostNetwork\n      template: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: '{{{{vars.a}}}}'}}}}\n    \
         two:\n      after: [children.one]\n      template: {{apiVersion: v1, kind: Secret, metadata: {{name: b}}, immutable: true}}\n"
    );
    let mut project = Project::new(&[]);
    for (right, wrong) in [
        ("nodeName", "nodName"),
        ("upper", "uper"),
        ("{{parent.metadata", "{{parnet.metadata"),
        ("$.parent.spec", "$.spec"),
        ("when:", "wen:"),
        ("[children.one]", "[one]"),
        ("immutable", "imutable"),
        ("kind: Secret", "kind: Secrett"),
    ] {
        let text = sound.replace(right, wrong);
        let everywhere = json!({"start": position(&text, 0), "end": position(&text, text.len())});
        let actions = project
            .ask(
                "codeAction",
                "a.yaml",
                &format!("{CURSOR}{text}"),
                json!({"range": everywhere, "context": {}}),
            )
            .unwrap();
        let edits = &actions[0]["edit"]["changes"][uri(&project.path("a.yaml"))];
        assert_eq!(applied(&text, edits.as_array().expect(wrong)), sound);
    }
}

#[test]
fn no_fix_is_offered_that_would_break_the_text() {
    let mut project = Project::new(&[]);
    for text in [
        "  params: {max-size: 1}\n  checks: {a: {require: $.params.maxsize}}",
        "  params: {a.b: 1}\n  vars: {a: '{{params.ab}}'}",
        "  params: {}\n  parms: {}",
        "  vars: {foo: 1, a: \"{{vars.f\\u006fx}}\"}",
        "  children: {a: {template: {apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, replicas: 1}}}",
    ] {
        let (text, path) = (format!("{HEAD}{text}"), project.path("a.yaml"));
        project.editor.edit(&path, &text);
        assert_contains(&json!(project.editor.diagnostics(&path)).to_string(), "did you mean");
        let everywhere = json!({"range": {"start": position(&text, 0), "end": position(&text, text.len())}, "context": {}});
        assert_eq!(project.editor.ask("codeAction", &path, Value::Null, everywhere), Ok(json!([])), "{text}");
    }
}

#[test]
fn a_rule_test_is_held_to_its_format() {
    let mut project = Project::new(&[("a.yaml", HEAD)]);
    let path = project.path("a.test.yaml");
    project
        .editor
        .edit(&path, "apiVersion: krule.dev/v1\nkind: RuleTest\ncases:\n  - {name: one, expct: {}}\n");
    assert_eq!(
        Vec::from_iter(project.editor.diagnostics(&path).iter().map(line_of)),
        ["4 unknown key `expct`"]
    );
}

#[test]
fn the_server_is_silent_in_other_files() {
    let mut project = Project::new(&[]);
    for (name, text) in [
        ("empty.yaml", "¦"),
        (
            "pod.yaml",
            "apiVersion: v1\nkind: Pod\nmetadata: {annotations: {krule.dev/paused: 'true'}}\nspec:\n  ¦",
        ),
        ("broken.yaml", "a: [\n  b: {{¦"),
        ("access.yaml", "apiVersion: oathkeeper.ory.sh/v1alpha1\nkind: Rule\nspec:\n  ¦"),
        ("kustomization.yaml", "patches:\n  - target: {apiVersion: krule.dev/v1, kind: Rule}\n¦"),
        ("helm.yaml", "{{- if .Values.rule }}\napiVersion: krule.dev/v1\nkind: Rule\n¦\n{{- end }}\n"),
    ] {
        for what in ["completion", "hover", "documentSymbol", "definition", "codeLens"] {
            assert_eq!(project.ask(what, name, text, json!({})), Ok(Value::Null), "{what} in {name}");
        }
    }
    // The files that were edited earlier have their turn last, so a second round shows that they have had it.
    let path = project.path("a.yaml");
    project.editor.edit(&path, HEAD);
    assert_eq!(project.editor.diagnostics(&path), [Value::Null; 0]);
    project.editor.request("shutdown", Value::Null).unwrap();
    assert_eq!(project.editor.heard, []);
    project.editor.notify("exit", Value::Null);
    assert!(project.editor.server.wait().unwrap().success());
}

#[test]
fn a_cluster_gives_its_schemas_only_if_it_is_asked_to() {
    let t = Test::new();
    t.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: lamps.$GROUP},
          spec: {group: $GROUP, scope: Namespaced, names: {kind: Lamp, plural: lamps}, versions: [{name: v1, served: true, storage: true,
            schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {watts: {type: integer, description: Its power.}}}}}}}]}}",
    );
    let rule = t.expand(HEAD.replace("v1, kind: Pod", "$GROUP/v1, kind: Lamp"))
        + "  vars: {a: '{{parent.spec.wats}}'}\n";
    let path = t.directory().join("a.yaml");
    let mut alone =
        Editor::start(krule().arg("lsp").env("KUBECONFIG", t.plane().kubeconfig()), t.directory());
    let mut asking = Editor::start(
        krule().args(["lsp", "--cluster"]).env("KUBECONFIG", t.plane().kubeconfig()),
        t.directory(),
    );
    // The API server publishes a new schema a moment later, and the language server asks again when a file is opened.
    eventually("the cluster's schema", || {
        asking.close(&path);
        asking.edit(&path, &rule);
        !asking.diagnostics(&path).is_empty()
    });
    assert_match(
        &json!(asking.complete(&path, &rule, rule.find("wats").unwrap())),
        "[{label: watts, documentation: Its power.}]",
    );
    alone.edit(&path, &rule);
    assert_eq!(alone.diagnostics(&path), [Value::Null; 0]);

    let mut lost = Editor::start(krule().args(["lsp", "--kubeconfig", "missing"]), t.directory());
    lost.edit(&path, HEAD);
    assert_eq!(lost.diagnostics(&path), [Value::Null; 0]);
    assert_contains(&lost.heard[0].1.to_string(), "without the cluster's schemas");
}
