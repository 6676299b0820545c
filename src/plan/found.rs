//! The objects that one read has found.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::Objects;
use crate::object::hash_of;

/// Passes that read the same answer share one of these, so that none has to copy it.
pub struct Found {
    objects: Objects,
    list: OnceLock<Value>,
    hash: OnceLock<u64>,
}

impl Found {
    pub fn of(objects: Objects) -> Arc<Self> {
        Arc::new(Self { objects, list: OnceLock::new(), hash: OnceLock::new() })
    }

    /// Returns the objects as the list that an expression sees.
    pub fn list(&self) -> &Value {
        self.list.get_or_init(|| self.objects.iter().map(|object| object.to_value()).collect())
    }

    pub fn hash_of_list(&self) -> u64 {
        *self.hash.get_or_init(|| hash_of(self.list()))
    }
}

impl Deref for Found {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}
