//! What counts as evidence, with Kubernetes' own controllers behind the workloads.

use super::*;

const COUNT: usize = 5;
const SITES: &str = "
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: $NS}
spec:
  parent: {apiVersion: $GROUP/v1, kind: Widget}
  rollout: {deadline: 5s}
  params: {image: web}
  vars: {labels: {app: '{{parent.metadata.name}}'}}
  children:
    web:
      template:
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: '{{parent.metadata.name}}'}
        spec:
          replicas: '{{parent.spec.size}}'
          selector: {matchLabels: '{{vars.labels}}'}
          template:
            metadata: {labels: '{{vars.labels}}'}
            spec: {containers: [{name: web, image: \"{{params.image}}:{{default parent.spec.tag 'v1'}}\"}]}
";
const SIDECAR: &str = "
  patches:
    sidecar:
      target: {apiVersion: apps/v1, kind: Deployment, name: '{{parent.metadata.name}}'}
      fields: {spec: {template: {spec: {containers: [{name: side, image: broken}]}}}}
";

fn broken(rule: &str) -> String {
    rule.replace("image: web}", "image: broken}")
}

/// A good change must not depend on how busy the machine is.
fn patient(rule: &str) -> String {
    rule.replace("deadline: 5s", "deadline: 5m")
}

fn run<'t>(t: &'t Test, rule: &str) -> Engine<'t> {
    let engine = t.engine().rule("rule", rule).with_state().start();
    engine.settle();
    let is_ready = |deployment: &Value| {
        let (status, replicas) = (&deployment["status"], &deployment["spec"]["replicas"]);
        status["availableReplicas"].as_i64().unwrap_or(0) == *replicas
            && status.to_string().contains("NewReplicaSetAvailable")
    };
    wait_until(
        "the Deployments",
        || t.list("Deployment"),
        |all| all.len() == COUNT && all.iter().all(is_ready),
    );
    engine.settle();
    engine
}

fn with_image(t: &Test, kind: &str, image: &str) -> Vec<String> {
    let found = t
        .list(kind)
        .into_iter()
        .filter(|object| object["spec"].to_string().contains(&format!("\"image\":\"{image}")));
    found.map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_new_patch_is_staged_in_a_running_rule_and_in_a_new_one() {
    let t = with_widgets(Test::with_workloads(), COUNT);
    let engine = run(&t, SITES);
    engine.reload("rule", format!("{SITES}{SIDECAR}"));
    wait_halt(&t, &engine);
    assert_eq!(with_image(&t, "Deployment", "broken").len(), 1);
    engine.reload("rule", SITES);
    eventually("the sidecar to go", || with_image(&t, "Deployment", "broken").is_empty());
    engine.terminate();
    run(&t, SITES).terminate();

    let injector = "
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: $NS-injector}
spec:
  parent: {apiVersion: apps/v1, kind: Deployment}
  rollout: {deadline: 5s}
  patches: {sidecar: {target: parent, fields: {spec: {template: {spec: {containers: [{name: side, image: broken}]}}}}}}";
    let engine = t.engine().rule("injector", injector).start();
    engine.wait_log("roll-out halted");
    assert_eq!(with_image(&t, "Deployment", "broken").len(), 1);
}

#[test]
fn a_step_that_fails_for_every_parent_excuses_no_other() {
    let t = with_widgets(Test::with_workloads(), COUNT);
    let rule = SITES.to_owned()
        + "    monitor: {template: {apiVersion: $GROUP/v1, kind: Missing, metadata: {name: a}}}\n";
    let engine = run(&t, &rule);
    engine.reload("rule", broken(&rule));
    wait_halt(&t, &engine);
    assert_eq!(with_image(&t, "Deployment", "broken").len(), 1);
    engine.reload("rule", patient(&rule).replace("image: web}", "image: better}"));
    eventually("the fix to reach all", || with_image(&t, "Deployment", "better").len() == COUNT);
}

#[test]
fn a_bad_image_from_the_command_line_stops_at_one_deployment() {
    let t = with_widgets(Test::with_workloads(), COUNT);
    run(&t, SITES).terminate();
    let engine = t.engine().rule("rule", SITES).with_state().set("$NS.image=broken").start();
    wait_halt(&t, &engine);
    assert_eq!(with_image(&t, "Deployment", "broken").len(), 1);
}

#[test]
fn parents_with_no_replicas_prove_nothing() {
    let t = with_widgets(Test::with_workloads(), COUNT);
    for name in ["w0", "w1"] {
        t.patch("Widget", name, "{metadata: {labels: {tier: dev}}, spec: {size: 0}}");
    }
    let engine = run(&t, SITES);
    engine.reload(
        "rule",
        broken(SITES).replace("deadline:", "first: [{tier: dev}], maxBatch: 100%, deadline:"),
    );
    wait_halt(&t, &engine);
    assert_eq!(with_image(&t, "Deployment", "broken").len(), 3);
}

#[test]
fn a_typo_by_the_first_parents_author_does_not_halt_a_good_edit() {
    for typo in ["spec: {size: many}", "spec: {tag: broken}"] {
        let t = with_widgets(Test::with_workloads(), COUNT);
        let engine = run(&t, SITES);
        let edit = SITES
            .replace("image: web}", "image: better}")
            .replace("deadline: 5s", "deadline: 12s, soak: 3s, maxBatch: 4");
        engine.reload("rule", edit);
        let first = wait_some("the first parent", || with_image(&t, "Deployment", "better").pop());
        t.patch("Widget", &first, typo);
        eventually("a second batch", || with_image(&t, "Deployment", "better").len() > 1);
        eventually("the edit to reach all", || with_image(&t, "Deployment", "better").len() == COUNT);
        assert_eq!(engine.logs("roll-out halted").len(), 0, "{typo}");
    }
}

#[test]
fn a_stateful_set_whose_pods_the_rule_replaces_is_judged_by_its_new_pods() {
    let t = with_widgets(Test::with_workloads(), COUNT);
    let replacing = "
  lookups: {pods: {apiVersion: v1, kind: Pod, selector: '{{vars.labels}}'}}
  deletes:
    old:
      each: '{{lookups.pods}}'
      when: >-
        $.children.web.status.observedGeneration == $.children.web.metadata.generation
        && $.item.metadata.labels['controller-revision-hash'] != $.children.web.status.updateRevision
      target: {apiVersion: v1, kind: Pod, name: '{{item.metadata.name}}'}
";
    let rule = SITES.replace("kind: Deployment", "kind: StatefulSet");
    let rule = rule
        .replace("          selector:", "          updateStrategy: {type: OnDelete}\n          selector:")
        + replacing;
    t.names("Widget").iter().for_each(|name| _ = t.patch("Widget", name, "spec: {size: 3}"));
    let engine = t.engine().rule("rule", &rule).with_state().start();
    let wait_for_all = |image: &str| {
        eventually(image, || {
            let is_ready =
                |set: &Value| set["status"]["readyReplicas"] == 3 && set["status"]["updatedReplicas"] == 3;
            with_image(&t, "Pod", image).len() == 3 * COUNT && t.list("StatefulSet").iter().all(is_ready)
        });
        wait_state(&t, "Running");
        engine.settle();
    };
    wait_for_all("web");
    engine.reload("rule", patient(&rule).replace("image: web}", "image: better}"));
    wait_for_all("better");
    assert_eq!(status(&t).1["held"], 0);
    engine.reload("rule", broken(&rule));
    wait_halt(&t, &engine);
    assert_eq!(with_image(&t, "StatefulSet", "broken").len(), 1);
}

#[test]
fn a_change_that_deletes_a_parents_last_workload_has_harmed_it() {
    let t = with_widgets(Test::with_workloads(), COUNT);
    let rule = SITES.replace("kind: Widget}", "kind: Widget, onUnmatch: delete}");
    let engine = run(&t, &rule);
    let typo = rule.replace("onUnmatch:", "selector: {typo: a}, onUnmatch:");
    engine.reload("rule", &typo);
    assert!(wait_halt(&t, &engine)["message"].as_str().unwrap().contains("write `maxReloadDeletions`"));
    assert_eq!(t.names("Deployment").len(), COUNT - 1);
    engine.reload("rule", typo + "  maxReloadDeletions: 5\n");
    eventually("the rest to go", || t.names("Deployment").is_empty());
}
