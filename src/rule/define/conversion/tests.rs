use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::Converter;
use crate::object::items;
use crate::object::tracking::KEPT_ANNOTATION;
use crate::rule::define::values::{identity_in, violations};
use crate::rule::define::verdicts::Validator;
use crate::yaml::from_str;
use crate::yaml::tests::{any_text, any_value, seeded, source};

const SPEC: &str = "
    instances: {type: integer, default: 1, minimum: 0}, limit: integer, ratio: number, extra: any,
    tier: {type: string, enum: [Small, Large, Huge], default: Small},
    storage: {fields: {size: quantity, class: {type: string, immutable: true}}},
    ports: {items: {fields: {name: {type: string, required: true}, number: integer}}, listType: map, listMapKeys: [name]},
    limits: {values: {fields: {soft: integer, hard: integer}}}";

/// Each of these is one former version.
#[rustfmt::skip]
const CONVERSIONS: &[&str] = &[
    "{}",
    "{renamed: {spec.replicas: spec.instances, status.count: status.instances}}",
    "{renamed: {spec.instances: spec.limit, spec.limit: spec.instances}}",
    "{renamed: {spec.disk: spec.storage.size}}",
    "{renamed: {spec.storage: spec.storage.size, spec.class: spec.storage.class}}",
    "{renamed: {spec.pool.size: spec.instances, spec.volume: spec.storage, spec.volume.kind: spec.storage.class}}",
    "{renamed: {spec.net.listen: spec.ports, 'spec.net.listen[].id': 'spec.ports[].name', 'spec.limits[].max.value': 'spec.limits[].hard'}}",
    "{renamed: {spec.size: spec.tier}, mapped: {spec.size: {tiny: Small, small: Small, large: Large}}}",
    "{spec: {replicas: integer, class: string, legacy: [string], ports: [{fields: {name: string, old: boolean}}]}, kept: [spec.legacy, 'spec.ports[].old'],
      renamed: {spec.replicas: spec.instances, spec.class: spec.storage.class}}",
    "{spec: {standbys: {type: integer, minimum: 0}, storage: {type: integer, minimum: 0}, class: string},
      renamed: {spec.class: spec.storage.class},
      toCurrent: {spec: {instances: '{{add self.spec.standbys 1}}', storage: {size: '{{self.spec.storage}}'}}},
      fromCurrent: {spec: {standbys: '{{sub self.spec.instances 1}}', storage: {$if: $.self.spec.storage.size >= 0, $value: '{{self.spec.storage.size}}'}}}}",
];

fn compile(define: &str) -> Result<Value, String> {
    let parent = format!("{{apiVersion: a.b/v1, kind: A, define: {{{define}}}}}");
    let rule = format!(
        "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: a}}, spec: {{parent: {parent}, status: {{fields: {{instances: 1}}}}}}}}"
    );
    let loaded = crate::rule::compile(&Arc::new(source(&rule)), &[], &[]);
    let Some(rule) = loaded.rules.first() else { return Err(loaded.problems[0].render(false)) };
    let mistakes = crate::schema::check(rule, &crate::schema::Catalog::of_rules([&**rule]));
    mistakes
        .first()
        .map_or_else(|| Ok(crate::schema::definition(rule).unwrap()), |mistake| Err(mistake.message.clone()))
}

/// The versions are `v0a0`, `v0a1` and so on.
fn crd() -> &'static (Value, Converter) {
    static CRD: std::sync::LazyLock<(Value, Converter)> = std::sync::LazyLock::new(|| {
        let versions: Vec<_> =
            CONVERSIONS.iter().enumerate().map(|(at, text)| format!("v0a{at}: {text}")).collect();
        let crd = compile(&format!("spec: {{{SPEC}}}, formerVersions: {{{}}}", versions.join(", "))).unwrap();
        let converter = Converter::of_crd(&crd).unwrap();
        (crd, converter)
    });
    &CRD
}

fn schema_of<'a>(crd: &'a Value, version: &str) -> &'a Value {
    &items(&crd["spec"]["versions"]).iter().find(|it| it["name"] == version).unwrap()["schema"]["openAPIV3Schema"]
}

