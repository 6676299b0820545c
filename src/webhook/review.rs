//! Answers one ConversionReview.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::object::{Object, depth};
use crate::rule::define::conversion::Converter;

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

/// The objects are parsed one at a time, since a list can be large.
#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

/// Gives `None` for a body that is no review.
pub fn answer(converter: &Converter, body: &[u8]) -> Option<String> {
    let Request { uid, desired, objects } = serde_json::from_slice::<Review>(body).ok()?.request;
    let version = desired.rsplit('/').next()?;
    let (result, converted_objects) =
        match objects.iter().map(|object| convert(converter, object, version)).collect() {
            Ok(converted) => (json!({"status": "Success"}), converted),
            Err(message) => {
                super::complain(&message);
                (json!({"status": "Failure", "message": message}), Vec::new())
            }
        };
    let response = Response { uid, result, converted_objects };
    serde_json::to_string(&Reply {
        api_version: "apiextensions.k8s.io/v1",
        kind: "ConversionReview",
        response,
    })
    .ok()
}

fn convert(converter: &Converter, object: &RawValue, version: &str) -> Result<Box<RawValue>, String> {
    let parsed =
        serde_json::from_str::<Value>(object.get()).map_err(|_| "it is nested too deeply".to_owned());
    let converted = parsed.and_then(|object| converter.convert(object, version));
    converted.and_then(|object| to_raw_value(&object).map_err(|error| error.to_string())).map_err(|cause| {
        let object = Object::from(depth::parse_bounded(object.get().as_bytes()).unwrap_or_default());
        format!("{} cannot be converted to {version}: {cause}", object.key())
    })
}
