use super::*;

const RULES: &str = r#"
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: shop}
spec:
  parent: {apiVersion: $GROUP/v1, kind: Shop, define: {shortNames: [sh], spec: {image: string}}}
  children:
    site:
      template: {apiVersion: $GROUP/v1, kind: Site, metadata: {name: "{{parent.metadata.name}}"}, spec: {image: "{{parent.spec.image}}"}}
    opened:
      after: [children.site]
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"}}
  patches:
    listing:
      target: {apiVersion: v1, kind: ConfigMap, name: directory}
      fields: {data: {"{{parent.metadata.name}}": listed}}
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: site}
spec:
  parent: {apiVersion: $GROUP/v1, kind: Site, define: {spec: {image: string}}}
  children:
    web:
      template:
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: "{{parent.metadata.name}}"}
        spec:
          selector: {matchLabels: {site: "{{parent.metadata.name}}"}}
          template:
            metadata: {labels: {site: "{{parent.metadata.name}}"}}
            spec: {containers: [{name: web, image: "{{parent.spec.image}}"}]}
  status: {conditions: {Ready: [{status: "{{ready}}", reason: Seen}]}}
"#;

#[test]
fn it_goes_through_nested_parents_down_to_the_pod_that_is_to_blame() {
    let t = Test::with_workloads();
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: directory}}");
    let _engine = t.engine().with_state().args(&["--system-namespace", "$NS"]).rule("shops", RULES).start();
    ["Shop", "Site"].iter().for_each(|kind| t.wait_served(&t.group, kind));
    for (name, image) in [("good", "web"), ("bad", "broken")] {
        t.apply(format!(
            "{{apiVersion: $GROUP/v1, kind: Shop, metadata: {{name: {name}}}, spec: {{image: {image}}}}}"
        ));
    }
    t.wait("ConfigMap", "good");
    let (viewer, hashes) = (reader(&t, "'*'"), regex::Regex::new(r"(good|bad)-[a-z0-9-]+").unwrap());
    let tree = |subject: &str| {
        hashes.replace_all(&run(&t, &["tree", subject, "--kubeconfig", &viewer]).stdout, "$1-…").into_owned()
    };
    let list = wait_until(
        "the pod's failure",
        || tree("sh"),
        |text| text.contains("ImagePullBackOff") && text.contains("good  ready"),
    );
    wait_until(
        "the Deployment's status",
        || tree("shop/bad"),
        |text| text.matches("availableReplicas is 0").count() == 2,
    );
    insta::assert_snapshot!([list, tree("shop/good"), tree("shop/bad")].join("\n"));

    let json = yaml(run(&t, &["tree", "shops/bad", "-o", "json"]).stdout);
    assert_match(
        &json["children"][0],
        "{kind: Site, relation: child, rules: [site], children: [{children: [{children: [{kind: Pod, health: failed}]}]}]}",
    );
    let listed =
        yaml(t.krule(&["tree", "shop.$GROUP", "-A", "--system-namespace", "$NS", "-o", "json"]).stdout);
    assert_match(&listed, "[{name: bad, problem: {kind: Pod}}, {name: good, health: ready, problem: null}]");
    let podless = run(
        &t,
        &[
            "tree",
            "shop/good",
            "--kubeconfig",
            &reader(&t, "shops, sites, configmaps, deployments, replicasets"),
        ],
    );
    assert_shows(&podless.stderr, &[r#"no Pod is shown, since you cannot list resource "pods""#]);

    let arguments = ["tree", "shop/bad", "--watch", "-o", "json", "-n", &t.namespace];
    let watch = Process::spawn(krule().args(arguments).env("KUBECONFIG", t.kubeconfig()));
    let last = || {
        watch
            .stdout()
            .lines()
            .last()
            .and_then(|line| serde_json::from_str::<Value>(line).ok())
            .unwrap_or_default()
    };
    wait_until("the first tree", last, |tree| tree["health"] == "unready");
    t.patch("Shop", "bad", "spec: {image: web}");
    wait_until("the tree to be well", last, |tree| tree["health"] == "ready");

    for (subject, code, cause) in
        [("shop/nobody", 1, "does not exist"), ("pod", 2, "no rule has parents of the kind `pod`")]
    {
        let ended = run(&t, &["tree", subject]);
        assert!(ended.code == Some(code) && ended.stderr.contains(cause), "{ended:?}");
    }
}
