//! Lists and watches, read as streams so that memory holds one object at a time.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use super::api::{self, JSON, REQUEST_TIMEOUT, malformed, within};
use super::client::Body;
use super::header::Header;
use super::{Api, Cluster, Url, back_off};
use crate::object::{ApiError, ErrorClass, Kind};

const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// How much of each object to ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Whole,
    Metadata,
}

struct WatchEvent<'a> {
    verb: &'a str,
    json: &'a [u8],
    header: Header<'a>,
}

impl<'a> WatchEvent<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        if let Some(event) = Self::in_usual_layout(line) {
            return Ok(event);
        }
        let Envelope { r#type: verb, object } = serde_json::from_slice(line).map_err(malformed)?;
        let json = object.get().as_bytes();
        Ok(Self { verb, json, header: Header::parse(json)? })
    }

    /// Saves a scan of the whole object just to find its end.
    fn in_usual_layout(line: &'a [u8]) -> Option<Self> {
        let (verb, rest) = str::from_utf8(line).ok()?.strip_prefix(r#"{"type":""#)?.split_once('"')?;
        let json = rest.strip_prefix(r#","object":"#)?.strip_suffix('}')?.as_bytes();
        Some(Self { verb, json, header: Header::parse(json).ok()? })
    }
}

impl Api {
    /// Hands over each item's JSON, and returns the version to watch from.
    pub(super) async fn list(
        &self,
        url: &Url,
        detail: Detail,
        mut each: impl FnMut(&[u8]) -> Result<(), ApiError>,
    ) -> Result<String, ApiError> {
        let accept = if detail == Detail::Metadata { METADATA_LIST } else { JSON };
        let mut body =
            within(REQUEST_TIMEOUT, self.open(Method::GET, url, accept, JSON, Bytes::new())).await?;
        let mut splitter = Splitter::default();
        while let Some(chunk) = next_chunk(&mut body, REQUEST_TIMEOUT).await? {
            splitter.feed(&chunk, &mut each)?;
        }
        // A list that was cut short fails here, and so is never taken for a complete one.
        Ok(Header::parse(&splitter.envelope)?.resource_version.into())
    }

    /// Follows changes from `version`, which it keeps up to date, until the server ends the watch.
    /// `each` gets the object, and whether it was deleted.
    async fn watch(
        &self,
        url: &Url,
        detail: Detail,
        timeout: Duration,
        version: &mut String,
        accepted: &Notify,
        mut each: impl FnMut(&Header, &[u8], bool),
    ) -> Result<(), ApiError> {
        let url = url
            .clone()
            .with("watch", "true")
            .with("allowWatchBookmarks", "true")
            .with("resourceVersion", version);
        let url = url.with("timeoutSeconds", &timeout.as_secs().max(1).to_string());
        let accept = if detail == Detail::Metadata { METADATA } else { JSON };
        let patience = timeout.saturating_add(Duration::from_secs(3));
        let mut body = within(patience, self.open(Method::GET, &url, accept, JSON, Bytes::new())).await?;
        accepted.notify_one();
        let mut line = Vec::new();
        while let Some(chunk) = next_chunk(&mut body, patience).await? {
            let mut rest = &chunk[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                line.extend_from_slice(&rest[..end]);
                rest = &rest[end + 1..];
                let line = std::mem::take(&mut line);
                let WatchEvent { verb, json, header } = WatchEvent::parse(&line)?;
                match verb {
                    "ERROR" => {
                        let status: Value = serde_json::from_slice(json).map_err(malformed)?;
                        let code = status["code"].as_u64().and_then(|code| code.try_into().ok());
                        return Err(api::refusal(code.unwrap_or(500), &status));
                    }
                    "BOOKMARK" => {}
                    _ => each(&header, json, verb == "DELETED"),
                }
                *version = header.resource_version.into();
            }
            line.extend_from_slice(rest);
        }
        Ok(())
    }
}

impl Cluster {
    /// Resumes a watch for as long as the server allows, through any fault that may pass.
    /// Signals `accepted` whenever the server opens the stream.
    pub(super) async fn keep_watching(
        &self,
        kind: &Kind,
        url: Url,
        detail: Detail,
        mut version: String,
        accepted: &Notify,
        mut each: impl FnMut(&Header, &[u8], bool),
    ) -> Result<Infallible, ApiError> {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            match self
                .api
                .watch(&url, detail, self.options.watch_timeout, &mut version, accepted, &mut each)
                .await
            {
                Err(error) if error.class != ErrorClass::Unavailable => {
                    self.doubt_kind(kind, &error);
                    return Err(error);
                }
                Err(error) if failures == 3 => tracing::warn!(%kind, %error, "watch interrupted"),
                _ => {}
            }
            failures = if started.elapsed() < Duration::from_millis(900) { failures + 1 } else { 0 };
            if failures > 0 {
                tokio::time::sleep(back_off(failures, Duration::from_millis(50), Duration::from_secs(2)))
                    .await;
            }
        }
    }

    /// A kind whose CRD has been removed may come back with another plural or scope.
    pub(super) fn doubt_kind(&self, kind: &Kind, error: &ApiError) {
        if error.class == ErrorClass::NotServed {
            self.discovery.forget(kind);
        }
    }
}

