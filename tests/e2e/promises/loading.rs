//! Whatever a rule file holds, it is loaded or refused within 1 GiB.

use std::process::Command;

use super::*;

const HEAD: &str = "apiVersion: krule.dev/v1\nkind: Rule\nmetadata: {name: a}\nspec:\n  parent: {apiVersion: v1, kind: Pod}\n";
const TOO_LARGE: &str = "too large to compile";
const TOO_MANY_VALUES: &str = "MB of memory";

fn repeat(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect()
}

fn with_var(value: &str) -> String {
    format!("{HEAD}  vars:\n    a: {value}\n")
}

/// Each of its templates uses the next twice, and the last is this.
fn doubling_library(levels: usize, last: &str) -> String {
    let templates = repeat(levels, |at| {
        format!("    t{at}: {{template: [{{$use: l.t{0}}}, {{$use: l.t{0}}}]}}\n", at + 1)
    });
    let library = "apiVersion: krule.dev/v1\nkind: Library\nmetadata: {name: l}\nspec:\n  templates:\n";
    format!("{library}{templates}    t{levels}: {{template: {last}}}\n---\n{}", with_var("{$use: l.t0}"))
}

/// With no message, the file must load.
fn assert_ends_with(files: Vec<(&str, String, Option<&str>)>) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text, message) in files {
        std::fs::write(folder.path().join("a.yaml"), text).unwrap();
        // The allocator would reserve a whole gigabyte at once, which the limit counts although it is not in use.
        let mut capped = Command::new("sh");
        capped.args([
            "-c",
            r#"ulimit -d 1048576 && exec "$0" check --rules a.yaml"#,
            env!("CARGO_BIN_EXE_krule"),
        ]);
        let ended = output(capped.env("MIMALLOC_ARENA_RESERVE", "32M").current_dir(&folder));
        let said = &ended.stderr[..ended.stderr.floor_char_boundary(500)];
        assert_eq!(ended.code, Some(message.map_or(0, |_| 1)), "{name}: {said}");
        assert!(message.is_none_or(|message| said.contains(message)), "{name}: {said}");
    }
}

#[test]
fn what_multiplies_is_refused() {
    let rule = |at: usize| format!("{}---\n", HEAD.replace("name: a", &format!("name: a{at}")));
    let names = repeat(30, |at| format!("n{}: {{a: '{{{{n{at}}}}}', b: '{{{{n{at}}}}}'}}, ", at + 1));
    assert_ends_with(vec![
        ("a doubled text", doubling_library(16, &"x".repeat(50_000)), Some(TOO_LARGE)),
        (
            "a doubled template",
            doubling_library(16, &format!("'{}'", "{{parent.kind}} ".repeat(3000))),
            Some(TOO_LARGE),
        ),
        ("a doubled pattern", doubling_library(16, r#""{{matches parent.a '\\\\w{40}'}}""#), Some(TOO_LARGE)),
        ("rules", repeat(10_000, rule), Some(TOO_LARGE)),
        (
            "names",
            with_var(&format!("{{$let: {{n0: ['{{{{parent.kind}}}}'], {names}}}, $value: '{{{{n30}}}}'}}")),
            None,
        ),
    ]);
}

#[test]
fn what_is_large_is_refused() {
    let patterns = repeat(1000, |at| format!(r#""{{{{matches parent.a '\\\\w{{40}}{at}'}}}}", "#));
    let nested = format!("{{$all: '$.parent{}.a{}'}}, ", "[?@".repeat(9), "]".repeat(9));
    assert_ends_with(vec![
        ("patterns", with_var(&format!("[{patterns}]")), Some(TOO_LARGE)),
        ("small maps", with_var(&format!("[{}]", "{a: 1}, ".repeat(350_000))), Some(TOO_MANY_VALUES)),
        ("one template", with_var(&format!("'{}'", "{{parent.kind}} ".repeat(230_000))), Some(TOO_LARGE)),
        ("nested filters", with_var(&format!("[{}]", nested.repeat(1000))), Some(TOO_LARGE)),
    ]);
}

#[test]
fn what_is_compared_or_hashed_many_times_is_refused() {
    let child = |at: usize, more: &str| {
        format!(
            "    c{at}: {{{more}template: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: '{{{{params.p}}}}'}}}}}}\n"
        )
    };
    let with_children = |param: &str, more: &str| {
        format!("{HEAD}  params: {{p: {param}}}\n  children:\n{}", repeat(900, |at| child(at, more)))
    };
    let names = repeat(50_000, |at| format!("n{at}, "));
    let library = format!(
        "apiVersion: krule.dev/v1\nkind: Library\nmetadata: {{name: l}}\nspec:\n  templates: {{t: {{args: [{names}], template: 1}}}}\n"
    );
    assert_ends_with(vec![
        ("a large param", with_children(&"x".repeat(1 << 20), ""), Some(TOO_LARGE)),
        ("unknown steps", with_children("a", &format!("after: [{}], ", "c0, ".repeat(20))), Some(TOO_LARGE)),
        (
            "steps",
            format!("{HEAD}  vars:\n{}", repeat(100_000, |at| format!("    v{at}: 1\n"))),
            Some("at most 1000 steps"),
        ),
        ("former names", format!("{HEAD}  formerNames: [{names}]\n"), Some(TOO_LARGE)),
        ("arguments", format!("{library}---\n{}", with_var("{$use: l.t}")), Some(TOO_LARGE)),
        (
            "a long typo",
            format!(
                "{HEAD}  params: {{? {0}a : 1}}\n  vars: {{a: '{{{{params.{0}b}}}}'}}\n",
                "x".repeat(100_000)
            ),
            Some("unknown param"),
        ),
    ]);
}

#[test]
fn a_definition_that_multiplies_is_refused() {
    let defining = |fields: &str| {
        HEAD.replace("v1, kind: Pod", &format!("a.test/v1, kind: A, define: {{spec: {{{fields}}}}}"))
    };
    let defaults = (0..12).fold("string".to_owned(), |inner, _| {
        format!("{{items: {{fields: {{a: {inner}}}}}, default: [{}]}}", "{}, ".repeat(30))
    });
    let patterns = repeat(1000, |at| format!(r"f{at}: {{type: string, pattern: '\pL{{40}}{at}'}}, "));
    let choices = repeat(50_000, |at| format!("e{at}, "));
    assert_ends_with(vec![
        ("fields", defining(&repeat(100_000, |at| format!("f{at}: string, "))), Some(TOO_LARGE)),
        ("defaults in defaults", defining(&format!("a: {defaults}")), Some(TOO_LARGE)),
        ("patterns", defining(&patterns), Some(TOO_LARGE)),
        ("choices", defining(&format!("a: {{type: string, enum: [{choices}]}}")), Some(TOO_LARGE)),
    ]);
}

#[test]
fn what_is_just_within_the_limits_loads() {
    assert_ends_with(vec![
        ("small maps", with_var(&format!("[{}]", "{a: 1}, ".repeat(110_000))), None),
        ("a long text", with_var(&"x".repeat(30 << 20)), None),
        (
            "a long template",
            with_var(&format!("'{}'", format!("{}{{{{parent.kind}}}}", "x".repeat(1000)).repeat(500))),
            None,
        ),
        ("mistakes", with_var(&format!("[{}]", "'{{x}}', ".repeat(20_000))), Some("unknown name")),
    ]);
}
