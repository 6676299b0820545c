//! Patches come off whatever has happened to their targets meanwhile, and never stand in the owners' way.

use super::*;

const WEB: &str = "
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 4
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          containers: [{name: main, image: 'shop:1', env: [{name: MODE, value: plain}]}]
";

/// While a Deployment has the label `night`, it gets these fields.
fn at_night(keys: &str, fields: &str) -> String {
    format!(
        "
parent: {{apiVersion: apps/v1, kind: Deployment}}
patches:
  it:
    when: $.parent.metadata.labels.night
    target: parent
    {keys}
    fields: {fields}"
    )
}

fn downscaler() -> String {
    at_night("force: true", "{spec: {replicas: 0}}")
}

fn set_night(t: &Test, is_night: bool) {
    t.patch("Deployment", "web", json!({"metadata": {"labels": {"night": is_night.then_some("yes")}}}));
}

fn asleep<'t>(t: &'t Test, builder: EngineBuilder<'t>) -> Engine<'t> {
    let engine = builder.start();
    set_night(t, true);
    t.wait_match("Deployment", "web", "spec: {replicas: 0}");
    engine.settle();
    engine
}

#[track_caller]
fn assert_wakes_with(t: &Test, replicas: u32) {
    set_night(t, false);
    t.wait_match("Deployment", "web", json!({"spec": {"replicas": replicas}}));
    wait_until("the record to go", || records(t), Vec::is_empty);
}

#[test]
fn a_rollback_at_night_loses_no_replicas_and_one_by_day_brings_none_back() {
    let t = Test::with_workloads();
    t.create_as("owner", WEB);
    let roll_out = |image: &str, revision: &str| {
        t.kubectl(&["-n", "$NS", "set", "image", "deployment/web", &format!("main={image}")]);
        t.wait_for("Deployment", "web", |web| {
            web["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == revision
        });
    };
    roll_out("shop:1", "1");
    roll_out("shop:2", "2");
    let mut engine = asleep(&t, engine(&t, &downscaler()).least_privilege());
    let has_copy = |set: &Value| set["metadata"]["annotations"].to_string().contains("krule.dev/patch-");
    eventually("a ReplicaSet to get the copy", || t.list("ReplicaSet").iter().any(has_copy));
    engine.kill();
    t.kubectl(&["-n", "$NS", "rollout", "undo", "deployment/web"]);
    assert!(!has_copy(&t.get("Deployment", "web")));
    set_night(&t, false);
    engine.start();
    assert_wakes_with(&t, 4);

    t.kubectl(&["-n", "$NS", "scale", "deployment/web", "--replicas=0"]);
    t.wait_for("Deployment", "web", |web| {
        web["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "3"
    });
    engine.kill();
    t.kubectl(&["-n", "$NS", "rollout", "undo", "deployment/web"]);
    assert!(has_copy(&t.get("Deployment", "web")));
    engine.start();
    let web = t.wait_for("Deployment", "web", |web| !has_copy(web));
    assert_eq!(web["spec"]["replicas"], 0);
}

#[test]
fn a_restored_target_gets_its_replicas_back() {
    for (has_managers, has_record, is_day) in
        [(false, true, false), (false, false, false), (true, false, false), (false, false, true)]
    {
        let t = Test::new();
        t.create_as("owner", WEB);
        let mut engine = asleep(&t, engine(&t, &downscaler()));
        let (mut saved, managers) = (
            backup(&t, "Deployment", "web", has_managers),
            t.get("Deployment", "web")["metadata"]["managedFields"].take(),
        );
        engine.kill();
        t.delete("Deployment", "web");
        if !has_record {
            delete_records(&t);
        }
        if is_day {
            saved["metadata"]["labels"] = json!({});
        }
        t.create_as("restore", saved);
        engine.start();
        engine.settle();
        if is_day {
            t.patch("Deployment", "web", json!({"metadata": {"managedFields": managers}}));
        } else {
            // The restorer must not pass for somebody who has chosen zero, once the copy is gone.
            t.patch("Deployment", "web", "metadata: {annotations: null}");
        }
        assert_wakes_with(&t, 4);
    }
}

#[test]
fn where_a_copy_and_the_record_disagree_the_newer_counts_and_a_forged_one_never() {
    let t = Test::new();
    t.create_as("owner", WEB);
    let mut engine = asleep(&t, engine(&t, &downscaler()));
    let old = t.get("Deployment", "web")["metadata"]["annotations"].take();
    t.patch_as("owner", "Deployment", "web", "spec: {replicas: 6}");
    t.wait_match("Deployment", "web", "spec: {replicas: 0}");
    engine.settle();
    engine.kill();
    let forged =
        old.to_string().replace(r#"\"was\":4"#, r#"\"was\":99"#).replace(r#"\"at\":"#, r#"\"at\":9"#);
    assert_contains(&forged, ":99");
    t.patch_as("tenant", "Deployment", "web", json!({"metadata": {"annotations": yaml(forged.as_str())}}));
    engine.start();
    assert_wakes_with(&t, 6);
}

#[test]
fn a_former_value_that_cannot_be_found_is_an_error_and_a_warning() {
    let t = Test::new();
    let spec = "
        patches:
          it: {when: $.parent.spec.paused, target: {$MAP, name: web}, force: true, fields: {data: {page: Back soon}}}
        $REPORT
        ";
    t.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"page": "x".repeat(20_000)}}));
    let _engine = engine(&t, spec).start();
    widget(&t, "paused: true");
    wait_status(&t, "ready: true");
    records(&t)
        .iter()
        .filter(|name| name.starts_with("krule-part-"))
        .for_each(|part| t.delete("ControllerRevision", part));
    widget(&t, "{}");
    wait_status(&t, "error: {reason: UnknownFormerValue}");
    assert_eq!(t.wait_event("Widget", "a", "UnknownFormerValue")["type"], "Warning");
    t.patch("ConfigMap", "web", "data: {page: mine}");
    wait_status(&t, "{ready: true, error: null}");
    wait_until("the record to go", || records(&t), Vec::is_empty);
}

