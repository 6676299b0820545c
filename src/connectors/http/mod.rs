//! The `http` connector: one request or its pages, and its reply as `{status, headers, body}`.

mod pages;

use std::borrow::Cow;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Method};
use serde_json::{Map, Value, json};

use super::arguments::Argument;
use super::net::Network;
use super::request::{Reply, Request, basic_auth, parse_url};
use super::tls::Identity;
use super::{CallError, Connector};
use crate::text;

pub struct Http;

impl Connector for Http {
    async fn call(&self, network: &Network, arguments: &Value) -> Result<Value, CallError> {
        let arguments = Argument::root(arguments);
        let mut request = build(&arguments)?;

        let tls = arguments.get("tls");
        let ca = tls.get("ca").nonempty_text()?;
        let certificate = tls.get("certificate").nonempty_text()?;
        let key = tls.get("key").nonempty_text()?;
        request.ca = ca.as_deref();
        request.identity = match (&certificate, &key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => return Err(tls.invalid("needs both `certificate` and `key`, or neither")),
        };
        if request.url.scheme() != "https" && (ca.is_some() || key.is_some()) {
            return Err(tls.invalid("needs an https:// URL"));
        }

        pages::read(network, request, &arguments).await
    }
}

fn build<'a>(arguments: &Argument<'_>) -> Result<Request<'a>, CallError> {
    let mut url = parse_url("url", &arguments.get("url").required_text()?)?;
    for (name, value) in pairs(&arguments.get("query"))? {
        url.query_pairs_mut().append_pair(name, &value);
    }
    let mut request = Request::new(Method::GET, url);
    set_body(&mut request, arguments)?;
    let method = arguments.get("method");
    if let Some(name) = method.nonempty_text()? {
        request.method =
            name.to_ascii_uppercase().parse().map_err(|_| method.invalid("is not an HTTP method"))?;
    }
    for headers in ["headers", "secretHeaders"] {
        for (name, value) in arguments.get(headers).entries()? {
            if let Some(value) = value.text()? {
                request.set_header(name, value.trim())?;
            }
        }
    }
    if let Some(authorization) = authorization(arguments)? {
        request.set_header(AUTHORIZATION.as_str(), &authorization)?;
    }
    Ok(request)
}

fn set_body(request: &mut Request<'_>, arguments: &Argument<'_>) -> Result<(), CallError> {
    let form = arguments.get("form");
    match (arguments.get("json").value(), form.value(), arguments.get("text").text()?) {
        (None, None, None) => return Ok(()),
        (Some(json), None, None) => {
            request.body = json.to_string().into();
            request.set_header(CONTENT_TYPE.as_str(), "application/json")?;
        }
        (None, Some(_), None) => request.set_form(pairs(&form)?),
        (None, None, Some(text)) => {
            request.body = text.into_owned().into();
            request.set_header(CONTENT_TYPE.as_str(), "text/plain; charset=utf-8")?;
        }
        _ => return Err(CallError::invalid("give only one of `json`, `form` and `text`")),
    }
    request.method = Method::POST;
    Ok(())
}

fn authorization(arguments: &Argument<'_>) -> Result<Option<String>, CallError> {
    let basic = arguments.get("basicAuth");
    match (basic.value(), arguments.get("bearerToken").nonempty_text()?) {
        (None, None) => Ok(None),
        // A token in a Secret often ends in the newline of the file that it came from.
        (None, Some(token)) => Ok(Some(format!("Bearer {}", token.trim()))),
        (Some(_), None) => {
            let username = basic.get("username").text()?.unwrap_or_default();
            Ok(Some(basic_auth(&username, &basic.get("password").text()?.unwrap_or_default())))
        }
        (Some(_), Some(_)) => Err(CallError::invalid("give only one of `basicAuth` and `bearerToken`")),
    }
}

fn pairs<'a>(map: &Argument<'a>) -> Result<Vec<(&'a str, Cow<'a, str>)>, CallError> {
    let mut pairs = Vec::new();
    for (name, values) in map.entries()? {
        for value in values.one_or_many() {
            pairs.extend(value.text()?.map(|value| (name, value)));
        }
    }
    Ok(pairs)
}

fn interpret(reply: &Reply) -> Result<Value, CallError> {
    let json = (is_json(&reply.headers) && !reply.body.is_empty()).then(|| parse_json(&reply.body));
    let (body, malformed) = match json {
        Some(Ok(body)) => (body, None),
        _ if reply.body.is_empty() => (Value::Null, None),
        other => (text::decode_lossy(&reply.body).into(), other.and_then(Result::err)),
    };
    let result = json!({"status": reply.status.as_u16(), "headers": headers(&reply.headers), "body": body});
    let error = match malformed {
        _ if !reply.status.is_success() => reply.status_error(),
        Some(cause) => {
            CallError::new("InvalidReply", format!("the reply is not the JSON it claims: {cause}"))
        }
        None => return Ok(result),
    };
    Err(CallError { result: Some(result), ..error })
}

fn parse_json(body: &[u8]) -> Result<Value, String> {
    let text = text::decode(body).map_err(|cause| format!("it {cause}"))?;
    serde_json::from_str(&text).map_err(|cause| cause.to_string())
}

fn is_json(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    media_type.ends_with("/json") || media_type.ends_with("+json")
}

fn headers(headers: &HeaderMap) -> Map<String, Value> {
    let joined = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    headers.keys().map(|name| (name.to_string(), joined(name).into())).collect()
}
