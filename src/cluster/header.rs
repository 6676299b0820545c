//! Reads an object from the API server's JSON: its header alone, or all of it.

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
        Self::deserialize(&object.value()["metadata"]).map_err(malformed)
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

    /// Lists its finalizers, and the values of its labels.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let values = self.labels.iter().flat_map(HashMap::values);
        values.chain(self.finalizers.iter().flatten()).map(|text| &*text.0)
    }

    pub fn owner(&self) -> Option<&str> {
        Some(&self.annotations.as_ref()?.owner.as_ref()?.0)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().flatten().any(|held| held.0 == name)
    }
}

pub fn parse(kind: &Kind, json: &[u8]) -> Result<Arc<Object>, ApiError> {
    Object::parse(kind, json).map(Arc::new).map_err(malformed)
}
