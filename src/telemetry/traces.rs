//! Sends a trace of each pass to an OpenTelemetry collector, as OTLP/HTTP JSON. Spans derive from the
//! pass's report, whose texts are masked. A slow collector costs traces, never time.

use std::time::{Duration, Instant, SystemTime};

use http::header::{CONTENT_TYPE, HeaderMap, HeaderName};
use percent_encoding::percent_decode_str;
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use url::Url;

use crate::driver::Report;
use crate::plan::Failure;
use crate::rule::Rule;

const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";
const QUEUE_LENGTH: usize = 1024;
const BATCH_LENGTH: usize = 128;
const LINGER: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);
const KIND_INTERNAL: u8 = 1;
const STATUS_ERROR: u8 = 2;

enum Job {
    /// One pass's spans, as JSON with commas between.
    Send(String),
    Flush(oneshot::Sender<()>),
}

pub struct Tracer(mpsc::Sender<Job>);

impl Tracer {
    pub fn start(mut endpoint: Url) -> Result<Self, String> {
        if endpoint.path() == "/" {
            endpoint.set_path("/v1/traces");
        }
        crate::tls::install_provider();
        let headers = parse_headers(&std::env::var(HEADERS_VARIABLE).unwrap_or_default())
            .ok_or_else(|| format!("write {HEADERS_VARIABLE} as NAME=VALUE,NAME=VALUE"))?;
        let mut client = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(TIMEOUT);
        if endpoint.scheme() == "http" {
            // A minimal image may have no roots to load.
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| error.to_string())?;
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(deliver(client, endpoint, receiver));
        Ok(Self(sender))
    }

    /// For a pass that has just ended.
    pub fn record(&self, rule: &Rule, report: &Report, started: Instant) {
        if let (Ok(place), Ok(random)) = (self.0.try_reserve(), generate(&SystemRandom::new())) {
            let spans = spans(rule, report, started, u128::from_le_bytes(random.expose()));
            place.send(Job::Send(spans.iter().map(Value::to_string).collect::<Vec<_>>().join(",")));
        }
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.0.send(Job::Flush(done)).await.is_ok() {
            _ = flushed.await;
        }
    }
}

fn parse_headers(text: &str) -> Option<HeaderMap> {
    let parse = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
        Some((name.trim().parse::<HeaderName>().ok()?, value.parse::<http::HeaderValue>().ok()?))
    };
    text.split(',').filter(|pair| !pair.trim().is_empty()).map(parse).collect()
}

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

fn spans(rule: &Rule, report: &Report, started: Instant, trace: u128) -> Vec<Value> {
    let (ended, clock) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let nanos = |at: Instant| clock.saturating_sub(ended.duration_since(at)).as_nanos().to_string();
    let id = |number: usize| format!("{:08x}{:08x}", trace >> 96, number + 1);
    let span = |number, name: &str, (from, to), attributes: Value, failure: Option<&Failure>| {
        json!({
            "traceId": format!("{trace:032x}"),
            "spanId": id(number),
            "parentSpanId": if number == 0 { String::new() } else { id(0) },
            "name": name,
            "kind": KIND_INTERNAL,
            "startTimeUnixNano": nanos(from),
            "endTimeUnixNano": nanos(to),
            "attributes": attributes,
            "status": failure.map_or(json!({}), |failure| json!({"code": STATUS_ERROR, "message": failure.to_string()})),
        })
    };
    let parent = report.parent.name();
    let about = attributes(&[
        ("krule.rule", &rule.name),
        ("krule.rule.version", &rule.version),
        ("krule.parent.kind", rule.parent.kind.name()),
        ("krule.parent.name", parent.name()),
        ("k8s.namespace.name", parent.namespace()),
    ]);
    let root =
        span(0, &format!("pass {}", rule.name), (started, ended), about, report.verdict.failures.first());
    let steps = report.verdict.steps.iter().map(|outcome| {
        let time =
            report.timings.get(&outcome.step).map_or((started, started), |time| (time.started, time.ended));
        let about = attributes(&[("krule.rule", &rule.name), ("krule.step.state", outcome.state.as_str())]);
        let failure = outcome.elements.iter().find_map(|element| element.failure.as_ref());
        span(outcome.step.position() + 1, &rule.steps[outcome.step].id, time, about, failure)
    });
    std::iter::once(root).chain(steps).collect()
}

async fn deliver(client: reqwest::Client, endpoint: Url, mut jobs: mpsc::Receiver<Job>) {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let version = env!("CARGO_PKG_VERSION");
    let resource =
        attributes(&[("service.name", "krule"), ("service.version", version), ("host.name", &host)]);
    let (mut batch, mut has_warned) = (Vec::new(), false);
    while jobs.recv_many(&mut batch, BATCH_LENGTH).await > 0 {
        let is_full = batch.len() == BATCH_LENGTH;
        let (mut spans, mut waiters) = (Vec::new(), Vec::new());
        for job in batch.drain(..) {
            match job {
                Job::Send(pass) => spans.push(pass),
                Job::Flush(done) => waiters.push(done),
            }
        }
        if !spans.is_empty() {
            let body = format!(
                r#"{{"resourceSpans":[{{"resource":{{"attributes":{resource}}},"scopeSpans":[{{"scope":{{"name":"krule"}},"spans":[{}]}}]}}]}}"#,
                spans.join(",")
            );
            let sent = client
                .post(endpoint.clone())
                .header(CONTENT_TYPE, "application/json")
                .body(body)
                .send()
                .await;
            match sent.and_then(reqwest::Response::error_for_status) {
                Ok(_) => has_warned = false,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!(error = %error.without_url(), "cannot send traces")
                }
                Err(_) => {}
            }
        }
        waiters.into_iter().for_each(|done| _ = done.send(()));
        if !is_full {
            tokio::time::sleep(LINGER).await;
        }
    }
}
