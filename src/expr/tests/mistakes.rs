//! What is refused at load, and how it is worded.

use super::*;

/// One line for each mistake: what it points at, the cause and the cure.
fn report<T>(
    compile: fn(&Node, Context, &mut Vec<Diagnostic>) -> T,
    read: fn(&str) -> Node,
    texts: &[&str],
) -> String {
    let mut report = String::new();
    for text in texts {
        let mut mistakes = Vec::new();
        let files = yaml::Files::of(&source(text).into());
        compile(&read(text), Context { files: Some(&files), ..Context::default() }, &mut mistakes);
        assert!(!mistakes.is_empty(), "{text} was accepted");
        report += &format!("{text}\n");
        for Diagnostic { span, message, help } in mistakes {
            let place = Some(&text[span.start..span.end]).filter(|place| place != text).unwrap_or("all");
            report += &format!("    [{place}] {message}: {}\n", help.unwrap());
        }
    }
    report
}

#[test]
#[rustfmt::skip]
fn in_templates() {
    insta::assert_snapshot!(report(Tree::compile, string, &[
        "{{parnet.a}} {{uper parent.a}} {{spec.a}}", "{{ $value }}", "{{#each parent.a}}{{$labels.a}}{{/each}}", "{{ .Values.a }}",
        "{{instance}}", "{{vars}}", "{{now}}", "{{this}}", "{{@index}}", "{{#each parent.a as |a|}}{{b}}{{/each}}",
        "{{parent.metadata.labels.example.com/tier}}", "{{join parent.a}}", "{{upper}}", "{{dict 'a'}}", "{{upper parent.a x=1}}",
        "{{random 8}}", "{{matches parent.a '('}}", "{{matches parent.a '(a{999}){999}'}}", r"{{matches parent.a '\d'}}",
        "{{> partial}}", "{{#eq 1 2}}{{/eq}}", "{{#if eq 1 2}}{{/if}}", "{{#if parent.a}}", "{{#if parent.a}}{{/each}}",
        "{{len ['a']}}", "{{if parent.a}}", "{{parent.a", "{{parent.a | upper}}", "{{#if parent.a == 1}}{{/if}}",
        "{{default 'latest' parent.a}}", "{{ternary 'a' 'b' parent.a}}", "{{required 'why' parent.a}}", "{{join ',' parent.a}}",
        "{{indent 4 parent.a}}", "{{trimPrefix 'v' parent.a}}", "{{replace '.' '-' parent.a}}",
    ]));
}

#[test]
#[rustfmt::skip]
fn in_tests() {
    insta::assert_snapshot!(report(Test::compile, string, &[
        ".spec.paused", "{.parent.a}", "parent.a", "{{parent.a}}", "yes", "", "$", "@.a", "$.parent.spec.my-key.a",
        "$.parent.metadata.labels.example.com/tier == 'a'", "$.parent.metadata.labels.example.com", "$.parent.a.['b']",
        "$.parent.a = 1", "$.parent.a == b", "$.parent.a and $.parent.b", "$.parent.a =~ 'b'", "$.parent.a[*] == 1",
        "$.prent.a[?@.b] && $.vars.*", "$.self.a", "$.parent.a[?true]", "$.parent.a[?$.deleting]", "$.parent.a][?$.parent.b",
        "in($.parent.a, $.parent.b)", "match($.parent.a, 'a)(b')", "length($.parent.a)", "length($.parent.a[*]) > 1",
        "match($.parent.a, 'b') == true", "$.now", "$.now > 5",
        "uniqe($.parent.a)", "add(1) > $.prent.a", "upper($.parent.a.b-c)", "count(unique($.parent.a)) > 1", "first($.parent.a).b",
        "$.parent.a + 1 > 2", "random(8) == 'a'", "inWindow('Mon-Fri 7-20')", "lastCron('0 0 * *') > 'a'", "upper(@.a)",
    ]));
}

#[test]
#[rustfmt::skip]
fn in_directives() {
    insta::assert_snapshot!(report(Tree::compile, node, &[
        "{$eech: [], $schemas: 1, $other: 1}", "{$else: 1, $as: a}", "{$value: 1}", "{$if: 1, a: 1}", "{$each: parent.a, a: 1}",
        "{$each: [], $as: parent}", "{$each: [], $as: a-b}", "{$each: [], $as: a, b: '{{item}}'}", "{$first: $.parent.a, b: 1}",
        "{$all: parent.a}", "{$first: $.now}", "{$merge: parent.a}", "{$once: 1}",
        "{$let: [], a: 1}", "{$let: {vars: 1, a-b: 2}}", "{$let: {a: '{{b}}', b: '{{a}}'}}", "{$let: {a: {$once: 1}}}", "{$let: {a: '{{random 8}}'}}",
        "{$cases: 1}", "{$cases: [1, {$if: true, a: 1}]}", "{$cases: [{$if: true, a: 1, $else: 2}, 3]}", "{$with: {}}",
    ]));
}

#[test]
fn deep_nesting_is_refused_before_it_is_parsed() {
    let deep = |open: &str, close: &str| format!("{}{}", open.repeat(20_000), close.repeat(20_000));
    let chain = format!("{{{{#if a}}}}{}{{{{/if}}}}", deep("{{else if a}}", ""));
    let templates = [
        deep("{{#if a}}", "{{/if}}"),
        chain,
        format!("{{{{a {}}}}}", deep("(a ", ")")),
        format!("{{{{a {}}}}}", deep("[", "]")),
    ];
    for text in templates {
        assert!(report(Tree::compile, string, &[&text]).contains("nests more than 32 deep"));
    }
    for text in [deep("(", ")"), deep("$.parent[?", "]"), deep("length(", ")")] {
        assert!(report(Test::compile, string, &[&text]).contains("nest more than 10 deep"));
    }
}

#[test]
fn a_mistake_is_underlined_exactly_in_every_style_of_scalar() {
    for text in [
        "a: >-\n  {{parent.a}} and\n  {{upper parnet}} too\nb: 1",
        "a: >+\n    one\n\n      two {{parent.a}}\n    {{parnet}}\n\n",
        "a: |\n  'quoted' {{parent.a}}\n\n     {{parnet}} 'too'",
        "a: plain {{parent.a}}\n  é {{parnet}}",
        "a: 'it''s {{default parent.a ''parnet''}}\n\n   {{parnet}}'",
        r#"a: "\t\u00e9\U0001F600 \"\\ \x41\_{{default parent.a \"parnet\"}}\n{{parnet}}""#,
        "a: \"one \\\n   two {{parent.a}}\\\n  {{parnet}}\\\n  three\"",
        "a: 'parnet \\{{parnet}} {{!-- {{parnet}} --}} {{#each parent.a}}{{.}}{{/each}}{{parnet}}'",
        "a: &x !!str \"😀 {{parnet}}\"",
        "\"\\\"{{parnet}}\": 1",
        "$if: >-\n  $.parent.a == 'parnet' &&\n  contains($.parent.b,\n    $.parnet)\na: 1",
        "$if: \"$.parent.a == \\\"x\\\" && $.parnet\"\na: 1",
    ] {
        let (files, mut mistakes) = (yaml::Files::of(&source(text).into()), Vec::new());
        Tree::compile(&node(text), Context { files: Some(&files), ..Context::default() }, &mut mistakes);
        let end = text.rfind("parnet").unwrap() + "parnet".len();
        let start = end - if text.starts_with("$if") { "$.parnet" } else { "parnet" }.len();
        assert_eq!(
            Vec::from_iter(mistakes.iter().map(|mistake| mistake.span)),
            [Span { start, end }],
            "{text}"
        );
    }
}
