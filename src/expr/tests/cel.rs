//! CEL in a rule: its values, its functions beyond the standard, what it reads and reveals, and its limits.

use super::*;

const CEL: Context = Context { language: Language::Cel, manifest: false, once: false, ..CHILD };

fn code(text: &str) -> Node {
    string(&format!("${{{text}}}"))
}

fn mistakes(node: &Node, context: Context) -> Vec<String> {
    let mut found = Vec::new();
    Tree::compile(node, context, &mut found);
    found.into_iter().map(|mistake| mistake.message).collect()
}

#[test]
fn a_lone_expression_keeps_its_type_and_any_other_string_is_text() {
    check(
        string,
        CEL,
        &[
            ("${parent.spec.names}", json!(["a", "b"])),
            ("${parent.metadata.name}-${vars.port}:${parent.spec.off}", json!("web-53:false")),
            ("${{'a': {'b': '}'}}.a.b}", json!("}")),
            ("é ${'ü' + parent.metadata.labels['example.com/tier']}", json!("é üfront")),
            ("echo ${'${HOME}'} $PATH {{ .Values.x }}", json!("echo ${HOME} $PATH {{ .Values.x }}")),
            ("${1 + // it's one\n 1}", json!(2)),
            ("${r'\\' + '''a'}'''}", json!("\\a'}")),
            (
                "${[b'ab', timestamp('2030-01-01T01:00:00.5+01:00'), duration('90m'), duration('1.5ms')]}",
                json!(["YWI=", NOW, "1h30m0s", "1.5ms"]),
            ),
            (
                "${{'b': 1, 'a': 2}.map(key, key) + parent.spec.sizes.map(key, key)}",
                json!(["a", "b", "m", "s"]),
            ),
            ("${{1: 2}}", json!("!a map: a key in JSON must be a string")),
            ("${1.0 / 0.0}", json!("!`/`: JSON has no NaN or infinity")),
        ],
    );
}

#[test]
fn a_missing_field_stops_the_expression_unless_that_allows_for_it() {
    check(
        code,
        CEL,
        &[
            ("parent.spec.absent.deeper", json!("?`parent.spec.absent` is missing")),
            ("parent.spec.names[2]", json!("?`parent.spec.names[2]` is missing")),
            ("parent.spec.?absent.deeper", Value::Null),
            ("parent.spec.?absent.orValue(1) + parent.spec.?zero.orValue(1)", json!(1)),
            (
                "[has(parent.spec.absent), has(parent.spec.none), has(parent.spec.none.x)]",
                json!([false, true, false]),
            ),
            ("parent.spec.absent || true", json!(true)),
            ("default(parent.spec.absent, 'a') + coalesce(parent.spec.blank, 'b')", json!("ab")),
            ("required(parent.spec.absent, 'it needs one')", json!("!it needs one")),
            ("toYaml(parent.spec.absent)", json!("?`parent.spec.absent` is missing")),
            (
                "[has(children.skipped), children.skipped == null, children.?skipped.hasValue()]",
                json!([false, true, false]),
            ),
            ("children.skipped.?status.orValue(1)", json!("?`children.skipped` is missing")),
            // A step that must wait is no error, and so is never dropped.
            ("vars.blocked || true", json!("!blocked")),
            ("true || vars.blocked", json!(true)),
        ],
    );
}

#[test]
fn only_a_field_that_is_really_needed_makes_a_step_wait() {
    for (text, wanted) in [
        ("children.db.status.host", &["missing children.db.status.host"][..]),
        ("children.db.status.host == 'a' || true", &[]),
        ("children.db.status.?host", &[]),
        (
            "children.db.status.?ports.orValue([]).filter(p, p.open)[0].port",
            &["missing children.db.status.ports[*].port"],
        ),
        ("[children.db].map(db, db.status)[0].host", &["missing children.db.status"]),
    ] {
        let world = World::sample();
        outcome(&code(text), CEL, &world);
        assert_eq!(*world.notes.borrow(), wanted, "{text}");
    }
}