#[test]
fn a_value_as_large_as_the_target_can_hold_comes_back_and_a_secret_one_stays_in_secrets() {
    use base64::prelude::*;
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(1_040_000).collect();
    for (kind, value) in [("ConfigMap", text.clone()), ("Secret", BASE64_STANDARD.encode(&text))] {
        let t = Test::new();
        let spec = format!(
            "
parent: {{apiVersion: v1, kind: {kind}}}
patches:
  it: {{when: $.parent.metadata.labels.paused, target: parent, force: true, fields: {{data: {{page: YmFjaw==}}}}}}"
        );
        t.create(
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "web"}, "data": {"page": value}}),
        );
        let mut engine = engine(&t, &spec).least_privilege().start();
        t.patch(kind, "web", "metadata: {labels: {paused: 'yes'}}");
        t.wait_for(kind, "web", |web| web["data"]["page"] == "YmFjaw==");
        engine.settle();
        assert_eq!(json!(t.list("ControllerRevision")).to_string().contains(&value[..40]), kind != "Secret");
        let saved = backup(&t, kind, "web", false);
        t.delete(kind, "web");
        engine.restart();
        engine.settle();
        t.create_as("restore", saved);
        t.patch(kind, "web", "metadata: {labels: null}");
        eventually("the value to come back", || t.get(kind, "web")["data"]["page"] == value);
        wait_until("the record to go", || records(&t), Vec::is_empty);
    }
}

