//! Definitions, references, renaming, the outline and the preview.

use super::*;

const RULE: &str = r#"apiVersion: krule.dev/v1
kind: Rule
metadata: {name: a}
spec:
  parent: {apiVersion: v1, kind: ConfigMap, selector: {app: a}}
  params: {«size»: 1, other: 2}
  vars:
    «title»: "é {{parent.metadata.name}} {{params.«size»}}"
    more:
      $let: {«word»: "{{vars.«title»}}", last: 1}
      text: >-
        {{«word»}} word {{last}}
        {{#each (list 1) as |«one»|}}{{«one»}}{{/each}} {{upper «word»}}
      inner: {$let: {word: 2}, $value: "{{word}}"}
      looped: {$each: [1], $as: «turn», $if: "$.«turn» > $.params['«size»']", $value: "{{«turn»}}"}
  checks:
    «sound»: {require: "$.vars.«title» != 'vars.titles'"}
  children:
    «first»:
      each: [x]
      as: «part»
      after: [checks.«sound»]
      template: {apiVersion: v1, kind: Secret, metadata: {name: "{{«part»}}"}, stringData: {$use: lib.«pair», $with: {«value»: "{{vars.more.text}}"}}}
    second:
      after: ["children.«first»"]
      template: {apiVersion: v1, kind: Secret, metadata: {name: b}, stringData: {uid: "{{children.«first».[0].metadata.name}}"}}
  events: [{when: "$.error.step == 'checks.«sound»' || $.wrote.«first»", reason: A}]
"#;
const SHARED: &str =
    "    «pair»:\n      args: [«value»]\n      template: {value: '{{«value»}} {{params.other}}'}\n";
const OTHER: &str = "  vars: {a: {$use: lib.«pair», $with: {«value»: 1}}}\n  params: {other: 1}\n";
const TEST: &str = "apiVersion: krule.dev/v1\nkind: RuleTest\nrules: [./a.yaml, lib.yaml]\nset: [a.«size»=3]\ncases:\n  - name: it is made\n    \
    given: [{apiVersion: v1, kind: ConfigMap, metadata: {name: web, labels: {app: a}}}]\n    expect: {states: {children.«first»: Ready}}\n";

/// In these texts, `«»` surrounds each occurrence of a symbol.
fn files() -> [(&'static str, String); 4] {
    let other = HEAD.replace("name: a", "name: b") + OTHER;
    [
        ("a.yaml", RULE.into()),
        ("lib.yaml", format!("{LIBRARY}{SHARED}")),
        ("far/b.yaml", other),
        ("a.test.yaml", TEST.into()),
    ]
}

fn plain(text: &str) -> String {
    text.replace(['«', '»'], "")
}

fn project() -> Project {
    let files = files().map(|(name, text)| (name, plain(&text)));
    Project::new(&files.each_ref().map(|(name, text)| (*name, text.as_str())))
}

/// Returns the text with the cursor after the first `lead`.
fn at(text: &str, lead: &str) -> String {
    plain(text).replacen(lead, &format!("{lead}{CURSOR}"), 1)
}

#[test]
fn a_rename_from_any_use_changes_every_occurrence_and_nothing_else() {
    let mut project = project();
    for (file, text) in &files()[..3] {
        // An id in quotes is renamed too, but is no place to start from.
        for (start, _) in text.match_indices('«').filter(|(start, _)| !text[..*start].ends_with("'checks."))
        {
            let name = text[start..].split('»').next().unwrap();
            let marked = plain(&format!("{}{CURSOR}{}", &text[..start], &text[start..]));
            let renamed = project.ask("rename", file, &marked, json!({"newName": "renamed"})).expect(&marked);
            for (other, text) in files() {
                let edits =
                    renamed["changes"][uri(&project.path(other))].as_array().cloned().unwrap_or_default();
                assert_eq!(
                    applied(&plain(&text), &edits),
                    plain(&text.replace(&format!("{name}»"), "renamed")),
                    "from {marked}"
                );
            }
        }
    }
}

#[test]
fn a_rename_that_would_change_the_meaning_is_refused() {
    let mut project = project();
    for (lead, new_name, cause) in [
        ("{{vars.ti", "more", "a name here already"),
        ("{{wo", "last", "a name here already"),
        ("{{wo", "one", "a name here already"),
        ("{{wo", "parent", "a meaning of its own"),
        ("{{vars.ti", "no", "a meaning of its own"),
        ("{{vars.ti", "a-b", "letters, digits"),
        (", oth", "more", "other rules may use that too"),
        ("kind: Conf", "more", "can be renamed"),
    ] {
        assert_contains(
            &project.ask("rename", "a.yaml", &at(RULE, lead), json!({"newName": new_name})).expect_err(lead),
            cause,
        );
    }
    let broken = at(RULE, "{{vars.ti").replace("reason: A}", "reason: A");
    assert_contains(
        &project.ask("rename", "a.yaml", &broken, json!({"newName": "b"})).unwrap_err(),
        "syntax error",
    );
}

#[test]
fn a_rename_is_refused_where_a_use_is_in_doubt() {
    for (spec, cause) in [
        (
            "  vars: {a: {$let: {¦name: 1}, $value: '{{#with parent.spec}}{{name}}{{/with}}'}}",
            "may be a field",
        ),
        ("  params: {¦size: 1}\n  vars: {a: \"{{lookup params 'size'}}\"}", "reads all of `params`"),
        ("  params: &all {¦size: a}\n  labels: *all", "a YAML alias"),
        (
            "  vars: {a: {$let: {¦b: 1}, $value: &text '{{b}}'}, c: {$let: {b: 2}, $value: *text}}",
            "a YAML alias",
        ),
        (
            "  vars: {¦a: 1, ids: [vars.a]}\n  events: [{when: 'contains($.vars.ids, $.error.source)', reason: A}]",
            "may stand for this step",
        ),
        (
            "  children: {¦a: {template: {apiVersion: v1, kind: Secret, metadata: {name: a}}}}\n  retired: {fresh: {apiVersion: v1, kind: Secret}}",
            "retired",
        ),
    ] {
        let renamed =
            Project::new(&[]).ask("rename", "a.yaml", &format!("{HEAD}{spec}"), json!({"newName": "fresh"}));
        assert_contains(&renamed.expect_err(spec), cause);
    }
    let mut project =
        Project::new(&[("a.test.yaml", "apiVersion: krule.dev/v1\nkind: RuleTest\nset: [a.size=1\n")]);
    let renamed = project.ask(
        "rename",
        "a.yaml",
        &format!("{HEAD}  params: {{¦size: 1}}"),
        json!({"newName": "fresh"}),
    );
    assert_contains(&renamed.unwrap_err(), "a.test.yaml has a syntax error");
}

#[test]
fn a_rename_leaves_data_alone_and_edits_a_linked_file_once() {
    let (rule, library) = (
        format!("{HEAD}  vars: {{one: {{$use: lib.pair}}, two: \"see 'vars.one'\"}}\n"),
        format!("{LIBRARY}    pair: {{template: 1}}\n"),
    );
    let mut project = Project::new(&[("a/a.yaml", &rule), ("lib/lib.yaml", &library), ("b/keep", "")]);
    for (target, link) in [("../a/a.yaml", "b/a.yaml"), ("../lib/lib.yaml", "a/lib.yaml")] {
        std::os::unix::fs::symlink(target, project.path(link)).unwrap();
    }
    for (file, text, count) in
        [("lib/lib.yaml", at(&library, "    pa"), 2), ("a/a.yaml", at(&rule, "{on"), 1)]
    {
        let renamed = project.ask("rename", file, &text, json!({"newName": "fresh"})).unwrap();
        let edits =
            renamed["changes"].as_object().unwrap().values().flat_map(|edits| edits.as_array().unwrap());
        assert_eq!(edits.count(), count, "{renamed}");
    }
}

#[test]
fn the_bundled_tests_pass_after_a_step_is_renamed() {
    for (folder, file, lead) in
        [("rules", "nats.yaml", "\n    servi"), ("examples/gitea-user", "rule.yaml", "calls:\n    us")]
    {
        let mut project = Project::new(&[]);
        output(
            std::process::Command::new("cp")
                .args(["-R", "rules", "examples", "schemas"])
                .arg(project.path(""))
                .current_dir(project_path(".")),
        );
        let name = format!("{folder}/{file}");
        let text = at(&std::fs::read_to_string(project.path(&name)).unwrap(), lead);
        let renamed = project.ask("rename", &name, &text, json!({"newName": "fresh"})).unwrap();
        for (uri, edits) in renamed["changes"].as_object().unwrap() {
            let path = url::Url::parse(uri).unwrap().to_file_path().unwrap();
            std::fs::write(
                &path,
                applied(&std::fs::read_to_string(&path).unwrap(), edits.as_array().unwrap()),
            )
            .unwrap();
        }
        let tested = output(krule().arg("test").arg(project.path(&name).with_extension("test.yaml")));
        assert_eq!(tested.code, Some(0), "{}", tested.stdout);
    }
}

#[test]
fn definitions_and_references_lead_across_files() {
    let mut project = project();
    let mut places = |what: &str, file: &str, text: String, declared: bool| {
        let found =
            project.ask(what, file, &text, json!({"context": {"includeDeclaration": declared}})).unwrap();
        let place = |found: &Value| {
            format!(
                "{}:{}",
                found["uri"].as_str().unwrap().rsplit('/').next().unwrap(),
                found["range"]["start"]["line"].as_u64().unwrap() + 1
            )
        };
        found.as_array().unwrap().iter().map(place).collect::<Vec<_>>()
    };
    assert_eq!(places("definition", "a.yaml", at(RULE, "{{vars.ti"), false), ["a.yaml:8"]);
    assert_eq!(places("definition", "a.yaml", at(RULE, "lib.pa"), false), ["lib.yaml:6"]);
    assert_eq!(places("definition", "lib.yaml", at(&files()[1].1, "params.oth"), false), ["a.yaml:6"]);
    assert_eq!(places("references", "a.yaml", at(RULE, "{si"), false), ["a.yaml:8", "a.yaml:15"]);
    assert_eq!(
        places("references", "a.yaml", at(RULE, "lib.pa"), true),
        ["a.yaml:23", "b.yaml:6", "lib.yaml:6"]
    );
}

#[test]
fn the_outline_lists_sections_and_steps() {
    let outline = project().ask("documentSymbol", "a.yaml", &at(RULE, "spec"), json!({})).unwrap();
    assert_match(
        &outline,
        "[{name: a, children: [{name: parent}, {name: params, children: [{name: size}, {name: other}]}, {name: vars}, {name: checks},
          {name: children, children: [{name: first, selectionRange: {start: {line: 18, character: 4}}}, {name: second}]}, {name: events}]}]",
    );
}

