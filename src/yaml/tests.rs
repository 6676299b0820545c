//! Reading, printing and diagnostics, through the module's own interface.

use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

/// The seed is fixed, so that every run tries the same cases.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Text that a careless printer or renderer would take for something else.
#[rustfmt::skip]
const TRICKY: &[&str] = &[
    "", " ", "yes", "No", "on", "OFF", "y", "n", "~", "null", "true", "0123", "089", "0o17", "0x1F", "0b1", "1e3", "1_000",
    "1.", ".5", "+1", "-", "-0", ".inf", ".NaN", "1:30", "2030-01-02", "2030-01-02T03:04:05Z", "=", "<<", "---", "...", "? ",
    ": ", " #", "#", "&a", "*a", "!t", "|", ">", "%", "@", "`", "'", "\"", "\\", "[", "]", "{", "}", ",", "\n", "\n\n", "\r",
    "\t", "\0", "\u{7f}", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "\u{fffe}", "é", "😀", "a", "_", "{{x}}", "\\{{", "$if",
];

pub fn any_text() -> impl Strategy<Value = String> {
    let tricky = prop::collection::vec(prop::sample::select(TRICKY), 0..5).prop_map(|parts| parts.concat());
    prop_oneof![3 => tricky, 1 => any::<String>(), 1 => "[-+0-9._exob]{1,6}"]
}