#[test]
fn the_owner_applies_without_a_conflict_and_can_drop_a_patched_container() {
    let t = Test::new();
    let with_side = WEB.replace(
        "value: plain}]}]",
        "value: plain}]}, {name: side, image: side}]\n          tolerations: [{key: theirs}]",
    );
    t.apply_as("owner", with_side.as_str());
    let containers = "[{$each: '{{parent.spec.template.spec.containers}}', name: '{{item.name}}', terminationMessagePolicy: FallbackToLogsOnError}]";
    let fields = format!(
        "{{spec: {{replicas: 0, template: {{spec: {{containers: {containers}, tolerations: [{{key: ours}}]}}}}}}}}"
    );
    let engine = asleep(&t, engine(&t, &at_night("force: true", &fields)));
    let pod = || t.get("Deployment", "web")["spec"]["template"]["spec"].take();
    assert_match(
        &pod(),
        "{containers: [{}, {terminationMessagePolicy: FallbackToLogsOnError}], tolerations: [{key: theirs}, {key: ours}]}",
    );

    let next = WEB
        .replace("replicas: 4", "replicas: 5")
        .replace("plain}]}]", "plain}]}]\n          tolerations: [{key: other}]");
    let object = t.write("web.yaml", next.as_str());
    t.kubectl(&[
        "-n",
        "$NS",
        "apply",
        "--server-side",
        "--field-manager=owner",
        "-f",
        object.to_str().unwrap(),
    ]);
    engine.settle();
    assert_match(&pod(), "{containers: [{name: main}], tolerations: [{key: other}, {key: ours}]}");
    assert_wakes_with(&t, 5);
    assert_match(&pod(), "{containers: [{terminationMessagePolicy: File}], tolerations: [{key: other}]}");
}

#[test]
fn aliases_unions_and_defaults_go_with_the_patch_even_after_a_restore() {
    let pod = |spec: &str| format!("{{spec: {{template: {{spec: {spec}}}}}}}");
    let main = |fields: &str| pod(&format!("{{containers: [{{name: main, {fields}}}]}}"));
    for (keys, fields) in [
        ("", pod("{serviceAccountName: robot}")),
        ("", "{spec: {strategy: {type: Recreate}}}".into()),
        ("", main("livenessProbe: {httpGet: {port: 80}}, resources: {limits: {cpu: 1000m}}")),
        ("force: true", main("env: [{name: MODE, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]")),
        ("force: true\n    merge: {env: whole}", main("env: [{name: OTHER, value: z}]")),
        ("force: true\n    merge: {containers: whole}", main("image: other, ports: [{containerPort: 80}]")),
        (
            "",
            pod(
                "{containers: [{name: side, image: side, ports: [{containerPort: 80}]}], volumes: [{name: v, emptyDir: {}}]}",
            ),
        ),
    ] {
        let t = Test::new();
        let before = t.apply_as("owner", WEB);
        let mut engine = engine(&t, &at_night(keys, &fields)).start();
        for is_restored in [false, true] {
            set_night(&t, true);
            t.wait_for("Deployment", "web", |web| web["spec"] != before["spec"]);
            engine.settle();
            let saved = backup(&t, "Deployment", "web", false);
            engine.kill();
            engine.proxy.forget();
            if is_restored {
                t.delete("Deployment", "web");
                delete_records(&t);
                t.create_as("restore", saved);
            }
            engine.start();
            engine.settle();
            assert!(
                is_restored || engine.proxy.writes().is_empty(),
                "{fields}: {:#?}",
                engine.proxy.writes()
            );
            set_night(&t, false);
            t.wait_for("Deployment", "web", |web| web["spec"] == before["spec"]);
        }
    }
}

#[test]
fn a_scale_to_zero_is_somebodys_choice_and_a_misspelt_field_shows_nothing_of_the_target() {
    let t = Test::new();
    t.apply_as("owner", WEB);
    t.kubectl(&["-n", "$NS", "scale", "deployment/web", "--replicas=0"]);
    let spec = "
        patches:
          it: {target: {apiVersion: apps/v1, kind: Deployment, name: web}, fields: {spec: '{{parent.spec}}'}}
        $REPORT
        ";
    let _engine = engine(&t, spec).start();
    widget(&t, "replicas: 2");
    wait_status(&t, "error: {reason: FieldConflict}");
    widget(&t, "pausd: true");
    let status = t.wait_for("Widget", "a", |widget| widget["status"].to_string().contains("pausd"));
    assert!(!status["status"].to_string().contains("shop:1"), "{status}");
}

