//! Validation rules, which `render` and `test` must judge as the API server does.

use super::*;

const RULE: &str = r#"
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: pool}
    spec:
      parent:
        apiVersion: $GROUP/v1
        kind: Pool
        define:
          types:
            Port:
              fields: {name: {type: string, required: true, maxLength: 20}, number: {type: integer, immutable: true}}
              validations: [{rule: "!has(self.number) || self.number != 22", message: that port is reserved}]
          spec:
            instances: {type: integer, default: 1}
            limit: {type: integer, default: 5}
            share: {type: number, validations: [{rule: self / 2.0 > 1.0}]}
            max-age: {type: string, format: duration}
            namespace: string
            from: {type: string, format: date-time}
            until: {type: string, format: date-time}
            address: {type: string, format: ipv4}
            disk:
              type: quantity
              maxLength: 20
              validations: [{rule: "!quantity(string(self)).isLessThan(quantity(string(oldSelf)))", message: it cannot shrink}]
            zones: {items: {type: string, maxLength: 9}, listType: set, maxItems: 9, immutable: true}
            ports: {items: Port, listType: map, listMapKeys: [name], maxItems: 9}
            tls: {fields: {secret: {type: string, immutable: true}, mode: string}}
            owner:
              type: string
              maxLength: 20
              validations: [{rule: "oldSelf.hasValue() || self.contains('@')", optionalOldSelf: true, message: a new owner is an address}]
          validations:
            - rule: self.instances <= self.limit
              messageExpression: "'the limit is %d'.format([self.limit])"
              fieldPath: .instances
            - {rule: "!has(self.max__dash__age) || self.max__dash__age > duration('1m')", message: too young}
            - {rule: "!has(self.__namespace__) || self.__namespace__ != 'kube-system'", message: not there}
            - {rule: "!has(self.from) || self.until - self.from >= duration('1h')", message: too short}
          formerVersions:
            v1alpha1: {renamed: {spec.replicas: spec.instances, "spec.ports[].port": "spec.ports[].number"}}
    "#;

/// Each case is a version, a spec that is stored first, the spec to judge, and a part of the message if that is refused.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str, &str)] = &[
    ("v1", "", "{instances: 5}", ""),
    ("v1", "", "{instances: 6}", "the limit is 5"),
    ("v1alpha1", "", "{replicas: 6}", "the limit is 5"),
    ("v1alpha1", "", "{replicas: 6, limit: 6}", ""),
    ("v1", "", "{share: 3}", ""),
    ("v1", "", "{share: 2}", "failed rule: self / 2.0 > 1.0"),
    ("v1", "", "{max-age: 90s}", ""),
    ("v1", "", "{max-age: 30s}", "too young"),
    ("v1", "", "{namespace: kube-system}", "not there"),
    ("v1", "", "{from: '2030-01-01T12:00:00+02:00', until: '2030-01-01T11:00:00Z'}", ""),
    ("v1", "", "{from: '2030-01-01T10:30:00Z', until: '2030-01-01T13:00:00+02:00'}", "too short"),
    ("v1", "", "{from: '2030-01-01T10:30:00Z'}", "evaluating rule: too short"),
    ("v1", "", "{address: 10.0.0.1}", ""),
    ("v1", "", "{address: 10.0.0.256}", "address"),
    ("v1", "", "{disk: 1GB}", "disk"),
    ("v1", "", "{ports: [{name: a, number: 22}]}", "that port is reserved"),
    ("v1alpha1", "", "{ports: [{name: a, port: 22}]}", "that port is reserved"),
    ("v1", "", "{owner: me}", "a new owner is an address"),
    ("v1", "{owner: me@a}", "{owner: me}", ""),
    ("v1", "{disk: 1Gi}", "{disk: 2000Mi}", ""),
    ("v1", "{disk: 1Gi}", "{disk: 1000}", "it cannot shrink"),
    ("v1", "{zones: [a, b]}", "{zones: [b, a]}", ""),
    ("v1", "{zones: [a, b]}", "{zones: [a]}", "cannot be changed"),
    ("v1", "{zones: [a]}", "{limit: 5}", "cannot be removed"),
    ("v1", "{tls: {mode: a}}", "{tls: {secret: s}}", ""),
    ("v1", "{tls: {secret: s}}", "{limit: 5}", "cannot be removed"),
    ("v1alpha1", "{tls: {secret: s}}", "{tls: {mode: a}}", "cannot be removed"),
    ("v1", "{ports: [{name: a, number: 1}, {name: b, number: 2}]}", "{ports: [{name: b, number: 2}]}", ""),
    ("v1", "{ports: [{name: a, number: 1}, {name: b, number: 2}]}", "{ports: [{name: b, number: 1}]}", "cannot be changed"),
    ("v1alpha1", "{ports: [{name: a, port: 1}]}", "{ports: [{name: a}]}", "cannot be removed"),
];

#[test]
fn render_gives_the_verdicts_and_messages_of_the_api_server() {
    let t = Test::private();
    let engine = t.engine().rule("pool", RULE).args(&WEBHOOK).start();
    let rule = engine.rule_path("pool");
    for (at, (version, before, spec, message)) in CASES.iter().enumerate() {
        let (name, mut file, mut reply) = (format!("p{at}"), String::new(), None);
        for spec in [before, spec].into_iter().filter(|spec| !spec.is_empty()) {
            file += &format!("---\n{}\n", pool(version, &name, spec));
            reply = Some(try_apply(&t, "test", version, &name, spec));
        }
        t.write("pools.yaml", file);
        let (reply, rendered) =
            (reply.unwrap(), t.krule(&["render", "--rules", rule.to_str().unwrap(), "pools.yaml"]));
        let verdicts = (reply.status < 300, rendered.code == Some(0));
        assert_eq!(verdicts, (message.is_empty(), message.is_empty()), "{spec}: {reply:?} {rendered:?}");
        assert_contains(reply.body["message"].as_str().unwrap_or_default(), message);
        assert_contains(&rendered.stderr, message);
    }
}

#[test]
fn a_new_validation_is_held_against_the_stored_objects() {
    let t = Test::new();
    let engine = t.engine().rule("pool", ALPHA).start();
    t.apply(pool("v1alpha1", "a", "{replicas: 4}"));
    let validated = |rule: &str| {
        ALPHA.replace("      children:", &format!("          validations: [{rule}]\n      children:"))
    };
    let strict = validated(
        "{rule: self.replicas % 2 == 1, message: it must be odd, messageExpression: string(self.replicas)}",
    );
    assert_harmless(&t, &engine, &strict, "/a: `spec` fails validation: it must be odd");
    assert_harmless(
        &t,
        &engine,
        &validated("{rule: self.replicas != 'a'}"),
        "the API server refuses the CRD",
    );
    engine.reload("pool", validated("{rule: self.replicas >= oldSelf.replicas}"));
    eventually("a scale-down to be refused", || {
        let path = format!("{}/a?dryRun=All", pools("v1alpha1"));
        t.request("PATCH", &path, "application/merge-patch+json", "spec: {replicas: 2}").status == 422
    });
}

#[test]
fn a_spec_is_required_if_its_defaults_alone_are_invalid() {
    let t = Test::new();
    let rule =
        ALPHA.replace("      children:", "          validations: [{rule: has(self.disk)}]\n      children:");
    let _engine = t.engine().rule("pool", rule).start();
    t.apply(pool("v1alpha1", "a", "{disk: 1Gi}"));
    for spec in ["null", "{}"] {
        assert_eq!(try_apply(&t, "test", "v1alpha1", "b", spec).status, 422, "{spec}");
    }
}
