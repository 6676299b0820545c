//! The chart as helm renders and installs it. No pod can run, so the tests do the kubelet's part.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use super::{CHART, bundled, rule_flags};
use crate::rbac::{objects_of, offline, permissions};
use crate::support::*;

/// Runs helm on the test's cluster and namespace, away from the user's own settings.
fn helm(t: &Test, arguments: &[&str]) -> Output {
    let mut command = Command::new("helm");
    command.args(arguments).args(["--namespace", &t.namespace]).arg("--kubeconfig").arg(t.kubeconfig());
    for folder in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"] {
        command.env(folder, t.directory().join("helm"));
    }
    output(&mut command)
}

pub fn with_values(t: &Test, command: &[&str], values: impl Document) -> Output {
    let file = t.write("values.yaml", values);
    let rest =
        ["krule", CHART, "--set=image.repository=example.com/krule", "--values", file.to_str().unwrap()];
    helm(t, &[command, &rest].concat())
}

#[track_caller]
pub fn succeed(output: Output) {
    assert_eq!(output.code, Some(0), "{}", output.stderr);
}

/// Without the lines that a wider one covers, which only the chart prints.
fn essential(objects: &[Value]) -> BTreeSet<String> {
    let all = permissions(objects);
    let is_covered = |line: &String| {
        let unnamed = line.split('#').next().unwrap();
        [unnamed.to_owned(), format!("* {}", unnamed.split_once(' ').unwrap().1)]
            .iter()
            .any(|wider| wider != line && all.contains(wider))
    };
    all.iter().filter(|line| !is_covered(line)).cloned().collect()
}

#[test]
#[ignore = "needs helm"]
fn one_name_switches_on_all_that_replaces_argo_events() {
    let t = Test::new();
    let render = |names: &str| objects_of(&with_values(&t, &["template"], json!({"bundled": yaml(names)})));
    let set = render("[argo-events]");
    let files = set.iter().find(|object| object["kind"] == "ConfigMap").unwrap()["data"].as_object().unwrap();
    assert!(files.keys().eq([
        "argo-events.yaml",
        "eventsource.yaml",
        "jetstream.yaml",
        "nats.yaml",
        "sensor.yaml"
    ]));
    assert_eq!(set, render("[nats, jetstream, eventsource, sensor]"));
    assert_eq!(set, render("[nats, argo-events]"));
}

