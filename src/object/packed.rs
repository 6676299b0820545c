//! An object as a cache keeps it: compressed JSON.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::{Body, Object, ObjectKey, Summary};

/// Objects from one template differ in a few bytes, so each is compressed against the first of its family.
pub struct Packed {
    bytes: Box<[u8]>,
    family: Arc<Family>,
    /// The summary is known once this version has been parsed, which also proves that it can be.
    summary: OnceLock<Summary>,
}

#[derive(Default)]
struct Family {
    /// Children are grouped by their maker, so their summaries can share this.
    name: Arc<String>,
    dictionary: Box<[u8]>,
}

#[derive(Default)]
pub struct Packer {
    families: HashMap<String, Arc<Family>>,
}

const MAX_DICTIONARY_BYTES: usize = 16 << 10;
/// Families are named by annotations, which anyone can write.
const MAX_FAMILIES: usize = 256;

impl Packer {
    pub fn pack(&mut self, name: &str, json: &[u8]) -> Arc<Packed> {
        let family = self.families.get(name).cloned().unwrap_or_else(|| {
            if self.families.len() >= MAX_FAMILIES {
                return Arc::default();
            }
            let dictionary = json.get(..MAX_DICTIONARY_BYTES).unwrap_or(json).into();
            let family = Family { name: Arc::new(name.into()), dictionary };
            self.families.entry(name.into()).or_insert(family.into()).clone()
        });
        let bytes =
            lz4_flex::block::compress_prepend_size_with_dict(json, &family.dictionary).as_slice().into();
        Arc::new(Packed { bytes, family, summary: OnceLock::new() })
    }
}

impl Packed {
    pub fn json(&self) -> Result<Vec<u8>, serde_json::Error> {
        lz4_flex::block::decompress_size_prepended_with_dict(&self.bytes, &self.family.dictionary)
            .map_err(serde::de::Error::custom)
    }

    /// An item of a list of a built-in kind lacks the `kind` and `apiVersion` that open the same object elsewhere.
    pub fn is_same_as(&self, json: &[u8]) -> bool {
        let ends_as = |whole: &[u8], item: &[u8]| {
            whole.trim_ascii_end().ends_with(item.trim_ascii_end().get(1..).unwrap_or(item))
        };
        self.json().is_ok_and(|known| ends_as(&known, json) || ends_as(json, &known))
    }

    /// Parses the object the first time. After that, it is parsed only if more than its summary is asked for.
    pub fn unpack(self: Arc<Self>, key: ObjectKey) -> Result<Object, serde_json::Error> {
        if let Some(summary) = self.summary.get().cloned() {
            return Ok(Object { key, summary, body: OnceLock::new(), packed: Some(self) });
        }
        let object = Object::parse(&key.kind, &self.json()?)?;
        self.learn(&object);
        Ok(object)
    }

    /// Takes the summary from the same version of the object, parsed elsewhere.
    pub fn learn(&self, parsed: &Object) {
        let share = |maker| if maker == self.family.name { self.family.name.clone() } else { maker };
        self.summary
            .get_or_init(|| Summary { maker: parsed.summary.maker.clone().map(share), ..parsed.summary });
    }

    pub(super) fn body(&self, key: &ObjectKey) -> Result<Body, serde_json::Error> {
        Body::parse(&key.kind, &self.json()?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::{Kind, Name, Readiness};

    fn key() -> ObjectKey {
        ObjectKey { kind: Kind::new("v1", "Service"), name: Name::new("team", "web") }
    }

    #[test]
    fn a_second_unpacking_gives_the_same_object_and_parses_it_only_when_read() {
        let service = json!({"spec": {"type": "ClusterIP"}, "metadata": {
            "name": "web", "namespace": "team", "uid": "u", "resourceVersion": "7", "deletionTimestamp": "now",
            "annotations": {"krule.dev/owner": "rule/step/team/shop"},
            "ownerReferences": [{"uid": "other"}, {"uid": "shop", "controller": true}],
            "managedFields": [{"manager": "us", "operation": "Apply", "fieldsV1": {"f:spec": {}}}],
        }});
        let packed = Packer::default().pack("", service.to_string().as_bytes());
        let [first, second] = [(); 2].map(|()| packed.clone().unpack(key()).unwrap());
        for object in [&first, &second] {
            assert_eq!((object.key(), object.step(), object.is_deleting()), (key(), Some("step"), true));
            assert!(object.is_controlled_by("shop") && !object.is_controlled_by("other"));
            assert_eq!((object.readiness(), object.version_hash()), (Readiness::Ready, first.version_hash()));
        }
        assert!(second.body.get().is_none());
        assert_eq!(second.value(), first.value());
        assert_eq!(second.applied_fields("us"), Some(r#"{"f:spec":{}}"#));
    }

    /// Taken for an empty object, it would have its `$once` values drawn anew.
    #[test]
    fn what_cannot_be_parsed_is_an_error_each_time() {
        let packed = Packer::default().pack("", br#"{"spec": ["#);
        assert!(packed.clone().unpack(key()).is_err());
        assert!(packed.unpack(key()).is_err());
    }

    /// Taken for a whole object, it would be written back without its deep parts.
    #[test]
    fn a_deep_object_is_known_as_such_each_time() {
        let deep = format!(r#"{{"spec": {}{}}}"#, "[".repeat(200), "]".repeat(200));
        let packed = Packer::default().pack("", deep.as_bytes());
        assert!(packed.clone().unpack(key()).unwrap().is_too_deep());
        assert!(packed.unpack(key()).unwrap().is_too_deep());
    }
}
