//! Lists, read in pages and as streams, so that memory holds one object at a time.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;

use super::api::{JSON, REQUEST_TIMEOUT, Verb, malformed, next_chunk, within};
use super::{Api, Url};
use crate::object::ApiError;

const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE: &str = "500";
/// The server gives up on a request after a minute, and its own error says more than ours could.
const PAGE_TIMEOUT: Duration = Duration::from_secs(65);

/// How much of each object to ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Whole,
    Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMeta {
    pub resource_version: String,
    r#continue: String,
}

impl Api {
    /// Hands over each item's JSON, and returns the version to watch from.
    pub(super) async fn list(
        &self,
        url: &Url,
        detail: Detail,
        mut each: impl FnMut(&[u8]) -> Result<(), ApiError>,
    ) -> Result<String, ApiError> {
        let mut last = ListMeta::default();
        loop {
            let url = url.clone().with("limit", PAGE).with("continue", &last.r#continue);
            last = self.page(&url, detail, &mut each).await?;
            if last.r#continue.is_empty() {
                return Ok(last.resource_version);
            }
        }
    }

    pub(super) async fn page(
        &self,
        url: &Url,
        detail: Detail,
        mut each: impl FnMut(&[u8]) -> Result<(), ApiError>,
    ) -> Result<ListMeta, ApiError> {
        #[derive(Deserialize)]
        struct List {
            #[serde(default)]
            metadata: ListMeta,
        }
        let accept = if detail == Detail::Metadata { METADATA_LIST } else { JSON };
        let mut body = within(PAGE_TIMEOUT, self.open(Verb::List, url, accept, JSON, Bytes::new())).await?;
        let mut splitter = Splitter::default();
        while let Some(chunk) = next_chunk(&mut body, REQUEST_TIMEOUT).await? {
            splitter.feed(&chunk, &mut each)?;
        }
        // A page that was cut short fails here, and so is never taken for a complete one.
        Ok(serde_json::from_slice::<List>(&splitter.envelope).map_err(malformed)?.metadata)
    }
}

/// Cuts a list's JSON into its items as it arrives. Paging alone would not do: one page can hold 500 large objects.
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
    use http::{Request, Response};
    use http_body_util::{BodyExt, Full};

    use super::*;
    use crate::cluster::transport::Transport;

    #[tokio::test(start_paused = true)]
    async fn every_page_is_read_although_each_takes_forty_seconds_to_begin() {
        let serve = |request: Request<_>| async move {
            tokio::time::sleep(Duration::from_secs(40)).await;
            let page = match request.uri().query() {
                Some("limit=500") => {
                    r#"{"metadata": {"resourceVersion": "7", "continue": "x"}, "items": [{}, {}]}"#
                }
                Some("limit=500&continue=x") => r#"{"metadata": {"resourceVersion": "7"}, "items": [{}]}"#,
                other => panic!("{other:?}"),
            };
            Ok(Response::new(Full::from(page).map_err(Into::into).boxed_unsync()))
        };
        let (api, mut items) = (Api::over(Transport::new(tower::service_fn(serve))), Vec::new());
        let url = Url::path("/things");
        let version = api.list(&url, Detail::Whole, |json| {
            items.push(json.to_vec());
            Ok(())
        });
        assert_eq!((version.await, items.len()), (Ok("7".into()), 3));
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
