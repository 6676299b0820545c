//! Deleting a DrainerConfig deletes a Node, so no failure may do it early.

use super::*;

const ACTIONS: [&str; 4] = ["AssumeRole", "DescribeInstances", GROUPS, COMPLETE];

fn denied(message: &str) -> aws::Fault {
    aws::Fault::new(403, "AccessDenied", message)
}

#[test]
fn missing_credentials_are_named_and_nothing_is_called_or_deleted() {
    let pool = Pool::new();
    let t = &pool.t;
    pool.leave_drain("n1", "al9qy", "wk4np", Some("i-1"));
    t.delete("Secret", "role");
    let engine = pool.watching();
    engine.wait_log(r#"Secret "role" not found"#);
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: role}}");
    engine.wait_log("Secret $NS/role has no aws.awsoperator.arn");
    t.patch("AWSCluster", "al9qy", "spec: {provider: {credentialSecret: {namespace: ''}}}");
    engine.wait_log("needs a name and a namespace in spec.provider.credentialSecret");
    assert!(pool.aws.calls().is_empty());
    pool.assert_drains(&["n1"]);
}

#[test]
fn only_a_hook_that_is_gone_counts_as_released() {
    let pool = Pool::new();
    let engine = pool.polling();
    pool.terminate(&[1, 2]);
    pool.aws.set_lifecycle("i-1", "Terminating:Proceed");
    pool.report("n1", "Drained", "True");
    pool.t.wait_gone(DRAIN, "n1");
    assert_eq!(pool.aws.calls_of(COMPLETE)[0].status, Some(400));
    assert_no_failure(&engine);

    pool.aws.fail(COMPLETE, aws::Fault::new(400, "ValidationError", "no such group"));
    pool.report("n2", "Drained", "True");
    engine.wait_log("no such group");
    another_pass(&engine);
    pool.assert_drains(&["n2"]);
}

#[test]
fn an_error_from_any_action_deletes_nothing_and_is_retried() {
    let pool = Pool::new();
    // Sessions that are about to expire are renewed for each call.
    pool.aws.set_session_seconds(1);
    pool.aws.set_page_size(1);
    pool.aws.add(worker("i-3", "g2", "n3"));
    let engine = pool.polling();
    pool.terminate(&[1, 3]);
    pool.aws.fail(COMPLETE, denied("hook denied"));
    pool.report("n1", "Drained", "True");
    engine.wait_log("hook denied");
    for (number, (action, only)) in [
        ("DescribeInstances", "i-3"),
        (GROUPS, "NextToken"),
        (GROUPS, "Action"),
        ("DescribeInstances", "NextToken"),
        ("DescribeInstances", "Action"),
        ("AssumeRole", "Action"),
    ]
    .into_iter()
    .enumerate()
    {
        // Each fault strikes earlier in the pass than those before it.
        let message = format!("fault {number}");
        pool.aws.fail(action, denied(&message).only(only));
        engine.wait_log(&message);
        pool.assert_drains(&["n1", "n3"]);
    }
    assert!(engine.proxy.find("DELETE", "").is_empty());

    pool.aws.clear_faults();
    pool.t.wait_gone(DRAIN, "n1");
    assert_eq!(pool.aws.lifecycle("i-1"), "Terminating:Proceed");
    pool.assert_drains(&["n3"]);
}

#[test]
fn one_bad_item_blocks_no_other() {
    let pool = Pool::new();
    pool.aws.add(worker("i-3", "g1", "n3"));
    pool.aws.add(worker("i-4", "g1", "n4"));
    ["i-1", "i-2", "i-3", "i-4"].iter().for_each(|id| pool.aws.set_lifecycle(id, WAIT));
    pool.aws.fail("DescribeInstances", denied("address denied").only("i-1"));
    pool.aws.fail(COMPLETE, denied("hook denied").only("i-2"));
    for (name, instance) in [("a-unnamed", None), ("n2", Some("i-2")), ("n3", Some("i-3"))] {
        pool.leave_drain(name, "al9qy", "wk4np", instance);
        pool.report(name, "Drained", "True");
    }
    let engine = pool.watching();
    for message in ["address denied", "hook denied", "DrainerConfig a-unnamed has no aws-operator"] {
        engine.wait_log(message);
    }
    pool.assert_drains(&["a-unnamed", "n2", "n4"]);

    pool.aws.clear_faults();
    pool.t.wait_gone(DRAIN, "n2");
    pool.t.wait(DRAIN, "n1");
    pool.assert_drains(&["a-unnamed", "n1", "n4"]);
}

#[test]
fn being_killed_at_any_point_deletes_nothing_early() {
    let pool = Pool::new();
    let t = &pool.t;
    let mut engine = pool.engine("1h").build();
    ["i-1", "i-2"].iter().for_each(|id| pool.aws.set_lifecycle(id, WAIT));
    let create = engine.proxy.on("WRITE", "/drainerconfigs/n1").hold_reply();
    engine.spawn();
    create.wait();
    t.wait(DRAIN, "n2");
    engine.kill();
    create.release();
    let unfinished = t.get(DRAIN, "n2");

    pool.report("n1", "Drained", "True");
    for action in ACTIONS {
        for moment in [Moment::BeforeEffect, Moment::BeforeReply] {
            let hold = pool.aws.hold(action, moment);
            engine.spawn();
            hold.wait_until_reached();
            engine.kill();
            pool.assert_drains(&["n1", "n2"]);
        }
    }
    assert_eq!(pool.aws.lifecycle("i-1"), "Terminating:Proceed");

    let delete = engine.proxy.on("DELETE", "/drainerconfigs/").once().hold();
    engine.spawn();
    delete.wait();
    engine.kill();
    delete.abandon();
    pool.assert_drains(&["n1", "n2"]);

    engine.start();
    t.wait_gone(DRAIN, "n1");
    engine.settle();
    assert_eq!(t.list(DRAIN), [unfinished]);
    assert_eq!(pool.aws.lifecycle("i-2"), WAIT);
}

#[test]
fn an_unreadable_list_of_drains_releases_nothing() {
    let pool = Pool::new();
    pool.leave_drain("n1", "al9qy", "wk4np", Some("i-1"));
    pool.aws.remove("i-1");
    pool.aws.remove("i-2");
    pool.t.patch(POOL, "wk4np", json!({"metadata": {"finalizers": [FINALIZER]}}));
    pool.t.delete(POOL, "wk4np");
    let mut engine = pool.engine("1h").build();
    let forbidden = engine.proxy.on("GET", "/drainerconfigs?labelSelector").status(403);
    engine.start();
    engine.wait_log("deletion held");
    assert!(engine.proxy.writes_for_parents().is_empty());
    forbidden.release();
    pool.t.wait_gone(POOL, "wk4np");
    pool.assert_drains(&[]);
}

#[test]
fn a_secret_in_another_namespace_is_refused_by_default() {
    let pool = Pool::new();
    pool.t.patch("AWSCluster", "al9qy", "spec: {provider: {credentialSecret: {namespace: kube-system}}}");
    pool.watching().wait_log("namespace `kube-system` is not");
}
