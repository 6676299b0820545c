//! Chooses the proxy on the way to the API server, as kubectl does.

use std::net::IpAddr;

use http::Uri;
use http::uri::InvalidUri;
use hyper_util::client::proxy::matcher::Matcher;

/// `given` is the kubeconfig's `proxy-url`, which no variable overrules.
pub fn choose(
    given: Option<&str>,
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, InvalidUri> {
    if let Some(given) = given.filter(|given| !given.is_empty()) {
        return given.parse().map(Some);
    }
    let variable = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .find_map(|name| variable(name).filter(|text| !text.is_empty()))
    };
    let is_secure = server.scheme_str() != Some("http");
    let Some(proxy) = variable(if is_secure { "HTTPS_PROXY" } else { "HTTP_PROXY" }) else { return Ok(None) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    // The matcher knows neither ports nor `*.example.com`, and takes a lone `*` for names only.
    let port = format!(":{}", server.port_u16().unwrap_or(if is_secure { 443 } else { 80 }));
    let exempt = variable("NO_PROXY").unwrap_or_default();
    let exempt = exempt.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let exempt: Vec<&str> =
        exempt.map(|entry| entry.trim_start_matches("*.").trim_end_matches(&port)).collect();
    let matcher = Matcher::builder().all("http://proxy").no(exempt.join(",")).build();
    if is_loopback || exempt.contains(&"*") || matcher.intercept(server).is_none() {
        return Ok(None);
    }
    if proxy.contains("://") { proxy } else { format!("http://{proxy}") }.parse().map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_is_read_as_kubectl_reads_it() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example.com", "", true),
            ("https://api.example.com", "example.org,", true),
            ("https://api.example.com", "ample.com, api.example.com:6443", true),
            ("https://api.example.com", "example.com,", false),
            ("https://api.example.com", ",, .example.com ", false),
            ("https://api.example.com", "*.example.com", false),
            ("https://api.example.com:6443", "api.example.com:6443", false),
            ("https://192.0.2.1", "192.0.2.0/24,", false),
            ("https://192.0.2.1", "x,*", false),
            ("https://192.0.2.1", "198.51.100.0/24", true),
            ("https://127.0.0.2:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost", "", false),
            ("http://api.example.com", "", false),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("egress:3128".into()),
                "NO_PROXY" => Some(no_proxy.into()),
                _ => None,
            };
            let chosen = choose(None, &server.parse().unwrap(), variable).unwrap();
            assert_eq!(
                chosen,
                is_proxied.then(|| Uri::from_static("http://egress:3128")),
                "{server} {no_proxy}"
            );
        }
    }
}
