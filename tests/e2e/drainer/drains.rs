//! Which instances get a DrainerConfig, and when it goes.

use super::*;

#[test]
fn an_idle_pool_gets_its_finalizer_and_nothing_else() {
    let pool = Pool::new();
    let engine = pool.polling();
    another_pass(&engine);
    another_pass(&engine);
    assert_match(
        &pool.t.get(POOL, "wk4np"),
        json!({"metadata": {"finalizers": [FINALIZER]}, "status": null}),
    );
    assert_eq!(engine.proxy.writes_for_parents().len(), 1, "{:#?}", engine.proxy.writes_for_parents());

    let [assumed] = &pool.aws.calls_of("AssumeRole")[..] else { panic!("the session was not reused") };
    assert_eq!(
        [assumed.get("RoleArn"), assumed.get("DurationSeconds"), &assumed.key_id],
        [ROLE, "900", aws::KEY_ID]
    );
    let described = &pool.aws.calls_of("DescribeInstances")[0];
    assert_eq!(described.role.as_deref(), Some(ROLE));
    let filters = "
        tag:giantswarm.io/cluster: [al9qy]
        tag:giantswarm.io/stack: [tcnp]
        tag:giantswarm.io/machine-deployment: [wk4np]
        instance-state-name: [pending, running, stopped, stopping]";
    assert_eq!(json!(described.filters()), yaml(filters));
    assert_eq!(pool.aws.calls_of(GROUPS)[0].list("AutoScalingGroupNames.member"), ["g1"]);
    assert!(pool.releases().is_empty());
}

#[test]
fn another_version_or_a_pause_is_left_alone() {
    let pool = Pool::new();
    let t = &pool.t;
    t.patch(POOL, "wk4np", "metadata: {labels: {aws-operator.giantswarm.io/version: 14.0.0}}");
    let engine = pool.watching();
    for patch in [
        "metadata: {labels: {aws-operator.giantswarm.io/version: 15.1.0}, annotations: {cluster.x-k8s.io/paused: 'true'}}",
        "metadata: {annotations: {cluster.x-k8s.io/paused: 'false', operatorkit.giantswarm.io/paused: 'true'}}",
    ] {
        engine.assert_quiet(|| t.patch(POOL, "wk4np", patch));
    }
    assert!(engine.proxy.writes_for_parents().is_empty() && pool.aws.calls().is_empty());

    t.patch(POOL, "wk4np", "metadata: {annotations: {operatorkit.giantswarm.io/paused: 'false'}}");
    t.wait_match(POOL, "wk4np", json!({"metadata": {"finalizers": [FINALIZER]}}));
    eventually("a call", || !pool.aws.calls_of("DescribeInstances").is_empty());
}

#[test]
fn a_waiting_instance_is_drained_then_released() {
    let pool = Pool::new();
    let (t, mut engine) = (&pool.t, pool.polling());
    another_pass(&engine);
    pool.terminate(&[1, 2]);
    let drain = t.get(DRAIN, "n1");
    let labels = "{giantswarm.io/cluster: al9qy, giantswarm.io/machine-deployment: wk4np, aws-operator.giantswarm.io/version: 15.1.0}";
    assert_eq!(drain["metadata"]["labels"], yaml(labels));
    assert_match(&drain["metadata"], json!({"annotations": {INSTANCE: "i-1"}, "ownerReferences": null}));
    let spec = "
        guest: {cluster: {id: al9qy, api: {endpoint: api.al9qy.k8s.g8s.example.com}}, node: {name: n1}}
        versionBundle: {version: 0.2.0}";
    assert_eq!(drain["spec"], yaml(spec));

    another_pass(&engine);
    engine.proxy.forget();
    pool.report("n1", "Drained", "False");
    t.patch(DRAIN, "n1", "spec: {versionBundle: {version: edited}}");
    engine.restart();
    another_pass(&engine);
    assert!(engine.proxy.writes().is_empty() && pool.releases().is_empty());

    let hook = pool.aws.hold(COMPLETE, Moment::BeforeReply);
    pool.report("n2", "Drained", "True");
    hook.wait_until_reached();
    pool.assert_drains(&["n1", "n2"]);
    drop(hook);
    t.wait_gone(DRAIN, "n2");
    another_pass(&engine);
    pool.assert_drains(&["n1"]);
    assert_eq!(pool.releases(), ["g1/i-2"]);
    let call = &pool.aws.calls_of(COMPLETE)[0];
    assert_eq!([call.get("LifecycleHookName"), call.get("LifecycleActionResult")], ["NodePool", "CONTINUE"]);

    pool.report("n1", "Timeout", "True");
    t.wait_gone(DRAIN, "n1");
    another_pass(&engine);
    pool.assert_drains(&[]);
    assert_eq!(pool.releases(), ["g1/i-2", "g1/i-1"]);
    assert_no_failure(&engine);
}

#[test]
fn a_finished_drain_does_not_wait_for_the_poll_or_need_a_cluster() {
    let pool = Pool::new();
    pool.t.delete("Cluster", "al9qy");
    pool.aws.set_lifecycle("i-1", WAIT);
    // As the original operator left it, in an earlier version.
    pool.leave_drain("n1", "al9qy", "wk4np", Some("i-1"));
    let engine = pool.watching();
    engine.settle();
    assert!(engine.proxy.find("WRITE", "/drainerconfigs").is_empty());
    pool.report("n1", "Drained", "True");
    pool.t.wait_gone(DRAIN, "n1");
    assert_eq!(pool.releases(), ["g1/i-1"]);
}

