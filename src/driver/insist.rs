//! Writes a status that holds the outcome of a call, although the parent has changed since the pass read it.
//!
//! The next pass would otherwise make the call again, or finalize the parent with no knowledge of it.

use serde_json::Value;

use super::Backend;
use crate::object::{ErrorClass, Query, merge_patch, merge_patch_between};
use crate::plan::{Operation, Read, Write, WriteKind};

/// A parent that keeps changing gets this many tries.
const ATTEMPTS: usize = 8;

/// `refused` has met a conflict. Only the fields that it would have changed are written. Another writer may share the
/// list of conditions, so those are left to the next pass.
pub async fn write_fields(backend: &impl Backend, refused: &Write) {
    let (Operation::Status(_, wanted), Some(planned)) = (&refused.operation, &refused.live) else { return };
    let before = Some(&planned.value()["status"]).filter(|status| status.is_object());
    let mut changes = merge_patch_between(before.unwrap_or(&Value::Object(Default::default())), wanted);
    changes.as_object_mut().map(|fields| fields.remove("conditions"));
    let read = Read { query: Query::one(&refused.key), fresh: true, watch: None };
    for _ in (0..ATTEMPTS).filter(|_| changes.as_object().is_some_and(|fields| !fields.is_empty())) {
        let Ok(found) = backend.read(&read).await else { continue };
        let Some(live) = found.first().filter(|live| live.uid() == planned.uid()) else { return };
        let mut status = live.value()["status"].clone();
        merge_patch(&mut status, &changes);
        let operation = Operation::Status(WriteKind::Status, status);
        let written =
            backend.write(&Write { key: refused.key.clone(), live: Some(live.clone()), operation }).await;
        if !written.is_err_and(|error| error.class == ErrorClass::Conflict || error.is_inconclusive()) {
            return;
        }
    }
}
