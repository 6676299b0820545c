//! Makes it safe to send an action again when nobody knows whether the first try took effect.

use std::collections::VecDeque;

use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};

use crate::connectors::CallError;
use crate::expr::sha256_hex;

const MAX_UNSETTLED: usize = 256;

/// A service, the parameter by which it knows a request again, and the actions that take it. A service refuses a
/// parameter that an action lacks, so any action that is not here is simply not sent twice.
const TOKENS: [(&str, &str, &str); 4] = [
    ("autoscaling", "ClientToken", "LaunchInstances"),
    (
        "cloudformation",
        "OperationId",
        "CreateStackInstances DeleteStackInstances DetectStackSetDrift ImportStacksToStackSet UpdateStackInstances \
         UpdateStackSet",
    ),
    ("cloudformation", "ClientRequestToken", "CreateStackSet"),
    (
        "ec2",
        "ClientToken",
        "AllocateIpamPoolCidr CopyImage CreateCapacityReservation CreateEgressOnlyInternetGateway CreateFleet \
         CreateFlowLogs CreateLaunchTemplate CreateLaunchTemplateVersion CreateManagedPrefixList CreateNatGateway \
         CreateNetworkAcl CreateNetworkInterface CreateRouteTable CreateVolume CreateVpcEndpoint ExportImage \
         ModifyLaunchTemplate PurchaseScheduledInstances RunInstances RunScheduledInstances",
    ),
];

pub fn token_parameter(service: &str, action: &str) -> Option<&'static str> {
    let takes = |(name, _, actions): &&(&str, &str, &str)| {
        *name == service && actions.split(' ').any(|each| each == action)
    };
    TOKENS.iter().find(takes).map(|(_, parameter, _)| *parameter)
}

pub fn is_read_only(action: &str) -> bool {
    ["Describe", "Download", "Get", "List", "Search", "Simulate", "Validate"]
        .iter()
        .any(|verb| action.starts_with(verb))
}

/// The tokens of calls that ended with no answer, each with a hash of its arguments. The next such call takes the
/// token up, so a pass that is tried again does not act twice either.
#[derive(Default)]
pub struct Unsettled(Mutex<VecDeque<(u64, String)>>);

/// Unless it is settled, it goes back when dropped, as it is when its call times out.
pub struct Token<'a> {
    unsettled: &'a Unsettled,
    call: u64,
    pub text: String,
    is_settled: bool,
}

impl Unsettled {
    pub fn token(&self, call: u64) -> Result<Token<'_>, CallError> {
        let mut known = self.0.lock();
        let text = match known.iter().position(|(hash, _)| *hash == call).and_then(|at| known.remove(at)) {
            Some((_, text)) => text,
            None => {
                let random = generate::<[u8; 32]>(&SystemRandom::new());
                let random =
                    random.map_err(|_| CallError::invalid("the system has no source of randomness"))?;
                sha256_hex(&random.expose()).chars().take(32).collect()
            }
        };
        Ok(Token { unsettled: self, call, text, is_settled: false })
    }
}

impl Token<'_> {
    pub fn settle(mut self) {
        self.is_settled = true;
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        if !self.is_settled {
            let mut known = self.unsettled.0.lock();
            known.truncate(MAX_UNSETTLED - 1);
            known.push_front((self.call, std::mem::take(&mut self.text)));
        }
    }
}
