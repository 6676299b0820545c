//! `parent.define`: a rule that brings its parent's kind with it.

mod by_hand;
mod conversion;
mod migration;
mod patches;
mod scale;
mod validation;
mod versions;

use crate::support::*;

const CRD: &str = "CustomResourceDefinition";
const NAME: &str = "proxies.$GROUP";
const RULE: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: proxy}
    spec:
      parent:
        apiVersion: $GROUP/v1
        kind: Proxy
        define:
          description: Passes requests on.
          spec:
            host: {type: string, required: true, immutable: true, pattern: '^[a-z.]+$'}
            port: {type: integer, default: 80, minimum: 1, maximum: 65535, description: Where to.}
            mode: {type: string, enum: [tcp, udp]}
            aliases: [string]
            weights: {values: number}
            tls: {default: {}, fields: {verify: {type: boolean, default: true}}}
            target: intOrString
            extra: any
            unused: {type: string, default: x}
          columns: [{name: Port, path: spec.port}, {name: URL, path: .status.url, wide: true}]
      children:
        config:
          template: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {port: '{{parent.spec.port}}'}}
      status:
        fields:
          url: '{{parent.spec.host}}:{{parent.spec.port}}'
          observedGeneration: '{{parent.metadata.generation}}'
          aliases: '{{parent.spec.aliases}}'
          extra: '{{parent.spec.extra}}'
        conditions:
          Ready: [{status: '{{ready}}', reason: Checked}]
    ";

fn proxy(name: &str, spec: &str) -> String {
    format!("{{apiVersion: $GROUP/v1, kind: Proxy, metadata: {{name: {name}}}, spec: {spec}}}")
}

#[track_caller]
fn assert_refused(engine: &Engine, cause: &str) {
    let error = engine.rules()[0]["error"].as_str().unwrap_or_default().to_owned();
    assert!(error.contains(cause), "{error}");
}

const POOLS: &str = "pools.$GROUP";
const WEBHOOK: [&str; 2] = ["--webhook-listen", "127.0.0.1:0"];
const ALPHA: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: pool}
    spec:
      parent:
        apiVersion: $GROUP/v1alpha1
        kind: Pool
        define:
          spec:
            replicas: {type: integer, default: 3}
            tier: {type: string, enum: [small, large], default: small}
            disk: quantity
      children:
        config:
          template:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: '{{parent.metadata.name}}'}
            data: {count: '{{parent.spec.replicas}}', disk: '{{parent.spec.disk}}'}
      status:
        fields: {count: '{{parent.spec.replicas}}'}
    ";
const V1: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: pool}
    spec:
      parent:
        apiVersion: $GROUP/v1
        kind: Pool
        define:
          spec:
            instances: {type: integer, default: 1}
            tier: {type: string, enum: [Small, Large], default: Small}
            storage: {fields: {size: quantity}}
          formerVersions:
            v1alpha1:
              renamed: {spec.replicas: spec.instances, spec.disk: spec.storage.size}
              mapped: {spec.tier: {small: Small, large: Large}}
      children:
        config:
          template:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: '{{parent.metadata.name}}'}
            data: {count: '{{parent.spec.instances}}', disk: '{{parent.spec.storage.size}}'}
      status:
        fields: {count: '{{parent.spec.instances}}'}
    ";

fn pool(version: &str, name: &str, spec: &str) -> String {
    format!("{{apiVersion: $GROUP/{version}, kind: Pool, metadata: {{name: {name}}}, spec: {spec}}}")
}

fn pools(version: &str) -> String {
    format!("/apis/$GROUP/{version}/namespaces/$NS/pools")
}

fn read(t: &Test, version: &str, name: &str) -> Reply {
    t.request("GET", &format!("{}/{name}", pools(version)), "", Value::Null)
}

fn try_apply(t: &Test, manager: &str, version: &str, name: &str, spec: &str) -> Reply {
    let path = format!("{}/{name}?force=true&fieldManager={manager}", pools(version));
    t.request("PATCH", &path, "application/apply-patch+yaml", pool(version, name, spec))
}

#[track_caller]
fn wait_stored_as(t: &Test, version: &str) {
    t.wait_for(CRD, POOLS, |crd| crd["status"]["storedVersions"] == json!([version]));
}

/// Saves a rule that must be refused, and that must leave the CRD as it is.
#[track_caller]
fn assert_harmless(t: &Test, engine: &Engine, rule: &str, cause: &str) {
    let generation = t.get(CRD, POOLS)["metadata"]["generation"].take();
    engine.reload("pool", rule);
    assert_refused(engine, cause);
    assert_eq!(t.get(CRD, POOLS)["metadata"]["generation"], generation);
}

