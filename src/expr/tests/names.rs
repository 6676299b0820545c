//! Local names, cases, and helpers in tests.

use super::*;

#[test]
#[rustfmt::skip]
fn names_and_cases_shape_the_tree() {
    check(node, Context::default(), &[
        ("{$let: {a: '{{b}}!', b: '{{parent.metadata.name}}'}, x: '{{a}}', y: {$if: $.b == 'web', $value: 1}}", json!({"x": "web!", "y": 1})),
        ("{$let: {a: 1}, $value: {$let: {a: '{{add a 1}}', b: '{{a}}'}, $value: ['{{a}}', '{{b}}']}}", json!([2, 2])),
        ("{$let: {unread: '{{vars.blocked}}', none: '{{parent.x}}'}, a: '{{default none 1}}'}", json!({"a": 1})),
        ("[{$each: [1, 2, 3], $let: {twice: '{{mul item 2}}'}, $if: $.twice > 2, $value: '{{twice}}'}]", json!([4, 6])),
        ("[{$each: [1, 2], $let: {a: '{{item}}'}, $value: [{$each: [x], $value: '{{a}}{{item}}'}]}]", json!(["1x", "2x"])),
        ("[0, {$let: {a: [1, 2]}, $value: {$each: '{{a}}', $value: '{{item}}'}}]", json!([0, 1, 2])),
        ("{$each: [a], $let: {key: '{{upper item}}'}, $value: {'{{key}}': 1}}", json!({"A": 1})),
        ("{$let: {name: outer}, $value: '{{#each parent.spec.ports}}{{name}} {{/each}}{{name}}'}", json!("http dns outer")),
        ("{$cases: [{$if: $.deleting, $value: 1}, {$if: true, a: 2}, {$if: $.vars.blocked, $value: 3}, 4]}", json!({"a": 2})),
        ("[{$cases: [{$if: false, $value: 1}]}, {$cases: [{$if: false, $value: 1}, 2]}]", json!([2])),
        ("[{$each: [1], $value: {$use: {template: '{{a}}{{item}}'}, $with: {a: '{{item}}', item: x}}}]", json!(["1x"])),
        ("{$let: {a: 1, b: 2}, $use: {template: ['{{a}}', '{{b}}']}, $with: {a: '{{b}}', b: '{{a}}'}}", json!([2, 1])),
    ]);
}

