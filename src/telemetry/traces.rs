//! A trace of each pass. Spans derive from the pass's report, whose texts are masked. They wait in a
//! bounded queue for a thread of their own, so a slow collector costs traces, never time.

use std::time::{Duration, Instant, SystemTime};

use opentelemetry::trace::{Span, Status, TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tokio::sync::oneshot;
use url::Url;

use super::collector::{self, variable};
use crate::driver::Report;
use crate::plan::Failure;
use crate::rule::Rule;

pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Tracer {
    /// Starts nothing unless `endpoint` or the environment names a collector.
    pub fn start(endpoint: Option<Url>) -> Result<Option<Self>, String> {
        let Some(endpoint) = collector::endpoint(endpoint, variable)? else { return Ok(None) };
        let provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_batch_exporter(collector::exporter(&endpoint)?)
            .build();
        Ok(Some(Self { tracer: provider.tracer("krule"), provider }))
    }

    /// Queues the trace of a pass that has just ended.
    pub fn record(&self, rule: &Rule, report: &Report, started: Instant) {
        let (ended, clock) = (Instant::now(), SystemTime::now());
        let time = |at: Instant| clock.checked_sub(ended.duration_since(at)).unwrap_or(clock);
        let span = |parent: &Context, name, (from, to), about: &[(_, &str)], failure: Option<&Failure>| {
            let mut span = self
                .tracer
                .span_builder(name)
                .with_start_time(time(from))
                .start_with_context(&self.tracer, parent);
            span.set_attributes(
                about.iter().map(|&(key, value)| KeyValue::new::<&str, _>(key, value.to_owned())),
            );
            if let Some(failure) = failure {
                span.set_status(Status::error(failure.to_string()));
            }
            span.end_with_timestamp(time(to));
            span.span_context().clone()
        };
        let parent = report.parent.name();
        let about = [
            ("krule.rule", &*rule.name),
            ("krule.rule.version", &rule.text_version),
            ("krule.parent.kind", rule.parent.kind.name()),
            ("krule.parent.name", parent.name()),
            ("k8s.namespace.name", parent.namespace()),
        ];
        let name = format!("pass {}", rule.name);
        let pass = span(&Context::new(), name, (started, ended), &about, report.verdict.failures.first());
        if !pass.is_sampled() {
            return;
        }
        let pass = Context::new().with_remote_span_context(pass);
        for outcome in &report.verdict.steps {
            let times = report
                .timings
                .get(&outcome.step)
                .map_or((started, started), |time| (time.started, time.ended));
            let about = [("krule.rule", &*rule.name), ("krule.step.state", outcome.state.as_str())];
            let failure = outcome.elements.iter().find_map(|element| element.failure.as_ref());
            span(&pass, rule.steps[outcome.step].id.to_string(), times, &about, failure);
        }
    }

    /// Sends what is queued. The caller may give up at any time.
    pub async fn flush(&self) {
        let (provider, (done, flushed)) = (self.provider.clone(), oneshot::channel());
        // The runtime would wait at exit for a blocking task, but not for a thread.
        if std::thread::Builder::new().spawn(move || _ = done.send(provider.force_flush())).is_ok() {
            _ = flushed.await;
        }
    }
}

impl Drop for Tracer {
    /// Left to itself, the provider would wait five seconds for the collector.
    fn drop(&mut self) {
        _ = self.provider.shutdown_with_timeout(Duration::ZERO);
    }
}

/// Later attributes replace earlier ones.
fn resource() -> Resource {
    Resource::builder_empty()
        .with_attributes([
            KeyValue::new("service.name", "krule"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("host.name", rustix::system::uname().nodename().to_string_lossy().into_owned()),
        ])
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}
