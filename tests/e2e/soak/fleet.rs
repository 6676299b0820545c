//! The soak's parents, what their users do to them, and what they must come to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;

use crate::standins::aws::{FakeAws, Instance};
use crate::standins::frps::{Config, Frps};
use crate::support::*;

const BUSES: usize = 300;
/// These come and go, besides.
const PASSING_BUSES: usize = 10;
/// Users delete children of the buses below this number only.
const MISTREATED_BUSES: usize = 100;
const CERTIFICATES: usize = 130;
const FRP_SERVERS: usize = 50;
const POOLS: usize = 20;

const KNATIVE: &str = "Certificate.networking.internal.knative.dev";
const ISSUED: &str = "Certificate.cert-manager.io";

const POOL_SPEC: &str = "{provider: {worker: {instanceType: m5.large, useAlikeInstanceTypes: false}},
    nodePool: {description: a, machine: {dockerVolumeSizeGB: 1, kubeletVolumeSizeGB: 1}, scaling: {min: 1, max: 3}}}";
const SURROUNDINGS: &str = "
{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: own}, spec: {selfSigned: {}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: config-certmanager}, data: {issuerRef: 'name: own'}}
---
{apiVersion: v1, kind: Secret, metadata: {name: role}, stringData: {aws.awsoperator.arn: 'arn:aws:iam::111122223333:role/a'}}
---
apiVersion: infrastructure.giantswarm.io/v1alpha3
kind: AWSCluster
metadata: {name: one}
spec:
  cluster: {description: one, dns: {domain: example.com}}
  provider: {region: us-west-2, credentialSecret: {name: role, namespace: $NS}}
";

pub struct Fleet<'t> {
    t: &'t Test,
    pub aws: FakeAws,
    frps: Frps,
    pub changes: usize,
    /// What the NATS rule's `connect_retries` is now.
    pub retries: usize,
    /// Nodes whose instance waits, and when the drain of each other was reported as done.
    draining: BTreeSet<String>,
    pub drained: HashMap<String, Timestamp>,
    /// Drained nodes whose instance AWS still lists.
    released: Vec<String>,
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

impl<'t> Fleet<'t> {
    pub fn new(t: &'t Test) -> Self {
        let (draining, drained, released) = Default::default();
        let fleet = Self {
            t,
            aws: FakeAws::start(),
            frps: Frps::start(Config::default()),
            changes: 0,
            retries: 10,
            draining,
            drained,
            released,
        };
        let mut settings = read_yaml("examples/nats/config.yaml").remove(0);
        settings["metadata"]["namespace"] = json!("$NS");
        t.apply(settings);
        t.apply(SURROUNDINGS);
        (0..BUSES).for_each(|at| fleet.edit_bus(at));
        (0..CERTIFICATES).for_each(|at| fleet.edit_certificate(at));
        (0..FRP_SERVERS).for_each(|at| fleet.edit_frp_server(at));
        for at in 0..POOLS {
            let labels = format!(
                "giantswarm.io/cluster: one, giantswarm.io/machine-deployment: p{at}, aws-operator.giantswarm.io/version: 15.1.0"
            );
            t.apply(format!(
                "{{apiVersion: infrastructure.giantswarm.io/v1alpha3, kind: AWSMachineDeployment, metadata: {{name: p{at}, labels: {{{labels}}}}}, spec: {POOL_SPEC}}}"
            ));
            fleet.add_instance(at, &format!("steady-{at}"), "InService");
        }
        fleet
    }

