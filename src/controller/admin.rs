//! The HTTP routes behind `--listen`.

use std::collections::BTreeSet;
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
use super::runner::Health;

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
        "/healthz" => (StatusCode::OK, "text/plain", "ok\n".into()),
        "/readyz" if engine.is_ready() => (StatusCode::OK, "text/plain", "ok\n".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", "the first sync has not ended\n".into()),
        "/rules" => (StatusCode::OK, "application/json", format!("{:#}\n", rules(engine))),
        _ => (StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /rules\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

fn rules(engine: &Engine) -> Value {
    let (runners, faults) = (engine.runners.lock(), engine.faults.lock().clone());
    let describe = |name: &String| {
        let Some(runner) = runners.get(name) else {
            return json!({"name": name, "version": null, "state": "broken", "error": faults.get(name), "passes": 0});
        };
        let (state, trouble) = match runner.health() {
            Health::Starting => ("starting", None),
            Health::Running { missing } => {
                ("running", Some(missing.join("; ")).filter(|text| !text.is_empty()))
            }
            Health::Waiting(reason) => ("waiting", Some(reason)),
        };
        let error = faults.get(name).cloned().or(trouble);
        json!({"name": name, "version": runner.binding().rule.version, "state": state, "error": error, "passes": runner.passes()})
    };
    let names: BTreeSet<&String> = runners.keys().chain(faults.keys()).collect();
    let idle =
        runners.values().all(|runner| runner.queue().load() == (0, 0) && runner.health() != Health::Starting);
    json!({"idle": idle, "rules": names.into_iter().map(describe).collect::<Vec<_>>()})
}
