//! What must hold for any input.

use jsonpath_rust::JsonPath;
use proptest::prelude::*;

use super::*;
use crate::yaml::tests::{any_text, any_value, seeded};

fn soup(words: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(words), 0..most).prop_map(|words| words.concat())
}

#[rustfmt::skip]
const TEMPLATE_WORDS: &[&str] = &[
    "{{", "}}", "{{", "}}", "{{{{", "}}}}", "{{#each parent.spec.ports}}", "{{/each}}", "{{#if this}}", "{{/if}}", "{{else}}",
    "{{else if a}}", "{{~else~}}", "{{^}}", "{{/}}", "{{!", "{{> a}}", "{{{{a}}}}", "{{{{/a}}}}",
    "{{^if a}}", "{{else a}}", "{{(a)}}", "{{!--", "--}}", "{{#*a}}", "{{/a}}", "{{#a}}", "{{vars.port}}", "{{#with 1 as |a|}}",
    "{{/with}}", "~", "(", ")", "[", "]", "'", "\\", " ", "\n", ".", "../", "@",
    "this", "parent", "index", "lookup ", "default ", "as |a b|", "1", "é",
];

#[rustfmt::skip]
const TEST_WORDS: &[&str] = &[
    "$", "@", "$.parent", "$.now", "$.vars.port", ".spec", ".labels.", "..", ".", "*", "[?", "[", "]", "(", ")", "'", "\\", " ", "-", "/",
    "==", "<", "&&", "||", "!", "length(", "match(", ",", ":", "1", "é", "\u{a0}",
];

/// No filter here holds another, since the library misses matches in those.
#[rustfmt::skip]
const SEGMENTS: &[&str] = &[
    ".a", ".b", ".*", "[*]", "[0]", "[-1]", "[1:]", "[::-1]", "[-9:2:2]", "[2:0:-1]", "[::0]", "..a", "..[0]", "[?@.a]", "[?!@.b]", "[?@ > 1]",
    "[?@.a == @.b]", "[?@.a <= $.parent.b]", "[?@ == 'a' || @.a != null]", "[?length(@) == 2]", "[?count(@.*) > 1]",
    "[?match(@, 'a.')]", "[?search(@.a, 'b')]",  "[?value(@.*) == 1]",
];

fn small_value() -> impl Strategy<Value = Value> {
    let leaves = vec![json!(null), json!(false), json!(1), json!(2.5), json!("a"), json!("ab")];
    prop::sample::select(leaves).prop_recursive(4, 40, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("[ab]", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_parents_data_arrives_unchanged(text in any_text(), data in any_value()) {
        let template = node("
            lone: '{{parent.text}}'
            inside: '<{{parent.text}}>'
            keyed: {'{{parent.text}}': 1}
            looped: [{$each: '{{list parent.text}}', $value: '{{b64dec (b64enc item)}}'}]
            data: {$first: $.parent.data}");
        let world = World::new(json!({"parent": {"text": text, "data": [data]}}));
        let expected = json!({
            "lone": text, "inside": format!("<{text}>"), "keyed": {&text: 1}, "looped": [text], "data": [data],
        });
        prop_assert_eq!(outcome(&template, Context::default(), &world), expected);
    }

    #[test]
    fn the_order_of_keys_changes_nothing(
        key in "[ab]",
        value in small_value(),
        entries in Just(vec![
            "$each: [1]", "$if: $.item", "$merge: {a: {x: 1}}", "a: '{{parent.value}}'", "'{{parent.key}}': 1", "c: '{{len parent.value}}'",
        ]).prop_shuffle(),
    ) {
        let world = World::new(json!({"parent": {"key": key, "value": value}}));
        let render = |entries: &[&str]| outcome(&node(&entries.join("\n")), CHILD, &world);
        let mut sorted = entries.clone();
        sorted.sort();
        prop_assert_eq!(render(&entries), render(&sorted));
    }

    #[test]
    fn queries_agree_with_the_parsing_librarys_own_evaluator(
        a in small_value(), b in small_value(), segments in soup(SEGMENTS, 4),
    ) {
        let world = World::new(json!({"parent": {"a": a, "b": b}}));
        let text = format!("$.parent{segments}");
        let found = clean(Query::compile, &string(&text), CHILD).all(&world).unwrap();
        prop_assert_eq!(found.iter().collect::<Vec<_>>(), world.roots.query(&text).unwrap());
    }

    #[test]
    fn any_expression_runs_or_is_refused_within_its_text(template in soup(TEMPLATE_WORDS, 9), test in soup(TEST_WORDS, 9)) {
        let world = World::sample();
        let mut mistakes = Vec::new();
        let _ = Tree::compile(&string(&template), CHILD, &mut mistakes).eval(&world);
        prop_assert!(mistakes.drain(..).all(|mistake| mistake.span.end <= template.len()));
        let _ = Test::compile(&string(&test), CHILD, &mut mistakes).eval(&world);
        let _ = Query::compile(&string(&test), CHILD, &mut mistakes).all(&world);
        prop_assert!(mistakes.iter().all(|mistake| mistake.span.end <= test.len()));
    }
}
