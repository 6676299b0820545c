//! CEL's conformance cases, from the folder that `KRULE_UPSTREAM` names.

use base64::prelude::*;

use super::*;
use crate::expr::compiler::Compiler;
use crate::expr::datum::Datum;
use crate::expr::eval::run::Run;
use crate::expr::syntax::cel::lower;
use crate::object::items;

/// A rule has no names with dots in them.
const EXCEPTIONS: [&str; 4] = [
    "fields/qualified_identifier_resolution/qualified_ident",
    "fields/qualified_identifier_resolution/map_field_select",
    "fields/qualified_identifier_resolution/qualified_identifier_resolution_unchecked",
    "fields/qualified_identifier_resolution/ident_with_longest_prefix_check",
];

/// Spells a typed value of the suite in CEL.
fn literal(typed: &Value) -> String {
    let (kind, value) = typed.as_object().unwrap().iter().next().unwrap();
    let text = value.as_str().unwrap_or_default();
    let joined =
        |spell: &dyn Fn(&Value) -> String| items(value).iter().map(spell).collect::<Vec<_>>().join(", ");
    match kind.as_str() {
        "int" => text.into(),
        "uint" => format!("{text}u"),
        "double" => format!("double('{text}')"),
        "bytes" => format!("base64.decode('{text}')"),
        "list" => format!("[{}]", joined(&literal)),
        "map" => format!("{{{}}}", joined(&|pair| format!("{}: {}", literal(&pair[0]), literal(&pair[1])))),
        _ => value.to_string(),
    }
}

fn is_same(found: &Datum, typed: &Value) -> bool {
    let (kind, value) = typed.as_object().unwrap().iter().next().unwrap();
    let (text, parts) = (value.as_str().unwrap_or_default(), items(value));
    match (kind.as_str(), found) {
        ("null", Datum::Null) => true,
        ("bool", Datum::Bool(flag)) => value == flag,
        ("int", Datum::Int(number)) => number.to_string() == text,
        ("uint", Datum::Uint(number)) => number.to_string() == text,
        ("double", Datum::Double(number)) => {
            format!("{number:?}") == format!("{:?}", text.parse::<f64>().unwrap())
        }
        ("string", Datum::Text(found)) => **found == *text,
        ("bytes", Datum::Bytes(bytes)) => BASE64_STANDARD.encode(bytes) == text,
        ("type", Datum::Type(name)) => *name == text,
        ("list", Datum::List(list)) => {
            list.len() == parts.len() && list.iter().zip(parts).all(|(item, typed)| is_same(item, typed))
        }
        ("map", Datum::Map(map)) => {
            let has = |pair: &Value| {
                map.iter().any(|(key, value)| is_same(key, &pair[0]) && is_same(value, &pair[1]))
            };
            map.len() == parts.len() && parts.iter().all(has)
        }
        _ => false,
    }
}

/// Also tells whether `check` would refuse the expression.
fn run(case: &Value) -> (bool, bool) {
    let bindings = case["bindings"].as_object().into_iter().flatten();
    let bindings = bindings.filter(|(name, _)| !["true", "false", "null"].contains(&name.as_str()));
    let code = bindings.fold(case["expr"].as_str().unwrap().to_owned(), |code, (name, value)| {
        format!("cel.bind({name}, {}, {code})", literal(value))
    });
    let (mut mistakes, world) = (Vec::new(), World::new(Value::Null));
    let mut compiler = Compiler::new(Context::default(), &mut mistakes);
    let source = compiler.scalar(&code, Span::default());
    let (term, run) = (lower(&mut compiler, &source, false, 0), Run::new(&world));
    let passes = match term.as_ref().and_then(|term| term.datum(run.env()).ok()) {
        Some(found) => case.get("value").is_some_and(|wanted| is_same(&found, wanted)),
        None => case.get("error").is_some(),
    };
    (passes, !mistakes.is_empty())
}

#[test]
#[ignore = "needs KRULE_UPSTREAM"]
fn the_conformance_cases_pass() {
    with_the_programs_stack(run_all);
}

fn run_all() {
    let folder = std::path::PathBuf::from(std::env::var_os("KRULE_UPSTREAM").expect("set KRULE_UPSTREAM"));
    let text = std::fs::read_to_string(folder.join("cel/cases.jsonl")).unwrap();
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let outcomes: Vec<_> = cases.iter().map(|case| (case, run(case))).collect();
    let failing =
        outcomes.iter().filter(|(_, (passes, _))| !passes).map(|(case, _)| case["name"].as_str().unwrap());
    assert_eq!(failing.collect::<Vec<_>>(), EXCEPTIONS);
    // These drop the error of an unknown name, as in `x || true`. They evaluate as they should, but do not load.
    let unchecked = outcomes
        .iter()
        .filter(|(case, (passes, is_refused))| *passes && *is_refused && case.get("value").is_some());
    assert_eq!((cases.len(), unchecked.count()), (1402, 19));
}
