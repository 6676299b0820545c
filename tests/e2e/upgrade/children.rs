//! The marks on children, their generated values and the saved state.

use std::collections::BTreeMap;

use super::*;

const RULE: &str = r#"
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: shop}
    spec:
      parent: {apiVersion: $GROUP/v1, kind: Shop, define: {}}
      vars: {name: "{{parent.metadata.name}}"}
      children:
        web:
          ready: true
          template:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: "{{vars.name}}"}
            spec:
              selector: {matchLabels: {app: web}}
              template:
                metadata: {labels: {app: web}, annotations: {login: "{{children.login.metadata.annotations.[krule.dev/hash]}}"}}
                spec: {containers: [{name: web, image: web, env: [{name: SEED, value: {$once: "{{random 8}}"}}]}]}
        data:
          when: "!$.parent.spec.bare"
          ready: true
          update: false
          template:
            apiVersion: v1
            kind: PersistentVolumeClaim
            metadata: {name: "{{vars.name}}-data"}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
        far:
          template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{vars.name}}", namespace: $NS-far}}
        kept:
          onDelete: orphan
          template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{vars.name}}-kept"}}
        owned:
          owns: {shop: "{{vars.name}}"}
          template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{vars.name}}-owned"}}
        login:
          onImmutable: recreate
          template:
            apiVersion: v1
            kind: Secret
            metadata: {name: "{{vars.name}}"}
            type: "{{default parent.spec.type 'Opaque'}}"
            stringData:
              user: admin
              password: {$once: "{{random 16}}"}
"#;
const KINDS: [&str; 6] =
    ["Deployment", "StatefulSet", "Service", "PersistentVolumeClaim", "ConfigMap", "Secret"];

fn engine<'t>(t: &'t Test, rule: &str) -> EngineBuilder<'t> {
    t.engine().rule("shop", rule).namespace("$NS-far").with_state()
}

fn open_shop(t: &Test, release: Release) -> Engine<'_> {
    let old = release
        .engine(engine(t, RULE))
        .args(&["--system-namespace", "$NS", "--state", "krule-state"])
        .start();
    t.apply("{apiVersion: $GROUP/v1, kind: Shop, metadata: {name: a}, spec: {}}");
    t.wait("Deployment", "a");
    t.wait("ConfigMap", "krule-state");
    old.settle();
    old
}

/// Every child, by its URL path.
fn children(t: &Test) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for (namespace, kind) in
        ["$NS", "$NS-far"].iter().flat_map(|namespace| KINDS.map(|kind| (namespace, kind)))
    {
        for child in t.list_in(namespace, kind, "") {
            if child["metadata"]["annotations"]["krule.dev/hash"].is_string() {
                let name = format!("{namespace}/{}", child["metadata"]["name"].as_str().unwrap());
                found.insert(t.path(kind, &name), child);
            }
        }
    }
    found
}

/// Asserts that the engine has written at most once to each child, and changed nothing but its provenance.
#[track_caller]
fn assert_upgraded(t: &Test, engine: &Engine, before: &BTreeMap<String, Value>) {
    let mut written: Vec<_> = engine.proxy.writes().into_iter().map(|write| write.path).collect();
    written.retain(|path| {
        !["/controllerrevisions", "/configmaps/krule-state", "/secrets/krule-key-"]
            .iter()
            .any(|own| path.contains(own))
    });
    let mut unwritten = before.clone();
    assert!(written.iter().all(|path| unwritten.remove(path).is_some()), "{written:#?}");
    let bare = |(path, mut child): (String, Value)| {
        let metadata = child["metadata"].as_object_mut().unwrap();
        // A Deployment's generation counts its annotations too. Only a change to its pod template rolls it out.
        let counted = if path.contains("/deployments/") { "generation" } else { "resourceVersion" };
        metadata.retain(|key, _| !["resourceVersion", "managedFields", counted].contains(&key.as_str()));
        metadata["annotations"].as_object_mut().unwrap().remove("krule.dev/provenance");
        child
    };
    let [before, after] =
        [before.clone(), children(t)].map(|all| all.into_iter().map(bare).collect::<Vec<_>>());
    assert_eq!(after, before);
}