#[test]
fn render_and_the_server_merge_alike() {
    let t = Test::new();
    t.define_with("Lamp", |crd| {
        let bulbs = yaml("{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [socket],
                           items: {type: object, required: [socket], properties: {socket: {type: string}, watts: {type: integer}}}}");
        let hosts = yaml("{type: array, items: {type: string}}");
        crd["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
            json!({"spec": {"type": "object", "properties": {"bulbs": bulbs, "hosts": hosts, "args": hosts}}});
    });
    let spec = "
        patches:
          account: {target: {apiVersion: v1, kind: ServiceAccount, name: web}, fields: {imagePullSecrets: [{name: ours}]}}
          pod:
            target: {apiVersion: apps/v1, kind: Deployment, name: web}
            force: true
            merge: {tolerations: whole}
            fields: {spec: {template: {spec: {nodeSelector: {zone: a}, tolerations: [{key: ours}]}}}}
          lamp:
            target: {apiVersion: $GROUP/v1, kind: Lamp, name: web}
            force: true
            merge: {hosts: items}
            fields: {spec: {bulbs: [{socket: a, watts: 9}], hosts: [ours], args: [ours]}}
        $REPORT
        ";
    let web = WEB.replace(
        "plain}]}]",
        "plain}]}]\n          nodeSelector: {disk: ssd}\n          tolerations: [{key: theirs}]",
    );
    let given = [
        t.yaml(web.as_str()),
        t.yaml("{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}, imagePullSecrets: [{name: theirs}]}"),
        t.yaml("{apiVersion: $GROUP/v1, kind: Lamp, metadata: {name: web}, spec: {bulbs: [{socket: a, watts: 60}, {socket: b}], hosts: [theirs], args: [theirs]}}"),
    ];
    given.iter().for_each(|object| _ = t.apply_as("owner", object.clone()));
    let engine = engine(&t, spec).start();
    let parent = widget(&t, "{}");
    wait_status(&t, "ready: true");
    let objects = given.into_iter().chain([parent, t.get("CustomResourceDefinition", "lamps.$GROUP")]).map(
        |mut object| {
            object["metadata"]["namespace"] = json!("$NS");
            object
        },
    );
    let file = t.write(
        "objects.json",
        json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>()}),
    );
    let printed = t.krule(&[
        "render",
        "-o",
        "json",
        "--rules",
        engine.rule_path("test").to_str().unwrap(),
        file.to_str().unwrap(),
    ]);
    let rendered: Value = serde_json::from_str(&printed.stdout).unwrap_or_else(|_| panic!("{printed:?}"));
    for (kind, pointer, expected) in [
        ("ServiceAccount", "/imagePullSecrets", "[{name: theirs}, {name: ours}]"),
        ("Deployment", "/spec/template/spec/nodeSelector", "{zone: a}"),
        ("Deployment", "/spec/template/spec/tolerations", "[{key: ours}]"),
        (
            "Lamp",
            "/spec",
            "{bulbs: [{socket: a, watts: 9}, {socket: b}], hosts: [theirs, ours], args: [ours]}",
        ),
    ] {
        let offline =
            rendered["items"].as_array().unwrap().iter().find(|object| object["kind"] == kind).unwrap();
        assert_eq!(
            [offline, &t.get(kind, "web")].map(|object| object.pointer(pointer).cloned()),
            [Some(yaml(expected)), Some(yaml(expected))]
        );
    }
}

