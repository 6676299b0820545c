//! Carries out the writes of a patch.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{Server, managers_of};
use crate::object::{ApiError, Object, field_set, merge_patch};
use crate::plan::{Stage, Write, Written};

/// Returns what a server would make of a write, without asking one.
pub fn pretend(write: &Write) -> Result<Written, ApiError> {
    let mut server = Server::new(Timestamp::UNIX_EPOCH);
    server.objects.extend(write.live.clone().map(|live| (write.key.clone(), live)));
    let Written::Stored(stored) = server.write(write, "")? else { return Ok(Written::Gone) };
    // A later dry run must still name the version that the real server has.
    let version = write.live.as_ref().map(|live| live.resource_version());
    Ok(Written::Stored(Arc::new(
        stored.edited(|value| value["metadata"]["resourceVersion"] = version.into()),
    )))
}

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
                managers.insert(manager.into(), field_set::of(body));
                field_set::merge(&mut value, body, "");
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
