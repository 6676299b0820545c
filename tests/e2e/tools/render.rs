use std::process::Command;

use super::*;

fn render_nats(arguments: &[&str]) -> Output {
    output(krule().args(["render", "--rules", "rules/nats.yaml"]).args(arguments))
}

/// The objects of a rendering, without what differs from run to run.
fn outline(ended: &Output) -> Vec<Value> {
    assert_eq!(ended.code, Some(0), "{ended:?}");
    let mut objects = yaml_all(&ended.stdout);
    for condition in objects.last_mut().unwrap()["status"]["conditions"].as_array_mut().unwrap() {
        condition["lastTransitionTime"].take();
    }
    objects
}

#[test]
fn children_come_before_their_parent_and_secrets_are_masked_unless_asked_for() {
    let masked = render_nats(&["examples/nats", "-o", "json"]);
    let list = yaml(&masked.stdout);
    assert_match(
        &list,
        "{kind: List, items: [{kind: Service}, {kind: ConfigMap}, {data: {auth: '***'}}, {data: {client-auth: '***'}},
          {kind: StatefulSet}, {kind: EventBus, status: {config: {nats: {auth: token}}}}]}",
    );
    assert_shows(&masked.stderr, &["--show-secrets"]);
    let shown = outline(&render_nats(&["examples/nats", "--show-secrets"]));
    let token = secret_text(&shown[3], "client-auth").split('"').nth(1).unwrap().to_owned();
    assert!(token.len() == 64 && secret_text(&shown[2], "auth").contains(&token));
}

#[test]
fn the_output_is_what_the_controller_would_apply() {
    let t = Test::new();
    t.define("Site");
    t.write("site.yaml", RULE);
    let parent = t.apply(site("a", "{notes: true}"));
    t.write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": [parent, t.apply(LOGIN)]}));
    let ended = t.krule(&["render", "--rules", "site.yaml", "objects.json", "--show-secrets"]);
    let applied = t.write("applied.yaml", &ended.stdout);
    let mut kubectl = Command::new(t.plane().kubectl().unwrap());
    kubectl.args(["apply", "--server-side", "--field-manager=krule/site", "--cache-dir"]).arg(t.directory());
    let ended = output(kubectl.arg("-f").arg(applied).env("KUBECONFIG", t.kubeconfig()));
    assert_eq!((ended.code, ended.stdout.lines().count()), (Some(0), 4), "{ended:?}");

    let engine = t.engine().rule("site", RULE).start();
    engine.settle();
    assert!(engine.proxy.writes_for_parents().is_empty(), "{:#?}", engine.proxy.writes_for_parents());
}

#[test]
fn files_as_people_save_them_and_standard_input_give_the_same_result() {
    let expected = outline(&render_nats(&["examples/nats"]));
    let read = |name| std::fs::read_to_string(project_path("examples/nats").join(name)).unwrap();
    let clean = format!("{}---\n{}", read("config.yaml"), read("eventbus.yaml"));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": yaml_all(&clean)});
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("windows.yml", windows.clone().into_bytes()),
        ("wide.yaml", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("list.json", format!("{list:#}").into_bytes()),
        ("noted.yaml", format!("# note\n---\n---\n{clean}\n...\n").into_bytes()),
    ] {
        let file = folder.path().join(name);
        std::fs::write(&file, content).unwrap();
        assert_eq!(outline(&render_nats(&[file.to_str().unwrap()])), expected, "{name}");
        let mut piped = Command::new("/bin/sh");
        piped.args(["-c", r#"cat "$1" | "$0" render --rules rules/nats.yaml"#, env!("CARGO_BIN_EXE_krule")]);
        assert_eq!(outline(&output(piped.arg(&file))), expected, "{name}");
    }
}

#[test]
fn what_is_missing_from_the_output_is_explained() {
    let app =
        |arguments: &[&str]| output(krule().args(["render", "--rules", "examples/app"]).args(arguments));
    let waiting = app(&["examples/app"]);
    assert!(!waiting.stdout.contains("kind: Deployment"));
    assert_shows(&waiting.stderr, &["children.deployment is left out", "--assume-ready"]);
    assert_shows(&app(&["examples/app", "--assume-ready"]).stdout, &["kind: Deployment"]);
    for (ended, code, cause) in [
        (app(&["examples/nats"]), 1, "holds no parent"),
        (app(&["missing.yaml"]), 2, "cannot read missing.yaml"),
        (render_nats(&["examples/nats/eventbus.yaml"]), 1, "checks.images"),
    ] {
        assert!(ended.code == Some(code) && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[test]
fn a_misspelt_kind_is_named() {
    let t = Test::new();
    t.write("loud.yaml", "{apiVersion: v1, kind: CONFIGMAP, metadata: {name: a, labels: {greet: me}}}");
    let ended =
        t.krule(&["render", "--rules", project_path("examples/hello").to_str().unwrap(), "loud.yaml"]);
    assert!(ended.code == Some(1) && ended.stderr.contains("the input has CONFIGMAP"), "{ended:?}");
}
