//! The readiness of Gateway API's kinds, none of which has a `Ready` condition.

use serde_json::Value;

use super::{Status, Test, ensure};
use crate::object::items;

pub(super) const GROUPS: [&str; 2] = ["gateway.networking.k8s.io", "gateway.networking.x-k8s.io"];

/// A `False` with one of these reasons is work in progress.
const PASSING: [&str; 5] = ["Pending", "Waiting", "NotReconciled", "AddressNotAssigned", "NoResources"];

pub(super) fn judge(kind: &str, status: &Status) -> Test {
    let parts = |key: &str| items(&status.fields[key]).iter().map(|part| Status::of(status.object, part));
    let everything = || parts("listeners").chain(parts("parents")).chain(parts("ancestors"));
    [Status::of(status.object, status.fields)]
        .into_iter()
        .chain(everything())
        .try_for_each(|part| refusal(&part))?;
    everything().try_for_each(|part| part.require("Accepted"))?;
    status.require_if_present("Ready")?;
    match kind {
        "GatewayClass" => status.require("Accepted"),
        _ if kind == "Gateway" || kind.ends_with("ListenerSet") => {
            status.require("Accepted")?;
            status.require("Programmed")?;
            parts("listeners").try_for_each(|listener| listener.require_if_present("Programmed"))
        }
        _ if kind.ends_with("Route") => {
            let has_answered = |wanted: &Value| {
                let is_same = |part: Status| is_same_parent(status.object, wanted, &part.fields["parentRef"]);
                parts("parents").any(is_same)
            };
            let wanted = items(&status.object["spec"]["parentRefs"]);
            ensure(wanted.iter().all(has_answered), "not all of its `parentRefs` have accepted it yet")
        }
        _ if kind.ends_with("Policy") => {
            ensure(parts("ancestors").next().is_some(), "nothing has accepted it yet")
        }
        _ => Ok(()),
    }
}

fn refusal(part: &Status) -> Test {
    ["Accepted", "ResolvedRefs", "Programmed"]
        .iter()
        .try_for_each(|name| part.forbid_false(name, &PASSING))?;
    ["Conflicted", "PartiallyInvalid"].iter().try_for_each(|name| part.forbid(name))
}

/// A controller may spell out the route's own namespace.
fn is_same_parent(route: &Value, one: &Value, other: &Value) -> bool {
    let [ours, theirs] =
        [one, other].map(|side| side.get("namespace").unwrap_or(&route["metadata"]["namespace"]));
    ours == theirs && ["name", "sectionName"].iter().all(|key| one[key] == other[key])
}