#[test]
fn a_dead_instance_is_released_at_once() {
    let pool = Pool::new();
    let waiting = |id| Instance { lifecycle: WAIT.into(), ..worker(id, "g1", "unused") };
    pool.aws.add(Instance { dns: Some(String::new()), ..waiting("i-empty") });
    pool.aws.add(Instance { dns: None, ..waiting("i-absent") });
    pool.aws.add(Instance { state: None, ..waiting("i-unknown") });
    let engine = pool.watching();
    engine.settle();
    let mut releases = pool.releases();
    releases.sort();
    assert_eq!(releases, ["g1/i-absent", "g1/i-empty", "g1/i-unknown"]);
    assert!(engine.proxy.find("WRITE", "/drainerconfigs").is_empty());
    assert_no_failure(&engine);
}

#[test]
fn a_reused_address_gets_a_new_drain_once_the_old_one_is_gone() {
    let pool = Pool::new();
    let t = &pool.t;
    pool.aws.add(worker("i-3", "g1", "n3"));
    ["i-1", "i-2", "i-3"].iter().for_each(|id| pool.aws.set_lifecycle(id, WAIT));
    for (name, cluster, instance) in [("n1", "al9qy", "i-0"), ("n2", "other", "i-2"), ("n3", "al9qy", "i-0")]
    {
        pool.leave_drain(name, cluster, "wk4np", Some(instance));
        pool.report(name, "Drained", "True");
    }
    for name in ["n1", "n2"] {
        t.patch(DRAIN, name, "metadata: {finalizers: [example.com/node-operator]}");
    }
    let engine = pool.watching();
    let renewed = |id| json!({"metadata": {"annotations": {INSTANCE: id}, "labels": {"giantswarm.io/cluster": "al9qy"}}, "status": null});
    t.wait_match(DRAIN, "n3", renewed("i-3"));
    for (name, id) in [("n1", "i-1"), ("n2", "i-2")] {
        t.wait_for(DRAIN, name, |drain| drain["metadata"]["deletionTimestamp"].is_string());
        engine.settle();
        t.patch(DRAIN, name, "metadata: {finalizers: null}");
        t.wait_match(DRAIN, name, renewed(id));
    }
    engine.settle();
    assert!(pool.releases().is_empty());
    assert_no_failure(&engine);
}

#[test]
fn a_cluster_that_is_being_deleted_waits_for_no_drain() {
    let pool = Pool::new();
    pool.t.patch("Cluster", "al9qy", "metadata: {finalizers: [example.com/hold]}");
    pool.t.delete("Cluster", "al9qy");
    pool.aws.set_lifecycle("i-1", WAIT);
    let engine = pool.watching();
    eventually("the release", || !pool.releases().is_empty());
    engine.settle();
    assert_eq!(pool.releases(), ["g1/i-1"]);
    pool.assert_drains(&[]);
}

#[test]
fn a_drain_lasts_until_its_instance_has_left() {
    let pool = Pool::new();
    let engine = pool.polling();
    pool.terminate(&[1, 2]);
    pool.aws.set_lifecycle("i-1", "Terminating:Proceed");
    another_pass(&engine);
    pool.assert_drains(&["n1", "n2"]);
    for (id, name) in [("i-1", "n1"), ("i-2", "n2")] {
        // Before the group is described: an instance that leaves later in a pass is released, as below.
        let describing = pool.aws.hold(GROUPS, Moment::BeforeEffect);
        describing.wait_until_reached();
        pool.aws.remove(id);
        drop(describing);
        pool.t.wait_gone(DRAIN, name);
    }
    assert_eq!(pool.releases(), [] as [&str; 0]);
    let asked = pool.aws.calls_of(GROUPS);
    assert!(asked.iter().all(|call| call.list("AutoScalingGroupNames.member") == ["g1"]), "{asked:#?}");
}

#[test]
fn a_waiting_instance_that_leaves_in_the_middle_of_a_pass_counts_as_dead() {
    let pool = Pool::new();
    let engine = pool.polling();
    pool.terminate(&[1, 2]);
    let described = pool.aws.hold(GROUPS, Moment::BeforeReply);
    described.wait_until_reached();
    pool.aws.remove("i-2");
    drop(described);
    pool.t.wait_gone(DRAIN, "n2");
    another_pass(&engine);
    assert_eq!(pool.releases(), ["g1/i-2"]);
    pool.assert_drains(&["n1"]);
    assert_no_failure(&engine);
}

#[test]
fn serves_every_group_and_page_of_its_own_pool_only() {
    let pool = Pool::new();
    pool.aws.set_page_size(1);
    pool.aws.add(worker("i-3", "g2", "n3"));
    for (number, tag) in [(4, "cluster"), (5, "stack"), (6, "machine-deployment")] {
        let stranger = worker(&format!("i-{number}"), &format!("g{number}"), &format!("n{number}"));
        pool.aws.add(Instance {
            lifecycle: WAIT.into(),
            ..stranger.tag(&format!("giantswarm.io/{tag}"), "other")
        });
    }
    for (name, cluster, other_pool) in [("x1", "other", "wk4np"), ("x2", "al9qy", "other")] {
        pool.leave_drain(name, cluster, other_pool, Some("i-1"));
        pool.report(name, "Drained", "True");
    }
    let engine = pool.polling();
    pool.terminate(&[1, 3]);
    pool.assert_drains(&["n1", "n3", "x1", "x2"]);
    for name in ["n1", "n3"] {
        pool.report(name, "Drained", "True");
        pool.t.wait_gone(DRAIN, name);
    }
    assert_eq!(pool.releases(), ["g1/i-1", "g2/i-3"]);
    assert!(engine.proxy.find("WRITE", "/drainerconfigs/x").is_empty());
}
