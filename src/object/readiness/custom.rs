//! The readiness of custom kinds, by the conventions that their controllers follow.

use super::{Readiness, Status, Test, ensure};
use crate::object::fields::is_empty;

pub(super) fn judge(status: &Status) -> Test {
    if is_empty(status.fields) {
        return Err(Readiness::Silent);
    }
    // `Ready` may speak of what is running, while one of these says that the spec has not reached it.
    ["Synced", "Reconciled"].iter().try_for_each(|name| status.require_if_present(name))?;
    if status.condition("Ready").is_some() {
        return status.require("Ready");
    }
    status.forbid("Failed")?;
    status.forbid_false("Succeeded", &[])?;
    ["Available", "Succeeded", "Healthy"].iter().try_for_each(|name| status.require_if_present(name))?;
    ["NotReady", "Degraded"].iter().try_for_each(|name| status.await_end_of(name))?;
    let mut flags = ["ready", "readyToUse"].into_iter();
    flags.try_for_each(|flag| ensure(status.fields[flag] != false, &format!("status.{flag} is false")))?;
    // A list that is there and empty shows a controller that has yet to report.
    let has_only_an_empty_list =
        status.fields.as_object().is_some_and(|fields| fields.values().all(is_empty));
    if has_only_an_empty_list { Err(Readiness::Silent) } else { Ok(()) }
}