#[test]
fn nulls_are_left_out_unless_the_rule_keeps_them() {
    let template =
        "{data: {a: '${parent.spec.?absent}', b: '${omit()}', c: ['${parent.spec.none}', '${omit()}']}}";
    let manifest = Context { manifest: true, ..CEL };
    check(node, manifest, &[(template, json!({"data": {"c": []}}))]);
    check(
        node,
        Context { keeps_nulls: true, ..manifest },
        &[(template, json!({"data": {"a": null, "c": [null]}}))],
    );
}

#[test]
fn directives_and_local_names_work_as_in_handlebars() {
    check(
        node,
        Context { once: true, ..CEL },
        &[
            (
                "[{$each: '${parent.spec.ports}', $if: item.open, $value: '${item.name}-${index}'}]",
                json!(["http-0"]),
            ),
            (
                "{$each: '${parent.spec.sizes}', '${item.key}.conf': '${item.value * 2}'}",
                json!({"m.conf": 4, "s.conf": 2}),
            ),
            (
                "{$let: {b: '${[1, 2].map(x, x + a)}', a: 10}, $value: '${b.map(a, b.map(y, y - a))}'}",
                json!([[0, 1], [-1, 0]]),
            ),
            ("{$if: parent.spec.?absent, $value: 1, $else: 2}", json!(2)),
            (
                "{$if: parent.spec.zero, $value: 1}",
                json!("!`parent.spec.zero` must have the type bool, not int"),
            ),
            ("{$once: '${random(3)}'}", json!("rrr")),
            ("{$raw: '${a} {{parent.b}}'}", json!("${a} {{parent.b}}")),
        ],
    );
}

