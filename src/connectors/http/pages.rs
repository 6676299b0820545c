//! Follows the pages of a list, by the `Link` header or by a cursor in the body.
//!
//! A rule takes a missing item to mean that the item is gone. So this gives the whole list or an error, and a first page
//! that is read alone says that it is incomplete.

use std::collections::HashSet;

use serde_json::Value;
use url::Url;

use super::interpret;
use crate::connectors::CallError;
use crate::connectors::arguments::Argument;
use crate::connectors::net::Network;
use crate::connectors::request::Request;
use crate::object::items;

const DEFAULT_LIMIT: i64 = 100;
const TOTAL_BYTES: usize = 16 << 20;
/// A list that changes while it is read is read this often.
const ATTEMPTS: usize = 3;

struct Paging {
    /// These are JSON pointers into a page's result.
    items: String,
    cursor: Option<String>,
    parameter: Option<String>,
    limit: usize,
}

struct Page {
    url: Url,
    result: Value,
}

pub async fn read(
    network: &Network,
    request: Request<'_>,
    arguments: &Argument<'_>,
) -> Result<Value, CallError> {
    let (settings, all_pages) = (arguments.get("pages"), arguments.get("allPages").boolean()?);
    if !all_pages.unwrap_or(settings.value().is_some()) {
        let url = request.url.clone();
        let mut result = interpret(&request.send(network).await?)?;
        if all_pages.is_none() && !matches!(next_link(&url, &result), Ok(None)) {
            result["incomplete"] = true.into();
        }
        return Ok(result);
    }
    let paging = Paging::of(&settings)?;
    for _ in 0..ATTEMPTS {
        let pages = paging.walk(network, &request).await?;
        if paging.is_unmoved(network, &request, &pages).await? {
            return Ok(paging.join(pages));
        }
    }
    Err(CallError::new(
        "ListChanged",
        format!("the list has changed each of the {ATTEMPTS} times that its pages were read"),
    ))
}

impl Paging {
    fn of(settings: &Argument<'_>) -> Result<Self, CallError> {
        let pointer = |key| {
            let escaped = |path: &str| path.replace('~', "~0").replace('/', "~1").replace('.', "/");
            Ok::<_, CallError>(
                settings.get(key).nonempty_text()?.map(|path| format!("/body/{}", escaped(&path))),
            )
        };
        let (cursor, parameter) =
            (pointer("cursor")?, settings.get("parameter").nonempty_text()?.map(Into::into));
        if cursor.is_none() && parameter.is_some() {
            return Err(settings.invalid("has a `parameter`, and no `cursor` to put in it"));
        }
        let limit = settings
            .get("limit")
            .integer()?
            .unwrap_or(DEFAULT_LIMIT)
            .try_into()
            .ok()
            .filter(|limit| *limit > 0);
        let limit = limit.ok_or_else(|| settings.get("limit").invalid("must be at least 1"))?;
        Ok(Self { items: pointer("items")?.unwrap_or_else(|| "/body".into()), cursor, parameter, limit })
    }

    async fn walk(&self, network: &Network, request: &Request<'_>) -> Result<Vec<Page>, CallError> {
        let (mut pages, mut seen, mut bytes, mut next) =
            (Vec::new(), HashSet::new(), 0, Some(request.url.clone()));
        while let Some(url) = next {
            if !seen.insert(url.clone()) {
                return Err(CallError::new("InvalidReply", "the server has named the same page twice"));
            }
            if pages.len() == self.limit {
                let message = format!(
                    "the list has more than {} pages: raise `pages.limit`, or ask for less",
                    self.limit
                );
                return Err(CallError::new("ReplyTooLarge", message));
            }
            let (result, size) = self.fetch(network, request, &url, pages.is_empty()).await?;
            bytes += size;
            if bytes > TOTAL_BYTES {
                return Err(CallError::new(
                    "ReplyTooLarge",
                    format!("the pages exceed {TOTAL_BYTES} bytes: ask for less"),
                ));
            }
            next = self.next(&url, &result)?;
            pages.push(Page { url, result });
        }
        Ok(pages)
    }

    /// Returns one page, and its size.
    async fn fetch(
        &self,
        network: &Network,
        request: &Request<'_>,
        url: &Url,
        is_first: bool,
    ) -> Result<(Value, usize), CallError> {
        let reply = Request { url: url.clone(), ..request.clone() }.send(network).await?;
        // A rule that tolerates a missing list must not take a missing page for that.
        let result = interpret(&reply).map_err(|error| match is_first {
            true => error,
            false => {
                CallError::new("MissingPage", format!("a later page could not be read: {}", error.message))
            }
        })?;
        if !result.pointer(&self.items).is_some_and(Value::is_array) {
            return Err(CallError::new(
                "InvalidReply",
                "a page has no list where `pages.items` says, which by default is the body",
            ));
        }
        Ok((result, reply.body.len()))
    }

