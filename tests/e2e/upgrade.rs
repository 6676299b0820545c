//! What the first release left in a cluster, made by its own binary. `.ci/first-release` builds that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::*;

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
const FLAGS: [&str; 5] = ["--leader-elect", "--system-namespace", "$NS", "--state", "state"];

fn engine<'t>(t: &'t Test, rule: &str) -> EngineBuilder<'t> {
    t.engine().rule("shop", rule).namespace(&t.make_namespace("$NS-far"))
}

fn first_release(engine: EngineBuilder<'_>) -> Engine<'_> {
    engine.program(first_binary()).start()
}

/// That release's NATS rule lies beside it.
fn first_binary() -> PathBuf {
    std::env::var_os("KRULE_FIRST_RELEASE").expect("this test needs KRULE_FIRST_RELEASE").into()
}

fn open_shop(t: &Test, engine: &Engine) {
    t.apply("{apiVersion: $GROUP/v1, kind: Shop, metadata: {name: a}, spec: {}}");
    t.wait("Deployment", "a");
    engine.settle();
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

/// Asserts that the engine has written once to each child, and changed nothing but its provenance.
#[track_caller]
fn assert_upgraded(t: &Test, engine: &Engine, before: &BTreeMap<String, Value>) {
    let is_child = |path: &String| {
        !["/leases", "/controllerrevisions", "/configmaps/state"].iter().any(|own| path.contains(own))
    };
    let mut written: Vec<_> =
        engine.proxy.writes().into_iter().map(|write| write.path).filter(is_child).collect();
    written.sort();
    assert_eq!(written, before.keys().cloned().collect::<Vec<_>>());
    for (path, mut after) in children(t) {
        assert!(
            after["metadata"]["annotations"]
                .as_object_mut()
                .unwrap()
                .remove("krule.dev/provenance")
                .is_some()
        );
        // A Deployment's generation counts its annotations too. Only a change to its pod template rolls it out.
        let counted = if path.contains("/deployments/") { "generation" } else { "resourceVersion" };
        for key in ["resourceVersion", "managedFields", counted] {
            after["metadata"][key] = before[&path]["metadata"][key].clone();
        }
        assert_eq!(after, before[&path]);
    }
}

#[test]
#[ignore = "needs KRULE_FIRST_RELEASE"]
fn each_child_is_upgraded_with_one_write_and_the_first_release_can_take_it_back() {
    let t = Test::new();
    let old = first_release(engine(&t, RULE).args(&FLAGS));
    open_shop(&t, &old);
    let saved = t.wait("ConfigMap", "state");
    old.terminate();
    let before = children(&t);
    assert_eq!(before.len(), 6);

    let mut new = engine(&t, RULE).args(&FLAGS).start();
    t.wait_for("Deployment", "a", |web| web["metadata"]["annotations"]["krule.dev/provenance"].is_string());
    new.settle();
    assert_upgraded(&t, &new, &before);
    let state = t.wait_match("ConfigMap", "state", "data: {format: '1', shop.yaml: null}");
    assert!(state["data"].as_object().unwrap().values().any(|text| *text == saved["data"]["shop.yaml"]));
    let upgraded = children(&t);
    new.restart();
    new.settle();
    new.terminate();
    first_release(engine(&t, RULE)).settle();
    assert_eq!(children(&t), upgraded);

    new.start();
    t.patch("Shop", "a", "spec: {bare: true}");
    t.wait_gone("PersistentVolumeClaim", "a-data");
    t.delete("Shop", "a");
    t.wait_gone("Shop", "a");
    assert_eq!(
        ["$NS-far/a", "a-owned", "a-kept"].map(|name| t.exists("ConfigMap", name)),
        [false, false, true]
    );
}

#[test]
#[ignore = "needs KRULE_FIRST_RELEASE"]
fn a_bus_keeps_its_token_and_its_pods() {
    let t = Test::new();
    t.make_namespace("$NS-far");
    let nats = |file: &Path| t.engine().rule_file(file).set("nats.namespace=$NS");
    for mut object in read_yaml("examples/nats") {
        object["metadata"]["namespace"] = json!("$NS");
        if object["kind"] != "Namespace" {
            t.apply(object);
        }
    }
    first_release(nats(&first_binary().with_file_name("nats.yaml"))).settle();
    let before = children(&t);
    assert_eq!(before.len(), 5);
    let new = nats(Path::new("rules/nats.yaml")).start();
    new.settle();
    assert_upgraded(&t, &new, &before);
}

#[test]
#[ignore = "needs KRULE_FIRST_RELEASE"]
fn an_edit_that_comes_with_the_upgrade_loses_nothing() {
    let t = Test::new();
    open_shop(&t, &first_release(engine(&t, RULE)));
    let (claim, login) = (t.uid("PersistentVolumeClaim", "a-data"), t.get("Secret", "a"));
    let seed =
        |t: &Test| t.get("Deployment", "a")["spec"]["template"]["spec"]["containers"][0]["env"].clone();
    let drawn = seed(&t);
    let edited = RULE.replace("-data", "-disk").replace("password: {$once: \"{{random 16}}\"}", "");
    engine(&t, &edited).start().settle();
    assert_match(
        &t.get("PersistentVolumeClaim", "a-data"),
        json!({"metadata": {"uid": claim, "deletionTimestamp": null}}),
    );
    assert_eq!((&t.get("Secret", "a")["data"], seed(&t)), (&login["data"], drawn));
}

#[test]
#[ignore = "needs KRULE_FIRST_RELEASE"]
fn a_recreation_that_the_first_release_began_is_finished_with_its_values() {
    let t = Test::new();
    let old = first_release(engine(&t, RULE));
    open_shop(&t, &old);
    let login = t.get("Secret", "a");
    let deletion = old.proxy.on("DELETE", "/secrets/a?").hold_reply();
    t.patch("Shop", "a", "spec: {type: example.com/login}");
    deletion.wait();
    old.kill();
    assert!(!t.exists("Secret", "a"));

    engine(&t, RULE).start().settle();
    assert_match(&t.get("Secret", "a"), json!({"type": "example.com/login", "data": login["data"]}));
    assert_eq!(t.names("Secret"), ["a"]);
}
