//! A pool that is being deleted.

use super::*;

#[test]
fn a_deleted_pool_is_drained_and_kept_until_it_is_empty() {
    let pool = Pool::new();
    let (t, engine) = (&pool.t, pool.polling());
    another_pass(&engine);
    t.delete(POOL, "wk4np");
    engine.wait_log("the pool has 2 instances and 0 DrainerConfigs");

    pool.terminate(&[1, 2]);
    t.patch(DRAIN, "n2", "metadata: {finalizers: [example.com/node-operator]}");
    another_pass(&engine);
    assert!(pool.releases().is_empty());
    pool.report("n1", "Drained", "True");
    t.wait_gone(DRAIN, "n1");
    pool.report("n2", "Drained", "True");
    t.wait_for(DRAIN, "n2", |drain| drain["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(pool.releases()[..2], ["g1/i-1", "g1/i-2"]);

    pool.aws.remove("i-1");
    pool.aws.remove("i-2");
    engine.wait_log("the pool has 0 instances and 1 DrainerConfigs");
    assert!(t.exists(POOL, "wk4np"));
    t.patch(DRAIN, "n2", "metadata: {finalizers: null}");
    t.wait_gone(POOL, "wk4np");
}

#[test]
fn a_failure_or_a_pause_keeps_a_deleted_pool() {
    let pool = Pool::new();
    let (t, engine) = (&pool.t, pool.polling());
    pool.terminate(&[1]);
    pool.aws.fail("DescribeInstances", aws::Fault::new(403, "UnauthorizedOperation", "not for you"));
    engine.wait_log("not for you");
    pool.aws.remove("i-1");
    pool.aws.remove("i-2");
    t.delete(POOL, "wk4np");
    engine.wait_log("deletion held");
    another_pass(&engine);
    assert!(t.exists(POOL, "wk4np"));
    pool.assert_drains(&["n1"]);

    t.patch(POOL, "wk4np", "metadata: {annotations: {cluster.x-k8s.io/paused: 'true'}}");
    engine.assert_quiet(|| pool.aws.clear_faults());
    engine.assert_quiet(|| t.patch(POOL, "wk4np", "metadata: {annotations: {note: wake up}}"));

    t.patch(POOL, "wk4np", "metadata: {annotations: null}");
    t.wait_gone(POOL, "wk4np");
    pool.assert_drains(&[]);
}

#[test]
fn without_its_aws_cluster_a_pool_waits_and_can_be_deleted() {
    let pool = Pool::new();
    let t = &pool.t;
    t.delete("AWSCluster", "al9qy");
    pool.leave_drain("n1", "al9qy", "wk4np", Some("i-1"));
    let engine = pool.watching();
    t.wait_match(POOL, "wk4np", json!({"metadata": {"finalizers": [FINALIZER]}}));
    engine.settle();
    pool.assert_drains(&["n1"]);

    pool.leave_drain("unnamed", "al9qy", "wk4np", None);
    t.delete(POOL, "wk4np");
    t.wait_gone(POOL, "wk4np");
    pool.assert_drains(&[]);
    assert!(pool.aws.calls().is_empty());
    assert_no_failure(&engine);
}

#[test]
fn a_pool_that_names_no_cluster_can_be_deleted() {
    let pool = Pool::new();
    let t = &pool.t;
    t.patch(POOL, "wk4np", "metadata: {labels: {giantswarm.io/cluster: null}}");
    let engine = pool.watching();
    t.wait_match(POOL, "wk4np", json!({"metadata": {"finalizers": [FINALIZER]}}));
    t.delete(POOL, "wk4np");
    t.wait_gone(POOL, "wk4np");
    assert!(pool.aws.calls().is_empty());
    assert_no_failure(&engine);
}
