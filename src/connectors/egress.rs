//! Chooses between a direct connection and the egress proxy that the environment names.

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Proxy;
use url::{Position, Url};

use super::guard::{ip_literal, is_local};
use super::net::not_allowed;
use super::{CallError, Guard};

pub struct Egress(Matcher);

impl Egress {
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let get = |name: &str| {
            let spellings = [name.to_owned(), name.to_lowercase()];
            spellings.iter().filter_map(|name| variable(name)).find(|value| !value.is_empty())
        };
        let [http, https, no] =
            ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].map(|name| get(name).unwrap_or_default());
        Self(Matcher::builder().http(http).https(https).no(no).build())
    }

    /// Returns the proxy for `url`, if any. It also judges the hosts that the guarded resolver will not see:
    /// an IP literal, and a name that the proxy resolves.
    pub fn route(&self, guard: &Guard, url: &Url) -> Result<Option<Proxy>, CallError> {
        let host = url.host_str().unwrap_or_default();
        let origin = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        let origin = origin.parse().map_err(|_| CallError::invalid("the URL's host is not valid"))?;
        // To a proxy, a local address would mean the proxy's own machine.
        let intercept = self.0.intercept(&origin).filter(|_| !is_local(host));
        let is_permitted = match ip_literal(host) {
            Some(address) => guard.permits(host, address),
            None => intercept.is_none() || guard.permits_name(host),
        };
        if !is_permitted {
            return Err(not_allowed(guard, host));
        }
        let Some(intercept) = intercept else { return Ok(None) };

        // reqwest would show an https:// proxy the call's client certificate, and verify it by the call's CA.
        let is_http = intercept.uri().scheme_str() == Some("http");
        let proxy = Proxy::all(intercept.uri().to_string()).ok().filter(|_| is_http);
        let proxy =
            proxy.ok_or_else(|| CallError::new("Unsupported", "the egress proxy must be an http:// URL"))?;
        Ok(Some(match intercept.basic_auth() {
            Some(credentials) => proxy.custom_http_auth(credentials.clone()),
            None => proxy,
        }))
    }
}
