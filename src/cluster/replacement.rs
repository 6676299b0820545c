//! Finds out whether a new object would be accepted once an old one is gone, while the old one is still there.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Api, Url};
use crate::expr::parse_quantity;
use crate::object::{ApiError, Object, items, quirks};

/// One refusal of an update can mean "immutable" or "invalid". Only a valid manifest gets as far as "already exists".
pub async fn try_in_place_of(
    api: &Api,
    collection: Url,
    manifest: &Value,
    live: &Object,
) -> Result<(), ApiError> {
    let held = quirks::allocations(live.value());
    let own = quirks::allocations(manifest)
        .into_iter()
        .filter(|(_, wanted)| held.iter().any(|(_, has)| has == wanted));
    let manifest =
        quirks::without_allocations(manifest.clone(), &own.map(|(field, _)| field).collect::<Vec<_>>());
    match api.post(&collection.with("dryRun", "All"), &manifest).await {
        Err(error) if error.reason == "AlreadyExists" || is_own_quota(&error.message, &manifest, live) => {
            Ok(())
        }
        Err(error) => Err(error),
        Ok(_) => Err(ApiError::unavailable("it has been deleted meanwhile")),
    }
}

/// Returns the fields of a new Service that ask for what is taken, if nothing else is wrong with it.
pub async fn taken_allocations(
    api: &Api,
    collection: Url,
    manifest: &Value,
    refusal: &ApiError,
) -> Option<Vec<String>> {
    let (url, wanted) = (collection.with("dryRun", "All"), quirks::allocations(manifest));
    let (mut taken, mut named) = (Vec::new(), refusal.fields.clone());
    // The server names only the first that it meets.
    while !named.is_empty()
        && named.iter().all(|field| !taken.contains(field) && wanted.iter().any(|(asks, _)| asks == field))
    {
        taken.append(&mut named);
        match api.post(&url, &quirks::without_allocations(manifest.clone(), &taken)).await {
            Ok(_) => return Some(taken),
            Err(error) => named = error.fields,
        }
    }
    None
}

/// Quota is the last thing that the server checks. A refusal there is harmless if the old object holds all that is short.
fn is_own_quota(message: &str, manifest: &Value, live: &Object) -> bool {
    static REFUSAL: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"exceeded quota: \S+ requested: \S+ used: (\S+), limited: (\S+)$").ok());
    let Some(found) = REFUSAL.as_ref().and_then(|refusal| refusal.captures(message)) else { return false };
    let (new, old) = (&manifest["spec"], &live.value()["spec"]);
    let is_freed = |resource: &str| match resource {
        "services.loadbalancers" => old["type"] == "LoadBalancer",
        "services.nodeports" => {
            new["type"] == old["type"] && items(&new["ports"]).len() <= items(&old["ports"]).len()
        }
        "requests.storage" => crate::object::fields::contains(&old["resources"], &new["resources"]),
        "configmaps" | "persistentvolumeclaims" | "replicationcontrollers" | "secrets" | "services" => true,
        other => other.starts_with("count/"),
    };
    let [used, limited] = [1, 2].map(|at| found[at].split(',').filter_map(|amount| amount.split_once('=')));
    used.zip(limited).all(|((resource, used), (_, limit))| {
        is_freed(resource)
            && parse_quantity(used).zip(parse_quantity(limit)).is_some_and(|(used, limit)| used <= limit)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_full_quota_is_harmless_only_if_the_old_object_frees_enough() {
        let claim = |size| json!({"spec": {"resources": {"requests": {"storage": size}}}});
        for (used, limited, size, expected) in [
            ("count/jobs.batch=1", "count/jobs.batch=1", "1Gi", true),
            ("count/jobs.batch=2", "count/jobs.batch=1", "1Gi", false),
            (
                "persistentvolumeclaims=1,requests.storage=1Gi",
                "persistentvolumeclaims=1,requests.storage=1Gi",
                "1Gi",
                true,
            ),
            (
                "persistentvolumeclaims=1,requests.storage=1Gi",
                "persistentvolumeclaims=1,requests.storage=1Gi",
                "2Gi",
                false,
            ),
            ("services.loadbalancers=1", "services.loadbalancers=1", "1Gi", false),
        ] {
            let message =
                format!("forbidden: exceeded quota: q, requested: a=1, used: {used}, limited: {limited}");
            assert_eq!(
                is_own_quota(&message, &claim(size), &claim("1Gi").into()),
                expected,
                "{message} {size}"
            );
        }
    }
}