fn object(version: &str, spec: &str) -> Value {
    from_str(&format!("{{apiVersion: a.b/{version}, kind: A, metadata: {{name: a}}, spec: {spec}}}")).unwrap()
}

/// Any field may be missing, as in the parts of objects that the API server converts.
fn any_of(schema: &Value) -> BoxedStrategy<Value> {
    let fields = schema["properties"].as_object().into_iter().flatten();
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => prop::sample::select(items(&schema["enum"]).to_vec()).boxed(),
        Some("object") if schema["additionalProperties"].is_object() => {
            prop::collection::btree_map("[a-c]", any_of(&schema["additionalProperties"]), 0..3)
                .prop_map(Value::from_iter)
                .boxed()
        }
        Some("object") => {
            let fields =
                fields.map(|(name, field)| prop::option::weighted(0.7, (Just(name.clone()), any_of(field))));
            fields.collect::<Vec<_>>().prop_map(|fields| fields.into_iter().flatten().collect()).boxed()
        }
        Some("array") if schema["x-kubernetes-list-type"] == "map" => {
            let (list, all) = (schema.clone(), prop::collection::vec(any_of(&schema["items"]), 0..4));
            let distinct = move |mut items: Vec<Value>| {
                let mut seen = std::collections::HashSet::new();
                items.retain(|item| seen.insert(identity_in(&list, item)));
                items.into()
            };
            all.prop_map(distinct).boxed()
        }
        Some("array") => prop::collection::vec(any_of(&schema["items"]), 0..4).prop_map(Value::from).boxed(),
        Some("integer") => (0..1_i64 << 50).prop_map(Value::from).boxed(),
        Some("number") => prop::num::f64::NORMAL.prop_map(Value::from).boxed(),
        Some("boolean") => any::<bool>().prop_map(Value::from).boxed(),
        Some(_) => any_text().prop_map(Value::from).boxed(),
        None if schema["pattern"].is_string() => {
            prop_oneof![Just(json!("1Gi")), (0..9).prop_map(Value::from)].boxed()
        }
        None => any_value().boxed(),
    }
}

fn any_object() -> impl Strategy<Value = Value> {
    let of_version = |version: &Value| {
        let api_version = format!("a.b/{}", version["name"].as_str().unwrap());
        any_of(&version["schema"]["openAPIV3Schema"]).prop_map(move |mut object| {
            (object["apiVersion"], object["kind"]) = (api_version.as_str().into(), "A".into());
            object["metadata"] = json!({"name": "a", "labels": {"a": "b"}});
            object
        })
    };
    prop::strategy::Union::new(items(&crd().0["spec"]["versions"]).iter().map(of_version))
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn every_object_comes_back_from_every_version_as_it_was(object in any_object()) {
        let ((crd, converter), own) = (crd(), super::version_of(&object));
        for version in items(&crd["spec"]["versions"]).iter().map(|it| it["name"].as_str().unwrap()) {
            // It goes through text, as it does on its way to the API server.
            let there: Value = serde_json::from_str(&converter.convert(object.clone(), version).unwrap().to_string()).unwrap();
            let unknown = violations(schema_of(crd, version), &Value::Null, &there);
            prop_assert!(unknown.iter().all(|it| !it.to_string().contains("dropped")), "{version}: {there}");
            prop_assert_eq!(&converter.convert(there, own).unwrap(), &object, "by way of {}", version);
        }
    }
}

#[test]
fn each_kind_of_conversion_gives_the_current_fields() {
    for (version, former, current) in [
        ("v0a1", "{replicas: 4}", "{instances: 4}"),
        ("v0a2", "{instances: 1, limit: 2}", "{limit: 1, instances: 2}"),
        ("v0a3", "{disk: 1Gi, storage: {class: a}}", "{storage: {size: 1Gi, class: a}}"),
        ("v0a4", "{storage: 1Gi, class: a}", "{storage: {size: 1Gi, class: a}}"),
        (
            "v0a5",
            "{pool: {size: 2}, volume: {size: 1, kind: a}}",
            "{instances: 2, storage: {size: 1, class: a}}",
        ),
        (
            "v0a6",
            "{net: {listen: [{id: a}]}, limits: {x: {max: {value: 1}}}}",
            "{ports: [{name: a}], limits: {x: {hard: 1}}}",
        ),
        ("v0a7", "{size: large}", "{tier: Large}"),
        ("v0a7", "{size: Huge}", "{tier: Huge}"),
        ("v0a9", "{standbys: 2, storage: 5}", "{instances: 3, storage: {size: 5}}"),
        ("v0a9", "{}", "{}"),
    ] {
        let (former, current) = (object(version, former), object("v1", current));
        assert_eq!(crd().1.convert(former.clone(), "v1").unwrap(), current);
        assert_eq!(crd().1.convert(current, version).unwrap(), former);
    }
}

