//! Directives, and how they combine.

use super::*;

#[test]
#[rustfmt::skip]
fn directives_shape_the_tree() {
    check(node, Context::default(), &[
        ("{a: '{{parent.spec.absent}}', b: null, c: ['{{parent.spec.none}}', 1], d: {}}", json!({"c": [1], "d": {}})),
        ("{'{{parent.metadata.name}}-x': 1, '{{vars.port}}': 2}", json!({"web-x": 1, "53": 2})),
        ("{$ref: a, $$if: b, c: {$raw: {$if: '{{x}}', d: null}}}", json!({"$ref": "a", "$if": "b", "c": {"$if": "{{x}}", "d": null}})),
        ("[{$if: $.deleting, a: 1}, {$if: $.deleting, $value: 1, $else: 2}, {$if: true, b: 1}]", json!([2, {"b": 1}])),
        ("[0, {$each: '{{parent.spec.names}}', n: '{{item}}{{index}}'}, 9]", json!([0, {"n": "a0"}, {"n": "b1"}, 9])),
        ("[{$each: '{{parent.spec.ports}}', $as: p, $if: $.p.open, $value: '{{p.port}}', $else: '{{p.name}}'}]", json!([80, "dns"])),
        ("[{$each: [1, 2], $as: a, $value: {$each: [x, y], $value: '{{a}}{{item}}'}}]", json!(["1x", "1y", "2x", "2y"])),
        ("[{$each: [1, 2], $as: a, $value: [{$each: [x], $value: '{{a}}{{item}}'}]}]", json!(["1x", "2x"])),
        ("[{$each: [1, 2], $value: ['{{item}}']}]", json!([[1], [2]])),
        ("{$each: '{{parent.spec.sizes}}', 'x-{{item.key}}': '{{item.value}}'}", json!({"x-m": 2, "x-s": 1})),
        ("{$each: [a], $value: {$each: [1, 2], $as: n, '{{item}}{{n}}': 0}}", json!({"a1": 0, "a2": 0})),
        ("{$each: [a, b], $value: {name: '{{item}}'}}", json!([{"name": "a"}, {"name": "b"}])),
        ("{$each: {$all: '$.parent.spec.ports[?@.open == true]'}, $value: '{{item.name}}'}", json!(["http"])),
        ("[{$if: $.parent.spec.absent, $each: '{{parent.spec.absent}}', a: '{{item}}'}]", json!([])),
        ("{$merge: [{a: {b: 1, c: 1}}, '{{parent.spec.absent}}', {a: {c: 2, d: 2}}], a: {d: 3}}", json!({"a": {"b": 1, "c": 2, "d": 3}})),
        ("{$merge: '{{parent.spec.ports}}', open: '{{parent.spec.absent}}'}", json!({"name": "dns", "port": 53, "open": false})),
        ("{$merge: {$each: [a, b], '{{item}}': 1}, b: 2}", json!({"a": 1, "b": 2})),
        ("{a: {$first: '$.parent.spec.ports[*].port'}, b: {$first: $.parent.x}, c: {$all: $.parent.x}}", json!({"a": 80, "c": []})),
    ]);
}

#[test]
#[rustfmt::skip]
fn bad_data_is_named_but_not_quoted() {
    check(node, Context::default(), &[
        ("[{$each: '{{parent.spec.absent}}', a: 1}]", json!("!`parent.spec.absent` is missing")),
        ("[{$each: '{{vars.secret}}', a: 1}]", json!("!`$each` needs a list or a map, but `vars.secret` is text")),
        ("{$merge: '{{vars.secret}}'}", json!("!`$merge` needs maps, but got text")),
        ("{'{{parent.metadata.name}}': 1, web: 2}", json!("!the key `{{parent.metadata.name}}` renders the same as another")),
        ("{'{{parent.spec.absent}}': 1}", json!("!`parent.spec.absent` is missing")),
        ("{$each: [1, 2], '{{vars.secret}}': 1}", json!("!`$each` gives the same key twice; to make a list, write it as a list item or use `$value`")),
    ]);
}

#[test]
#[rustfmt::skip]
fn names_and_selectors_cannot_lose_a_value() {
    let missing = || json!("!`parent.x` is missing");
    check(node, Context { required: true, ..Context::default() }, &[
        ("{a: ['{{parent.x}}']}", missing()),
        ("{$merge: '{{parent.x}}', a: b}", missing()),
        ("{$first: $.parent.x}", json!("!`$.parent.x` is missing")),
        ("{a: '{{default parent.x 1}}'}", json!({"a": 1})),
    ]);
    check(node, CHILD, &[
        ("metadata: {namespace: '{{parent.x}}'}", missing()),
        ("spec: {selector: {app: '{{parent.x}}'}}", missing()),
        ("spec: {ref: {name: '{{parent.x}}'}}", json!({"spec": {"ref": {}}})),
    ]);
}

