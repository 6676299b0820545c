use crate::rule::files;

const RULE: &str = r#"
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: a}
spec:
  parent:
    apiVersion: a.b/v1
    kind: A
    define: {spec: {disk: {type: boolean, default: true}, size: {type: string, default: 1Gi}}}
  params: {names: {suffix: s1, other: o1}, class: c1, seed: d1}
  vars: {spec: "{{parent.spec}}", names: "{{params.names}}", list: "{{split lookups.list.data.k1 ','}}", unused: u1}
  lookups: {list: {apiVersion: v1, kind: ConfigMap, name: list1}}
  children:
    data:
      when: $.vars.spec.disk
      each: "{{vars.list}}"
      ready: true
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "n1-{{item}}-{{vars.names.suffix}}"}
        data: {size: "{{vars.spec.size}}", class: "{{params.class}}", key: {$once: "{{params.seed}}"}}
"#;

fn digests(text: &str) -> (String, String) {
    let loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
    assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
    let (_, child) = loaded.rules[0].children().next().unwrap();
    (child.existence.digest.clone(), child.content.digest.clone())
}

/// Children in users' clusters carry these. Other digests would read as an edit of every rule.
#[test]
fn the_digests_are_fixed() {
    assert_eq!(digests(RULE), ("0656de1c7be9".into(), "bd834cd61b81".into()));
}

/// A stamp holds a hash of what is read of each source, in this order.
#[test]
fn the_order_of_what_is_read_of_a_source_is_fixed() {
    let text = r#"
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: a}
spec:
  parent: {apiVersion: a.b/v1, kind: A}
  labels: {a: "{{lookups.it.labels}}"}
  annotations: {a: "{{lookups.it.annotations}}"}
  lookups: {it: {apiVersion: v1, kind: ConfigMap, name: it}}
  children:
    first:
      when: $.lookups.it.when
      each: "{{lookups.it.each}}"
      ready: $.lookups.it.ready
      replaceWhen: $.lookups.it.replaceWhen
      owns: {a: "{{lookups.it.owns}}"}
      namespaces: ["*"]
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{lookups.it.name}}", namespace: "{{lookups.it.namespace}}"}
    second: {when: $.children.first, template: {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}}
"#;
    let loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
    assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
    let read = |basis: &super::Basis| {
        let keys = basis.sources.values().take(1).flatten().flatten();
        let keys =
            keys.filter_map(|key| if let super::Segment::Key(key) = key { Some(&**key) } else { None });
        keys.collect::<Vec<_>>().join(" ")
    };
    let [first, second] = ["first", "second"].map(|name| loaded.rules[0].child(name).unwrap().1);
    assert_eq!(read(&first.existence), "when name namespace owns each");
    assert_eq!(read(&first.content), "namespace name annotations labels each");
    assert_eq!(read(&second.existence), "replaceWhen owns namespace name ready each when");
}

#[test]
fn an_orders_digest_follows_the_parents_that_it_can_reach() {
    let order = |text: &str| {
        let text = text.replace("ready: true", "replaceWhen: $.self.data.old");
        let loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
        loaded.rules[0].orders().map(|order| order.basis.digest.clone()).collect::<Vec<_>>()
    };
    assert_eq!(order(RULE).len(), 1);
    assert_eq!(order(RULE), order(&RULE.replace("c1", "c2")));
    assert_ne!(order(RULE), order(&RULE.replace("    kind: A", "    kind: A\n    selector: {a: b}")));
}

#[test]
fn a_digest_follows_all_that_takes_part_and_nothing_else() {
    let before = digests(RULE);
    for (from, to, existence, content) in [
        ("$.vars.spec.disk", "false", true, false),
        ("default: true", "default: false", true, false),
        ("default: 1Gi", "default: 2Gi", false, true),
        ("n1", "n2", true, true),
        ("s1", "s2", true, true),
        ("k1", "k2", true, true),
        ("list1", "list2", true, true),
        ("a.b/v1", "a.b/v2", true, true),
        ("c1", "c2", false, true),
        ("o1", "o2", false, false),
        ("u1", "u2", false, false),
        ("d1", "d2", false, false),
        ("ready: true", "onImmutable: recreate", false, false),
        ("ready: true", "keepWhile: $.vars.unused", true, false),
        ("name: a}", "name: b}", false, false),
    ] {
        let after = digests(&RULE.replace(from, to));
        assert_eq!((after.0 != before.0, after.1 != before.1), (existence, content), "{from} to {to}");
    }
}
