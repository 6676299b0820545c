//! `rules/drainer.yaml` against a stand-in for AWS. The tests play node-operator.

mod deletion;
mod drains;
mod failures;

use crate::standins::aws::{self, FakeAws, Instance, Moment};
use crate::support::*;

const POOL: &str = "AWSMachineDeployment";
const DRAIN: &str = "DrainerConfig";
const FINALIZER: &str = "operatorkit.giantswarm.io/aws-operator-drainer-controller";
const INSTANCE: &str = "aws-operator.giantswarm.io/instance";
const ROLE: &str = "arn:aws:iam::111122223333:role/operator";
const GROUPS: &str = "DescribeAutoScalingGroups";
const COMPLETE: &str = "CompleteLifecycleAction";
const WAIT: &str = "Terminating:Wait";

const PARENT: &str = "
    apiVersion: infrastructure.giantswarm.io/v1alpha3
    kind: AWSMachineDeployment
    metadata:
      name: wk4np
      labels:
        giantswarm.io/cluster: al9qy
        giantswarm.io/machine-deployment: wk4np
        aws-operator.giantswarm.io/version: 15.1.0
        node-operator.giantswarm.io/version: 1.0.0
    spec:
      nodePool:
        description: workers
        machine: {dockerVolumeSizeGB: 10, kubeletVolumeSizeGB: 10}
        scaling: {min: 1, max: 3}
      provider: {worker: {instanceType: m5.large, useAlikeInstanceTypes: false}}
";

const AWS_CLUSTER: &str = "
    apiVersion: infrastructure.giantswarm.io/v1alpha3
    kind: AWSCluster
    metadata: {name: al9qy}
    spec:
      cluster: {description: test, dns: {domain: g8s.example.com}}
      provider: {region: us-west-2, credentialSecret: {name: role, namespace: $NS}}
";

/// The pool `wk4np` of the cluster `al9qy`, whose group `g1` has `i-1` and `i-2`, named `n1` and `n2`.
struct Pool {
    t: Test,
    aws: FakeAws,
}

fn worker(id: &str, group: &str, dns: &str) -> Instance {
    Instance::new(id, group, dns)
        .tag("giantswarm.io/cluster", "al9qy")
        .tag("giantswarm.io/stack", "tcnp")
        .tag("giantswarm.io/machine-deployment", "wk4np")
}

impl Pool {
    fn new() -> Self {
        let (t, aws) = (Test::new(), FakeAws::start());
        aws.add(worker("i-1", "g1", "n1"));
        aws.add(worker("i-2", "g1", "n2"));
        t.apply(PARENT);
        t.apply(AWS_CLUSTER);
        t.apply("{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {name: al9qy}}");
        let pool = Self { t, aws };
        pool.store_role(ROLE);
        pool
    }

    fn store_role(&self, arn: &str) {
        let data = json!({"aws.awsoperator.arn": arn});
        self.t.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "role"}, "stringData": data}),
        );
    }

    fn engine(&self, poll: &str) -> EngineBuilder<'_> {
        self.t
            .engine()
            .rule_file("rules/drainer.yaml")
            .set(&format!("drainer.poll={poll}"))
            .set(&format!("drainer.endpoint={}", self.aws.endpoint()))
            .set(&format!("drainer.region={}", aws::REGION))
            .args(&["--allow-calls", "127.0.0.1"])
            .env("AWS_ACCESS_KEY_ID", aws::KEY_ID)
            .env("AWS_SECRET_ACCESS_KEY", aws::SECRET)
            .least_privilege()
    }

    fn polling(&self) -> Engine<'_> {
        self.engine("100ms").start()
    }

    /// An engine that only Kubernetes and its own retries can wake.
    fn watching(&self) -> Engine<'_> {
        self.engine("1h").start()
    }

    /// Starts the termination of instances, and waits for their DrainerConfigs.
    #[track_caller]
    fn terminate(&self, numbers: &[u8]) {
        numbers.iter().for_each(|number| self.aws.set_lifecycle(&format!("i-{number}"), WAIT));
        numbers.iter().for_each(|number| _ = self.t.wait(DRAIN, &format!("n{number}")));
    }

    /// A DrainerConfig that the engine did not make.
    fn leave_drain(&self, name: &str, cluster: &str, pool: &str, instance: Option<&str>) -> Value {
        let labels = json!({
            "giantswarm.io/cluster": cluster,
            "giantswarm.io/machine-deployment": pool,
            "aws-operator.giantswarm.io/version": "14.0.0",
        });
        let annotations = instance.map_or(json!({"note": "by hand"}), |id| json!({INSTANCE: id}));
        self.t.apply(json!({
            "apiVersion": "core.giantswarm.io/v1alpha1",
            "kind": DRAIN,
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {
                "guest": {"cluster": {"id": cluster, "api": {"endpoint": "old"}}, "node": {"name": name}},
                "versionBundle": {"version": "0.2.0"},
            },
        }))
    }

    fn report(&self, name: &str, kind: &str, status: &str) {
        let time = "2026-01-01T00:00:00Z";
        let condition =
            json!({"type": kind, "status": status, "lastHeartbeatTime": time, "lastTransitionTime": time});
        self.t.patch_status(DRAIN, name, json!({"conditions": [condition]}));
    }

    /// `GROUP/INSTANCE` for each request to release a hook.
    fn releases(&self) -> Vec<String> {
        let calls = self.aws.calls_of(COMPLETE);
        calls
            .iter()
            .map(|call| format!("{}/{}", call.get("AutoScalingGroupName"), call.get("InstanceId")))
            .collect()
    }

    #[track_caller]
    fn assert_drains(&self, names: &[&str]) {
        assert_eq!(self.t.names(DRAIN), names);
    }
}

/// Waits for a pass that began after now to end. It needs a poll or a failure that is retried.
#[track_caller]
fn another_pass(engine: &Engine) {
    let passes = || engine.rule("drainer")["passes"].as_u64().unwrap();
    let before = passes();
    eventually("another pass", || passes() >= before + 2);
}

#[track_caller]
fn assert_no_failure(engine: &Engine) {
    assert_eq!(engine.logs(r#""message":"failed""#), [] as [Value; 0]);
}
