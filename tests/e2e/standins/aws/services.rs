//! What each action does and answers.

use jiff::{SignedDuration, Timestamp};

use super::wire::{Request, leaf, list, service_of, wrap};
use super::{Call, Fault, Key, State, WEB_IDENTITY_TOKEN};

impl State {
    pub fn admit(&mut self, request: &Request, call: &Call) -> Result<(), Fault> {
        let (service, version) = service_of(&call.action);
        if call.action != "AssumeRoleWithWebIdentity" {
            let token = request.headers.get("x-amz-security-token");
            let key = self.keys.get(&call.key_id).filter(|key| key.token.as_ref() == token);
            let key = key.ok_or_else(|| Fault::new(403, "InvalidClientTokenId", "Unknown key or token"))?;
            if !request.is_signed(&key.secret, service) {
                return Err(Fault::new(403, "SignatureDoesNotMatch", "Wrong signature, region or service"));
            }
        }
        if call.get("Version") != version {
            return Err(Fault::new(400, "NoSuchVersion", "Wrong API version"));
        }
        match self.faults.iter_mut().find(|(action, fault)| *action == call.action && fault.hits(call)) {
            Some((_, fault)) => {
                fault.times -= 1;
                Err(fault.clone())
            }
            None => Ok(()),
        }
    }

    pub fn perform(&mut self, call: &Call) -> Result<String, Fault> {
        match call.action.as_str() {
            "AssumeRoleWithWebIdentity" if call.get("WebIdentityToken") != WEB_IDENTITY_TOKEN => {
                Err(Fault::new(400, "InvalidIdentityToken", "Unknown token"))
            }
            "AssumeRole" | "AssumeRoleWithWebIdentity" => self.assume_role(call),
            "DescribeInstances" => self.describe_instances(call),
            "DescribeAutoScalingGroups" => Ok(self.describe_groups(call)),
            "CompleteLifecycleAction" => self.complete_lifecycle_action(call),
            _ => Err(Fault::new(400, "InvalidAction", "Unknown action")),
        }
    }

    fn assume_role(&mut self, call: &Call) -> Result<String, Fault> {
        if !call.get("RoleArn").starts_with("arn:") || call.get("RoleSessionName").is_empty() {
            return Err(Fault::new(400, "ValidationError", "Invalid role ARN or session name"));
        }
        let number = self.keys.len();
        let (id, secret) = (format!("ASIASESSION{number}"), format!("dummy-session-secret-{number}"));
        let token = format!("dummy-session-token-{number}");
        let seconds = self.session_seconds.unwrap_or(call.get("DurationSeconds").parse().unwrap_or(3600));
        let expires = (Timestamp::now() + SignedDuration::from_secs(seconds)).to_string();
        let fields = [("AccessKeyId", &id), ("SecretAccessKey", &secret), ("SessionToken", &token)];
        let fields = fields.map(|(name, text)| leaf(name, text)).concat() + &leaf("Expiration", &expires);
        self.keys.insert(id, Key { secret, token: Some(token), role: Some(call.get("RoleArn").into()) });
        Ok(wrap("Credentials", &fields))
    }

    fn describe_instances(&self, call: &Call) -> Result<String, Fault> {
        let ids = call.list("InstanceId");
        let known = || self.instances.values().filter(|instance| instance.state.is_some());
        if let Some(id) = ids.iter().find(|id| known().all(|instance| instance.id != **id)) {
            let message = format!("The instance ID '{id}' does not exist");
            return Err(Fault::new(400, "InvalidInstanceID.NotFound", &message));
        }
        let mut found: Vec<_> =
            known().filter(|instance| ids.is_empty() || ids.contains(&instance.id)).collect();
        for (name, values) in call.filters() {
            let is_listed = |value: Option<&String>| value.is_some_and(|value| values.contains(value));
            match (name.as_str(), name.strip_prefix("tag:")) {
                (_, Some(key)) => found.retain(|instance| is_listed(instance.tags.get(key))),
                ("instance-state-name", _) => found.retain(|instance| is_listed(instance.state.as_ref())),
                ("instance-id", _) => found.retain(|instance| is_listed(Some(&instance.id))),
                _ => return Err(Fault::new(400, "InvalidParameterValue", "Unknown filter")),
            }
        }
        let reservations = found.into_iter().map(|instance| {
            let tags = instance.tags.iter().map(|(key, value)| leaf("key", key) + &leaf("value", value));
            let fields = [
                leaf("instanceId", &instance.id),
                instance.dns.as_ref().map(|dns| leaf("privateDnsName", dns)).unwrap_or_default(),
                wrap("instanceState", &leaf("name", instance.state.as_deref().unwrap_or_default())),
                list("tagSet", "item", tags),
            ];
            list("instancesSet", "item", [fields.concat()])
        });
        let (page, token) = self.page(call, reservations.collect(), "nextToken");
        Ok(list("reservationSet", "item", page) + &token)
    }

    fn describe_groups(&self, call: &Call) -> String {
        // As in AWS, no names means every group of the account.
        let names = call.list("AutoScalingGroupNames.member");
        let groups = self.groups.iter().filter(|name| names.is_empty() || names.contains(name)).map(|name| {
            let members = self.instances.values().filter(|instance| instance.group == *name);
            let members = members.map(|instance| {
                leaf("InstanceId", &instance.id) + &leaf("LifecycleState", &instance.lifecycle)
            });
            leaf("AutoScalingGroupName", name) + &list("Instances", "member", members)
        });
        let (page, token) = self.page(call, groups.collect(), "NextToken");
        list("AutoScalingGroups", "member", page) + &token
    }

    fn complete_lifecycle_action(&mut self, call: &Call) -> Result<String, Fault> {
        if call.get("LifecycleHookName").is_empty()
            || !matches!(call.get("LifecycleActionResult"), "CONTINUE" | "ABANDON")
        {
            return Err(Fault::new(400, "ValidationError", "A hook name and a result are required"));
        }
        let id = call.get("InstanceId");
        let waiting = self.instances.get_mut(id).filter(|instance| {
            instance.group == call.get("AutoScalingGroupName") && instance.lifecycle == "Terminating:Wait"
        });
        let message = format!("No active Lifecycle Action found with instance ID {id}");
        waiting.ok_or_else(|| Fault::new(400, "ValidationError", &message))?.lifecycle =
            "Terminating:Proceed".into();
        Ok(String::new())
    }

    /// The requested page, and the element that leads to the next.
    fn page(&self, call: &Call, all: Vec<String>, token_name: &str) -> (Vec<String>, String) {
        let start = call.get("NextToken").strip_prefix("from/").map_or(0, |start| start.parse().unwrap());
        let end = start + self.page_size.unwrap_or(all.len());
        let token = if end < all.len() { leaf(token_name, &format!("from/{end}")) } else { String::new() };
        (all.into_iter().take(end).skip(start).collect(), token)
    }
}
