//! The two cheap forms of an object: its header, and its compressed JSON.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::api::malformed;
use crate::object::{ApiError, Kind, Name, Object, revision};

/// Text that is borrowed from the JSON unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, Hash)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// What routing an object needs, read without building the rest of it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub resource_version: Cow<'a, str>,
    pub deletion_timestamp: Option<Text<'a>>,
    labels: Option<HashMap<Text<'a>, Text<'a>>>,
    annotations: Option<Annotations<'a>>,
    finalizers: Option<Vec<Text<'a>>>,
}

#[derive(Deserialize)]
struct Annotations<'a> {
    #[serde(rename = "krule.dev/owner", borrow)]
    owner: Option<Text<'a>>,
}

impl<'a> Header<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Top<'a> {
            #[serde(borrow, default)]
            metadata: Header<'a>,
        }
        Ok(serde_json::from_slice::<Top>(json).map_err(malformed)?.metadata)
    }

    pub fn of(object: &'a Object) -> Result<Self, ApiError> {
        Self::deserialize(&object.value["metadata"]).map_err(malformed)
    }

    pub fn name(&self) -> Name {
        Name::new(&self.namespace, &self.name)
    }

    pub fn revision(&self) -> u64 {
        revision(&self.resource_version)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.iter().find(|(found, _)| found.0 == key).map(|(_, value)| &*value.0)
    }

    pub fn owner(&self) -> Option<&str> {
        Some(&self.annotations.as_ref()?.owner.as_ref()?.0)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().flatten().any(|held| held.0 == name)
    }
}

/// Objects from one template differ in a few bytes, so each is compressed against the first of its family.
#[derive(Clone)]
pub struct Packed {
    bytes: Box<[u8]>,
    dictionary: Arc<[u8]>,
}

#[derive(Default)]
pub struct Packer {
    dictionaries: HashMap<String, Arc<[u8]>>,
}

const MAX_DICTIONARY_BYTES: usize = 16 << 10;
/// Families are named by annotations, which anyone can write.
const MAX_DICTIONARIES: usize = 256;

impl Packer {
    pub fn pack(&mut self, family: &str, json: &[u8]) -> Packed {
        let dictionary = self.dictionaries.get(family).cloned().unwrap_or_else(|| {
            if self.dictionaries.len() >= MAX_DICTIONARIES {
                return Arc::default();
            }
            self.dictionaries
                .entry(family.into())
                .or_insert(json.get(..MAX_DICTIONARY_BYTES).unwrap_or(json).into())
                .clone()
        });
        Packed {
            bytes: lz4_flex::block::compress_prepend_size_with_dict(json, &dictionary).as_slice().into(),
            dictionary,
        }
    }
}

impl Packed {
    pub fn json(&self) -> Result<Vec<u8>, ApiError> {
        lz4_flex::block::decompress_size_prepended_with_dict(&self.bytes, &self.dictionary)
            .map_err(ApiError::unavailable)
    }

    pub fn unpack(&self, kind: &Kind) -> Result<Arc<Object>, ApiError> {
        parse(kind, &self.json()?)
    }
}

pub fn parse(kind: &Kind, json: &[u8]) -> Result<Arc<Object>, ApiError> {
    Object::parse(kind, json).map(Arc::new).map_err(malformed)
}
