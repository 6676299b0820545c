//! Restates `managedFields` in the current version. The API server keeps each entry in the version that its writer used.

use serde_json::{Map, Value, json};

use super::paths::EACH;
use super::{Converter, body_of, version_of};
use crate::expr::merge;
use crate::object::topology::{self, Topology};
use crate::object::{Object, field_set};

impl Converter {
    /// Returns an object of the current version with its managers in that version too, unless it is so already.
    pub fn with_current_managers(&self, object: &Object) -> Option<Object> {
        Some(
            object
                .with_managed_entries(&self.managed_fields(object.value(), object.managed_entries()).ok()??),
        )
    }

    /// Returns an object as the API server will give it in the current version.
    pub fn current_object(&self, object: &Object) -> Result<Object, String> {
        let converted = self.convert(object.to_value(), &self.current)?;
        Ok(Object::from(converted).with_managed_entries(&object.managed_entries()))
    }

    /// Returns the entries of an object of the current version, unless all of them are in that version already.
    pub fn managed_fields(&self, object: &Value, entries: Vec<Value>) -> Result<Option<Vec<Value>>, String> {
        if entries.iter().all(|entry| version_of(entry) == self.current) {
            return Ok(None);
        }
        let mut restated: Vec<Value> = Vec::new();
        for mut entry in entries {
            let version = version_of(&entry).to_owned();
            if self.versions.get(&version).is_some_and(|(_, conversion)| !conversion.to_current.is_empty()) {
                entry["fieldsV1"] = self.field_set(object, &version, &entry["fieldsV1"])?;
            }
            entry["apiVersion"] = object["apiVersion"].clone();
            // One writer may have an entry for each version, and can have only one for this one.
            let is_same = |other: &&mut Value| {
                ["manager", "operation", "subresource"].iter().all(|key| other[key] == entry[key])
            };
            match restated.iter_mut().find(is_same) {
                Some(other) => merge(other, entry),
                None => restated.push(entry),
            }
        }
        Ok(Some(restated))
    }

    /// Returns how another version spells a path of `managedFields`. It follows renamed fields, and no templates.
    pub fn member_path(&self, path: &[String], from: &str, to: &str) -> Vec<String> {
        let follow = |steps: &[String]| {
            let current = self.follow(from, steps);
            self.versions
                .get(to)
                .map_or_else(|| current.clone(), |(_, it)| it.from_current.renamed.follow(&current))
        };
        let steps: Vec<String> =
            path.iter().map(|member| member.strip_prefix("f:").unwrap_or(EACH).into()).collect();
        // A field stays in the same lists, so their items come in the same order.
        let mut items =
            path.iter().enumerate().filter(|(_, member)| !member.starts_with("f:")).map(|(at, member)| {
                let keys =
                    member.strip_prefix("k:").and_then(|keys| serde_json::from_str::<Map<_, _>>(keys).ok());
                let renamed = |(key, value): (String, Value)| {
                    (
                        follow(&[&steps[..=at], std::slice::from_ref(&key)].concat()).pop().unwrap_or(key),
                        value,
                    )
                };
                keys.map_or_else(
                    || member.clone(),
                    |keys| format!("k:{}", Value::from_iter(keys.into_iter().map(renamed))),
                )
            });
        follow(&steps)
            .into_iter()
            .filter_map(|step| if step == EACH { items.next() } else { Some(format!("f:{step}")) })
            .collect()
    }

    /// Whoever owns some fields of a former version owns what those alone convert to.
    fn field_set(&self, object: &Value, version: &str, set: &Value) -> Result<Value, String> {
        let mut owned = json!({"f:apiVersion": {}, "f:kind": {}});
        merge(&mut owned, set.clone());
        owned["f:metadata"] = json!({"f:name": {}, "f:namespace": {}});
        let converted =
            self.plain(&owned_part(&self.convert(object.clone(), version)?, &owned), &self.current)?;
        let distilled = topology::distil(&self.version(&self.current)?.0, &Value::Null);
        let kind = Object::from(json!({"apiVersion": object["apiVersion"], "kind": object["kind"]})).kind();
        let mut restated = field_set::of(&body_of(&converted), Topology::of(&kind, &distilled));
        merge(&mut restated, json!({"f:metadata": set["f:metadata"]}));
        Ok(restated)
    }
}

/// A manager that has applied `spec: {}` owns that empty map, and none of what others have put in it.
fn owned_part(object: &Value, set: &Value) -> Value {
    let mut set = set.clone();
    for (member, inner) in set.as_object_mut().into_iter().flatten() {
        if ["f:spec", "f:status"].contains(&member.as_str()) {
            merge(inner, json!({".": {}}));
        }
    }
    field_set::extract(object, &set)
}
