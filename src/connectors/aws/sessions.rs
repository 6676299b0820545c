//! Keeps temporary keys until shortly before they expire.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::credentials::Principal;
use super::keys::Keys;
use crate::connectors::CallError;

/// Covers a long call and a clock that runs a little behind AWS's.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_mins(5);

pub struct Session {
    pub keys: Keys,
    pub expires: Timestamp,
}

impl Session {
    fn is_fresh(&self) -> bool {
        Timestamp::now().duration_until(self.expires) > RENEW_BEFORE
    }
}

/// Locked during a fetch, so that many parents with one role ask for it once.
type Entry = Arc<tokio::sync::Mutex<Option<Session>>>;

#[derive(Default)]
pub struct Sessions(parking_lot::Mutex<HashMap<Principal, Entry>>);

impl Sessions {
    pub async fn get_or_fetch(
        &self,
        principal: Principal,
        fetch: impl Future<Output = Result<Session, CallError>>,
    ) -> Result<Keys, CallError> {
        let entry = self.entry(principal);
        let mut session = entry.lock().await;
        match session.as_ref().filter(|session| session.is_fresh()) {
            Some(fresh) => Ok(fresh.keys.clone()),
            None => Ok(session.insert(fetch.await?).keys.clone()),
        }
    }

    /// Drops the principal's session and those that it was obtained with.
    pub fn forget(&self, principal: &Principal) {
        self.0.lock().retain(|known, _| {
            known.source != principal.source || !principal.roles.starts_with(&known.roles)
        });
    }

    fn entry(&self, principal: Principal) -> Entry {
        let mut entries = self.0.lock();
        if !entries.contains_key(&principal) {
            // Role names can come from parents, so entries that are of no more use must not pile up.
            entries.retain(|_, entry| {
                Arc::strong_count(entry) > 1
                    || entry.try_lock().is_ok_and(|session| session.as_ref().is_some_and(Session::is_fresh))
            });
        }
        entries.entry(principal).or_default().clone()
    }
}