pub fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
        8 => any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((any_text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

pub fn source(text: &str) -> Source {
    Source::decode("rule.yaml", text.as_bytes()).unwrap()
}

#[test]
fn scalars_have_the_types_that_kubectl_gives_them_except_for_yes_and_no() {
    for (text, expected) in [
        ("[yes, no, on, off, y]", json!(["yes", "no", "on", "off", "y"])),
        ("[true, False, ~, null, 'null']", json!([true, false, null, null, "null"])),
        ("[0755, 0o17, 0x1f, -0b11, 1_000, 0, +7]", json!([493, 15, 31, -3, 1000, 0, 7])),
        (
            "[1.5, 1e3, .5, 1.2.3, 1e999, 10m, inf, ., -x]",
            json!([1.5, 1e3, 0.5, "1.2.3", "1e999", "10m", "inf", ".", "-x"]),
        ),
        ("[9007199254740993, 18446744073709551615]", json!([9_007_199_254_740_993_u64, u64::MAX])),
        ("[!!str 1, !!int '2', 2030-01-02]", json!(["1", 2, "2030-01-02"])),
        ("{80: a, true: b, c: }", json!({"80": "a", "true": "b", "c": null})),
        ("a:\nb: ''", json!({"a": null, "b": ""})),
        ("{\n\t\"a\":\"\\ud83d\\ude00\\/\"\n}", json!({"a": "😀/"})),
    ] {
        assert_eq!(from_str(text), Ok(expected), "{text}");
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clean = "# note\na: é\nb: |\n  one\n  two\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    for bytes in
        [windows.clone().into_bytes(), wide(&windows, u16::to_le_bytes), wide(&windows, u16::to_be_bytes)]
    {
        assert_eq!(Source::decode("a", &bytes).unwrap().text, clean);
    }
    assert_eq!(
        Source::decode("a", b"a: 1\nb: \xe9").unwrap_err(),
        "a is not valid UTF-8 on line 2; save it as UTF-8"
    );
    let cut_short = [wide("\u{feff}a: 1\nb: ", u16::to_be_bytes), vec![0xd8, 0]].concat();
    assert_eq!(
        Source::decode("a", &cut_short).unwrap_err(),
        "a is not valid UTF-16BE on line 2; save it as UTF-8"
    );
    let utf32 = "\u{feff}a: 1".chars().flat_map(|character| u32::from(character).to_le_bytes()).collect();
    for bytes in [wide("a: 1", u16::to_le_bytes), utf32] {
        let error = Source::decode("a", &bytes).unwrap_err();
        assert!(error.contains("UTF-32, or UTF-16 with no byte order mark"), "{error}");
    }
    assert!(Source::decode("a", &vec![b' '; MAX_FILE_BYTES + 1]).unwrap_err().contains("larger than"));
}

#[test]
fn merge_keys_yield_to_own_keys_and_keep_the_order_of_the_file() {
    let documents =
        parse(&source("a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {w: 0, <<: [*a, *b], y: 3}")).unwrap();
    let merged = documents[0].get("c").unwrap();
    assert_eq!(merged.to_value(), json!({"w": 0, "x": 1, "y": 3, "z": 2}));
    let Data::Map(entries) = &merged.data else { panic!("not a map") };
    assert_eq!(entries.iter().map(|entry| entry.key.as_str()).collect::<String>(), "wxzy");
}

#[test]
fn spans_cover_what_was_written() {
    let source = source(
        "é: \"x y\" # note\nflow: [1, {a: 2}]\nblock: |\n  one\n  two\n\nlist:\n  - a\n  - b\nempty:\n",
    );
    let document = parse(&source).unwrap().remove(0);
    let written = |key| document.get(key).map(|node| &source.text[node.span.start..node.span.end]).unwrap();
    assert_eq!(
        ["é", "flow", "block", "empty"].map(written),
        ["\"x y\"", "[1, {a: 2}]", "one\n  two", "empty"]
    );
    assert_eq!(written("list"), "- a\n  - b");
    assert_eq!(source.line_col(document.get("é").unwrap().span.start), (1, 4));
}

#[test]
fn lists_are_flattened_and_empty_documents_skipped() {
    let text = "---\n# none\n---\n{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Secret}]}\n---\n\
                {apiVersion: v1, kind: PodList, items: [{}]}\n---\n{apiVersion: a/v1, kind: AllowList}\n---\n";
    let kinds: Vec<Value> =
        objects(&source(text)).unwrap().iter().map(|object| object["kind"].clone()).collect();
    assert_eq!(kinds, ["Secret", "Pod", "AllowList"]);
}

#[test]
fn mistakes_are_shown_with_their_cure() {
    let reports = [
        "name: {{parent.metadata.name}}",
        "name: {{parent.metadata.name}}-web",
        "args:\n  - {{join a ', '}}",
        "when: !$.parent.spec.paused",
        "when: !$.a && $.b[?@.c == 'd']",
        "a: 1\nb: 2\na: 3",
        "a:\n\tb: 1",
        "message: failed: badly",
        "pattern: \"\\d+\"",
        "a: *nowhere",
        "a: &a [*a]",
        "a: {<<: 1}",
        "a: .inf",
        "a: [1,\n",
        "kind: Pod",
        "- a",
    ]
    .map(|text| objects(&source(text)).unwrap_err().render(&source(text), false));
    insta::assert_snapshot!(reports.join("\n\n"));
}

#[test]
fn nesting_and_aliases_are_bounded() {
    let message = |text: &str| parse(&source(text)).unwrap_err().message;
    assert!(message(&"[".repeat(100_000)).contains(char::is_alphabetic));
    assert!(message(&"- ".repeat(200)).contains("nest more than"));
    let chain = |body: fn(usize) -> String| {
        (1..200).fold("a0: &a0 x\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [{}]\n", body(n - 1)))
    };
    assert!(message(&chain(|n| format!("*a{n}"))).contains("nest more than"));
    assert!(message(&chain(|n| format!("*a{n},").repeat(9))).contains("aliases expand"));
}

#[test]
fn a_failure_to_read_data_quotes_none_of_it() {
    assert_eq!(from_str("hunter2: 1\nhunter2: 2"), Err("invalid YAML on line 2".to_owned()));
}

#[test]
fn only_close_words_are_suggested() {
    assert_eq!(suggest("chidlren", ["calls", "children"]).unwrap(), "did you mean `children`?");
    assert_eq!(suggest("APIVERSION", ["apiVersion"]).unwrap(), "did you mean `apiVersion`?");
    assert_eq!(suggest("banana", ["calls", "children"]), None);
}

#[test]
fn printed_yaml_is_in_block_style_and_never_folded() {
    let long = "word ".repeat(40) + "end";
    let printed = to_string(&json!({"a": [{"b": "one\ntwo\n", "c": {}}], "d": long}));
    assert_eq!(printed, format!("a:\n- b: |\n    one\n    two\n  c: {{}}\nd: {long}\n"));
}

#[tokio::test]
async fn kubectl_reads_printed_text_back_the_same() {
    let pairs = TRICKY.iter().flat_map(|first| TRICKY.iter().map(move |second| format!("{first}{second}")));
    let spec: Value = pairs.map(|text| (text.clone(), json!([text]))).collect();
    let object =
        json!({"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "a"}, "spec": spec});
    let mut kubectl = Command::new(crate::sandbox::kubectl().await.unwrap())
        .args(["label", "--kubeconfig=/dev/null", "--local", "-f-", "-ojson", "a=b"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    kubectl.stdin.take().unwrap().write_all(to_string(&object).as_bytes()).unwrap();
    let read: Value = serde_json::from_slice(&kubectl.wait_with_output().unwrap().stdout).unwrap();
    for (text, printed) in spec.as_object().unwrap() {
        assert_eq!(&read["spec"][text], printed, "{text:?}");
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn printed_yaml_reads_back_the_same(value in any_value()) {
        let printed = to_string(&value);
        let read = Source::decode("a", printed.as_bytes()).and_then(|source| from_str(&source.text));
        prop_assert_eq!(read, Ok(value), "{}", printed);
    }

    #[test]
    fn any_text_is_read_or_refused_with_its_place(parts in prop::collection::vec(any_text(), 0..6)) {
        let source = Source { name: "a.yaml".to_owned(), text: parts.concat() };
        if let Err(mistake) = parse(&source) {
            prop_assert!(mistake.render(&source, false).contains("a.yaml"));
        }
    }
}
