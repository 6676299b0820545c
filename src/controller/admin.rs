//! The HTTP routes behind `--listen`.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::Engine;
use super::reload::Edits;
use super::runner::{Health, Runner};
use crate::telemetry::metrics::{self, Reading};

pub async fn serve(engine: Arc<Engine>, listener: TcpListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let engine = engine.clone();
        let service =
            service_fn(move |request| std::future::ready(Ok::<_, Infallible>(respond(&engine, &request))));
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn respond(engine: &Engine, request: &Request<Incoming>) -> Response<String> {
    let (status, content_type, body) = match request.uri().path() {
        "/healthz" => match stall(engine) {
            None => (StatusCode::OK, "text/plain", "ok\n".into()),
            Some(stall) => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", format!("stuck: {stall}\n")),
        },
        "/metrics" => {
            match engine.services.metrics.render(engine.services.fence.is_open(), &readings(engine)) {
                Ok(text) => (StatusCode::OK, metrics::CONTENT_TYPE, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, "text/plain", format!("{error}\n")),
            }
        }
        "/readyz" if engine.is_ready() => (StatusCode::OK, "text/plain", "ok\n".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", "the first sync has not ended\n".into()),
        "/rules" => (StatusCode::OK, "application/json", format!("{:#}\n", rules(engine))),
        _ => (StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz, /metrics or /rules\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

/// Failing passes are no stall: a restart would not cure them.
fn stall(engine: &Engine) -> Option<String> {
    let scanning = engine.scanning_since.lock().map(|since| since.elapsed());
    if let Some(time) = scanning.filter(|time| *time > engine.stuck_after) {
        return Some(format!("reading the rule files has taken {} s", time.as_secs()));
    }
    let runners = engine.runners.lock();
    let (name, runner) = runners.iter().find(|(_, runner)| runner.stall() > engine.stuck_after)?;
    Some(format!(
        "parents of rule {name} are waiting, and no pass has ended for {} s",
        runner.stall().as_secs()
    ))
}

/// The rules that run, and those whose files are known to be wrong.
fn names<'a>(edits: &'a Edits, runners: &'a BTreeMap<String, Runner>) -> BTreeSet<&'a String> {
    let wrong = edits.faults.keys().chain(edits.candidates.keys()).filter(|name| edits.error(name).is_some());
    runners.keys().chain(wrong).collect()
}

fn is_current(edits: &Edits, name: &str) -> bool {
    !edits.faults.contains_key(name) && !edits.candidates.contains_key(name)
}

fn readings(engine: &Engine) -> Vec<Reading> {
    let (edits, runners) = (engine.edits.lock(), engine.runners.lock());
    let read = |name: &String| {
        let runner = runners.get(name);
        // A standby keeps every parent queued, and knows nothing of their states.
        let working = runner.filter(|_| engine.services.is_leading());
        Reading {
            rule: name.clone(),
            version: runner.map(|runner| runner.binding().rule.version.clone()),
            is_current: is_current(&edits, name),
            is_running: runner.is_some_and(|runner| matches!(runner.health(), Health::Running { .. })),
            queue_depth: working.map_or(0, |runner| runner.queue().load().0),
            parents: working.map(|runner| runner.stats().counts.read()).unwrap_or_default(),
            held: working.map_or(0, |runner| runner.stats().counts.held()),
        }
    };
    names(&edits, &runners).into_iter().map(read).collect()
}

fn rules(engine: &Engine) -> Value {
    let (edits, runners) = (engine.edits.lock(), engine.runners.lock());
    let describe = |name: &String| {
        let runner = runners.get(name);
        let (state, trouble) = match runner.map(Runner::health) {
            None => ("broken", None),
            Some(Health::Starting) => ("starting", None),
            Some(Health::Running { missing }) => {
                ("running", Some(missing.join("; ")).filter(|text| !text.is_empty()))
            }
            Some(Health::Waiting(reason)) => ("waiting", Some(reason)),
        };
        json!({
            "name": name,
            "version": runner.map(|runner| runner.binding().rule.version.clone()),
            "current": is_current(&edits, name),
            "state": state,
            "error": edits.error(name).cloned().or(trouble),
            "lastError": runner.and_then(|runner| runner.stats().last_error.lock().clone()),
            "passes": runner.map_or(0, Runner::passes),
        })
    };
    let is_leader = engine.services.fence.is_open();
    let is_idle = |runner: &Runner| {
        (!is_leader || runner.queue().load() == (0, 0)) && runner.health() != Health::Starting
    };
    let is_preparing = is_leader && !engine.services.is_leading();
    json!({
        "leader": is_leader,
        "idle": !is_preparing && edits.is_settled() && runners.values().all(is_idle),
        "rules": names(&edits, &runners).into_iter().map(describe).collect::<Vec<_>>(),
    })
}
