//! ServiceAccounts with no more rights than a test gives them.

use serde_json::{Value, json};

use super::document::{Document, yaml_all};
use super::test::{Test, serial};
use super::wait::eventually;

const RBAC: &str = "rbac.authorization.k8s.io";

impl Test {
    /// Makes an account in the test's namespace, and returns a token for it.
    ///
    /// Each Role and ClusterRole among `objects` (a `List` will do) is applied under a name of the account's
    /// own and bound to it. Other objects are left out.
    pub fn service_account(&self, objects: impl Document) -> String {
        let name = format!("{}-account-{}", self.namespace, serial());
        self.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}));
        let objects = yaml_all(self.expand(objects)).into_iter();
        let objects = objects.flat_map(|object| object["items"].as_array().cloned().unwrap_or(vec![object]));
        for role in objects.filter(|object| object["kind"] == "Role" || object["kind"] == "ClusterRole") {
            self.grant(&name, &role);
        }
        self.token(&name)
    }

    /// A token for an existing ServiceAccount.
    pub fn token(&self, account: &str) -> String {
        let path = format!("{}/token", self.path("ServiceAccount", account));
        let reply = self.request("POST", &path, "application/json", "spec: {}").ok();
        reply["status"]["token"].as_str().unwrap().into()
    }

    /// Writes a kubeconfig that reaches the API server directly with this token.
    pub fn kubeconfig_for(&self, token: &str) -> std::path::PathBuf {
        let mut kubeconfig = super::read_yaml(self.kubeconfig()).remove(0);
        kubeconfig["users"][0]["user"]["token"] = json!(token);
        self.write(&format!("kubeconfig-{}", serial()), kubeconfig)
    }

    fn grant(&self, account: &str, role: &Value) {
        let kind = role["kind"].as_str().unwrap();
        let mut metadata = json!({"name": format!("{account}-{}", serial())});
        if kind == "Role" {
            metadata["namespace"] = json!(role["metadata"]["namespace"].as_str().unwrap_or(&self.namespace));
        }
        // The authoriser learns of roles by a watch. A right that only this role has shows when it did.
        let mut rules = role["rules"].as_array().cloned().unwrap_or_default();
        rules.push(json!({"apiGroups": ["$GROUP"], "resources": [metadata["name"]], "verbs": ["get"]}));
        self.apply(
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules}),
        );
        self.apply(json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "namespace": "$NS", "name": account}],
        }));
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:$NS:{account}"),
            "resourceAttributes": {
                "verb": "get", "group": "$GROUP", "resource": metadata["name"], "namespace": metadata["namespace"],
            },
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        eventually("a role to take effect", || {
            self.request("POST", path, "application/json", &review).ok()["status"]["allowed"] == true
        });
    }
}