    fn next(&self, url: &Url, result: &Value) -> Result<Option<Url>, CallError> {
        let cursor = self.cursor.as_ref().map(|pointer| match result.pointer(pointer) {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            _ => String::new(),
        });
        let next = match (cursor, &self.parameter) {
            (None, _) => next_link(url, result)?,
            (Some(cursor), _) if cursor.is_empty() => self.confirm_end(url, result).map(|()| None)?,
            (Some(cursor), None) => Some(url.join(&cursor).map_err(|_| {
                CallError::new(
                    "InvalidReply",
                    "the cursor is no URL: name the `pages.parameter` that takes it",
                )
            })?),
            (Some(cursor), Some(name)) => {
                let (mut next, others) = (url.clone(), url.query_pairs().filter(|(other, _)| other != name));
                next.query_pairs_mut().clear().extend_pairs(others).append_pair(name, &cursor);
                Some(next)
            }
        };
        let Some(next) = next else { return Ok(None) };
        // The request's credentials go to each page.
        if next.origin() != url.origin() {
            return Err(CallError::new("InvalidReply", "the next page is at another scheme, host or port"));
        }
        let mut own = url.clone();
        own.set_path(next.path());
        own.set_query(next.query());
        Ok(Some(own))
    }

    /// A misspelt `pages.cursor` is missing from every page, and would pass the first off as the whole list.
    fn confirm_end(&self, url: &Url, result: &Value) -> Result<(), CallError> {
        let Some(pointer) = self.cursor.as_ref().filter(|pointer| result.pointer(pointer).is_none()) else {
            return Ok(());
        };
        let plain = |key: &str| key.to_lowercase().replace(['_', '-'], "");
        let nearest = pointer.split('/').skip(1).try_fold(result, |value, wanted| {
            let is_alike = |(key, _): &(&String, _)| strsim::osa_distance(&plain(key), &plain(wanted)) <= 1;
            value.get(wanted).or_else(|| Some(value.as_object()?.iter().find(is_alike)?.1))
        });
        let message = match nearest.is_some_and(|value| value.is_number() || value.is_string() && value != "")
        {
            true => {
                "a page has no cursor where `pages.cursor` says, but one under a similar name: check the spelling"
            }
            false if next_link(url, result)?.is_some() => {
                "a page has no cursor where `pages.cursor` says, but its Link header names a next page"
            }
            false => return Ok(()),
        };
        Err(CallError::new("InvalidReply", message))
    }

    /// When an item leaves a page that has been read, another may slip into its place from the page that has not. Only a
    /// second look shows that.
    async fn is_unmoved(
        &self,
        network: &Network,
        request: &Request<'_>,
        pages: &[Page],
    ) -> Result<bool, CallError> {
        let identities = |result: &Value| -> Vec<Value> {
            let list = result.pointer(&self.items).map(items).unwrap_or_default();
            list.iter().map(|item| item.get("id").unwrap_or(item).clone()).collect()
        };
        for Page { url, result } in pages.iter().rev().skip(1) {
            if identities(&self.fetch(network, request, url, false).await?.0) != identities(result) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the first page, with the items of all.
    fn join(&self, mut pages: Vec<Page>) -> Value {
        let lists = pages.iter_mut().filter_map(|page| page.result.pointer_mut(&self.items)?.as_array_mut());
        let all: Value = lists.flat_map(std::mem::take).collect();
        let mut first = pages.into_iter().next().map(|page| page.result).unwrap_or_default();
        first.pointer_mut(&self.items).into_iter().zip([all]).for_each(|(list, all)| *list = all);
        first
    }
}

fn next_link(url: &Url, result: &Value) -> Result<Option<Url>, CallError> {
    let header = result["headers"]["link"].as_str().filter(|header| header.to_lowercase().contains("next"));
    let links = header.map(|header| http_link::parse_link_header(header, url)).transpose();
    let links = links.map_err(|_| CallError::new("InvalidReply", "the Link header cannot be read"))?;
    Ok(links.into_iter().flatten().find(|link| link.rel.eq_ignore_ascii_case("next")).map(|link| link.target))
}
