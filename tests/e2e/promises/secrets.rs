//! Promise 7: secret values are shown nowhere.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::*;

const LOOKED_UP: &str = "marker-looked-up";
const SENSITIVE: &str = "marker-sensitive";
const IN_CHILD: &str = "marker-in-child";

const SPEC: &str = r#"
    parent: {apiVersion: $GROUP/v1, kind: Widget, sensitive: [spec.password]}
    lookups: {source: {apiVersion: v1, kind: Secret, name: source}}
    vars:
      all: "{{b64dec lookups.source.data.k}} {{parent.spec.password}} {{b64dec children.secret.data.k}} {{b64dec children.secret.data.drawn}}"
      forms: "{{vars.all}} {{b64enc vars.all}} {{upper vars.all}} {{urlEncode vars.all}}"
    children:
      secret:
        template:
          {apiVersion: v1, kind: Secret, metadata: {name: a},
           stringData: {k: "{{params.value}}", drawn: {$once: "{{random 32}}"}, round: "{{parent.spec.mode}}"}}
      named:
        when: $.parent.spec.mode == 'named'
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.spec.password}}"}}
      user:
        template:
          apiVersion: v1
          kind: ConfigMap
          metadata:
            name: a
            labels: {$if: "$.parent.spec.mode == 'invalid'", bad: "{{vars.forms}}"}
          immutable: {$if: "$.parent.spec.mode == 'mistyped'", $value: "{{fromJson (toJson vars.forms)}}"}
          data:
            text: "{{parent.spec.mode}} {{vars.all}}"
            failed: {$if: "$.parent.spec.mode == 'failed'", $value: "{{fail vars.forms}}"}
            parsed: {$if: "$.parent.spec.mode == 'parsed'", $value: "{{fromJson vars.all}}"}
    params: {value: marker-in-child}
"#;

#[test]
fn updates_template_errors_and_rejections_show_no_secret() {
    let t = Test::new();
    t.define("Widget");
    let mut demo = rule("demo", SPEC);
    demo["spec"]["status"]["conditions"]["Told"] = json!([{"status": "True", "message": "{{vars.forms}}"}]);
    let engine = t.engine().rule("demo", demo).trace().start();
    t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "source"}, "stringData": {"k": LOOKED_UP}}));

    let mut shown = String::new();
    for (mode, reason) in [
        ("named", "Done"),
        ("updated", "Done"),
        ("failed", "RenderFailed"),
        ("parsed", "RenderFailed"),
        ("invalid", "Invalid"),
        ("mistyped", "Invalid"),
    ] {
        widget(&t, "a", json!({"mode": mode, "password": SENSITIVE}));
        engine.settle();
        wait_reason(&t, "a", reason);
        shown += &t.get("Widget", "a")["status"].to_string();
    }
    t.wait_event("Widget", "a", "Invalid");
    shown += &(engine.log_text() + &json!(t.list("Event")).to_string());
    for path in ["/rules", "/metrics"] {
        shown += &engine.get(path).body.to_string();
    }
    // A preview shows both the values that are stored and those that would replace them.
    widget(&t, "a", json!({"mode": "updated", "password": SENSITIVE}));
    wait_reason(&t, "a", "Done");
    engine.kill();
    widget(&t, "a", json!({"mode": "named", "password": format!("{SENSITIVE}-2")}));
    t.patch("Secret", "source", "stringData: {k: rotated}");
    let rules = engine.rules_directory().to_str().unwrap();
    for command in [&["diff"][..], &["explain", "widget/a"], &["explain", "widget/a", "-o", "json"]] {
        let ended = t.krule(&[command, &["--rules", rules, "-n", &t.namespace]].concat());
        assert_contains(&ended.stdout, "children.user");
        shown += &(ended.stdout + &ended.stderr);
    }

    assert_contains(&shown, "***");
    assert_contains(t.get("ConfigMap", "a")["data"]["text"].as_str().unwrap(), LOOKED_UP);
    let drawn = secret_text(&t.get("Secret", "a"), "drawn");
    for secret in [LOOKED_UP, SENSITIVE, IN_CHILD, &drawn] {
        // Inside longer text, base64 spells a value in one of three ways.
        let encoded = (0..3).map(|offset| BASE64_STANDARD.encode(&secret[offset..offset + 12]));
        for form in encoded.chain([secret.into(), secret.to_uppercase()]) {
            let leak = shown.lines().find(|line| line.contains(&form));
            assert!(leak.is_none(), "{secret} shows as {form} in {leak:?}");
        }
    }
}

#[test]
fn a_secrets_hash_says_nothing_of_its_values() {
    let t = Test::new();
    let spec = r#"
        children: {secret: {template: {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {pin: "{{parent.spec.pin}}"}}}}
    "#;
    let _engine = demo(&t, spec).start();
    let [first, second] = ["1111", "2222"].map(|pin| {
        widget(&t, "a", json!({"pin": pin}));
        let secret = t.wait_for("Secret", "a", |secret| secret_text(secret, "pin") == pin);
        let mut marks = secret["metadata"]["annotations"].clone();
        let provenance = &mut marks["krule.dev/provenance"];
        *provenance = serde_json::from_str(provenance.as_str().unwrap()).unwrap();
        // This one follows the parent's count of edits, whatever they changed.
        provenance["generation"].take();
        marks
    });
    assert!(first["krule.dev/hash"].is_string());
    assert_eq!(first, second);
}
