//! Follows a reply's pages, and joins them as botocore's paginators do.

use std::collections::HashSet;

use super::REPLY_LIMIT;
use super::keys::Keys;
use super::query::Query;
use super::xml::Element;
use crate::connectors::CallError;
use crate::connectors::net::Network;

/// In these results the list and its token lie one level down.
const WRAPPERS: [&str; 2] = ["EngineDefaults", "DefaultClusterParameters"];
/// One of these says whether there is more, where a token is there even on the last page.
const MORE_FLAGS: [&str; 2] = ["IsTruncated", "AdditionalDataPending"];

/// Fails if any page does: a rule would take a partial list to mean that the rest is gone.
pub async fn read_all(network: &Network, query: &mut Query<'_>, keys: &Keys) -> Result<Element, CallError> {
    let mut merged = Element::default();
    let mut seen = HashSet::new();
    let mut allowance = REPLY_LIMIT;
    loop {
        let mut page = query.send(network, keys, allowance).await.map_err(|error| {
            if error.code != "ReplyTooLarge" {
                return error;
            }
            CallError::new(error.code, format!("the pages exceed {REPLY_LIMIT} bytes: add a filter"))
        })?;
        allowance = allowance.saturating_sub(page.size);
        let next = take_token(&mut page.content, query.service());
        append(&mut merged, page.content, query.service());
        let Some((parameter, token)) = next else { return Ok(merged) };
        if !seen.insert(token.clone()) {
            return Err(CallError::new("InvalidReply", "the service repeated a page token"));
        }
        query.set(parameter, &token);
    }
}

/// Returns the parameter that asks for the next page, and its value.
pub fn take_token(page: &mut Element, service: &str) -> Option<(&'static str, String)> {
    if let Some(wrapper) = page.children.iter_mut().find(|child| WRAPPERS.contains(&child.name.as_str())) {
        return take_token(wrapper, service);
    }
    let is_last = MORE_FLAGS.map(|flag| page.take(flag)).iter().flatten().any(|flag| flag.text == "false");
    let lower = if service == "ec2" { "NextToken" } else { "nextToken" };
    let names =
        [("NextToken", "NextToken"), ("nextToken", lower), ("NextMarker", "Marker"), ("Marker", "Marker")];
    let tokens = names.map(|(name, parameter)| Some((parameter, page.take(name)?.text)));
    tokens.into_iter().flatten().find(|(_, token)| !is_last && !token.trim().is_empty())
}

/// Continues each list with the next page's. Anything else is as the first page had it.
pub fn append(merged: &mut Element, page: Element, service: &str) {
    // SimpleDB puts the items of its lists directly in the result.
    if merged.children.is_empty() || service == "sdb" {
        return merged.children.extend(page.children);
    }
    for field in page.children {
        match merged.children.iter_mut().find(|known| known.name == field.name) {
            None => merged.children.push(field),
            Some(known) if field.name == "LogFileData" => known.text += &field.text,
            Some(known) if WRAPPERS.contains(&field.name.as_str()) => append(known, field, service),
            Some(known) if *known != field && is_one_list(known, &field) => {
                known.children.extend(field.children)
            }
            Some(_) => {}
        }
    }
}

/// All the items of a list have one name.
fn is_one_list(one: &Element, other: &Element) -> bool {
    let mut names = [one.children.first(), one.children.last()]
        .into_iter()
        .flatten()
        .chain(&other.children)
        .map(|item| &item.name);
    names.next().is_none_or(|first| names.all(|name| name == first))
}