#[test]
#[rustfmt::skip]
fn fields_that_take_only_strings_get_strings() {
    check(node, CHILD, &[
        ("metadata: {labels: '{{parent.spec.sizes}}'}", json!({"metadata": {"labels": {"m": "2", "s": "1"}}})),
        ("{apiVersion: v1, kind: ConfigMap, data: {a: true}}", json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "true"}})),
        ("{kind: Other, data: {a: true}}", json!({"kind": "Other", "data": {"a": true}})),
        ("a: [{env: [{value: '{{vars.port}}'}], value: 1}]", json!({"a": [{"env": [{"value": "53"}], "value": 1}]})),
    ]);
    check(node, Context { strings: true, ..Context::default() }, &[("{a: [1.5, '{{deleting}}']}", json!({"a": ["1.5", "false"]}))]);
}

#[test]
fn once_keeps_what_is_live_at_its_place() {
    let template = "
        replicas: {$once: 1}
        data: {a/b: {$once: '{{random 2}}'}, blank: {$once: new}}
        args: [{$if: false, a: 1}, {$once: x}, {$once: y}]
        env: [{$each: '{{parent.spec.names}}', name: '{{item}}', value: {$once: '{{random 1}}'}}]";
    let live = json!({
        "replicas": 5, "data": {"a/b": "old", "blank": ""}, "args": ["old"],
        "env": [{"name": "b", "value": "old"}, {"name": "gone", "value": "other"}],
    });
    let rendered =
        clean(Tree::compile, &node(template), CHILD).render(&World::sample(), Some(&live)).unwrap();
    let env = json!([{"name": "a", "value": "r"}, {"name": "b", "value": "old"}]);
    let data = json!({"a/b": "old", "blank": "new"});
    assert_eq!(rendered.value, json!({"replicas": 5, "data": data, "args": ["old", "y"], "env": env}));
    let pointers =
        ["/args/0", "/args/1", "/data/a~1b", "/data/blank", "/env/0/value", "/env/1/value", "/replicas"];
    assert_eq!(rendered.once, pointers);
}

#[test]
fn only_a_once_that_is_about_to_draw_reads_uncached() {
    let template = "{a: {$once: '{{default lookups.old (random 4)}}'}, b: {$once: '{{vars.port}}'}}";
    let tree = clean(Tree::compile, &node(template), CHILD);
    let world = World::sample();
    assert_eq!(tree.render(&world, None).unwrap().value, json!({"a": "rrrr", "b": 53}));
    assert_eq!(world.notes.take(), ["uncached lookups.old"]);
    tree.render(&world, Some(&json!({"a": "kept"}))).unwrap();
    assert!(world.notes.take().is_empty());
}

#[test]
fn a_constant_tree_is_a_literal() {
    let literal = |text| clean(Tree::compile, &node(text), CHILD).literal().cloned();
    assert_eq!(literal(r"{labels: {a: 1}, b: ['\{{']}"), Some(json!({"labels": {"a": "1"}, "b": ["{{"]})));
    assert_eq!(literal("{a: ['{{deleting}}']}"), None);
}

#[test]
fn reads_follow_loops_and_filters_and_know_their_place() {
    let text = "\
- $each: \"{{parent.spec.ports}}\"
  $if: $.item.hosts[?@.up && @.zone == $.params.zone]
  text: |
    parent {{parent.kind}}

    {{#each item.hosts as |host|}}{{host.ip}}{{/each}}
";
    let files = yaml::Files::of(&source(text).into());
    let tree = clean(Tree::compile, &node(text), Context { files: Some(&files), ..Context::default() });
    let reads =
        tree.reads().iter().map(|path| format!("{path} at {}", &text[path.span.start..path.span.end]));
    let expected = [
        "parent.spec.ports at parent.spec.ports",
        "parent.spec.ports[*].hosts[*] at $.item.hosts[?@.up && @.zone == $.params.zone]",
        "parent.spec.ports[*].hosts[*].up at @.up",
        "parent.spec.ports[*].hosts[*].zone at @.zone",
        "params.zone at $.params.zone",
        "parent.kind at parent.kind",
        "parent.spec.ports[*].hosts at item.hosts",
        "parent.spec.ports[*].hosts[*].ip at host.ip",
    ];
    assert_eq!(reads.collect::<Vec<_>>(), expected);
    assert_eq!(listed(&tree.pitfalls().presence_tests), ["parent.spec.ports[*].hosts[*].up"]);
}

#[test]
fn the_deepest_tree_and_template_fit_on_a_small_stack() {
    let template = format!("'{{{{{}vars.port{}}}}}'", "(string ".repeat(31), ")".repeat(31));
    let text = format!("{}{template}{}", "{$each: [1], $if: true, a: ".repeat(98), "}".repeat(98));
    assert_eq!(outcome(&node(&text), CHILD, &World::sample()).pointer(&"/a".repeat(98)), Some(&json!("53")));
}
