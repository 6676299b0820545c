//! An access token by OAuth's client credentials grant (RFC 6749, section 4.4).

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};
use url::Url;

use super::settings::{text, text_map};
use super::transport::within;
use crate::connectors::CallError;
use crate::connectors::arguments::Argument;
use crate::connectors::net::Network;
use crate::connectors::request::{Reply, Request, basic_auth, parse_url};

/// Only these words of an issuer are repeated, because any others might quote the client's secret.
const STANDARD_ERRORS: [&str; 7] = [
    "access_denied",
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];

pub struct Client {
    url: Url,
    id: String,
    secret: String,
    form: BTreeMap<String, String>,
}

/// The error has frp's own wording, whatever went wrong.
fn no_token(cause: CallError) -> CallError {
    CallError::new(cause.code, format!("couldn't generate OIDC token for login: {}", cause.message))
}

impl Client {
    pub fn read(oidc: &Argument) -> Result<Self, CallError> {
        let read = || {
            let mut form = text_map(&oidc.get("params"))?;
            if form.insert("scope".into(), text(&oidc.get("scope"))?).is_some() {
                return Err(oidc.get("params").invalid("cannot set `scope`"));
            }
            form.entry("grant_type".into()).or_insert_with(|| "client_credentials".into());
            if let Some(audience) = oidc.get("audience").nonempty_text()? {
                form.insert("audience".into(), audience.into_owned());
            }
            let url = parse_url("oidc.tokenURL", &oidc.get("tokenURL").required_text()?)?;
            Ok(Self { url, id: text(&oidc.get("clientID"))?, secret: text(&oidc.get("clientSecret"))?, form })
        };
        read().map_err(no_token)
    }

    pub async fn access_token(
        &self,
        network: &Network,
        limit: Option<Duration>,
    ) -> Result<String, CallError> {
        let token = async {
            // Issuers differ in where they look for the credentials, and do not say.
            match token_in(&self.with_basic_auth()?.send(network).await?) {
                Ok(token) => Ok(token),
                Err(_) => token_in(&self.with_credentials_in_form().send(network).await?),
            }
        };
        within(limit, "request to the token endpoint", token).await.map_err(no_token)
    }

    fn with_basic_auth(&self) -> Result<Request<'static>, CallError> {
        let [id, secret] = [&self.id, &self.secret]
            .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        let mut request = self.post(&self.form);
        request.set_header("authorization", &basic_auth(&id, &secret))?;
        Ok(request)
    }

    fn with_credentials_in_form(&self) -> Request<'static> {
        let mut form = self.form.clone();
        for (name, value) in [("client_id", &self.id), ("client_secret", &self.secret)] {
            if !value.is_empty() {
                form.insert(name.into(), value.clone());
            }
        }
        self.post(&form)
    }

    fn post(&self, form: &BTreeMap<String, String>) -> Request<'static> {
        let mut request = Request::new(http::Method::POST, self.url.clone());
        request.set_form(form);
        request
    }
}

fn token_in(reply: &Reply) -> Result<String, CallError> {
    // Some issuers answer with a form.
    let fields: Map<String, Value> = serde_json::from_slice(&reply.body).unwrap_or_else(|_| {
        form_urlencoded::parse(&reply.body).map(|(name, value)| (name.into_owned(), value.into())).collect()
    });
    let field = |name| fields.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let detail = match (field("access_token"), field("error")) {
        (Some(token), None) if reply.status.is_success() => return Ok(token.to_owned()),
        (_, Some(error)) if STANDARD_ERRORS.contains(&error) => format!(" ({error})"),
        _ if reply.status.is_success() => " with no access token".to_owned(),
        _ => String::new(),
    };
    Err(CallError::new("TokenRefused", format!("the token endpoint answered {}{detail}", reply.status)))
}
