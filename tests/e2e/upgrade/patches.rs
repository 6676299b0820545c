//! The records of patches, with the values that they displaced and generated.

use super::*;

const LEND: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: lend}
    spec:
      parent: {apiVersion: $GROUP/v1, kind: Widget}
      patches:
        login:
          when: $.parent.spec.lends
          target: {apiVersion: v1, kind: Secret, name: shared}
          force: true
          fields: {metadata: {labels: {lent: 'yes'}}, stringData: {user: guest, pin: {$once: '{{random 8}}'}}}
";

#[test]
fn a_patch_is_left_as_it_is_and_gives_back_what_it_displaced() {
    let t = SECOND.leaves("patch", |t| {
        t.define("Widget");
        t.apply("{apiVersion: v1, kind: Secret, metadata: {name: shared, labels: {lent: 'no'}}, data: {user: cm9vdA==}}");
        t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}, spec: {lends: true}}");
        let old = SECOND.engine(t.engine().rule("lend", LEND)).start();
        old.settle();
        old.terminate();
    });
    let lent = t.get("Secret", "shared");
    assert_eq!(secret_text(&lent, "user"), "guest");
    let mut new = t.engine().rule("lend", LEND).with_state().start();
    assert_quiet_restart(&mut new);
    assert_eq!(t.get("Secret", "shared")["data"], lent["data"]);

    t.patch("Widget", "a", "spec: {lends: false}");
    let back = t.wait_match("Secret", "shared", "metadata: {labels: {lent: 'no'}, annotations: null}");
    assert_eq!(back["data"], json!({"user": "cm9vdA=="}));
}

#[test]
fn a_deployment_that_is_asleep_during_the_upgrade_wakes_up() {
    const NIGHT: &str = "
        apiVersion: krule.dev/v1
        kind: Rule
        metadata: {name: night}
        spec:
          parent: {apiVersion: apps/v1, kind: Deployment}
          patches:
            asleep:
              when: $.parent.metadata.labels.night
              target: parent
              force: true
              fields: {spec: {replicas: 0, template: {spec: {containers: [{name: main, livenessProbe: {httpGet: {port: 80}}}]}}}}
    ";
    let names = ["morning", "rolled-back-later", "restored", "rolled-back-before"];
    let t = SECOND.leaves("asleep", |t| {
        for name in names {
            let pods = "{metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: shop}]}}";
            let spec = format!("{{replicas: 4, selector: {{matchLabels: {{app: a}}}}, template: {pods}}}");
            t.apply(format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: {name}, labels: {{night: 'yes'}}}}, spec: {spec}}}"));
        }
        let old = SECOND.engine(t.engine().rule("night", NIGHT)).start();
        old.settle();
        old.terminate();
    });
    let wake = |name| t.patch("Deployment", name, "metadata: {labels: null}");
    let roll_back = |name| t.patch("Deployment", name, "metadata: {annotations: null}");
    wake("morning");
    roll_back("rolled-back-before");
    let mut saved = t.get("Deployment", "restored");
    saved["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| ["name", "labels", "annotations"].contains(&key.as_str()));
    t.delete("Deployment", "restored");
    t.create_as("restore", saved);
    let asleep = t.get("Deployment", "rolled-back-later")["spec"].take();

    let mut new = t.engine().rule("night", NIGHT).with_state().start();
    assert_quiet_restart(&mut new);
    assert_eq!(t.get("Deployment", "rolled-back-later")["spec"], asleep);
    roll_back("rolled-back-later");
    for name in &names[..3] {
        wake(name);
        t.wait_match(
            "Deployment",
            name,
            "spec: {replicas: 4, template: {spec: {containers: [{livenessProbe: null}]}}}",
        );
    }
    wake("rolled-back-before");
    assert_contains(
        &t.wait_event("Deployment", "rolled-back-before", "UnknownFormerValue").to_string(),
        "spec.replicas",
    );
}

#[test]
fn the_secret_generator_keeps_its_values_and_rotates_them_with_no_approval() {
    const RULE: &str = "examples/secret-generator/rule.yaml";
    let t = SECOND.leaves("generator", |t| {
        t.apply("{apiVersion: v1, kind: Secret, metadata: {name: login, annotations: {example.com/passwords: token}}}");
        let old = SECOND.engine(t.engine().rule_file(SECOND.file(RULE))).start();
        old.settle();
        old.terminate();
    });
    let token = secret_text(&t.get("Secret", "login"), "token");
    let mut new = t.engine().rule_file(RULE).with_state().start();
    assert_quiet_restart(&mut new);
    assert_eq!(secret_text(&t.get("Secret", "login"), "token"), token);
    t.patch("Secret", "login", "metadata: {annotations: {example.com/rotate-after: 2s}}");
    t.wait_for("Secret", "login", |login| secret_text(login, "token") != token);
}
