//! What a rule keeps in the cluster for itself, as a pass sees it.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use base64::prelude::*;
use ring::{aead, hmac};
use serde_json::json;

use crate::object::rule_record::RuleRecord;
use crate::object::{ApiError, once_backup};
use crate::rule::basis::{Basis, digest};
use crate::rule::{Rule, Step};

#[derive(Clone)]
pub struct Books {
    /// The records of this process's rules are in this namespace.
    pub home: String,
    pub record: Result<RuleRecord, ApiError>,
    /// Only a rule that [needs one](Rule::needs_key) has a key.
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
    /// Tells whether the rule's parents may have records, from this version or an earlier one.
    pub fn has_parent_records(&self, rule: &Rule) -> bool {
        rule.needs_records() || self.record.as_ref().is_ok_and(|record| record.has_parent_records)
    }

    /// Returns a hash against which only the key's readers can test a guess. Without the key it is empty, and so
    /// proves nothing.
    pub fn seal(&self, hash: &str) -> String {
        let Ok(Some(key)) = &self.key else { return String::new() };
        digest(&hmac::sign(key, hash.as_bytes()).as_ref().into())
    }

    fn cipher(&self) -> Option<(&hmac::Key, aead::LessSafeKey)> {
        let key = self.key.as_ref().ok()?.as_ref()?;
        let derived =
            aead::UnboundKey::new(&aead::CHACHA20_POLY1305, hmac::sign(key, b"encryption").as_ref());
        Some((key, aead::LessSafeKey::new(derived.ok()?)))
    }

    /// The nonce follows from the text, so the same text gives the same result and causes no write.
    pub fn encrypt(&self, context: &str, text: String) -> Option<String> {
        let (key, cipher) = self.cipher()?;
        let nonce = *hmac::sign(key, json!([context, text]).to_string().as_bytes()).as_ref().first_chunk()?;
        let (mut bytes, aad) = (text.into_bytes(), aead::Aad::from(context));
        cipher.seal_in_place_append_tag(aead::Nonce::assume_unique_for_key(nonce), aad, &mut bytes).ok()?;
        Some(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    /// Returns `None` unless this very key has encrypted the text, for this very context.
    pub fn decrypt(&self, context: &str, text: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(text).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let (nonce, aad) = (aead::Nonce::assume_unique_for_key(*nonce), aead::Aad::from(context));
        Some(self.cipher()?.1.open_in_place(nonce, aad, rest).ok()?.to_vec())
    }

    /// Returns what a [version mark](crate::object::version_mark) calls this version. A value from `--set` is hashed
    /// under the rule's key, or while that is lacking, under one that lasts only as long as the process.
    pub fn version_of(&self, rule: &Rule) -> String {
        static OWN_KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let plain = digest(&json!([env!("CARGO_PKG_VERSION"), rule.version]));
        match &self.key {
            _ if rule.set_params.is_empty() => plain,
            Ok(Some(_)) => self.seal(&plain),
            _ => digest(&OWN_KEY.hash_one(plain).into()),
        }
    }

    /// Returns what a version mark calls this step, or nothing if that would need a key which is lacking.
    pub fn version_of_step(&self, rule: &Rule, step: &Step) -> String {
        let bases: Vec<String> = step.bases().into_iter().map(|basis| self.digest(basis)).collect();
        match bases.is_empty() || bases.iter().any(String::is_empty) {
            true => String::new(),
            false => digest(&json!([env!("CARGO_PKG_VERSION"), rule.name, rule.hash_annotation, bases])),
        }
    }

    /// Returns the digest of a basis as it may be stored and shown.
    pub fn digest(&self, basis: &Basis) -> String {
        if basis.covers_setting { self.seal(&basis.digest) } else { basis.digest.clone() }
    }
}
