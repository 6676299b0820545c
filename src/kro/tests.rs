use serde_json::json;

use super::draft::{At, Draft};
use super::expressions::{Meaning, Rewriter, all_of};
use super::{markers, plural};
use crate::yaml::Span;

#[test]
fn only_the_names_that_expressions_start_from_are_rewritten() {
    let names = [
        ("schema", Meaning::plain("parent")),
        ("web", Meaning::plain("children.web")),
        ("key", Meaning { code: "children.key".into(), bytes_under: Some("data"), schema: None }),
        (
            "db",
            Meaning {
                schema: Some(
                    json!({"properties": {"load": {"type": "number"}, "blob": {"format": "byte"}}}).into(),
                ),
                ..Meaning::plain("lookups.db")
            },
        ),
    ];
    for (written, wanted) in [
        ("${schema.spec.web}-${ web.kind }", "${parent.spec.web}-${ children.web.kind }"),
        ("${'web.a é' + web.schema}", "${'web.a é' + children.web.schema}"),
        ("${web.items.map(web, web.a)}", "${children.web.items.map(web, web.a)}"),
        ("${{'web': web}}", "${{'web': children.web}}"),
        (
            "${has(web.status) ? schema.?a : web['b']}",
            "${has(children.web.status) ? parent.?a : children.web['b']}",
        ),
        (
            "${db.load / db.?load.orValue(1.0)} ${db.load}",
            "${double(lookups.db.load) / lookups.db.?load.optMap(v, double(v)).orValue(1.0)} ${lookups.db.load}",
        ),
        ("${size(db.blob) + db.other}", "${size(base64.decode(lookups.db.blob)) + lookups.db.other}"),
        ("echo ${unclosed", "echo ${'${'}unclosed"),
        ("{{parent.name}}", "${'{{'}parent.name}}"),
        ("${key.data.token}", "${children.key.data.token}"),
        ("${string(key.data.token)}", "${string(base64.decode(children.key.data.token))}"),
        ("${has(key.data.token)}", "${has(children.key.data.token)}"),
    ] {
        let mut draft = Draft::default();
        let mut rewriter =
            Rewriter::new(&mut draft, names.clone().map(|(name, meaning)| (name.into(), meaning)).into());
        assert_eq!(rewriter.tree(&At(Span::default()).text(written)).as_str(), Some(wanted));
        assert!(draft.reader.errors.is_empty(), "{written}");
    }
}

#[test]
fn tests_keep_their_meaning_when_they_are_joined() {
    let joined = |tests: &[&str]| all_of(&Vec::from_iter(tests.iter().map(ToString::to_string)));
    assert_eq!(joined(&[]), None);
    assert_eq!(joined(&["a || b"]).unwrap(), "a || b");
    assert_eq!(joined(&["a || b", "c == '|'", "d ? e : f"]).unwrap(), "(a || b) && c == '|' && (d ? e : f)");
    assert_eq!(joined(&["a.?b", "c"]).unwrap(), "a.?b.orValue(false) && c");
}

#[test]
fn markers_end_at_white_space_outside_quotes_and_brackets() {
    let found = markers::split(r#" required=true description="a \"b\" c" default={"a": [1, 2]} "#).unwrap();
    assert_eq!(
        json!(found),
        json!([["required", "true"], ["description", "a \"b\" c"], ["default", "{\"a\": [1, 2]}"]])
    );
    for broken in ["required", "default=\"a", "default=[1"] {
        assert!(markers::split(broken).is_err(), "{broken}");
    }
}

#[test]
fn plurals_are_kros() {
    for (kind, wanted) in [
        ("WebApp", "webapps"),
        ("PodInfo", "podinfoes"),
        ("Policy", "policies"),
        ("Gateway", "gateways"),
        ("EventBus", "eventbuses"),
        ("Ingress", "ingresses"),
        ("Redis", "redis"),
        ("SearchIndex", "searchindices"),
    ] {
        assert_eq!(plural::of(kind), wanted);
    }
}
