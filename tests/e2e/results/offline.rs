//! The same text goes to `render` and, through kubectl, to a real API server.

use super::*;

const SPEC: &str = r#"
    parent:
      apiVersion: $GROUP/v1
      kind: Site
      define:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                public: {type: boolean, default: true}
                replicas: {type: integer, minimum: 1, default: 1}
                title: {type: string, pattern: '^[a-z]+$'}
                tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
                more: {type: object, x-kubernetes-preserve-unknown-fields: true}
    children:
      copy:
        template:
          apiVersion: v1
          kind: Pod
          metadata: {name: "{{parent.metadata.name}}", annotations: {spec: "{{toJson parent.spec}}"}, labels: "{{parent.spec.more.labels}}"}
          spec: {containers: [{$merge: "{{parent.spec.more.container}}", name: main, image: example.com/web}]}
"#;

#[test]
fn render_takes_refuses_and_defaults_what_the_cluster_does() {
    let t = Test::new();
    t.write("rule.yaml", rule(SPEC));
    let _engine = t.engine().rule("test", rule(SPEC)).start();
    let specs = [
        ("{}", true),
        ("{public: no, more: {on: Off, 0x10: 'no', text: 2020-01-01, mode: 0755}}", true),
        ("{replicas: three}", false),
        ("{replicas: 0}", false),
        ("{title: yes}", false),
        ("{title: Web}", false),
        ("{stray: 1}", false),
        ("{tags: [a, a]}", false),
        ("{more: {labels: {a: two words}}}", false),
        ("{more: {container: {stray: 1}}}", false),
        ("{more: {container: {ports: [{containerPort: '80'}]}}}", false),
        ("{more: {container: {env: [{name: A}, {name: A}]}}}", false),
    ];
    for (number, (spec, is_good)) in specs.into_iter().enumerate() {
        let name = format!("site{number}");
        let file = t.write(
            "site.yaml",
            format!("apiVersion: $GROUP/v1\nkind: Site\nmetadata: {{name: {name}}}\nspec: {spec}"),
        );
        let rendered = t.krule(&["render", "--rules", "rule.yaml", "site.yaml"]);
        assert_eq!(rendered.code == Some(0), is_good, "{spec}: {}", rendered.stderr);

        let mut kubectl = std::process::Command::new(t.plane().kubectl().unwrap());
        kubectl.env("HOME", t.directory()).env("KUBECONFIG", t.kubeconfig());
        if output(kubectl.args(["create", "-n", &t.namespace, "-f"]).arg(file)).code != Some(0) {
            assert!(!is_good, "the cluster refuses {spec}");
        } else if is_good {
            let stored = |pod: &Value| pod["metadata"]["annotations"]["spec"].clone();
            assert_eq!(stored(&yaml_all(rendered.stdout)[0]), stored(&t.wait("Pod", &name)));
        } else {
            t.wait_condition("Site", &name, "{type: Ready, reason: Invalid}");
        }
    }
}

#[test]
fn a_rule_test_reads_its_objects_as_kubectl_does() {
    let t = Test::new();
    t.write("site.yaml", rule(SPEC));
    let run = |patch: &str| {
        t.write(
            "site.test.yaml",
            format!(
                "{{apiVersion: krule.dev/v1, kind: RuleTest,
                  given: [{{apiVersion: $GROUP/v1, kind: Site, metadata: {{name: a}}, spec: {{public: no}}}}],
                  cases: [{{name: no, patch: {{Site/a: {{spec: {patch}}}}}, expect: {{objects: {{Site/a: {{spec: {{public: false}}}}}}}}}}]}}"
            ),
        );
        let ended = t.krule(&["test", "site.test.yaml"]);
        ended.stdout + &ended.stderr
    };
    assert_has(&run("{replicas: 2}"), "1 passed");
    assert_has(&run("{replicas: three}"), "`spec.replicas` is not an integer");
}

#[test]
fn check_refuses_comparisons_that_can_never_hold() {
    let t = Test::new();
    for (test, is_mistake) in [
        ("require: $.parent.spec.replicas == '3'", true),
        ("require: $.parent.metadata.labels.size > 3", true),
        ("require: $.parent.spec.public == 'true'", true),
        ("require: true, message: '{{eq parent.spec.title 1}}'", true),
        ("require: $.parent.spec.replicas == 3 && $.parent.spec.more.size == '3'", false),
        ("require: true, message: '{{gt parent.spec.tags.length 1}}'", false),
    ] {
        let mut checked = rule(SPEC);
        checked["spec"]["checks"] = yaml(format!("{{a: {{{test}}}}}"));
        t.write("rule.yaml", checked);
        let ended = t.krule(&["check", "--rules", "rule.yaml"]);
        assert_eq!(
            (ended.stderr.contains("this compares"), ended.code == Some(0)),
            (is_mistake, !is_mistake),
            "{test}: {}",
            ended.stderr
        );
    }
}

#[test]
fn render_draws_keys_for_any_number_of_parents() {
    let t = Test::new();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: '{{parent.metadata.name}}'}, stringData: {key: {$once: \"{{privateKey 'ecdsa'}}\"}}}";
    t.write("rule.yaml", rule(&format!("children: {{key: {{template: {secret}}}}}")));
    let parent = |at| format!("---\n{{apiVersion: $GROUP/v1, kind: Widget, metadata: {{name: w{at}}}}}\n");
    t.write("objects.yaml", (0..140).map(parent).collect::<String>());
    let rendered = t.krule(&["render", "--rules", "rule.yaml", "objects.yaml"]);
    assert_eq!(rendered.stdout.matches("kind: Secret").count(), 140, "{}", rendered.stderr);
}