#[test]
fn the_preview_shows_the_first_case_with_edits_that_are_not_saved() {
    let mut project = project();
    let lenses = project
        .ask("codeLens", "a.yaml", &at(RULE, "spec").replace("{name: b}", "{name: unsaved}"), json!({}))
        .unwrap();
    let text = project.editor.request("workspace/executeCommand", lenses[0]["command"].clone()).unwrap();
    assert_match(&yaml(text.as_str().unwrap())["children"], "{Secret/x: {}, Secret/unsaved: {}}");
    assert_contains(text.as_str().unwrap(), "é web 3");
    let (_, shown) = project.editor.heard.iter().find(|(method, _)| method == "window/showDocument").unwrap();
    let file = url::Url::parse(shown["uri"].as_str().unwrap()).unwrap().to_file_path().unwrap();
    assert_eq!(std::fs::read_to_string(file).unwrap(), text);

    project.ask("codeLens", "a.yaml", &at(RULE, "spec").replace("vars.more", "vars.mor"), json!({})).unwrap();
    assert_contains(
        &project.editor.request("workspace/executeCommand", lenses[0]["command"].clone()).unwrap_err(),
        "`mor`",
    );
    assert_eq!(project.ask("codeLens", "far/b.yaml", &at(HEAD, "spec"), json!({})), Ok(json!([])));
}
