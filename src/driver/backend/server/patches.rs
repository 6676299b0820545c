//! Carries out the writes of a patch.

use std::sync::Arc;

use serde_json::Value;

use super::{Server, managers_of};
use crate::object::{ApiError, Object, field_set, merge_patch};
use crate::plan::Stage;

impl Server {
    pub(super) fn write_fields(
        &mut self,
        live: &Arc<Object>,
        stage: Stage,
        manager: &str,
        body: &Value,
    ) -> Result<Arc<Object>, ApiError> {
        let mut value = live.value().clone();
        match stage {
            Stage::Rehearse => self.clone().write_fields(live, Stage::Apply, manager, body),
            Stage::Apply => {
                let mut managers = managers_of(live);
 let t = crate::object::topology::Topology::of(&live.kind(), &Value::Null);
                managers.insert(manager.into(), field_set::of(body, t));
                field_set::merge(&mut value, body, t);
                self.commit(Some(live), value, managers, Some(manager))
            }
            Stage::Restore | Stage::Disown => {
                merge_patch(&mut value, body);
                let amended = Object::from(value);
                let managers = managers_of(if stage == Stage::Disown { &amended } else { live });
                self.commit(Some(live), amended.into_value(), managers, None)
            }
        }
    }
}