#[test]
fn an_edit_wins_over_what_was_kept_and_the_rest_comes_back() {
    let before = "{tier: Large, instances: 2, ports: [{name: a, number: 1}, {name: b, number: 2}]}";
    for (edit, after) in [
        ("{replicas: 5}", "{tier: Large, instances: 5, ports: [{name: a, number: 1}, {name: b, number: 2}]}"),
        (
            "{ports: [{name: b}, {name: c}]}",
            "{tier: Large, instances: 2, ports: [{name: b, number: 2}, {name: c}]}",
        ),
        ("{ports: null, replicas: null}", "{tier: Large}"),
    ] {
        let mut former = crd().1.convert(object("v1", before), "v0a8").unwrap();
        crate::object::merge_patch(&mut former["spec"], &from_str(edit).unwrap());
        assert_eq!(crd().1.convert(former, "v1").unwrap(), object("v1", after));
    }
    let mut current = crd().1.convert(object("v0a7", "{size: tiny}"), "v1").unwrap();
    current["spec"]["tier"] = "Large".into();
    assert_eq!(crd().1.convert(current, "v0a7").unwrap(), object("v0a7", "{size: large}"));
}

#[test]
fn a_forged_note_cannot_get_past_the_schema() {
    let forged =
        r#"{"v1": {"was": {"kind": "B", "spec": {"instances": 99}}, "gave": {"spec": {"instances": 1}}}}"#;
    for note in ["[", "7", r#"{"v1": 3}"#, r#"{"v1": {"was": {"spec": 1}, "gave": []}}"#, forged] {
        let mut former = object("v0a1", "{replicas: 1}");
        former["metadata"]["annotations"] = json!({KEPT_ANNOTATION: note});
        assert_eq!(crd().1.convert(former, "v1").unwrap(), object("v1", "{instances: 1}"), "{note}");
    }
    let hidden = |fields: &str| {
        let mut former = object("v0a8", "{replicas: 1}");
        let note =
            format!(r#"{{"v1": {{"was": {{"spec": {fields}}}, "gave": {{"spec": {{"instances": 1}}}}}}}}"#);
        former["metadata"]["annotations"] = json!({KEPT_ANNOTATION: note});
        crd().1.convert(former, "v1")
    };
    assert_eq!(
        hidden(r#"{"instances": 99, "limit": 2, "other": 1}"#),
        Ok(object("v1", "{instances: 1, limit: 2}"))
    );
    assert!(
        hidden(r#"{"instances": 1, "tier": "Free"}"#).unwrap_err().contains("`spec.tier` is not in `enum`")
    );
}

#[test]
fn a_validation_gives_the_same_verdict_in_a_former_version() {
    let rules = [
        "self.instances <= self.?limit.orValue(9)",
        "!has(self.ports) || self.ports.all(port, port.name != 'a' && self.ports[0].name != 'b')",
        "self.tier != 'Large' || self.instances > 1 // instances",
        "self.?storage.class.orValue('') != 'instances'",
    ];
    let rules: Vec<_> = rules.iter().map(|rule| json!({"rule": rule})).collect();
    let renamed = "spec.pool.size: spec.instances, spec.listen: spec.ports, 'spec.listen[].id': 'spec.ports[].name', spec.class: spec.storage.class";
    let former = format!("{{renamed: {{{renamed}}}, mapped: {{spec.tier: {{small: Small, large: Large}}}}}}");
    let crd = compile(&format!(
        "spec: {{{SPEC}}}, validations: {}, formerVersions: {{v0: {former}}}",
        json!(rules)
    ))
    .unwrap();
    for (spec, faults) in [
        ("{instances: 2, tier: Large, ports: [{name: c}], storage: {class: a}}", 0),
        ("{instances: 2, limit: 1, tier: Small}", 1),
        ("{instances: 1, tier: Large, ports: [{name: c}, {name: a}]}", 2),
        ("{instances: 10, tier: Huge, ports: [{name: b}], storage: {class: instances}}", 3),
    ] {
        for version in ["v1", "v0"] {
            let converted = Converter::of_crd(&crd).unwrap().convert(object("v1", spec), version).unwrap();
            let found = Validator::default().violations(schema_of(&crd, version), None, &converted);
            assert_eq!(
                found.iter().filter(|it| it.to_string().contains("failed rule")).count(),
                faults,
                "{version} {spec}"
            );
        }
    }
}

#[test]
fn a_version_with_its_own_spec_cannot_change_what_is_immutable() {
    let (schema, before) = (schema_of(&crd().0, "v0a8"), object("v0a8", "{class: a}"));
    for (spec, faults) in [("{class: a, replicas: 2}", 0), ("{class: b}", 1), ("{}", 1)] {
        let found = Validator::default().violations(schema, Some(&before), &object("v0a8", spec));
        assert_eq!(found.len(), faults, "{spec}");
    }
}

#[test]
fn a_template_may_rely_on_required_text_and_a_version_may_scale_by_its_own_field() {
    let crd = compile(
        "spec: {address: string}, formerVersions: {v0: {
           spec: {host: {type: string, required: true}, port: {type: integer, required: true}},
           scale: {spec: .spec.port, status: .status.instances},
           toCurrent: {spec: {address: '{{self.spec.host}}:{{self.spec.port}}'}},
           fromCurrent: {spec: {host: '{{first (split self.spec.address \":\")}}', port: '{{int (last (split self.spec.address \":\"))}}'}}}}",
    )
    .unwrap();
    let converted = Converter::of_crd(&crd).unwrap().convert(object("v0", "{host: db, port: 1}"), "v1");
    assert_eq!(converted, Ok(object("v1", "{address: 'db:1'}")));
    let former = items(&crd["spec"]["versions"]).iter().find(|it| it["name"] == "v0").unwrap();
    assert_eq!(former["subresources"]["scale"]["specReplicasPath"], ".spec.port");
}

#[test]
fn managers_own_what_their_fields_have_become() {
    let entry = |version: &str, set: &str| json!({"manager": "m", "apiVersion": format!("a.b/{version}"), "fieldsV1": from_str(set).unwrap()});
    let current = object("v1", "{instances: 3, limit: 1, ports: [{name: a, number: 1}]}");
    for (version, set, restated) in [
        (
            "v0a1",
            "{'f:spec': {'f:replicas': {}}, 'f:metadata': {'f:labels': {}}}",
            "{'f:spec': {'f:instances': {}}, 'f:metadata': {'f:labels': {}}}",
        ),
        ("v0a9", "{'f:spec': {'f:standbys': {}}}", "{'f:spec': {'f:instances': {}}}"),
        ("v0a1", "{'f:spec': {}}", "{'f:spec': {}}"),
        (
            "v0a6",
            r#"{'f:spec': {'f:net': {'f:listen': {'k:{"id":"a"}': {'.': {}, 'f:id': {}}}}}}"#,
            r#"{'f:spec': {'f:ports': {'k:{"name":"a"}': {'.': {}, 'f:name': {}}}}}"#,
        ),
    ] {
        assert_eq!(
            crd().1.managed_fields(&current, vec![entry(version, set)]).unwrap(),
            Some(vec![entry("v1", restated)])
        );
    }
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let former = |text: &str| format!("formerVersions: {{v0: {text}}}");
    let templates = |up: &str, down: &str| {
        former(&format!(
            "{{spec: {{count: integer}}, toCurrent: {{spec: {up}}}, fromCurrent: {{spec: {down}}}}}"
        ))
    };
    #[rustfmt::skip]
    let cases = [
        ("formerVersions: {v1: {}}".into(), "`v1` is the current version"),
        ("formerVersions: {a.b/v0: {}}".into(), "cannot name a version"),
        (former("{renamed: {spec.replicas: spec.instnces}}"), "did you mean `instances`?"),
        (former("{renamed: {spec.instances: spec.replicas}}"), "unknown field of `spec`: `replicas`"),
        (former("{renamed: {replicas: instances}}"), "not the path of a field"),
        (former("{renamed: {spec.a: spec.instances, spec.b: spec.instances}}"), "the same path"),
        (former("{renamed: {spec.limit: spec.instances}}"), "`spec.limit` is taken"),
        (former("{renamed: {spec.port: 'spec.ports[].number'}}"), "into or out of a list"),
        (former("{renamed: {spec.a: status.instances}}"), "between `spec` and `status`"),
        (former("{renamed: {status.a: status.instnces}}"), "writes no `status.instnces`"),
        (former("{mapped: {spec.tier: {small: Smal}}}"), "did you mean `Small`?"),
        (former("{mapped: {spec.tier: {Large: Huge}}}"), "would mean one thing"),
        (former("{mapped: {spec.limit: {a: b}}}"), "only text can be mapped"),
        (former("{spec: {replicas: integer}}"), "`spec.replicas` of v0 would be lost"),
        (former("{spec: {instances: string}}"), "`spec.instances` of v0 would be lost"),
        (former("{spec: {tier: {type: string, enum: [small]}}}"), "`spec.tier` is not in `enum`"),
        (former("{spec: {limit: integer}}"), "`spec.storage.class` is immutable, and v0 lacks it"),
        (former("{spec: {a: string}, toCurrent: {spec: {storage: {class: '{{self.spec.a}}'}}}, fromCurrent: {spec: {a: '{{self.spec.storage.class}}'}}}"), "could change it through `toCurrent`"),
        ("types: {A: {type: integer, default: 1, validations: [{rule: self > 1}]}}".into(), "does not fit its field"),
        ("types: {A: {items: string, default: [null]}}".into(), "is null"),
        ("types: {A: {type: quantity, minimum: 1}}".into(), "the type `quantity` has no `minimum`"),
        (former("{kept: [spec.a]}"), "cannot be worked out"),
        (former("{spec: {}, toCurrent: {spec: {}}}"), "both ways"),
        (templates("{instances: '{{self.spec.count}}'}", "{count: '{{add self.spec.instances 1}}'}"), "as another value"),
        (templates("{instances: 1}", "{count: 1}"), "`spec.count` of v0 would be lost"),
        (templates("{instances: '{{self.spec.cont}}'}", "{count: 1}"), "did you mean `count`?"),
        (templates("{instnces: '{{self.spec.count}}'}", "{count: 1}"), "did you mean `instances`?"),
        (templates("{instances: '{{parent.spec.count}}'}", "{count: 1}"), "only `self` can be read"),
        (templates("{instances: '{{self.metadata.labels.a}}'}", "{count: 1}"), "this part of the metadata"),
        (format!("validations: [{{rule: has(self.storage)}}], {}", former("{renamed: {spec.disk: spec.storage.size}}")), "cannot be restated"),
        ("validations: [{rule: self.instnces > 0}]".into(), "did you mean `instances`?"),
        ("validations: [{rule: parent.spec.instances > 0}]".into(), "only `self` and `oldSelf`"),
        ("validations: [{rule: self.instances >}]".into(), "ends too soon"),
        ("scale: {spec: .spec.tier, status: .status.instances}".into(), "type is not `integer`"),
        ("scale: {spec: .spec.limit, status: .status.instances}".into(), "lacks this field"),
        ("scale: {spec: .spec.instances, status: .status.count}".into(), "writes no `status.count`"),
        ("scale: {spec: .spec.instances, status: .status.instances, selector: .status.instances}".into(), "type is not `string`"),
    ];
    for (keys, cause) in cases {
        let refusal = compile(&format!("spec: {{{SPEC}}}, {keys}")).err().unwrap_or_default();
        assert!(refusal.contains(cause), "{keys}:\n{refusal}");
    }
}
