//! Keeps temporary keys until shortly before they expire.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;

use super::credentials::Principal;
use super::keys::Keys;
use crate::connectors::CallError;

/// This margin covers a long call, and a clock that runs a little behind AWS's.
const RENEW_BEFORE: Duration = Duration::from_mins(5);

/// Keys that never expire are given this long, so that they too leave the cache once they are replaced.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(15);

pub struct Session {
    keys: Keys,
    expires: SystemTime,
}

impl From<Credentials> for Session {
    fn from(given: Credentials) -> Self {
        Self {
            keys: Keys::new(given.access_key_id(), given.secret_access_key(), given.session_token()),
            expires: given.expiry().unwrap_or_else(|| SystemTime::now() + DEFAULT_LIFETIME),
        }
    }
}

impl Session {
    fn is_fresh(&self) -> bool {
        self.expires > SystemTime::now() + RENEW_BEFORE
    }
}

/// An entry is locked during a fetch, so that many parents with one role ask for it once.
type Entry = Arc<tokio::sync::Mutex<Option<Session>>>;

#[derive(Default)]
pub struct Sessions(parking_lot::Mutex<HashMap<Principal, Entry>>);

impl Sessions {
    pub async fn get_or_fetch<F: Future<Output = Result<Session, CallError>>>(
        &self,
        principal: Principal,
        fetch: impl FnOnce() -> F,
    ) -> Result<Keys, CallError> {
        let entry = self.entry(principal);
        let mut session = entry.lock().await;
        match session.as_ref().filter(|session| session.is_fresh()) {
            Some(fresh) => Ok(fresh.keys.clone()),
            None => Ok(session.insert(fetch().await?).keys.clone()),
        }
    }

    /// Drops the principal's session and the one that it was obtained with.
    pub fn forget(&self, principal: &Principal) {
        self.0.lock().retain(|known, _| {
            known.source != principal.source || known.role.is_some() && known.role != principal.role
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
