//! Each helper, and the units that they read.

use std::time::Duration;

use super::*;
use crate::expr::helpers::{Body, all};

/// An expression without its braces, and its value as YAML.
#[rustfmt::skip]
const EXAMPLES: &[(&str, &str)] = &[
    ("default parent.spec.none parent.spec.zero 1", "0"),
    ("coalesce parent.spec.zero parent.spec.blank parent.spec.off 1", "false"),
    ("coalesce parent.spec.absent 0", "0"),
    ("ternary parent.spec.empty 1 2", "2"),
    ("and parent.spec.bare 1", "true"), ("or parent.spec.zero parent.spec.blank", "false"), ("reveal 1", "1"),
    ("or parent.spec.off parent.spec.empty parent.spec.absent", "false"),
    ("not parent.spec.none", "true"),
    ("eq [1] [1.0]", "true"), ("eq parent.spec.big 9007199254740992", "false"), ("ne 1 '1'", "true"),
    ("lt 2 10", "true"), ("le '2' '10'", "false"), ("gt 1.5 1", "true"), ("ge 1 1", "true"),
    ("typeOf parent.spec.absent", "'null'"), ("required vars.port 'no'", "53"),
    ("required parent.spec.absent 'set it'", "'!set it'"), ("fail 'no'", "'!no'"),
    ("add parent.spec.big 1 1", "9007199254740995"), ("sub 1 3", "-2"), ("mul 1.5 2", "3"), ("div 7 2", "3"),
    ("div 7.0 2", "3.5"), ("mod -7 2", "-1"), ("min 3 1 2", "1"), ("max [3, 4]", "4"), ("int ' 12 '", "12"), ("int -1.9", "-1"),
    ("div 1 0", "'!`div`: the result is too large, or the divisor is zero'"),
    ("mul 9223372036854775807 4", "'!`mul`: the result is too large, or the divisor is zero'"),
    ("add parent.metadata.name 1", "'!`add` of `parent.metadata.name`: argument 1 must be a number, not text'"),
    ("isIP '192.0.2.1'", "true"), ("isIP '::1'", "true"), ("isIP '192.0.2'", "false"), ("isIP 'example.com'", "false"),
    ("isTimeZone 'Europe/Berlin'", "true"), ("isTimeZone 'UTC'", "true"), ("isTimeZone 'europe/berlin'", "false"), ("isTimeZone ''", "false"),
    ("isRegex '^a+[.]b$'", "true"), ("isRegex '*.txt'", "false"), ("isRegex '(?=a)'", "false"),
    ("decode (dict 'a' 1 'b' 2) (dict 'top' (dict 'a' 'integer')) 'top'", "{value: {a: 1}, errors: [], unknown: [b], found: {}}"),
    ("isCron '30 2 * * Mon-Fri'", "true"), ("isCron '@daily'", "true"), ("isCron '30 2 * *'", "false"),
    ("isDuration '-1.5h'", "true"), ("isDuration 72", "false"), ("seconds '1m30s'", "90"), ("quantity '1Ki'", "1024"),
    ("addDuration parent.spec.future '-30m'", "'2030-01-01T00:30:00Z'"),
    ("concat 'a' 1 true", "a1true"), ("concat [1] [2]", "[1, 2]"), ("concat 'a' parent.spec.absent", "null"),
    ("string 1", "'1'"), ("len 'é'", "2"), ("upper 'a'", "A"), ("lower 'A'", "a"), ("trim ' a '", "a"),
    ("trimPrefix 'aab' 'a'", "ab"), ("trimSuffix 'abb' 'b'", "ab"), ("startsWith 'ab' 'a'", "true"), ("endsWith 'ab' 'a'", "false"),
    ("contains 'abc' 'b'", "true"), ("contains [1] 2", "false"), ("replace 'a.b.c' '.' '-'", "a-b-c"),
    ("split 'a,,b' ','", "[a, '', b]"), ("split '' ','", "[]"), ("words ' a,b , c  d,'", "[a, b, c, d]"), ("words ','", "[]"), ("join parent.spec.names ', '", "'a, b'"),
    ("truncate 'aé' 2", "a"), ("quote 'a\"b'", r#"'"a\"b"'"#), (r"indent 'a\n\nb\n' 2", r#""  a\n\n  b\n""#),
    ("matches 'abc' '^a'", "true"), (r"regexFind 'v1.22' '\\.(\\d+)'", "'22'"), ("regexFind 'ab' 'b'", "b"),
    ("regexFind 'ab' 'c'", "null"), ("regexReplace 'ab' '(a)' '${1}x'", "axb"), ("matches 'web' parent.metadata.name", "true"),
    ("list 1 parent.spec.absent 2", "[1, 2]"), ("list", "[]"), ("range 3", "[0, 1, 2]"), ("range 2 1", "[]"),
    ("first [1, 2]", "1"), ("last (range 3)", "2"), ("slice [1, 2, 3] 1", "[2, 3]"), ("slice 'abc' -9 -1", "ab"),
    ("sort [10, 9]", "[9, 10]"), ("pluck (sort parent.spec.ports 'port') 'name'", "[dns, http]"), ("reverse [1, 2]", "[2, 1]"),
    ("unique [2, 1, 2]", "[2, 1]"), ("flatten [1, [2, [3]]]", "[1, 2, 3]"), ("compact [0, \"\", null]", "[0]"),
    ("pluck (list parent) 'metadata.labels.[example.com/tier]'", "[front]"),
    ("where parent.spec.ports 'port' vars.port", "[{name: dns, port: 53, open: false}]"),
    (r#"groupBy [{"k": 1}, {"k": 1, "x": 2}, {}] 'k'"#, "{1: [{k: 1}, {k: 1, x: 2}]}"),
    (r#"indexBy [{"k": 1}, {"k": 1, "x": 2}] 'k'"#, "{1: {k: 1, x: 2}}"),
    ("dict 'a' 1 'b' parent.spec.absent", "{a: 1}"), ("lookup parent.spec 'ports' 1 'name'", "dns"),
    ("hasKey parent.spec 'none'", "true"), ("keys parent.spec.sizes", "[m, s]"), ("values parent.spec.sizes", "[2, 1]"),
    ("pick parent.spec.sizes 's' 'x'", "{s: 1}"), ("omit parent.spec.sizes (list 's')", "{m: 2}"),
    (r#"merge {"a": {"b": 1, "c": 1}, "d": 1} parent.spec.absent (dict 'a' (dict 'c' 2))"#, "{a: {b: 1, c: 2}, d: 1}"),
    ("b64enc 'a'", "YQ=="), ("b64dec 'YQ=='", "a"), ("urlEncode 'a b/+~é'", "a%20b%2F%2B~%C3%A9"),
    ("toJson parent.spec.sizes", r#"'{"m":2,"s":1}'"#), ("fromJson '[1]'", "[1]"),
    ("toYaml parent.spec.sizes", r#""m: 2\ns: 1\n""#), ("fromYaml 'a: 1'", "{a: 1}"),
    ("isYaml 'a: 1'", "true"), ("isYaml 'a: [1'", "false"),
    ("sha256 'abc'", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
    ("adler32 'Wikipedia'", "300286872"), ("shorten 'abc'", "abc"), ("shorten 'abc' 2", "ba"),
    ("isDuration '7d'", "false"), ("seconds '1d1h'", "90000"),
    ("inWindow 'Tue 00:00-01:00'", "true"), ("lastCron '@yearly'", "'2030-01-01T00:00:00Z'"),
];

#[test]
fn helpers_give_what_their_examples_show() {
    let rows: Vec<_> = EXAMPLES
        .iter()
        .map(|(call, value)| (format!("{{{{{call}}}}}"), yaml::from_str(value).unwrap()))
        .collect();
    let rows: Vec<_> = rows.iter().map(|(text, value)| (text.as_str(), value.clone())).collect();
    check(string, Context::default(), &rows);
}

#[test]
fn every_helper_has_an_example_and_its_row_in_the_manual() {
    let manual = include_str!("../../../docs/expressions.md");
    let mut absent = String::new();
    for helper in all() {
        let has_example = EXAMPLES.iter().any(|(call, _)| call.split(' ').next() == Some(helper.name));
        // These work only inside `$once`, and have tests of their own.
        let needs_once = matches!(helper.body, Body::Random | Body::Generator(_) | Body::Now);
        assert!(has_example || needs_once, "{} has no example", helper.name);
        let row = format!("| `{}` | {} |\n", helper.usage, helper.doc);
        absent.extend((!manual.contains(&row)).then_some(row));
    }
    assert!(absent.is_empty(), "docs/expressions.md lacks:\n{absent}");
}

#[test]
fn no_argument_makes_a_helper_panic_or_quote_a_value() {
    let arguments =
        ["vars.secret", "(list vars.secret)", "(dict vars.secret [1])", "-9223372036854775808", "0.5", "''"];
    // These two exist to show the author's message.
    for helper in all().filter(|helper| !["fail", "required"].contains(&helper.name)) {
        for count in (1..=3).filter(|count| helper.wrong_count(*count).is_none()) {
            for choice in 0..arguments.len().pow(count as u32) {
                let chosen =
                    (0..count as u32).map(|at| arguments[choice / arguments.len().pow(at) % arguments.len()]);
                let text = format!("{{{{{} {}}}}}", helper.name, chosen.collect::<Vec<_>>().join(" "));
                let tree = Tree::compile(&string(&text), Context::default(), &mut Vec::new());
                if let Err(Stop::Error(message)) = tree.eval(&World::sample()) {
                    assert!(!message.contains("hunter2"), "{text}: {message}");
                }
            }
        }
    }
}

#[test]
fn durations_are_those_of_go() {
    for (text, nanoseconds) in [
        ("0", 0),
        ("+4h35m", 16_500_000_000_000),
        ("7d12h", 648_000_000_000_000),
        ("1.5h", 5_400_000_000_000),
        (".5s1.ms", 501_000_000),
        ("1µs1ns", 1001),
        ("2562047h47m16.854775807s", i64::MAX as u64),
    ] {
        assert_eq!(parse_duration(text), Some(Duration::from_nanos(nanoseconds)), "{text}");
    }
    for text in
        ["", "1w", "72", "1H", "s", ".s", "1.2.3s", "1s ", "1h30", "-1s", "--1s", "2562047h47m16.854775808s"]
    {
        assert_eq!(parse_duration(text), None, "{text}");
    }
}

#[test]
fn quantities_are_those_of_kubernetes() {
    for (text, value) in
        [("500m", 0.5), ("1.5Gi", 1_610_612_736.0), ("1e3", 1e3), ("1E", 1e18), ("-2k", -2e3)]
    {
        assert_eq!(parse_quantity(text), Some(value), "{text}");
    }
    for text in ["", "Gi", "1GB", "1K", "1 Gi", "1e999", "inf"] {
        assert_eq!(parse_quantity(text), None, "{text}");
    }
}

#[test]
fn a_quantity_is_written_as_kubernetes_stores_it() {
    for (text, stored) in [
        ("1", "1"),
        ("0.5", "500m"),
        ("1500m", "1500m"),
        ("2000m", "2"),
        ("1000", "1k"),
        ("1024Mi", "1Gi"),
        ("1.5Gi", "1536Mi"),
        ("0.5Ki", "512"),
        ("12e6", "12e6"),
        ("-0.1", "-100m"),
        ("0Gi", "0"),
    ] {
        assert_eq!(crate::expr::units::canonical_quantity(text).as_deref(), Some(stored), "{text}");
    }
}

#[test]
fn a_shortened_name_ends_in_a_hash_of_the_whole() {
    let name = "abcde-fghijklmnopqrstuvwxyz";
    assert_eq!(
        crate::expr::helpers::shorten(name, 15),
        format!("abcde-{}", &sha256_hex(name.as_bytes())[..8])
    );
    assert_eq!(crate::expr::helpers::shorten(name, name.len()), name);
}

#[test]
fn decoding_keeps_known_fields_reports_wrong_ones_and_finds_values_by_type() {
    let types = json!({
        "top": {"port": "integer", "logins": {"*": "login"}, "more": ["top"], "raw": "any", "odd": "odd", "ring": "ring"},
        "login": {"*": "string", "secret": "secret"},
        "secret": {"name": "string"},
        "ring": "ring",
    });
    let decode = |value: Value| {
        let text = format!("{{{{decode {value} {types} 'top' 'secret'}}}}");
        Tree::compile(&string(&text), Context::default(), &mut Vec::new()).eval(&World::sample())
    };
    let decoded = decode(json!({
        "port": "80", "unknown": 1, "raw": {"secret": {"name": "no"}},
        "logins": {"a": {"user": "u", "secret": {"name": "one", "key": "k"}}, "b": null},
        "more": [{"port": 1.5, "logins": {"c": {"secret": {"name": "two"}}}}, 7],
    }));
    let expected = json!({
        "value": {
            "raw": {"secret": {"name": "no"}},
            "logins": {"a": {"user": "u", "secret": {"name": "one"}}, "b": null},
            "more": [{"logins": {"c": {"secret": {"name": "two"}}}}, null],
        },
        "errors": [
            "more[0].port must be a whole number, not a number",
            "more[1] must be a map, not a number",
            "port must be a whole number, not text",
        ],
        "unknown": ["logins.a.secret.key", "unknown"],
        "found": {"secret": [{"name": "one"}, {"name": "two"}]},
    });
    assert_eq!(decoded.unwrap(), Some(expected));
    for (value, cause) in [(json!({"odd": 1}), "not among the types"), (json!({"ring": 1}), "in a circle")] {
        assert!(matches!(decode(value), Err(Stop::Error(message)) if message.contains(cause)), "{cause}");
    }
}