#[test]
fn the_kind_is_created_enforced_kept_and_never_deleted() {
    let t = Test::new();
    let mut engine = t.engine().rule("proxy", RULE).start();
    let version = &t.get(CRD, NAME)["spec"]["versions"][0];
    let columns = "[{name: Port, type: integer}, {name: URL, type: string, priority: 1}, {name: Age}]";
    assert_match(&version["additionalPrinterColumns"], columns);
    let status =
        "{url: {type: string}, observedGeneration: {type: integer}, aliases: {items: {type: string}}}";
    assert_match(&version["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"], status);

    t.apply(proxy("a", "{host: a.example, aliases: [b], extra: [1, x], target: http, weights: {b: 0.5}}"));
    t.wait_condition("Proxy", "a", "{type: Ready, status: 'True'}");
    t.wait_match("Proxy", "a", "{spec: {tls: {verify: true}}, status: {url: 'a.example:80', extra: [1, x]}}");
    for (name, spec) in [
        ("b", "{}"),
        ("b", "{host: B}"),
        ("b", "{host: b, port: 0}"),
        ("b", "{host: b, mode: x}"),
        ("a", "{host: b}"),
    ] {
        assert_eq!(t.try_apply_as("test", proxy(name, spec)).status, 422, "{spec}");
    }

    engine.settle();
    engine.proxy.forget();
    engine.restart();
    engine.edit_rule("proxy", " data: {", " data: {more: x, ");
    t.wait_match("ConfigMap", "a", "data: {more: x}");
    assert!(engine.proxy.find("PATCH", "/customresourcedefinitions").is_empty());

    let uid = t.uid(CRD, NAME);
    t.delete(CRD, NAME);
    let crd = t.wait_for(CRD, NAME, |crd| crd["metadata"]["uid"] != uid);
    engine.remove_rule("proxy");
    assert_eq!(t.uid(CRD, NAME), crd["metadata"]["uid"]);
    assert!(engine.proxy.find("DELETE", "/customresourcedefinitions").is_empty());
}

#[test]
fn a_change_is_refused_only_if_it_would_strand_an_object() {
    let t = Test::new();
    let engine = t.engine().rule("proxy", RULE).start();
    // It is outside the namespace that the engine serves, and counts all the same.
    let mut stored = t.yaml(proxy("b", "{host: b, port: 8080, mode: udp, weights: {a: 0.5}, target: 1}"));
    stored["metadata"]["namespace"] = t.make_namespace("$NS-other").into();
    t.apply(stored);
    t.apply(proxy("a", "{host: a}"));
    let generation = || t.get(CRD, NAME)["metadata"]["generation"].clone();
    for (from, to, cause) in [
        ("target: intOrString", "", "-other/b: `spec.target` is not in the schema"),
        ("values: number", "values: integer", "`spec.weights.a` is not an integer"),
        ("[tcp, udp]", "[tcp]", "`spec.mode` is not in `enum`"),
        ("65535", "1024", "`spec.port` is above `maximum`"),
        ("extra: any", "extra: {type: any, required: true}", "`spec.extra` is required"),
        ("$GROUP/v1", "$GROUP/v2", "the version `v1`"),
        ("description: Passes requests on.", "scope: Cluster", "the scope `Namespaced`"),
        ("description: Passes requests on.", "plural: proxys", "write `plural: proxies`"),
        (
            "target: intOrString",
            "target: any\n            z: {items: string, listType: map}",
            "API server refuses",
        ),
    ] {
        engine.reload("proxy", RULE.replace(from, to));
        assert_refused(&engine, cause);
    }
    assert_eq!(generation(), 1);

    let wider = RULE
        .replace("unused: {type: string, default: x}", "zone: {type: string, required: true, default: east}")
        .replace("[tcp, udp]", "[udp]")
        .replace(" data: {", " data: {zone: 'in {{parent.spec.zone}}', ");
    engine.reload("proxy", wider);
    t.wait_match("ConfigMap", "a", "data: {zone: in east}");
    t.wait_match("Proxy", "a", "spec: {zone: east}");
    assert_eq!(generation(), 2);
}

#[test]
fn a_crd_that_somebody_else_made_is_not_taken_over() {
    let t = Test::new();
    t.define_with("Proxy", |spec| spec["names"]["plural"] = json!("proxies"));
    let plain = "
        apiVersion: krule.dev/v1
        kind: Rule
        metadata: {name: proxy}
        spec:
          parent:
            apiVersion: $GROUP/v1
            kind: Proxy
            define:
              shortNames: [$NS]
              openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {port: {type: integer}}}}}
        ";
    t.write("rule.yaml", plain);
    let before = t.get(CRD, NAME)["metadata"]["generation"].clone();
    let ended = t.krule(&["run", "--rules", "rule.yaml"]);
    assert!(ended.code == Some(1) && ended.stderr.contains("was not made by this rule"), "{ended:?}");
    assert_eq!(t.get(CRD, NAME)["metadata"]["generation"], before);

    t.patch(CRD, NAME, "metadata: {labels: {krule.dev/defined-by: proxy}}");
    let _engine = t.engine().rule("proxy", plain).start();
    t.wait_match(CRD, NAME, "spec: {names: {shortNames: [$NS]}}");
}

#[test]
fn the_sandbox_converts_the_parents_that_it_is_given() {
    let t = Test::new();
    let (rule, parent) =
        (t.write("rule.yaml", V1), t.write("parent.yaml", pool("v1alpha1", "a", "{replicas: 4}")));
    let sandbox = Process::spawn(krule().arg("sandbox").arg("--rules").arg(rule).arg("--apply").arg(parent));
    sandbox.wait_line("wrote status");
    let kubeconfig = sandbox.stdout().split_once("KUBECONFIG=").unwrap().1.lines().next().unwrap().to_owned();
    let read =
        ["--kubeconfig", &kubeconfig, "get", "pools.v1alpha1.$GROUP", "a", "-o", "jsonpath={.spec.replicas}"];
    assert_eq!(t.kubectl(&read).trim(), "4");
    sandbox.interrupt();
    assert!(sandbox.wait_exit().success());
}

#[test]
fn the_sandbox_applies_parents_of_a_defined_kind() {
    let arguments = ["sandbox", "--rules", "examples/app", "--apply", "examples/app"];
    let sandbox = Process::spawn(krule().args(arguments).current_dir(project_path(".")));
    sandbox.wait_line("shop-migrate-");
    assert!(!sandbox.stderr().contains("CRD updated"), "{}", sandbox.stderr());
    sandbox.interrupt();
    assert!(sandbox.wait_exit().success());
}
