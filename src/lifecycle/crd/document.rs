//! Reads the parts of a CustomResourceDefinition.

use bytes::Bytes;
use serde_json::{Number, Value, json};

use crate::cluster::{Api, Url};
use crate::expr::equal;
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, depth, items};
use crate::rule::define::conversion::paths;

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Clone)]
pub struct Crd(pub Value);

pub fn parse(reply: &Bytes) -> Result<Value, ApiError> {
    depth::parse_bounded(reply).map_err(|_| ApiError::malformed("the API server's reply is not JSON"))
}

pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

impl Crd {
    pub fn parse(reply: &Bytes) -> Result<Self, ApiError> {
        parse(reply).map(Self)
    }

    /// Reads the CRD of this name from the API server.
    pub async fn fetch(&self, api: &Api) -> Result<Option<Self>, ApiError> {
        match api.get(&self.url()).await {
            Err(error) if error.class == ErrorClass::NotFound => Ok(None),
            reply => Self::parse(&reply?).map(Some),
        }
    }

    pub fn name(&self) -> &str {
        text(&self.0, "/metadata/name")
    }

    pub fn url(&self) -> Url {
        Url::path(CRDS).join(self.name())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub fn kind(&self, version: &str) -> Kind {
        Kind::new(&format!("{}/{version}", text(&self.0, "/spec/group")), text(&self.0, "/spec/names/kind"))
    }

    pub fn info(&self) -> KindInfo {
        let namespaced = text(&self.0, "/spec/scope") != "Cluster";
        KindInfo { plural: text(&self.0, "/spec/names/plural").into(), namespaced, has_status: true }
    }

    fn with(&self, flag: &str) -> impl Iterator<Item = &str> {
        let versions = items(&self.0["spec"]["versions"]).iter();
        versions
            .filter(move |version| flag.is_empty() || version[flag] == true)
            .map(|version| text(version, "/name"))
    }

    pub fn versions(&self) -> impl Iterator<Item = &str> {
        self.with("")
    }

    pub fn has(&self, version: &str) -> bool {
        self.versions().any(|name| name == version)
    }

    pub fn served(&self) -> impl Iterator<Item = &str> {
        self.with("served")
    }

    pub fn serves(&self, version: &str) -> bool {
        self.served().any(|name| name == version)
    }

    /// Objects are written in this version.
    pub fn storage(&self) -> &str {
        self.with("storage").next().unwrap_or_default()
    }

    /// Objects may be stored in any of these.
    pub fn stored(&self) -> impl Iterator<Item = &str> {
        items(&self.0["status"]["storedVersions"]).iter().filter_map(Value::as_str)
    }

    pub fn is_migrating(&self) -> bool {
        self.stored().any(|version| version != self.storage())
    }

    fn version(&self, name: &str) -> &Value {
        items(&self.0["spec"]["versions"]).iter().find(|each| each["name"] == name).unwrap_or(&Value::Null)
    }

    pub fn schema(&self, version: &str) -> &Value {
        &self.version(version)["schema"]["openAPIV3Schema"]
    }

    pub fn scales(&self, version: &str) -> bool {
        self.version(version)["subresources"]["scale"].is_object()
    }

    pub fn has_webhook(&self) -> bool {
        self.client_config().is_object()
    }

    pub fn client_config(&self) -> &Value {
        &self.0["spec"]["conversion"]["webhook"]["clientConfig"]
    }

    /// Lists the versions that the wanted CRD drops, or stops serving.
    pub fn retiring(&self, wanted: &Self) -> Vec<String> {
        let retires = |name: &&str| !wanted.has(name) || self.serves(name) && !wanted.serves(name);
        self.versions().filter(retires).map(Into::into).collect()
    }

    /// Tells whether a default of the storage version is another in the wanted CRD, or gone.
    pub fn loses_defaults_in(&self, wanted: &Self) -> bool {
        let later = wanted.schema(self.storage());
        paths::fields_of(self.schema(self.storage())).into_iter().any(|(path, field)| {
            field
                .get("default")
                .is_some_and(|default| !equal(default, &paths::schema_at(later, &path)["default"]))
        })
    }

    pub fn stored_as(&self, storage: &str) -> Self {
        let mut crd = self.clone();
        for version in crd.0.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten()
        {
            version["storage"] = (version["name"] == storage).into();
        }
        crd
    }
}

/// Whether the live value has all of the wanted one. The server leaves out what is empty, and respells numbers.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(map) => map.iter().all(|(key, wanted)| covers(&live[key], wanted)),
        Value::Array(list) => {
            list.len() == items(live).len()
                && items(live).iter().zip(list).all(|(live, wanted)| covers(live, wanted))
        }
        Value::Number(number) => number.as_f64() == live.as_f64(),
        _ => live == wanted || live.is_null() && (*wanted == false || *wanted == ""),
    }
}

/// Leaves out what is empty, as the server does, and gives each number the one spelling that `respell` chooses.
pub fn plain(value: &Value, respell: &impl Fn(&Number) -> Value) -> Value {
    let is_said =
        |value: &Value| ![Value::Null, false.into(), "".into(), json!([]), json!({})].contains(value);
    match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key, plain(value, respell)))
            .filter(|(_, value)| is_said(value))
            .collect(),
        Value::Array(list) => list.iter().map(|item| plain(item, respell)).collect(),
        Value::Number(number) => respell(number),
        other => other.clone(),
    }
}

/// Returns a part of a CRD in a form in which the rule's and the server's can be compared by eye.
pub fn as_declared(value: &Value) -> Value {
    plain(value, &|number| {
        let whole = number.to_string().strip_suffix(".0").and_then(|digits| digits.parse::<i64>().ok());
        whole.map_or_else(|| number.clone().into(), Into::into)
    })
}
