//! Long JSON as deflated base64, which fits an annotation or a ConfigMap's key.

use std::io::Read;

use base64::prelude::*;
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};

const MAX_INFLATED_BYTES: u64 = 16 * 1024 * 1024;

pub fn deflate(json: &str) -> Option<String> {
    let mut bytes = Vec::new();
    DeflateEncoder::new(json.as_bytes(), Compression::default()).read_to_end(&mut bytes).ok()?;
    Some(BASE64_STANDARD.encode(bytes))
}

pub fn inflate(text: &str) -> Option<String> {
    let (bytes, mut json) = (BASE64_STANDARD.decode(text).ok()?, String::new());
    DeflateDecoder::new(&*bytes).take(MAX_INFLATED_BYTES).read_to_string(&mut json).ok().map(|_| json)
}
