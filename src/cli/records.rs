//! Finds the records of rules, for the commands that show or give approvals.

use std::sync::Arc;

use serde_json::json;

use crate::cluster::{self, Cluster};
use crate::object::rule_record::{self, RuleRecord};
use crate::object::{ApiError, ErrorClass, Object, Query, Selector, Target};

pub async fn get(
    cluster: &Cluster,
    rule: &str,
    namespace: &str,
) -> Result<Option<(Arc<Object>, RuleRecord)>, ApiError> {
    let found = cluster.fetch(&Query::one(&rule_record::key(rule, namespace))).await?.pop();
    Ok(found.and_then(|object| Some((object.clone(), RuleRecord::of(&object)?))))
}

/// Returns the rule's records in these namespaces, or with none, in all. Each process that has other `-n` has its own.
pub async fn find(
    cluster: &Cluster,
    rule: &str,
    namespaces: &[String],
) -> Result<Vec<(Arc<Object>, RuleRecord)>, ApiError> {
    let mut namespaces = namespaces.to_vec();
    if namespaces.is_empty() {
        let selector = Selector::from_value(&json!({rule_record::MARK: rule})).map_err(ApiError::internal)?;
        let query =
            Query { kind: rule_record::kind(), namespace: String::new(), target: Target::Selector(selector) };
        namespaces = match cluster.fetch(&query).await {
            Err(error) if error.class == ErrorClass::Forbidden => vec![cluster::home(&[]).into()],
            listed => listed?.iter().map(|object| object.name().namespace().into()).collect(),
        };
        namespaces.dedup();
    }
    let mut found = Vec::new();
    for namespace in namespaces {
        found.extend(get(cluster, rule, &namespace).await?);
    }
    Ok(found)
}

/// Returns the namespace of the record that speaks for the parents in these namespaces. The engine may see more than
/// they, or all.
pub async fn home(cluster: &Cluster, rule: &str, namespaces: &[String]) -> String {
    let (own, usual) = (cluster::home(namespaces), cluster::home(&[]));
    let homes: Vec<_> =
        find(cluster, rule, &[]).await.unwrap_or_default().iter().map(|(object, _)| object.name()).collect();
    let has = |namespace: &str| homes.iter().any(|name| name.namespace() == namespace);
    match homes.as_slice() {
        _ if has(own) || get(cluster, rule, own).await.is_ok_and(|found| found.is_some()) => own,
        _ if has(usual) => usual,
        [only] => only.namespace(),
        _ => own,
    }
    .into()
}