async fn next_chunk(body: &mut Body, patience: Duration) -> Result<Option<Bytes>, ApiError> {
    let frame =
        within(patience, async { body.frame().await.transpose().map_err(|error| api::transport(&*error)) })
            .await?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Cuts a list's JSON into its items as it arrives. Paging would not do: one page can hold 500 large objects.
#[derive(Default)]
struct Splitter {
    /// The list, with no items.
    envelope: Vec<u8>,
    item: Vec<u8>,
    nesting: Nesting,
    in_items: bool,
}

#[derive(Clone, Copy, Default)]
struct Nesting {
    depth: usize,
    in_text: bool,
    escaped: bool,
}

impl Nesting {
    /// Gives the depth after this byte.
    fn step(&mut self, byte: u8) -> usize {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = true,
            b'"' => self.in_text = !self.in_text,
            _ if self.in_text => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.depth
    }
}

impl Splitter {
    fn feed(
        &mut self,
        mut chunk: &[u8],
        each: &mut impl FnMut(&[u8]) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        while let Some((&byte, rest)) = chunk.split_first() {
            if self.item.is_empty() {
                self.feed_between_items(byte);
                chunk = rest;
                continue;
            }
            let mut nesting = self.nesting;
            let end = chunk.iter().position(|&byte| nesting.step(byte) == 2);
            let (part, rest) = chunk.split_at(end.map_or(chunk.len(), |end| end + 1));
            self.item.extend_from_slice(part);
            (self.nesting, chunk) = (nesting, rest);
            if end.is_some() {
                each(&self.item)?;
                self.item.clear();
            }
        }
        Ok(())
    }

    fn feed_between_items(&mut self, byte: u8) {
        match (self.nesting.depth, self.nesting.step(byte)) {
            (1, 2) => {
                self.in_items = byte == b'[';
                self.envelope.push(byte);
            }
            (2, 3) if self.in_items => self.item.push(byte),
            (2, 2) if self.in_items => {}
            _ => self.envelope.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_an_event_in_any_layout() {
        let object = r#"{"metadata":{"resourceVersion":"7"}}"#;
        for layout in [
            r#"{"type":"ADDED","object":$}"#,
            r#"{"type":"ADDED","object":$,"more":{}}"#,
            r#"{ "object": $, "type": "ADDED" }"#,
        ] {
            let line = layout.replace('$', object);
            let event = WatchEvent::parse(line.as_bytes()).unwrap();
            assert_eq!((event.verb, event.json, event.header.revision()), ("ADDED", object.as_bytes(), 7));
            assert!(WatchEvent::parse(&line.as_bytes()[..line.len() - 1]).is_err());
        }
    }

    #[test]
    fn splits_a_list_wherever_its_chunks_end() {
        let list = br#"{"items": [{"a":"}\"]\\"}, {"b":[{"c":1}]}],"metadata":{"resourceVersion":"7"}}"#;
        for size in 1..=list.len() {
            let (mut splitter, mut items) = (Splitter::default(), Vec::new());
            for chunk in list.chunks(size) {
                let mut keep = |item: &[u8]| {
                    items.push(String::from_utf8(item.to_vec()).unwrap());
                    Ok(())
                };
                splitter.feed(chunk, &mut keep).unwrap();
            }
            assert_eq!(items, [r#"{"a":"}\"]\\"}"#, r#"{"b":[{"c":1}]}"#]);
            assert_eq!(splitter.envelope, br#"{"items": [],"metadata":{"resourceVersion":"7"}}"#);
        }
    }
}