/// The values on the right are those of kro and Kubernetes.
#[test]
fn the_extensions_give_what_they_do_elsewhere() {
    check(
        code,
        CEL,
        &[
            ("[3, 1, 3.0, 2].distinct().sort().reverse().slice(0, 2)", json!([3, 2])),
            ("[[1, [2]], 3].flatten() + lists.range(2)", json!([1, [2], 3, 0, 1])),
            ("parent.spec.ports.sortBy(p, p.port).first().value().name", json!("dns")),
            (
                "[[1, 2].sum(), [2, 1].min(), [1, 2].max(), [1, 2, 1].lastIndexOf(1), [1, 2].isSorted()]",
                json!([3, 1, 2, 2, true]),
            ),
            (
                "[sets.contains([1, [2]], [[2]]), sets.equivalent([1, 1], [1u]), sets.intersects([1], [2])]",
                json!([true, true, false]),
            ),
            (
                "parent.spec.sizes.transformMapEntry(k, v, {string(v): k}).merge({'1': 'x'})",
                json!({"1": "x", "2": "m"}),
            ),
            (
                "lists.removeAtIndex(lists.insertAtIndex(lists.setAtIndex([1, 2], 0, 3), 2, 4), 1)",
                json!([3, 4]),
            ),
            ("'a1b22'.findAll('[0-9]+') + ['a1'.find('[0-9]')]", json!(["1", "22", "1"])),
            (
                "[quantity('1Gi').asInteger(), quantity('500m').add(1).isGreaterThan(quantity('1.4')), isQuantity('1x')]",
                json!([1_073_741_824, true, false]),
            ),
            (
                "[semver('v1.02', true).minor(), semver('1.0.0-rc.1').isLessThan(semver('1.0.0')), isSemver('1.0')]",
                json!([2, true, false]),
            ),
            (
                "cel.bind(u, url('https://[::1]:443/a b?k=1&k=2'), [u.getHostname(), u.getPort(), u.getEscapedPath(), u.getQuery()])",
                json!(["::1", "443", "/a%20b", {"k": ["1", "2"]}]),
            ),
            (
                "[cidr('10.0.0.0/8').containsIP('10.1.2.3'), string(cidr('10.1.0.0/8').masked()), ip('::1').family()]",
                json!([true, "10.0.0.0/8", 6]),
            ),
            (
                "[format.dns1123Label().validate('a-b').hasValue(), format.named('labelValue').value().validate('-').hasValue()]",
                json!([false, true]),
            ),
            (
                "[random.seededString(10, 'alpha'), random.seededInt(1000, 2000, 'alpha')]",
                json!(["dadgsim4da", 1974]),
            ),
            (
                "['%x'.format([hash.fnv64a('a')]), '%x'.format([hash.md5('')])]",
                json!(["af63dc4c8601ec8c", "d41d8cd98f00b204e9800998ecf8427e"]),
            ),
            ("json.marshal({'b': 2.0, 'a': '<&'})", json!(r#"{"a":"\u003c\u0026","b":2}"#)),
            (
                "[string(json.unmarshal('3') / 2.0), string(1e6), string(100000.0)]",
                json!(["1.5", "1e+06", "100000"]),
            ),
            (
                "runtime.condition({'status': {'conditions': [{'type': 'A', 'status': 'True'}]}}, 'A').reason",
                json!(""),
            ),
            ("string(parent.spec.past + duration('1h'))", json!(NOW)),
        ],
    );
}

#[test]
fn an_error_names_the_path_and_never_its_value() {
    check(
        code,
        CEL,
        &[
            (
                "int(vars.secret)",
                json!("!`int` of `vars.secret`: the value is not a whole number that fits in 64 bits"),
            ),
            ("vars.secret + 1", json!("!`+` of `vars.secret`: it cannot take string and int")),
            (
                "'a'.matches(vars.secret)",
                json!("!`matches` of `vars.secret`: the regular expression is invalid or too large"),
            ),
            ("parent.spec.sizes[vars.secret]", json!("?`parent.spec.sizes[…]` is missing")),
            (
                "vars.secret.format([1]) + '%d'.format([vars.secret])",
                json!("!`format` of a list: the clauses do not fit the values"),
            ),
        ],
    );
}

#[test]
fn an_empty_test_is_a_mistake() {
    assert_eq!(mistakes(&node("{$if: '', $value: 1}"), CEL), ["this expression is empty"]);
}

#[test]
fn a_test_can_compare_the_clock() {
    for (text, holds, wakes) in [
        ("now > timestamp(parent.spec.past) + duration('30m')", true, &[][..]),
        ("parent.spec.future <= now", false, &["wake 2030-01-01T01:00:00Z"]),
    ] {
        let (world, test) = (World::sample(), clean(Test::compile, &string(text), CEL));
        assert_eq!(
            (test.eval(&world).unwrap(), &*world.notes.borrow()),
            (holds, &wakes.iter().map(|note| note.to_string()).collect())
        );
        assert!(listed(test.reads()).contains(&"now".to_owned()));
    }
}

#[test]
fn reads_go_through_variables_and_computed_keys() {
    for (text, wanted) in [
        (
            "parent.spec.ports.filter(p, p.open).map(q, q.name)",
            "parent.spec.ports parent.spec.ports[*].open parent.spec.ports[*].name",
        ),
        ("parent.spec.sizes[vars.tier].cpu", "vars.tier parent.spec.sizes[*].cpu"),
        (
            "cel.bind(s, parent.spec, has(s.a) ? s.?b : optional.none())",
            "parent.spec parent.spec.a parent.spec.b",
        ),
        ("[1].map(parent, parent + 1)", ""),
    ] {
        assert_eq!(listed(clean(Tree::compile, &code(text), CEL).reads()).join(" "), wanted);
    }
}

#[test]
fn what_can_end_up_in_the_result_is_known() {
    for (text, wanted) in [
        ("vars.a == 'x' && size(vars.b) > 0 ? vars.c : 'none'", "vars.c"),
        ("vars.a.split(',')[0].upperAscii()", "vars.a"),
        ("{'a': vars.a, 'b': vars.b}.a", "vars.a"),
        ("[vars.a, vars.b][0].name", "vars.a.name vars.b.name"),
        ("vars.a.filter(x, x.secret == 1).map(x, x.name)", "vars.a[*].name"),
        ("vars.a.map(x, x)", "vars.a[*] vars.a['']"),
        ("vars.a.transformList(key, value, key)", "vars.a['']"),
        ("(vars.a + vars.b).map(x, x.name)", "vars.a[*].name vars.b[*].name"),
        ("cel.bind(x, base64.decode(vars.a), string(x))", "vars.a"),
        ("vars.?a.optMap(x, x.name).orValue(vars.b)", "vars.a.name vars.b"),
        ("{vars.a: 1}.map(key, key)", "vars.a"),
        ("reveal(vars.a) + sha256(vars.b)", "vars.b"),
    ] {
        let flows = clean(Tree::compile, &code(text), CEL).flows(&[]);
        assert!(flows.iter().all(|flow| flow.is_certain), "{text}");
        assert_eq!(
            flows.iter().map(|flow| flow.path.to_string()).collect::<Vec<_>>().join(" "),
            wanted,
            "{text}"
        );
    }
}

#[test]
fn mistakes_are_found_at_load() {
    for (text, wanted) in [
        ("${parnt.spec}", "unknown name `parnt`"),
        ("${HOME}", "unknown name `HOME`"),
        ("a ${parent.spec", "this `${` is never closed"),
        ("${}", "this expression is empty"),
        ("{{parent.spec.a}}", "this is Handlebars, and the language here is CEL"),
        ("${$.parent.a}", "this is JSONPath, and the language here is CEL"),
        ("${parent.a = 1}", "CEL cannot have `=` here"),
        ("${parent.a ? 1}", "this CEL ends too soon"),
        ("${parent.a.lowerAsci()}", "unknown function `lowerAsci`"),
        ("${json.marshall(1)}", "unknown function `json.marshall`"),
        ("${'a'.split()}", "`split` cannot take 0 arguments"),
        ("${'a'.matches('(')}", "invalid regular expression"),
        ("${parent.?a == 'x'}", "an optional never equals a plain value"),
        ("${parent.?a in ['x']}", "an optional never equals a plain value"),
        ("${children[parent.a]}", "`children` must be followed by the name of a step"),
        ("${random(8)}", "`random` is outside `$once`"),
        ("${now}", "unknown name `now`"),
    ] {
        assert_eq!(mistakes(&string(text), CEL), [wanted], "{text}");
    }
}

#[test]
fn no_expression_can_hold_up_the_engine() {
    let doubled = |first: &str, twice: &str, last: &str| {
        (0..36)
            .fold(last.to_owned(), |inner, _| format!("cel.bind(x, {twice}, {inner})"))
            .replacen(twice, first, 1)
    };
    let texts = [
        "lists.range(10000).all(a, lists.range(10000).all(b, a + b >= 0))".to_owned(),
        "lists.range(10000).exists(a, lists.range(10000).exists(b, 1 / 0 == b)) || true".into(),
        "lists.range(9223372036854775807)".into(),
        "random.seededString(9223372036854775807, '')".into(),
        "cel.bind(s, random.seededString(100000, ''), s.replace('', s))".into(),
        "cel.bind(s, random.seededString(100000, ''), s.split('').join(s))".into(),
        "cel.bind(s, random.seededString(1000000, ''), s.indexOf(s.substring(500000) + '!'))".into(),
        "lists.range(10000).map(a, [a]).distinct()".into(),
        doubled("'ab'", "x + x", "x"),
        doubled("[1]", "x + x", "x"),
        doubled("[1]", "[x, x]", "x"),
        doubled("[1]", "[x, x]", "x == x"),
        doubled("[1]", "[x, x]", "x.flatten(99)"),
        doubled("[1]", "[x, x]", "'%s'.format([x])"),
    ];
    let deep = format!("{}1{}", "[".repeat(10_000), "]".repeat(10_000));
    let run = move || {
        for text in texts {
            let found = outcome(&code(&text), CEL, &World::sample());
            let is_limit = ["!over budget", "larger than", "more than 10000"]
                .iter()
                .any(|limit| found.to_string().contains(limit));
            assert!(is_limit, "{text}: {found}");
        }
        for text in [
            deep,
            "1 + ".repeat(10_000) + "1",
            "parent".to_owned() + &".a".repeat(10_000),
            "true ? 1 : ".repeat(10_000) + "1",
        ] {
            assert_eq!(mistakes(&code(&text), CEL), ["this expression nests more than 128 levels deep"]);
        }
    };
    with_the_programs_stack(run);
}

#[test]
fn the_manual_lists_every_function() {
    let manual = include_str!("../../../docs/cel.md");
    let usages =
        crate::expr::functions::all().map(|function| function.usage).chain(crate::expr::syntax::cel::MACROS);
    let is_format = |usage: &str| usage.starts_with("format.") && usage.ends_with("()");
    let absent = usages.filter(|usage| !is_format(usage) && !manual.contains(&format!("`{usage}`")));
    assert_eq!(Vec::from_iter(absent), [""; 0]);
}
