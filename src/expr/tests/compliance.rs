//! The JSONPath Compliance Test Suite, from the folder that `KRULE_UPSTREAM` names.

use super::*;
use crate::object::items;

/// A rule's path may stand in a YAML block, so the white space around it is ignored.
const EXCEPTIONS: [&str; 2] = ["basic, no leading whitespace", "basic, no trailing whitespace"];

/// A name must follow `$` in a rule, so each document stands in as the parent.
fn from_parent(selector: &str) -> String {
    let (mut quote, mut is_escaped) = (None, false);
    let rewrite = |letter: char| {
        match (quote, letter) {
            (None, '$') => return "$['parent']".to_owned(),
            (None, '\'' | '"') => quote = Some(letter),
            (Some(open), _) if open == letter && !is_escaped => quote = None,
            _ => {}
        }
        is_escaped = !is_escaped && letter == '\\';
        letter.into()
    };
    selector.chars().map(rewrite).collect()
}

fn passes(case: &Value) -> bool {
    let mut mistakes = Vec::new();
    let text = from_parent(case["selector"].as_str().unwrap());
    let query = Query::compile(&string(&text), Context::default(), &mut mistakes);
    if case["invalid_selector"] == true || !mistakes.is_empty() {
        return (case["invalid_selector"] == true) != mistakes.is_empty();
    }
    let found = Value::from(query.all(&World::new(json!({"parent": case["document"]}))).unwrap());
    found == case["result"] || items(&case["results"]).contains(&found)
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn the_compliance_suite_passes() {
    let folder = std::path::PathBuf::from(std::env::var_os("KRULE_UPSTREAM").expect("set KRULE_UPSTREAM"));
    let suite: Value =
        serde_json::from_slice(&std::fs::read(folder.join("jsonpath/cts.json")).unwrap()).unwrap();
    let failing = items(&suite["tests"]).iter().filter(|case| !passes(case));
    assert_eq!(failing.map(|case| case["name"].as_str().unwrap()).collect::<Vec<_>>(), EXCEPTIONS);
}
