//! Engines that have only the permissions that `krule rbac` derives from their rules.

use serde_json::json;

use super::engine::Engine;
use super::launch::EngineBuilder;
use super::test::Test;

impl EngineBuilder<'_> {
    /// Runs with just the roles for its first rules, `--set` and `-n`. The test fails if it logs the lack of one.
    pub fn least_privilege(mut self) -> Self {
        self.is_least_privileged = true;
        self
    }

    #[track_caller]
    pub(super) fn with_derived_roles(self) -> Self {
        let mut arguments = vec!["rbac", "--rules", self.rules.to_str().unwrap(), "--state", "none"];
        arguments.extend(["--system-namespace", "$NS"]);
        arguments.extend(self.namespaces.iter().flat_map(|namespace| ["-n", namespace]));
        let settings = self.arguments.windows(2).filter(|pair| pair[0] == "--set");
        arguments.extend(settings.flatten().map(String::as_str));
        let printed = self.test.krule(&arguments);
        assert_eq!(printed.code, Some(0), "{}", printed.stderr);
        self.rbac(printed.stdout)
    }
}

impl Engine<'_> {
    /// Unlike the proxy's record, the log tells the authoriser's refusals from a fault's or an admission policy's.
    pub(super) fn assert_no_refusal_logged(&self) {
        let mut refusals = self.logs("system:serviceaccount:$NS:$NS-account-");
        refusals.retain(|line| line.to_string().contains(" cannot "));
        assert!(refusals.is_empty(), "`krule rbac` left out a permission: {refusals:#?}");
    }

    #[track_caller]
    pub fn assert_never_forbidden(&self) {
        let mut refused = self.proxy.requests();
        refused.retain(|request| request.status == Some(403));
        assert!(refused.is_empty(), "the engine lacks a permission: {refused:#?}");
    }
}

impl Test {
    /// Waits until the authoriser knows the roles and bindings applied so far. It hears of each kind in order.
    pub fn wait_for_roles(&self) {
        self.service_account(json!({"items": [{"kind": "Role"}, {"kind": "ClusterRole"}]}));
    }
}