    fn edit_bus(&self, at: usize) {
        let spec = json!({"nats": {"native": {"auth": "token", "maxSubs": self.changes}}});
        let metadata = json!({"name": format!("b{at}")});
        self.t.apply(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "EventBus", "metadata": metadata, "spec": spec}));
    }

    fn edit_certificate(&self, at: usize) {
        let class = json!({"networking.knative.dev/certificate.class": "cert-manager.certificate.networking.knative.dev"});
        self.t.apply(json!({
            "apiVersion": "networking.internal.knative.dev/v1alpha1",
            "kind": "Certificate",
            "metadata": {"name": format!("c{at}"), "annotations": class},
            "spec": {"dnsNames": [format!("n{}.example.com", self.changes)], "secretName": format!("c{at}")},
        }));
    }

    fn edit_frp_server(&self, at: usize) {
        let user = format!("u{}", self.changes);
        let spec = json!({"serverAddr": "127.0.0.1", "serverPort": self.frps.port(), "user": user, "auth": {"token": "test"}});
        let metadata = json!({"name": format!("f{at}")});
        self.t.apply(json!({"apiVersion": "frp.gofrp.io/v1beta1", "kind": "FrpServer", "metadata": metadata, "spec": spec}));
    }

    fn add_instance(&self, pool: usize, node: &str, lifecycle: &str) {
        let instance = Instance::new(&format!("i-{node}"), &format!("g{pool}"), node)
            .tag("giantswarm.io/cluster", "one")
            .tag("giantswarm.io/stack", "tcnp")
            .tag("giantswarm.io/machine-deployment", &format!("p{pool}"));
        self.aws.add(Instance { lifecycle: lifecycle.into(), ..instance });
    }

    /// The same choices on every run.
    fn pick(&self, what: &str, count: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        (what, self.changes).hash(&mut hasher);
        hasher.finish() as usize % count
    }

    /// One change by a user, or by AWS or node-operator.
    pub fn churn(&mut self) {
        self.changes += 1;
        let t = self.t;
        match self.pick("change", 10) {
            0 | 1 => self.edit_bus(self.pick("bus", BUSES)),
            2 | 3 => self.delete_child(),
            4 => match BUSES + self.pick("bus", PASSING_BUSES) {
                at if t.exists("EventBus", &format!("b{at}")) => {
                    self.delete_if_there("EventBus", &format!("b{at}"))
                }
                at => self.edit_bus(at),
            },
            5 | 6 => self.edit_certificate(self.pick("certificate", CERTIFICATES)),
            7 => self.edit_frp_server(self.pick("server", FRP_SERVERS)),
            8 => {
                let node = format!("n{}", self.changes);
                self.add_instance(self.pick("pool", POOLS), &node, "Terminating:Wait");
                self.draining.insert(node);
            }
            _ => self.finish_drains(),
        }
    }

    fn delete_if_there(&self, kind: &str, name: &str) {
        self.t.request("DELETE", &self.t.path(kind, name), "application/json", "{}");
    }

    fn delete_child(&self) {
        let bus = format!("eventbus-b{}", self.pick("bus", MISTREATED_BUSES));
        let children = [
            ("Service", "stan-svc"),
            ("ConfigMap", "stan-configmap"),
            ("StatefulSet", "stan"),
            ("Secret", "server"),
            ("Secret", "client"),
        ];
        let (kind, ending) = children[self.pick("child", children.len())];
        // The token has to survive somewhere.
        if ["server", "client"].iter().all(|ending| self.t.exists("Secret", &format!("{bus}-{ending}"))) {
            self.delete_if_there(kind, &format!("{bus}-{ending}"));
        }
    }

    fn finish_drains(&mut self) {
        let asked: Vec<String> =
            self.t.names("DrainerConfig").into_iter().filter(|node| self.draining.remove(node)).collect();
        for node in asked {
            assert_eq!(
                self.aws.lifecycle(&format!("i-{node}")),
                "Terminating:Wait",
                "{node} was released early"
            );
            self.released.push(node.clone());
            self.drained.insert(node.clone(), Timestamp::now());
            self.t.patch_status("DrainerConfig", &node, "conditions: [{type: Drained, status: 'True', lastHeartbeatTime: &at 2030-01-01T00:00:00Z, lastTransitionTime: *at}]");
        }
    }

    pub fn wait_converged(&mut self) {
        let t = self.t;
        eventually("every drain to end", || {
            self.finish_drains();
            self.draining.is_empty() && t.names("DrainerConfig").is_empty()
        });
        self.released.drain(..).for_each(|node| self.aws.remove(&format!("i-{node}")));
        wait_until("every bus to have its own children", || self.bus_faults(), Vec::is_empty);
        let domains = |kind| -> Vec<_> {
            let domain = |object: &Value| object["spec"]["dnsNames"].as_array().unwrap().last().cloned();
            t.list(kind).iter().map(|object| (name_of(object), domain(object))).collect()
        };
        eventually("one child for each certificate", || domains(KNATIVE) == domains(ISSUED));
        eventually("every FRP server to be healthy", || {
            t.list("FrpServer").iter().all(|server| {
                let verdict = condition(server, "Initialized");
                verdict["status"] == "True"
                    && verdict["observedGeneration"] == server["metadata"]["generation"]
            })
        });
    }

    fn children(&self, kind: &str) -> Vec<Value> {
        self.t.list_in(&self.t.namespace, kind, "krule.dev/rule")
    }

    fn bus_faults(&self) -> Vec<String> {
        let buses = self.t.list("EventBus");
        let mut faults = Vec::new();
        for (kind, each) in [("Service", 1), ("ConfigMap", 1), ("Secret", 2), ("StatefulSet", 1)] {
            let children = self.children(kind);
            faults.extend(
                (children.len() != each * buses.len()).then(|| format!("{} of {kind}", children.len())),
            );
            for child in &children {
                let owner = &child["metadata"]["ownerReferences"][0]["uid"];
                let is_right = buses.iter().find(|bus| bus["metadata"]["uid"] == *owner).is_some_and(|bus| {
                    let lines = [
                        format!("connect_retries: {}\n", self.retries),
                        format!("max_subs: {}\n", bus["spec"]["nats"]["native"]["maxSubs"]),
                    ];
                    child["data"]["stan-config"]
                        .as_str()
                        .is_none_or(|text| lines.iter().all(|line| text.contains(line)))
                });
                faults.extend((!is_right).then(|| name_of(child)));
            }
        }
        faults
    }

    fn of_buses(&self, kind: &str, numbers: std::ops::Range<usize>) -> Vec<Value> {
        let mut children = self.children(kind);
        children.retain(|child| {
            numbers.contains(
                &child["metadata"]["labels"]["eventbus-name"].as_str().unwrap()[1..].parse().unwrap(),
            )
        });
        children
    }

    pub fn tokens(&self) -> BTreeMap<String, Value> {
        self.of_buses("Secret", 0..BUSES)
            .iter()
            .map(|secret| (name_of(secret), secret["data"].clone()))
            .collect()
    }

    /// Of the children that no user deletes.
    pub fn untouched_uids(&self) -> BTreeSet<String> {
        let of_buses = ["Service", "ConfigMap", "Secret", "StatefulSet"]
            .map(|kind| self.of_buses(kind, MISTREATED_BUSES..BUSES));
        of_buses
            .iter()
            .flatten()
            .chain(&self.children(ISSUED))
            .map(|child| child["metadata"]["uid"].to_string())
            .collect()
    }
}