#[test]
fn each_child_keeps_its_content_and_still_goes_when_that_is_asked_for() {
    for release in [FIRST, SECOND] {
        let t = release.leaves("shop", |t| _ = open_shop(t, release).terminate());
        let (before, saved) = (children(&t), t.get("ConfigMap", "krule-state")["data"].take());
        assert_eq!(before.len(), 6);

        let mut new = engine(&t, RULE).start();
        new.settle();
        assert_upgraded(&t, &new, &before);
        let texts = |state: &Value| -> Vec<Value> {
            let entries = state.as_object().unwrap().iter();
            entries.filter(|(key, _)| key.ends_with(".yaml")).map(|(_, text)| text.clone()).collect()
        };
        assert_eq!(texts(&t.get("ConfigMap", "krule-state")["data"]), texts(&saved));
        assert_quiet_restart(&mut new);

        t.patch("Shop", "a", "spec: {bare: true}");
        t.wait_gone(PVC, "a-data");
        t.delete("Shop", "a");
        t.wait_gone("Shop", "a");
        let left = ["$NS-far/a", "a-owned", "a-kept"].map(|name| t.exists("ConfigMap", name));
        assert_eq!(left, [false, false, true]);
    }
}

#[test]
fn an_authors_edit_during_the_upgrade_is_proof() {
    let t = SECOND.leaves("edited-parent", |t| _ = open_shop(t, SECOND).terminate());
    t.patch("Shop", "a", "spec: {bare: true}");
    let _new = engine(&t, RULE).start();
    t.wait_gone(PVC, "a-data");
}

#[test]
fn a_bus_keeps_its_token_and_its_pods() {
    for release in [FIRST, SECOND] {
        let t = release.leaves("bus", |t| {
            for mut object in
                read_yaml("examples/nats").into_iter().filter(|object| object["kind"] != "Namespace")
            {
                object["metadata"]["namespace"] = json!("$NS");
                t.apply(object);
            }
            let old = t.engine().rule_file(release.file("rules/nats.yaml")).set("nats.namespace=$NS");
            let old = release.engine(old).start();
            old.settle();
            old.terminate();
        });
        let before = children(&t);
        assert_eq!(before.len(), 5);
        let mut new = t.engine().rule_file("rules/nats.yaml").set("nats.namespace=$NS").with_state().start();
        new.settle();
        assert_upgraded(&t, &new, &before);
        assert_quiet_restart(&mut new);
    }
}

#[test]
fn an_edit_that_comes_with_the_upgrade_loses_nothing() {
    for release in [FIRST, SECOND] {
        let t = release.leaves("edited-rule", |t| _ = open_shop(t, release).terminate());
        // With the state, the edit would be refused, and would never meet the guard.
        t.delete("ConfigMap", "krule-state");
        let (claim, login) = (t.uid(PVC, "a-data"), t.get("Secret", "a"));
        let seed = || t.get("Deployment", "a")["spec"]["template"]["spec"]["containers"][0]["env"].clone();
        let drawn = seed();
        let edited = RULE.replace("-data", "-disk").replace("password: {$once: \"{{random 16}}\"}", "");
        engine(&t, &edited).start().settle();
        assert_match(&t.get(PVC, "a-data"), json!({"metadata": {"uid": claim, "deletionTimestamp": null}}));
        assert_eq!((&t.get("Secret", "a")["data"], seed(), held(&t, PVC)), (&login["data"], drawn, 1));
    }
}

#[test]
fn a_recreation_that_was_begun_is_finished_with_its_values() {
    for release in [FIRST, SECOND] {
        let t = release.leaves("recreation", |t| {
            let old = open_shop(t, release);
            t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "copy"}, "data": t.get("Secret", "a")["data"]}));
            let deletion = old.proxy.on("DELETE", "/secrets/a?").hold_reply();
            t.patch("Shop", "a", "spec: {type: example.com/login}");
            deletion.wait();
            old.kill();
        });
        assert!(!t.exists("Secret", "a"));
        engine(&t, RULE).start().settle();
        assert_match(
            &t.get("Secret", "a"),
            json!({"type": "example.com/login", "data": t.get("Secret", "copy")["data"]}),
        );
        assert_eq!(t.names("Secret"), ["a", "copy"]);
    }
}