#[test]
#[ignore = "needs helm"]
fn the_chart_grants_what_krule_rbac_derives_for_its_arguments() {
    let t = Test::new();
    for (name, defaults) in bundled() {
        let moved = defaults.keys().filter(|param| param.to_lowercase().contains("namespace"));
        let moved: Value = moved.map(|param| (param.clone(), json!("moved"))).collect();
        for mut values in [
            json!({}),
            json!({"ruleObjects": false}),
            json!({"params": {&name: moved}, "shardSelector": "example.com/shard in (a, b)"}),
            json!({"params": {&name: moved}, "namespaces": ["a", "moved"]}),
            json!({"namespaces": ["a", "b"]}),
        ] {
            values["bundled"] = json!([name]);
            let rendered = objects_of(&with_values(&t, &["template"], &values));
            let of_kind = |kind: &str| rendered.iter().find(|object| object["kind"] == kind).unwrap();
            let file = format!("rules/{name}.yaml");
            assert_eq!(
                of_kind("ConfigMap")["data"][format!("{name}.yaml")],
                std::fs::read_to_string(&file).unwrap()
            );

            let arguments = of_kind("Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]
                .as_array()
                .unwrap();
            let shared = [
                "--set",
                "--namespace",
                "--leader",
                "--lease-name",
                "--state",
                "--system",
                "--shard",
                "--rule-objects",
            ];
            let arguments = arguments.iter().filter_map(Value::as_str);
            let webhook = arguments
                .clone()
                .any(|argument| argument.starts_with("--webhook-listen"))
                .then_some("--webhook");
            let arguments = arguments
                .filter(|argument| shared.iter().any(|flag| argument.starts_with(flag)))
                .chain(webhook);
            let flags = rule_flags(&name);
            let derived =
                objects_of(&offline(&arguments.chain(flags.iter().map(String::as_str)).collect::<Vec<_>>()));
            assert_eq!(essential(&rendered), essential(&derived), "{values}");
            assert!(!permissions(&rendered).iter().any(|line| line[1..].contains('*')), "{values}");
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn mistakes_in_values_stop_the_install() {
    let t = Test::new();
    for (values, complaint) in [
        ("ruleObjects: false", "there is no rule to run"),
        ("bundled: [nat]", "no bundled rule is named \"nat\""),
        ("{bundled: [nats], rules: {nats: text}}", "in both bundled and rules"),
        ("{bundled: [sensor], rules: {argo-events: text}}", "in both bundled and rules"),
        ("{bundled: [nats], replicaCount: 3}", "replicaCount"),
        ("{bundled: [nats], serviceAccount: {create: false}}", "set serviceAccount.name"),
    ] {
        let refused = with_values(&t, &["template"], values);
        assert!(
            refused.code != Some(0) && refused.stderr.contains(complaint),
            "{values}: {}",
            refused.stderr
        );
    }
    assert!(helm(&t, &["template", CHART, "--set=bundled={nats}"]).stderr.contains("set image.repository"));
}

/// The Deployment's pod, with its volumes in a folder that stands for the container's root.
struct Pod<'t> {
    t: &'t Test,
    spec: Value,
    root: PathBuf,
}

impl Pod<'_> {
    /// Brings the mounted files up to date with their ConfigMaps.
    fn mount(&self) {
        for mount in self.spec["containers"][0]["volumeMounts"].as_array().unwrap() {
            let volume = self.spec["volumes"]
                .as_array()
                .unwrap()
                .iter()
                .find(|volume| volume["name"] == mount["name"]);
            let folder = self.root.join(&mount["mountPath"].as_str().unwrap()[1..]);
            std::fs::create_dir_all(&folder).unwrap();
            let source = self.t.get("ConfigMap", volume.unwrap()["configMap"]["name"].as_str().unwrap());
            for (name, text) in source["data"].as_object().unwrap() {
                std::fs::write(folder.join(".new"), text.as_str().unwrap()).unwrap();
                std::fs::rename(folder.join(".new"), folder.join(name)).unwrap();
            }
        }
    }

    /// Starts the binary with the container's arguments and account, and waits for both probes to pass.
    fn start(&self, proxy: &Proxy) -> Process {
        let container = &self.spec["containers"][0];
        let listen = format!("--listen=0.0.0.0:{}", container["ports"][0]["containerPort"]);
        let webhook = format!("--webhook-listen=0.0.0.0:{}", container["ports"][1]["containerPort"]);
        let arguments: Vec<&str> =
            container["args"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        assert!([&listen, &webhook].iter().all(|flag| arguments.contains(&flag.as_str())), "{arguments:?}");
        let arguments = arguments.iter().map(|argument| {
            let argument = argument.replace("--rules=/", &format!("--rules={}/", self.root.display()));
            let argument = argument.replace(&webhook, "--webhook-listen=127.0.0.1:0");
            argument.replace(&listen, "--listen=127.0.0.1:0").replace("$$", "$")
        });
        let process = Process::spawn(krule().args(arguments).env("KUBECONFIG", proxy.kubeconfig()));
        let address = yaml(process.wait_line(r#""message":"listening""#))["address"].take();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        for probe in [&container["readinessProbe"]["httpGet"], &container["livenessProbe"]["httpGet"]] {
            assert_eq!(probe["port"], container["ports"][0]["name"]);
            let url = format!("http://{}{}", address.as_str().unwrap(), probe["path"].as_str().unwrap());
            eventually(&url, || block_on(async { client.get(&url).send().await }).unwrap().status() == 200);
        }
        process
    }
}

fn greeter(name: &str, word: &str) -> String {
    let metadata = json!({"name": format!("{{{{parent.metadata.name}}}}-{name}")});
    let data = json!({"text": format!("{word} {{{{params.whom}}}} {{{{add params.count 1}}}}")});
    let spec = json!({
        "parent": {"apiVersion": "$GROUP/v1", "kind": "Widget"},
        "params": {"whom": "nobody", "count": 0},
        "children": {"greeting": {"template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}}},
    });
    json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

#[test]
#[ignore = "needs helm"]
fn the_installed_chart_runs_reloads_fails_over_and_uninstalls() {
    // A cluster of its own, since the default install watches every namespace.
    let t = Test::private();
    t.define("Widget");
    t.define_with("ServiceMonitor", |spec| spec["group"] = json!("monitoring.coreos.com"));
    t.patch("Namespace", "$NS", "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}");
    let mut config = read_yaml("examples/nats/config.yaml").pop().unwrap();
    config["metadata"]["namespace"] = json!("$NS");
    t.apply(config);
    t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "team"}, "data": {"team.yaml": greeter("team", "Hi")}}));
    t.write("own.yaml", greeter("own", "Hello"));
    let mut values = json!({
        "bundled": bundled().into_iter().map(|(name, _)| name).collect::<Vec<_>>(),
        "rules": {"own": greeter("own", "Hello")},
        "ruleConfigMaps": ["team"],
        "params": {"nats": {"namespace": "$NS"}, "jetstream": {"namespace": "$NS"}, "cert-manager": {"namespace": "$NS"}, "own": {"whom": "$$(you), all", "count": 2_000_000}},
        "rbac": {"rules": objects_of(&t.krule(&["rbac", "--rules", "own.yaml"]))[0]["rules"]},
        "allowCalls": ["127.0.0.1"],
        "serviceMonitor": {"enabled": true},
        "prometheusRule": {"enabled": true},
    });
    succeed(with_values(&t, &["install"], &values));
    t.wait_for_roles();

    let deployment = t.get("Deployment", "krule");
    let template = &deployment["spec"]["template"];
    assert_eq!(deployment["spec"]["replicas"], 2);
    assert_eq!(template["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    assert_match(
        &template["metadata"]["labels"],
        &t.get("PodDisruptionBudget", "krule")["spec"]["selector"]["matchLabels"],
    );
    let service = t.get("Service", "krule");
    assert_match(&template["metadata"]["labels"], &service["spec"]["selector"]);
    assert_match(
        &service["metadata"]["labels"],
        &t.get("ServiceMonitor", "krule")["spec"]["selector"]["matchLabels"],
    );
    assert_eq!(t.get("PrometheusRule", "krule")["spec"], read_yaml(format!("{CHART}/alerts.yaml"))[0]);
    // The server itself says that the pod meets the restricted standard.
    t.create(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}),
    );

    let pod = Pod { t: &t, spec: template["spec"].clone(), root: t.directory().join("root") };
    pod.mount();
    let proxy = t.proxy_for(&t.token(pod.spec["serviceAccountName"].as_str().unwrap()));
    let leader = pod.start(&proxy);
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}}");
    t.apply("{apiVersion: argoproj.io/v1alpha1, kind: EventBus, metadata: {name: bus}, spec: {nats: {native: {auth: token}}}}");
    t.wait_condition("EventBus", "bus", "{type: Deployed, status: 'True'}");
    t.wait_match("ConfigMap", "a-own", "data: {text: 'Hello $$(you), all 2000001'}");
    t.wait_match("ConfigMap", "a-team", "data: {text: Hi nobody 1}");
    t.wait("ConfigMap", "krule-state");
    t.apply(greeter("object", "Hey"));
    t.wait_condition("Rule.krule.dev", "object", "{type: Ready, status: 'True'}");
    t.wait_match("ConfigMap", "a-object", "data: {text: Hey nobody 1}");
    t.delete("Rule.krule.dev", "object");
    t.wait_gone("Rule.krule.dev", "object");
    let standby = pod.start(&proxy);

    values["rules"]["own"] = greeter("own", "Goodbye").into();
    succeed(with_values(&t, &["upgrade"], &values));
    assert_eq!(t.get("Deployment", "krule")["spec"]["template"], *template, "a rule's edit restarts no pod");
    pod.mount();
    t.wait_match("ConfigMap", "a-own", "data: {text: 'Goodbye $$(you), all 2000001'}");

    leader.signal(Signal::TERM);
    assert!(leader.wait_exit().success());
    succeed(helm(&t, &["rollback", "krule"]));
    pod.mount();
    t.wait_match("ConfigMap", "a-own", "data: {text: 'Hello $$(you), all 2000001'}");
    assert!(proxy.requests().iter().all(|request| request.status != Some(403)), "{:#?}", proxy.requests());

    // The steps of "Uninstall" in docs/operations.md.
    standby.signal(Signal::TERM);
    standby.wait_exit();
    succeed(helm(&t, &["uninstall", "krule"]));
    assert!(t.list_in("*", "ClusterRole", "app.kubernetes.io/name=krule").is_empty());
    succeed(t.krule(&["release", "nats", "--rules", project_path("rules/nats.yaml").to_str().unwrap()]));
    assert!(t.exists("StatefulSet", "eventbus-bus-stan"));
    t.delete("Lease", "krule");
    t.delete("ConfigMap", "krule-state");
    t.delete("EventBus", "bus");
    t.wait_gone("EventBus", "bus");
}
