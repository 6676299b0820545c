//! Finds out when a rule's deletes were last edited, and [records](crate::object::edition) a version that is new.

use std::sync::Arc;

use jiff::Timestamp;

use super::Backend;
use crate::object::edition::{self, Editions};
use crate::object::{ApiError, Object, Query};
use crate::plan::{Operation, Purpose, Read, Write};
use crate::rule::Rule;
use crate::rule::basis::digest;

/// Returns `None` for the first version that has run. A backend that counts nothing records nothing either.
pub async fn edited_at(
    rule: &Rule,
    backend: &impl Backend,
    now: Timestamp,
) -> Result<Option<Timestamp>, ApiError> {
    let Some(deletion_budget) = backend.deletion_budget() else {
        return Ok(look_up(rule, backend, now).await?.0);
    };
    let mut known = deletion_budget.edited_at.lock().await;
    if let Some(time) = *known {
        return Ok(time);
    }
    let (time, write) = look_up(rule, backend, now).await?;
    if let Some(write) = write {
        backend.write(&write).await?;
    }
    Ok(*known.insert(time))
}

pub async fn record(name: &str, backend: &impl Backend) -> Result<Option<Arc<Object>>, ApiError> {
    let query = Query::one(&edition::key(name, backend.home()));
    Ok(backend.read(&Read { query, fresh: true, watch: None }).await?.first().cloned())
}

/// Also returns the write that would record the answer, if that is not stored yet.
async fn look_up(
    rule: &Rule,
    backend: &impl Backend,
    now: Timestamp,
) -> Result<(Option<Timestamp>, Option<Write>), ApiError> {
    let mut digests: Vec<&str> = rule.deletes().map(|delete| delete.basis.digest.as_str()).collect();
    digests.sort_unstable();
    let (digest, key) = (digest(&digests.into()), edition::key(&rule.name, backend.home()));
    let live = record(&rule.name, backend).await?;
    let mut earlier = live.clone();
    for former in rule.former_names.iter().filter(|_| live.is_none()) {
        earlier = earlier.or(record(former, backend).await?);
    }
    let mut editions = earlier.as_deref().map(Editions::of).unwrap_or_default();
    let time = match editions.find(&digest) {
        Some(time) if live.is_some() => return Ok((time, None)),
        Some(time) => time,
        None => {
            let time = earlier.map(|_| now);
            editions.add(&digest, time);
            time
        }
    };
    let operation = match live {
        Some(_) => Operation::Patch(Purpose::Mark, editions.patch()),
        None => Operation::Create(editions.manifest(&key)),
    };
    Ok((time, Some(Write { key, live, operation })))
}
