//! Sends the patches of one target in turn.
//!
//! Every write names the version that it was planned against, so of many passes that patch one object at once, all but one
//! would be refused. Instead, each waits for the reply to the one before, and names that version if its own fields are as
//! it found them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::object::{ApiError, ErrorClass, Footprint, Object, ObjectKey, revision};

/// This has the reply to the last patch, for as long as some pass holds it.
pub type Turn = tokio::sync::Mutex<Option<Arc<Object>>>;

#[derive(Default)]
pub struct Turns(Mutex<HashMap<ObjectKey, Weak<Turn>>>);

impl Turns {
    pub fn of(&self, key: &ObjectKey) -> Arc<Turn> {
        let mut turns = self.0.lock();
        turns.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Sweeping only when the table is full keeps the cost of each call constant.
            if turns.len() == turns.capacity() {
                turns.retain(|_, turn| turn.strong_count() > 0);
            }
            let turn = Arc::default();
            turns.insert(key.clone(), Arc::downgrade(&turn));
            turn
        })
    }
}

/// Returns the version for a write that was planned against `planned`, and rests on these fields.
pub fn rebase(
    planned: &Arc<Object>,
    last: Option<&Arc<Object>>,
    rests_on: &Footprint,
) -> Result<Arc<Object>, ApiError> {
    match last.filter(|last| revision(last.resource_version()) > revision(planned.resource_version())) {
        Some(last) if rests_on.differs(planned, last) => {
            Err(ApiError::new(ErrorClass::Conflict, format!("another patch has changed {}", planned.key())))
        }
        last => Ok(last.unwrap_or(planned).clone()),
    }
}
