//! What a rule keeps in the cluster for itself, as a pass sees it.

use ring::hmac;

use crate::object::rule_record::RuleRecord;
use crate::object::{ApiError, once_backup};
use crate::rule::basis::{Basis, digest};

#[derive(Clone)]
pub struct Books {
    /// The records of this process's rules are in this namespace.
    pub home: String,
    pub record: Result<RuleRecord, ApiError>,
    /// Only a rule whose stored digests cover a value from `--set` has a key.
    pub key: Result<Option<hmac::Key>, ApiError>,
}

impl Default for Books {
    fn default() -> Self {
        Self {
            home: once_backup::FALLBACK_NAMESPACE.into(),
            record: Ok(RuleRecord::default()),
            key: Ok(None),
        }
    }
}

impl Books {
    /// Returns a hash against which only the key's readers can test a guess. Without the key it is empty, and so
    /// proves nothing.
    pub fn seal(&self, hash: &str) -> String {
        let Ok(Some(key)) = &self.key else { return String::new() };
        digest(&hmac::sign(key, hash.as_bytes()).as_ref().into())
    }

    /// Returns the digest of a basis as it may be stored and shown.
    pub fn digest(&self, basis: &Basis) -> String {
        if basis.covers_setting { self.seal(&basis.digest) } else { basis.digest.clone() }
    }
}