#[test]
fn a_list_that_is_written_out_from_self_loses_only_the_patchs_own_item() {
    let t = Test::new();
    t.create_as("owner", WEB.replace("plain}]}]", "plain}]}]\n          tolerations: [{key: first}]"));
    let list = r#""{{unique (concat (default self.spec.template.spec.tolerations []) (list (dict 'key' 'ours')))}}""#;
    let fields = format!("{{spec: {{replicas: 0, template: {{spec: {{tolerations: {list}}}}}}}}}");
    let engine = asleep(&t, engine(&t, &at_night("force: true", &fields)));
    t.patch("Deployment", "web", "spec: {template: {spec: {tolerations: [{key: ours}, {key: second}]}}}");
    engine.settle();
    assert_wakes_with(&t, 4);
    assert_eq!(
        t.get("Deployment", "web")["spec"]["template"]["spec"]["tolerations"],
        json!([{"key": "second"}])
    );
}

#[test]
fn five_hundred_parents_patch_one_config_map_in_three_writes_each() {
    const PARENTS: usize = 500;
    let t = Test::private();
    let spec = "
        events: []
        rollout: false
        patches:
          it: {target: {$MAP, name: shared}, fields: {data: {'{{parent.metadata.name}}': here}}}
        ";
    config_map(&t, "metadata: {name: shared}, data: {theirs: x}");
    let mut engine = engine(&t, spec).build();
    for number in 0..PARENTS {
        t.create(
            json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": format!("w{number}")}}),
        );
    }
    engine.start();
    // Each wait is for some progress, so that a slow machine does not fail it.
    for reached in (1..=PARENTS).step_by(20).chain([PARENTS]) {
        eventually("more keys", || engine.proxy.find("PATCH", "/configmaps/shared").len() >= reached);
    }
    engine.settle();
    assert_eq!(t.get("ConfigMap", "shared")["data"].as_object().unwrap().len(), PARENTS + 1);
    assert_eq!(engine.proxy.writes_for_parents().len(), 3 * PARENTS);
    // Each parent lists once to find its mark. The others' patches must not make it look again and again.
    let lists = engine.proxy.find("GET", "labelSelector=krule.dev/patch-").len();
    assert!((PARENTS..=2 * PARENTS).contains(&lists), "{lists}");
}

#[test]
fn removing_the_rule_takes_its_patches_back_but_not_those_that_it_keeps() {
    let spec = format!(
        "{}\n  note: {{target: parent, onDelete: keep, fields: {{metadata: {{labels: {{seen: 'true'}}}}}}}}",
        downscaler()
    );
    for is_object in [true, false] {
        let t = Test::private();
        t.create_as("owner", WEB);
        if is_object {
            let _engine = t.engine().all_namespaces().args(&["--rule-objects"]).start();
            t.wait_condition(
                "CustomResourceDefinition",
                "rules.krule.dev",
                "{type: Established, status: 'True'}",
            );
            t.kubectl(&["apply", "-f", t.write("rule.yaml", rule(&spec)).to_str().unwrap()]);
            set_night(&t, true);
            t.wait_match("Deployment", "web", "{metadata: {labels: {seen: 'true'}}, spec: {replicas: 0}}");
            t.kubectl(&["delete", "rule", "test"]);
        } else {
            asleep(&t, engine(&t, &spec)).terminate();
            assert_contains(
                &t.krule(&["release", "test", "-n", "$NS", "--dry-run"]).stdout,
                "would take back its patch",
            );
            assert_match(&t.get("Deployment", "web"), "spec: {replicas: 0}");
            let released = t.krule(&["release", "test", "-n", "$NS"]);
            assert_eq!(released.code, Some(0), "{released:?}");
        }
        assert_match(
            &t.get("Deployment", "web"),
            "{metadata: {labels: {seen: 'true'}}, spec: {replicas: 4}}",
        );
        assert_eq!(records(&t), [""; 0]);
    }
}

