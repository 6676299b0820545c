//! Serves the objects of a defined kind, which are stored in its current version, to rules that name a former one.

use std::sync::Arc;

use super::store::tags_for;
use super::{Server, invalid};
use crate::object::{ApiError, Kind, Object, ObjectKey, Query};
use crate::plan::{Operation, Write, Written};

impl Server {
    /// Returns the key under which an object is stored, in whichever version it is named.
    pub fn stored_key(&self, key: &ObjectKey) -> ObjectKey {
        let converter = self.kinds.converter(&key.kind).filter(|_| self.get(key).is_none());
        converter
            .map_or_else(|| key.clone(), |it| ObjectKey { kind: key.kind.at(it.current()), ..key.clone() })
    }

    pub(super) fn in_former_version(&self, query: &Query) -> Vec<Arc<Object>> {
        let kind = &query.kind;
        let Some(converter) = self.kinds.converter(kind).filter(|_| self.kinds.serves(kind)) else {
            return Vec::new();
        };
        let current = kind.at(converter.current());
        self.objects
            .candidates(&current, tags_for(query))
            .into_iter()
            .filter_map(|object| self.converted(object, kind, kind.version()).ok())
            .collect()
    }

    /// `former` names the former version, whichever way the object goes.
    fn converted(&self, object: &Object, former: &Kind, version: &str) -> Result<Arc<Object>, ApiError> {
        let converter =
            self.kinds.converter(former).ok_or_else(|| invalid(format!("{former} is no former version")))?;
        let converted = converter.convert(object.value().clone(), version).map_err(invalid)?;
        Ok(Arc::new(Object::from(converted).with_managed_entries(&object.managed_entries())))
    }

    /// Gives `None` unless the write is to an object that is stored in another version.
    pub(super) fn write_in_former_version(
        &mut self,
        write: &Write,
        manager: &str,
    ) -> Option<Result<Written, ApiError>> {
        let key = &write.key;
        let current = self.stored_key(key);
        let stored = self.get(&current)?.clone();
        if matches!(write.operation, Operation::Delete(_)) {
            return Some(self.delete(&current));
        }
        Some(self.converted(&stored, &key.kind, key.kind.version()).and_then(|former| {
            self.objects.insert(key.clone(), former);
            let written = self.write(write, manager);
            match self.objects.remove(key) {
                Some(after) => {
                    let after = self.converted(&after, &key.kind, current.kind.version())?;
                    self.objects.insert(current, after)
                }
                None => _ = self.objects.remove(&current),
            }
            written
        }))
    }
}
