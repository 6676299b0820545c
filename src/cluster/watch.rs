//! One watch request, read event by event.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::api::{self, JSON, Verb, malformed, next_chunk, within};
use super::header::Header;
use super::list::Detail;
use super::{Api, Url};
use crate::object::ApiError;

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// How far past its timeout a watch may stay silent before its connection counts as dead.
const SLACK: Duration = Duration::from_secs(3);

/// The header comes with the JSON that it was read from.
pub enum WatchEvent<'a> {
    /// The server has accepted the request.
    Opened,
    Applied(&'a Header<'a>, &'a [u8]),
    Deleted(&'a Header<'a>),
    /// Nothing has changed up to the header's version.
    Bookmark(&'a Header<'a>),
}

struct Line<'a> {
    verb: &'a str,
    json: &'a [u8],
    header: Header<'a>,
}

impl<'a> Line<'a> {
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
    /// Hands over the changes after `version`, until the server ends the watch, as it should after `timeout`.
    pub(super) async fn watch(
        &self,
        url: Url,
        detail: Detail,
        version: &str,
        timeout: Duration,
        mut each: impl FnMut(WatchEvent),
    ) -> Result<(), ApiError> {
        let url = url.with("watch", "true").with("allowWatchBookmarks", "true");
        let url = url.with("resourceVersion", version).with("timeoutSeconds", &timeout.as_secs().to_string());
        let accept = if detail == Detail::Metadata { METADATA } else { JSON };
        let patience = timeout.saturating_add(SLACK);
        let mut body = within(patience, self.open(Verb::Watch, &url, accept, JSON, Bytes::new())).await?;
        each(WatchEvent::Opened);
        let mut line = Vec::new();
        while let Some(chunk) = next_chunk(&mut body, patience).await? {
            let mut rest = &chunk[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                line.extend_from_slice(&rest[..end]);
                rest = &rest[end + 1..];
                let line = std::mem::take(&mut line);
                let Line { verb, json, header } = Line::parse(&line)?;
                each(match verb {
                    "ERROR" => {
                        let status: Value = serde_json::from_slice(json).map_err(malformed)?;
                        let code = status["code"].as_u64().and_then(|code| code.try_into().ok());
                        return Err(api::refusal(code.unwrap_or(500), &status));
                    }
                    "BOOKMARK" => WatchEvent::Bookmark(&header),
                    "DELETED" => WatchEvent::Deleted(&header),
                    _ => WatchEvent::Applied(&header, json),
                });
            }
            line.extend_from_slice(rest);
        }
        Ok(())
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
            let event = Line::parse(line.as_bytes()).unwrap();
            assert_eq!((event.verb, event.json, event.header.revision()), ("ADDED", object.as_bytes(), 7));
            assert!(Line::parse(&line.as_bytes()[..line.len() - 1]).is_err());
        }
    }
}