#[test]
fn a_zero_that_the_server_leaves_out_gives_the_former_value_back_although_the_reply_is_lost() {
    let t = Test::new();
    let web = WEB
        .replace("image: 'shop:1',", "image: 'shop:1', args: [--db],")
        .replace("replicas: 4", "minReadySeconds: 5");
    let before = t.apply_as("owner", web);
    let fields = "{spec: {minReadySeconds: 0, template: {spec: {containers: [{name: main, args: [], env: [{name: MODE, value: ''}]}]}}}}";
    let engine = engine(&t, &at_night("force: true", fields)).start();
    engine.settle();
    let write = engine.proxy.on("PATCH", "/deployments/web").once().status_after(503);
    set_night(&t, true);
    t.wait_match("Deployment", "web", "spec: {minReadySeconds: null}");
    engine.settle();
    assert_eq!(write.hits(), 1);
    set_night(&t, false);
    t.wait_for("Deployment", "web", |web| web["spec"] == before["spec"]);
}

#[test]
fn a_map_that_takes_the_place_of_a_text_or_a_list_gives_that_back() {
    let t = Test::new();
    let spec = "patches: {it: {when: $.parent.spec.night, target: parent, force: true, fields: {spec: {text: {a: 1}, list: {a: 1}}}}}";
    let mut engine = engine(&t, spec).start();
    widget(&t, "{night: true, text: mine, list: [a, b]}");
    t.wait_match("Widget", "a", "spec: {text: {a: 1}, list: {a: 1}}");
    engine.settle();
    engine.restart();
    engine.settle();
    t.patch("Widget", "a", "spec: {night: false}");
    t.wait_match("Widget", "a", "spec: {text: mine, list: [a, b]}");
}

#[test]
fn a_service_gets_back_what_its_other_type_has_made_it_lose() {
    for fields in ["{type: ClusterIP}", "{type: ExternalName, externalName: example.com}"] {
        let t = Test::new();
        let before = t.apply("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{port: 80}]}}");
        let spec = format!(
            "patches: {{it: {{when: $.parent.spec.night, target: {{apiVersion: v1, kind: Service, name: web}}, force: true, fields: {{spec: {fields}}}}}}}"
        );
        let engine = engine(&t, &spec).start();
        widget(&t, "night: true");
        t.wait_match("Service", "web", json!({"spec": yaml(fields)}));
        engine.settle();
        widget(&t, "{}");
        t.wait_for("Service", "web", |web| web["spec"] == before["spec"]);
    }
}

const OF_A_MAP: &str =
    "patches: {it: {target: {$MAP, name: web}, force: true, fields: {data: {old: ours, new: ours}}}}";

#[test]
fn a_patch_comes_off_a_target_that_is_restored_into_another_namespace_with_its_parent() {
    let t = Test::new();
    let other = t.make_namespace("$NS-other");
    config_map(&t, "metadata: {name: web}, data: {old: theirs}");
    let engine = engine(&t, OF_A_MAP).namespace(&other).start();
    widget(&t, "{}");
    t.wait_match("ConfigMap", "web", "data: {old: ours}");
    engine.settle();
    for (kind, name) in [("ConfigMap", "web"), ("Widget", "a")] {
        let mut saved = backup(&t, kind, name, false);
        saved["metadata"]["namespace"] = json!(other);
        t.create_as("restore", saved);
    }
    engine.settle();
    t.delete("Widget", "$NS-other/a");
    t.wait_gone("Widget", "$NS-other/a");
    let restored = t.get("ConfigMap", "$NS-other/web");
    assert_eq!(restored["data"], yaml("old: theirs"));
    assert_match(&restored["metadata"], "{labels: null, annotations: null}");
    assert_eq!(t.get("ConfigMap", "web")["data"], yaml("{old: ours, new: ours}"));
}

#[test]
fn a_field_that_its_owner_has_come_to_apply_too_is_the_owners_alone() {
    let t = Test::new();
    config_map(&t, "metadata: {name: web}");
    let engine = engine(&t, OF_A_MAP).start();
    widget(&t, "{}");
    t.wait_match("ConfigMap", "web", "data: {new: ours}");
    engine.settle();
    t.apply_as("owner", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {new: ours}}");
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    let web = t.get("ConfigMap", "web");
    assert_eq!(web["data"], yaml("new: ours"));
    assert!(!web["metadata"]["managedFields"].to_string().contains("krule/"), "{web:#}");
}
