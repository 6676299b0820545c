//! `--state`

use super::*;

/// Returns the entries of the rule that have this ending, whatever their tags.
fn entries<'a>(state: &'a Value, ending: &str) -> Vec<&'a str> {
    let all = state["data"].as_object().unwrap().iter();
    all.filter(|(key, _)| key.starts_with("widget.") && key.ends_with(ending))
        .map(|(_, text)| text.as_str().unwrap())
        .collect()
}

fn saved(t: &Test, text: &str) -> Value {
    t.wait_for(
        "ConfigMap",
        "state",
        |state| matches!(entries(state, ".yaml")[..], [only] if only.contains(text)),
    )
}

#[test]
fn the_last_good_version_outlives_a_restart() {
    let t = with_widgets(&["a"]);
    let file = format!("{RULE}---\n{{apiVersion: v1, kind: Secret, stringData: {{key: neighbour}}}}\n");
    let mut engine =
        t.engine().rule("widget", file).set("widget.by=hunter2").args(&["--state", "$NS/state"]).start();
    let (state, version) = (saved(&t, "first"), engine.rule("widget")["version"].clone());
    assert_eq!(state["data"]["format"], "1");
    for secret in ["hunter2", "neighbour"] {
        assert!(!state.to_string().contains(secret), "{state}");
    }
    engine.settle();

    let harmful = RULE.replace(NEEDS_COLOUR.0, NEEDS_COLOUR.1);
    for (size, (text, why)) in [(&*harmful, "works now"), ("spec: [", "widget.yaml")].into_iter().enumerate()
    {
        engine.terminate();
        engine.write_rule("widget", text);
        engine.proxy.forget();
        // With no parents in the cache yet, any version would pass.
        engine.proxy.on("GET", "/widgets?").once().delay(std::time::Duration::from_millis(300));
        engine.start();
        engine.settle();
        assert_has(&refusal(&engine), &[why]);
        assert_eq!(engine.rule("widget")["version"], version);
        assert!(
            engine
                .proxy
                .writes()
                .iter()
                .all(|write| write.path.ends_with("/state") || write.path.contains("/events"))
        );
        t.patch("Widget", "a", json!({"spec": {"size": size + 2}}));
        t.wait_match(
            "ConfigMap",
            "a",
            format!("data: {{size: is {}, edition: first, by: hunter2}}", size + 2),
        );
    }

    engine.terminate();
    engine.write_rule("widget", RULE.replace("first", "second") + "# a comment\n");
    engine.start();
    t.wait_match("ConfigMap", "a", "data: {edition: second}");
    saved(&t, "# a comment");
    engine.remove_rule("widget");
    t.wait_for("ConfigMap", "state", |state| entries(state, ".removed").len() == 1);
    assert!(entries(&t.get("ConfigMap", "state"), ".status").is_empty());
}

#[test]
fn a_new_leader_judges_its_files_against_what_the_last_one_ran() {
    let t = with_widgets(&["a"]);
    let role = "
        kind: Role
        rules:
          - {apiGroups: [$GROUP, ''], resources: [widgets, configmaps], verbs: [get, list, watch]}
          - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, list, watch, create, patch]}
          - {apiGroups: ['', coordination.k8s.io], resources: [configmaps, leases], verbs: [get, create, patch]}";
    let replica = |rule: &str| {
        t.engine().rule("widget", rule).rbac(role).args(&["--leader-elect", "--state", "state"]).start()
    };
    let first = replica(RULE);
    saved(&t, "first");
    let second = replica(RULE);
    let with_more = |each: &str| {
        let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{item}}'}}";
        format!("{RULE}    more: {{each: {each}, template: {template}}}\n")
    };
    first.reload("widget", with_more("[p, q, r]"));
    saved(&t, "more");
    first.settle();
    let version = first.rule("widget")["version"].clone();
    // The standby never saw that version, so its file differs from the leader's by three children.
    second.write_rule("widget", with_more("[]"));
    second.wait_log("rule refused");
    assert!(second.proxy.writes().is_empty());

    first.terminate();
    second.wait_log("running the saved version");
    second.settle();
    assert_has(&refusal(&second), &["would delete 3 children"]);
    assert_eq!(second.rule("widget")["version"], version);
    assert!(
        work(&second).iter().all(|write| write.path.ends_with("/state") || write.path.contains("/events"))
    );
}

#[test]
fn a_newer_format_is_neither_read_nor_overwritten() {
    let t = with_widgets(&["a"]);
    let state = t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: state}, data: {format: '2'}}");
    let engine = t.engine().rule("widget", RULE).args(&["--state", "state"]).start();
    t.wait("ConfigMap", "a");
    assert_has(engine.wait_log("cannot save the state")["error"].as_str().unwrap(), &["its format is 2"]);
    assert_eq!(t.get("ConfigMap", "state"), state);
}
