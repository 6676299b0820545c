//! Finds out whether a parent that the rule does not see has left something behind.
//!
//! A finalizer normally keeps a parent in sight until it is cleaned up, but `kubectl replace` or a person can remove that.

use std::sync::Arc;

use serde_json::json;

use crate::driver::backend::live::Binding;
use crate::object::{ApiError, ErrorClass, Name, Object, ObjectKey, Query, parent_record};
use crate::plan::{Farewell, has_slipped_away};

/// Returns the parent to clean up after, which is a bare name if it has gone.
pub async fn find(binding: &Binding, name: &Name) -> Result<Option<(Arc<Object>, Farewell)>, ApiError> {
    let rule = &binding.rule;
    // Whoever can write an object can make it name any parent, and that must not address anything else.
    if !Name::is_address(name.as_str()) || !has_any(binding, name).await {
        return Ok(None);
    }
    let key = ObjectKey { kind: rule.parent.kind.clone(), name: name.clone() };
    let found = match binding.cluster.kind(&key.kind).await {
        Ok(info) if info.namespaced == name.namespace().is_empty() => return Ok(None),
        _ => binding.cluster.fetch(&Query::one(&key)).await,
    };
    match found.map(|mut found| found.pop()) {
        Ok(None) => Ok(Some((Arc::new(key.manifest(&json!({})).into()), Farewell::Gone))),
        Ok(Some(parent)) => {
            let is_due =
                has_slipped_away(rule, &rule.with_defaults(&parent)) && binding.cluster.is_in_shard(&parent);
            Ok(is_due.then_some((parent, Farewell::Unmatched)))
        }
        Err(error) if error.is_inconclusive() => Err(error),
        Err(_) => Ok(None),
    }
}

/// Asks the caches alone, so that a parent which has left nothing costs no request.
async fn has_any(binding: &Binding, name: &Name) -> bool {
    let (rule, records) = (&binding.rule, parent_record::kind());
    let has_records = binding.books().await.has_parent_records(rule);
    for kind in rule.tracked_kinds().into_iter().chain(has_records.then_some(&records)) {
        let is_left = |child: &Arc<Object>| {
            !child.is_deleting() && (!child.has_controller() || rule.parent.cleans_up_on_unmatch)
        };
        match binding.children_of(kind, name).await {
            Ok(children) if children.iter().any(is_left) => return true,
            // A shard no longer caches the children of a parent that it has lost.
            Err(error) if error.class == ErrorClass::Conflict => return true,
            _ => {}
        }
    }
    false
}