#[test]
fn one_draw_fills_every_field_that_reads_it_and_none_is_made_for_kept_fields() {
    let template = "
        $let: {key: \"{{default lookups.old (privateKey 'ecdsa')}}\", line: 'key={{key}}'}
        a: {$once: '{{key}}'}
        b: {$once: '{{line}}'}";
    let (tree, world) = (clean(Tree::compile, &node(template), CHILD), World::sample());
    let drawn = tree.render(&world, None).unwrap();
    assert_eq!(drawn.value["b"], format!("key={}", drawn.value["a"].as_str().unwrap()));
    assert_eq!(
        (drawn.drawn, world.notes.take()),
        (vec!["/a".into(), "/b".into()], vec!["uncached lookups.old".into()])
    );
    assert_eq!(tree.render(&world, Some(&drawn.value)).unwrap().value, drawn.value);
    assert!(world.notes.take().is_empty() && tree.lasting_reads().next().is_none());
}

#[test]
fn a_value_flows_through_a_name_as_far_as_it_is_read() {
    let names = "{both: {key: '{{upper vars.secret}}', port: '{{vars.port}}'}, key: '{{both.key}}!'}";
    for (body, expected) in
        [("'{{key}}'", "vars.secret"), ("{$first: $.both.port}", "vars.port"), ("'{{len key}}'", "")]
    {
        let tree = clean(Tree::compile, &node(&format!("{{$let: {names}, $value: {body}}}")), CHILD);
        let flows = tree.flows(&[]).into_iter().map(|flow| (flow.path.to_string(), flow.is_certain));
        assert_eq!(
            Vec::from_iter(flows),
            Vec::from_iter((!expected.is_empty()).then(|| (expected.to_owned(), true))),
            "{body}"
        );
    }
}

#[test]
fn tests_call_helpers() {
    for (text, expected) in [
        ("length(unique($.parent.spec.names)) == 2", true),
        ("add($.vars.port, mul(2, 3)) >= 59 && 1 < sub(3,1)", true),
        ("contains($.parent.spec.ports[*].name, 'dns')", true),
        ("$.parent.spec.ports[?startsWith(upper(@.name), 'D') && @.port == $.vars.port]", true),
        ("$.parent.spec.ports[?isDuration(@.name)]", false),
        ("!endsWith('a, (b)', ', (b)')", false),
        ("upper($.parent.x) == $.parent.y && !upper($.parent.x)", true),
        ("ternary($.vars.port > 1 && match('a', 'a'), 'x', $.vars.blocked) == 'x'", true),
        ("match(lower('É'), concat('é', '?')) && length(list()) == 0", true),
        ("max(count($.parent.spec.names[*]), length('abc')) == 3", true),
        ("$.parent.spec['f(x)'] || $.vars.secret == 'upper(a)'", false),
    ] {
        assert_eq!(
            clean(Test::compile, &string(text), Context::default()).eval(&World::sample()).unwrap(),
            expected,
            "{text}"
        );
    }
    let failing = clean(Test::compile, &string("add($.vars.secret, 1) > 0"), Context::default());
    let Err(Stop::Error(message)) = failing.eval(&World::sample()) else { panic!("it was evaluated") };
    assert_eq!(message, "`add` of `$.vars.secret`: argument 1 must be a number, not text");
    assert_eq!(listed(failing.reads()), ["vars.secret"]);
}

#[test]
fn the_clock_wakes_its_reader_when_the_answer_may_change() {
    for (text, expected, wakes) in [
        ("$.now >= addDuration($.parent.spec.past, '1d')", false, "2030-01-01T23:00:00Z"),
        ("inWindow('Tue 00:30-02:00 Europe/Berlin')", true, "2030-01-01T01:00:00Z"),
        ("lastCron('30 23 * * *') > $.parent.spec.past", true, "2030-01-01T23:30:00Z"),
    ] {
        let (test, world) = (clean(Test::compile, &string(text), Context::default()), World::sample());
        assert_eq!(
            (test.eval(&world).unwrap(), world.notes.take()),
            (expected, vec![format!("wake {wakes}")]),
            "{text}"
        );
        assert!(test.reads().iter().any(|path| path.root == Root::Now), "{text}");
    }
}

#[test]
#[rustfmt::skip]
fn generators_refuse_what_would_not_work() {
    let key = "(privateKey 'ecdsa')";
    let ca = format!("(certificate {key} (dict 'commonName' 'ca' 'isCA' true))");
    for (call, cause) in [
        ("privateKey 'dsa'".to_owned(), "the algorithm is"),
        (format!("bcrypt '{}'", "x".repeat(80)), "shorter than 72 bytes"),
        ("certificate vars.secret (dict)".into(), "argument 1 must be a private key"),
        (format!("certificate {key} (dict)"), "needs `commonName` or `hosts`"),
        (format!("certificate {key} (dict 'dnsNames' 'a')"), "the keys of a request are"),
        (format!("certificate {key} (dict 'hosts' 'a')"), "`hosts` must be a list"),
        (format!("certificate {key} (dict 'hosts' (list 'a, b'))"), "host 1 of `hosts` is no valid name"),
        (format!("certificate {key} (dict 'commonName' 'a' 'duration' '1y')"), "`duration` must be"),
        (format!("certificate {key} (dict 'commonName' 'a') vars.secret {key}"), "argument 3 must be a certificate"),
        (format!("certificate {key} (dict 'commonName' 'a') {ca} {key}"), "is not the key of the CA"),
    ] {
        let outcome = outcome(&node(&format!("$once: \"{{{{{call}}}}}\"")), CHILD, &World::sample()).to_string();
        assert!(outcome.contains(cause) && !outcome.contains("hunter2"), "{call}: {outcome}");
    }
    assert_eq!(outcome(&node("$once: '{{now}}'"), CHILD, &World::sample()), NOW);
}
