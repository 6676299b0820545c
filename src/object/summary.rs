//! All that a pass asks of a child that it leaves alone. A cache remembers this, and so spares the pass a parse.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde_json::Value;

use super::readiness::{Readiness, readiness};
use super::tracking::{OWNER_ANNOTATION, Owner};
use super::{Body, ObjectKey, hash_of, items};

/// There is one for each cached object, so UIDs are kept as hashes.
#[derive(Clone)]
pub struct Summary {
    pub version: u64,
    pub controller: Option<NonZeroU64>,
    /// The maker is written `rule/step`.
    pub maker: Option<Arc<String>>,
    pub is_deleting: bool,
    pub is_ready: bool,
    pub is_too_deep: bool,
}

impl Summary {
    pub fn of(key: &ObjectKey, Body { value, is_cut, .. }: &Body) -> Self {
        let metadata = &value["metadata"];
        let text = |field: &str| metadata[field].as_str().unwrap_or_default();
        let owner = metadata["annotations"][OWNER_ANNOTATION].as_str().and_then(Owner::parse);
        Self {
            version: hash_of((text("uid"), text("resourceVersion"))),
            controller: controller_uid(value).map(uid_hash),
            maker: owner.map(|owner| [owner.rule, owner.step].join("/").into()),
            is_deleting: !text("deletionTimestamp").is_empty(),
            is_ready: readiness(key, value) == Readiness::Ready,
            is_too_deep: *is_cut,
        }
    }
}

pub fn uid_hash(uid: &str) -> NonZeroU64 {
    NonZeroU64::new(hash_of(uid)).unwrap_or(NonZeroU64::MAX)
}

pub fn controller_uid(value: &Value) -> Option<&str> {
    let owners = items(&value["metadata"]["ownerReferences"]);
    owners.iter().find(|owner| owner["controller"] == true)?["uid"].as_str()
}
