//! Carries out the writes of a patch.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Server, managers_of};
use crate::expr::merge;
use crate::object::field_path::{self, get};
use crate::object::topology::Topology;
use crate::object::{ApiError, Object, field_set, merge_patch};

impl Server {
    /// The manager gets each field that the merge patch changes.
    pub(super) fn write_fields(
        &mut self,
        live: &Arc<Object>,
        manager: &str,
        body: &Value,
    ) -> Result<Arc<Object>, ApiError> {
        let mut value = live.value().clone();
        merge_patch(&mut value, body);
        let patched = Object::from(value);
        let mut managers =
            managers_of(if body["metadata"]["managedFields"].is_null() { live } else { &patched });
        let (value, distilled) = (patched.into_value(), self.topology(&live.kind()));
        let set = managers.entry((manager.into(), "Update".into())).or_insert(json!({}));
        field_set::keep_unchanged(set, live.value(), &value);
        let fields = field_path::leaves(&field_set::of(&value, Topology::of(&live.kind(), &distilled)));
        for path in fields.iter().filter(|path| get(live.value(), path) != get(&value, path)) {
            merge(set, field_path::to_set(path));
        }
        self.commit(Some(live), value, managers, Some(manager))
    }
}
