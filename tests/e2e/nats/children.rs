//! What a new bus gets.

use super::*;

#[test]
fn a_token_bus_costs_seven_writes_and_then_none() {
    let t = Test::new();
    let mut engine = start(&t);
    let writes = engine.writes_after(|| deploy(&t, "a", "auth: token"));
    let targets: Vec<_> = writes.iter().map(|write| write.path.rsplit('/').next().unwrap()).collect();
    assert_eq!(targets, ["a", SERVICE, CONFIG_MAP, SERVER, CLIENT, STATEFUL_SET, "status"]);
    assert_match(&writes[0].body, "metadata: {finalizers: [eventbus-controller]}");

    let bus = t.get("EventBus", "a");
    assert_match(
        &bus["status"],
        "
        observedGeneration: null
        conditions:
          - {type: Configured, status: 'True', reason: null, message: null}
          - {type: Deployed, status: 'True', reason: Succeeded, message: NATS is deployed}
        ",
    );
    let config = "{url: 'nats://eventbus-a-stan-svc:4222', clusterID: eventbus-a, auth: token,
                  accessSecret: {name: eventbus-a-client, key: client-auth}}";
    assert_eq!(bus["status"]["config"], json!({"nats": yaml(config)}));

    assert_eq!(child_names(&t, "a"), CHILDREN.map(|(_, name)| name));
    for ((kind, name), original) in CHILDREN.into_iter().zip(yaml_all(include_str!("original.yaml"))) {
        let child = t.get(kind, name);
        assert_match(&child, &original);
        let metadata = &child["metadata"];
        assert_eq!(unmarked(&metadata["labels"]), original["metadata"]["labels"]);
        assert!(metadata["annotations"]["resource-spec-hash"].is_string());
        let owner = json!({"uid": bus["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true});
        assert_match(&metadata["ownerReferences"], json!([owner]));
    }
    let drawn = token(&t);
    assert!(drawn.len() == 64 && drawn.chars().all(|letter| letter.is_ascii_alphanumeric()), "{drawn}");

    engine.assert_quiet(|| retry(&t, "a"));
    engine.proxy.forget();
    engine.restart();
    engine.settle();
    assert!(engine.rule("nats")["passes"].as_u64() > Some(0));
    assert!(engine.proxy.writes().is_empty(), "{:#?}", engine.proxy.writes());
    assert_eq!(token(&t), drawn);
    assert_eq!(t.get("EventBus", "a")["status"], bus["status"]);
    assert!(!engine.log_text().contains(&drawn));
}

#[test]
fn a_bus_without_auth_has_one_empty_secret() {
    let t = Test::new();
    let _engine = start(&t);
    for (name, native) in [("default", "{}"), ("none", "auth: none")] {
        let bus = deploy(&t, name, native);
        assert_match(&bus["status"]["config"], "nats: {auth: none, accessSecret: null}");
        let [_, _, secret, pods] = &children(&t, name)[..] else { panic!("{:?}", child_names(&t, name)) };
        assert_match(secret, "{metadata: {annotations: {strategy: none}}, data: {auth: ''}}");
        assert_match(&pods["spec"]["template"], "spec: {volumes: [{}, {name: stan-data, emptyDir: {}}]}");
    }
    // The digest is that of argo-events' own text for this bus, in its own namespace.
    let config = stan_config(&t, "default").replace(&t.namespace, "argo-events");
    let digest = ring::digest::digest(&ring::digest::SHA256, config.as_bytes());
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = "f431384f19edb8c2f892cdee0d42ee786517f9438cbd4ccbadec49e1e55fbfce";
    assert_eq!((config.len(), digest.as_str()), (810, expected), "{config}");
}

#[test]
fn the_spec_reaches_the_stateful_set() {
    let t = Test::new();
    let _engine = start(&t);
    let pod = "imagePullSecrets: [{name: test}], serviceAccountName: test, priorityClassName: test-class, priority: 0,
               nodeSelector: {pool: bus}, tolerations: [{key: bus, operator: Exists}], securityContext: {fsGroup: 7},
               affinity: {nodeAffinity: {}}";
    let cases = [
        (
            "persistence: {}",
            "
            volumeClaimTemplates:
              - metadata: {name: stan-b0-vol, labels: null}
                spec:
                  {accessModes: [ReadWriteOnce], volumeMode: Filesystem, storageClassName: null,
                   resources: {requests: {storage: 10Gi}}}
            template:
              spec:
                volumes: [{name: config-volume}]
                containers: [{volumeMounts: [{}, {name: stan-b0-vol, mountPath: /data/stan}]}, {}]
            ",
        ),
        (
            "{replicas: 1, auth: token, persistence: {volumeSize: 5Gi, accessMode: ReadWriteMany, storageClassName: ''}}",
            "
            replicas: 3
            volumeClaimTemplates:
              - spec: {accessModes: [ReadWriteMany], storageClassName: '', resources: {requests: {storage: 5Gi}}}
            ",
        ),
        (&format!("{{{pod}, antiAffinity: true}}"), &format!("template: {{spec: {{{pod}}}}}")),
        (
            "containerTemplate: {imagePullPolicy: Always, workingDir: /ignored}",
            "template: {spec: {containers: [{imagePullPolicy: Always, workingDir: null, resources: {requests: null}}, {}]}}",
        ),
        (
            "{replicas: 4, metricsContainerTemplate: {resources: {limits: {memory: 32Mi}}}}",
            "
            replicas: 4
            template: {spec: {containers: [{resources: {requests: {cpu: '0'}}}, {resources: {limits: {memory: 32Mi}}}]}}
            ",
        ),
        (
            "metadata: {labels: {tier: bus, controller: x}, annotations: {scrape: 'true'}}",
            "template: {metadata: {labels: {tier: bus, controller: eventbus-controller}, annotations: {scrape: 'true'}}}",
        ),
    ];
    for (index, (native, expected)) in cases.into_iter().enumerate() {
        deploy(&t, &format!("b{index}"), native);
        assert_match(&t.get("StatefulSet", &format!("eventbus-b{index}-stan"))["spec"], expected);
    }
}

#[test]
fn the_spec_reaches_the_configuration_as_typed() {
    let t = Test::new();
    let _engine = start(&t);
    let native = "{maxAge: 4h35m, raftHeartbeatTimeout: 1.5h, raftElectionTimeout: '0', raftLeaseTimeout: 90s,
                  raftCommitTimeout: 5µs, maxMsgs: 9007199254740993, maxSubs: 25000000, maxBytes: 9GB, maxPayload: 8MB}";
    deploy(&t, "test-name", native);
    let config = stan_config(&t, "test-name");
    for part in [
        "routes: [nats://eventbus-test-name-stan-0.eventbus-test-name-stan-svc.$NS.svc:6222,nats://",
        "max_age: 4h35m\n",
        "raft_heartbeat_timeout: \"1.5h\"\n",
        "raft_election_timeout: \"0\"\n",
        "raft_lease_timeout: \"90s\"\n",
        "raft_commit_timeout: \"5µs\"\n",
        "max_msgs: 9007199254740993\n",
        "max_subs: 25000000\n",
        "max_bytes: 9GB\n",
        "max_payload: 8MB\n",
    ] {
        assert!(config.contains(&t.expand(part)), "no {part:?} in {config}");
    }
}

#[test]
fn an_exotic_bus_gets_a_status_and_other_types_get_nothing() {
    let t = Test::new();
    let engine = start(&t);
    let exotic = yaml("{url: 'nats://elsewhere:4222', clusterID: '', accessSecret: {name: s, key: k}}");
    apply_bus(&t, "a", json!({"nats": {"exotic": exotic}, "kafka": {}}));
    t.wait_condition("EventBus", "a", r#"{type: Configured, message: '"spec.kafka.url" is missing'}"#);
    apply_bus(&t, "a", json!({"nats": {"exotic": exotic}, "kafka": {"url": "unused:9092"}}));
    let bus = wait_reason(&t, "a", "Skipped");
    let deployed = "{status: 'True', message: Skip deployment because of using exotic config.}";
    assert_match(condition(&bus, "Deployed"), deployed);
    assert_eq!(bus["status"]["config"], json!({"nats": exotic}));
    assert!(children(&t, "a").is_empty());
    t.delete("EventBus", "a");
    t.wait_gone("EventBus", "a");

    let others = ["jetstream", "jetstreamExotic", "kafka"];
    engine.assert_quiet(|| others.map(|other| apply_bus(&t, &other.to_lowercase(), json!({other: {}}))));
}

#[test]
fn a_stray_key_is_ignored_and_no_tracking_label_is_copied() {
    let t = Test::new();
    let _engine = start(&t);
    t.apply(
        "{apiVersion: argoproj.io/v1alpha1, kind: EventBus,
          metadata: {name: a, labels: {team: x, app.kubernetes.io/instance: x, kustomize.toolkit.fluxcd.io/name: x}},
          spec: {nats: {native: {securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}}}}}",
    );
    wait_reason(&t, "a", "Succeeded");
    let pod = t.get("StatefulSet", STATEFUL_SET)["spec"]["template"]["spec"].clone();
    assert_eq!(pod["securityContext"], json!({"runAsNonRoot": true}));
    for (kind, name) in [CHILDREN[0], CHILDREN[1], CHILDREN[4]] {
        let labels = "{team: x, app.kubernetes.io/instance: null, kustomize.toolkit.fluxcd.io/name: null}";
        assert_match(&t.get(kind, name)["metadata"]["labels"], labels);
    }
}
