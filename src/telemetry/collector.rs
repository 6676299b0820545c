//! Where the OpenTelemetry collector is, and the exporter that reaches it.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use tokio::runtime::Handle;
use url::Url;

const PATH: &str = "/v1/traces";

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the URL that spans are posted to. The exporter's own default is localhost, but ours is no traces.
pub fn endpoint(flag: Option<Url>, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Url>, String> {
    let is = |name, value| variable(name).is_some_and(|found| found.eq_ignore_ascii_case(value));
    if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    if let Some(mut url) = flag {
        if url.path() == "/" {
            url.set_path(PATH);
        }
        return Ok(Some(url));
    }
    let parse = |name| {
        let url = Url::parse(&variable(name)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Some(
            url.ok_or_else(|| format!("write {name} as an http or https URL, such as http://collector:4318")),
        )
    };
    if let Some(url) = parse("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
        return url.map(Some);
    }
    let mut url = parse("OTEL_EXPORTER_OTLP_ENDPOINT").transpose()?;
    if let Some(url) = &mut url {
        url.set_path(&format!("{}{PATH}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

pub fn exporter(endpoint: &Url) -> Result<SpanExporter, String> {
    let setting = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    if setting("PROTOCOL").is_some_and(|protocol| protocol.eq_ignore_ascii_case("grpc")) {
        tracing::warn!("traces are sent over HTTP, because gRPC is not supported");
    }
    // The exporter applies its timeout only to a client of its own making.
    let timeout = setting("TIMEOUT").and_then(|text| text.parse().ok()).filter(|&millis| millis > 0);
    let timeout =
        timeout.map_or(opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);

    crate::tls::install_provider();
    let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(timeout);
    if endpoint.scheme() == "http" {
        // A minimal image may have no roots to load.
        client = client.tls_certs_only([]);
    }
    let client = Client {
        http: client.build().map_err(|error| error.to_string())?,
        runtime: Handle::current(),
        has_warned: AtomicBool::new(false),
    };
    let exporter =
        SpanExporter::builder().with_http().with_endpoint(endpoint.as_str()).with_http_client(client);
    exporter.build().map_err(|error| error.to_string().replace(endpoint.as_str(), "***"))
}

/// Lends the engine's runtime to the exporter's thread, which has none. It also logs the first of a
/// run of failures.
#[derive(Debug)]
struct Client {
    http: reqwest::Client,
    runtime: Handle,
    has_warned: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let request = self.http.post(head.uri.to_string()).headers(head.headers).body(body);
        let sent =
            self.runtime.spawn(async { request.send().await }).await?.map_err(reqwest::Error::without_url);
        let failure = match &sent {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("the collector answered {}", response.status())),
            Err(error) => std::iter::successors(Some(error as &dyn Error), |&error| error.source())
                .last()
                .map(ToString::to_string),
        };
        if let (false, Some(error)) = (self.has_warned.swap(failure.is_some(), Ordering::Relaxed), failure) {
            tracing::warn!(error, "cannot send traces");
        }
        // The exporter would only log what the body says, and libraries are silent.
        Ok(http::Response::from(sent?).map(|_| Bytes::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::endpoint;

    const ANY: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
    const TRACES: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";

    #[test]
    fn the_flag_outranks_the_variables_and_nothing_is_the_default() {
        for (flag, variables, expected) in [
            (None, &[][..], "none"),
            (Some("http://a"), &[(TRACES, "http://b")], "http://a/v1/traces"),
            (Some("http://a/own"), &[], "http://a/own"),
            (None, &[(ANY, "http://a/base/")], "http://a/base/v1/traces"),
            (None, &[(ANY, "http://a"), (TRACES, "http://b")], "http://b/"),
            (Some("http://a"), &[("OTEL_SDK_DISABLED", "TRUE")], "none"),
            (None, &[(ANY, "http://a"), ("OTEL_TRACES_EXPORTER", "none")], "none"),
            (None, &[(ANY, "a:4318")], "write OTEL_EXPORTER_OTLP_ENDPOINT as an http or https URL"),
        ] {
            let variable = |name: &str| {
                variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
            };
            match endpoint(flag.map(|text| text.parse().unwrap()), variable) {
                Ok(url) => assert_eq!(url.map_or("none".into(), String::from), expected),
                Err(error) => assert!(error.starts_with(expected), "{error}"),
            }
        }
    }
}
