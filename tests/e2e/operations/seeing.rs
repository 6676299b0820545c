//! Metrics, health and traces.

use super::*;
use crate::standins::sink::{Received, Sink};

#[test]
fn metrics_count_what_happened_and_name_no_parent() {
    let (t, sink) = (with_widgets(&["fine", "resting", "leaving"]), Sink::start());
    widget(&t, "wrong", json!({}));
    widget(&t, "slow", json!({"size": 0}));
    let keys = format!(
        "finalizer: {{holdWhile: true}}\n  calls: {{ping: {{http: {{url: '{}'}}, every: 1h}}}}",
        sink.url
    );
    let rule =
        rule_with(&keys).replace("    main:\n", "    main:\n      ready: $.self.data.size != 'is 0'\n");
    let engine = t.engine().rule("widget", rule).args(&["--allow-calls", "127.0.0.1"]).start();
    engine.settle();
    t.patch("Widget", "resting", "metadata: {annotations: {krule.dev/paused: 'true'}}");
    t.delete("Widget", "leaving");
    for state in ["ready", "unready", "failed", "deleting", "paused"] {
        engine.wait_metric(&format!(r#"krule_parents{{rule="widget",state="{state}"}}"#), 1.0);
    }
    let read = |name: &str, labels: &str| engine.metric(&format!(r#"krule_{name}{{rule="widget"{labels}}}"#));
    assert_eq!(read("writes_total", r#",step="children.main",action="created""#), Some(4.0));
    assert_eq!(read("writes_total", r#",step="finalizer",action="added_finalizer""#), Some(5.0));
    assert_eq!(
        read("calls_total", r#",step="calls.ping",result="ok""#),
        Some(sink.received("").len() as f64)
    );
    assert_eq!(read("step_duration_seconds_count", r#",step="children.extra""#), Some(5.0));
    assert_eq!(read("fights_total", ""), Some(0.0));
    for (name, labels) in [
        ("passes_total", r#",result="ok""#),
        ("passes_total", r#",result="error""#),
        ("pass_duration_seconds_sum", ""),
        ("step_errors_total", r#",step="children.main",verb="render""#),
        ("rule_current", ""),
        ("rule_running", ""),
    ] {
        assert!(read(name, labels) > Some(0.0), "{name}{labels}");
    }
    let text = engine.get("/metrics").ok().as_str().unwrap().to_owned();
    assert!(text.ends_with("# EOF\n") && !text.contains("resting") && !text.contains(&t.namespace), "{text}");
    assert_eq!(engine.rule("widget")["lastError"]["parent"], t.expand("$NS/wrong"));

    eventually("a fight", || {
        t.patch("ConfigMap", "fine", "data: {edition: mine}");
        read("fights_total", "") > Some(0.0)
    });
    t.delete("Widget", "fine");
    engine.wait_metric(r#"krule_parents{rule="widget",state="ready"}"#, 0.0);
    engine.reload("widget", "spec: [");
    assert_eq!(
        (read("rule_current", ""), read("reloads_total", r#",result="broken""#)),
        (Some(0.0), Some(1.0))
    );
    engine.remove_rule("widget");
    eventually("its gauges to go", || read("rule_current", "").is_none());
}

#[test]
fn healthz_fails_while_parents_wait_and_no_pass_ends() {
    let t = with_widgets(&["a", "b", "c", "d", "e", "f", "g", "h"]);
    let mut engine = t.engine().rule("widget", RULE).args(&["--workers", "1", "--stuck-after", "2s"]).build();
    let writes = engine.proxy.on("WRITE", "").hold();
    engine.start();
    let reply = wait_until("a stall", || engine.get("/healthz").body, |body| *body != "ok\n");
    assert_has(reply.as_str().unwrap(), &["parents of rule widget are waiting"]);
    assert_eq!(engine.get("/healthz").status, 503);
    assert!(engine.metric(r#"krule_queue_depth{rule="widget"}"#) > Some(0.0));
    writes.release();
    eventually("health", || engine.get("/healthz").status == 200);
}

fn spans(request: &Received) -> &[Value] {
    request.body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap()
}

fn attributes(of: &Value) -> Value {
    let pairs = of["attributes"].as_array().unwrap().iter();
    pairs.map(|pair| (pair["key"].as_str().unwrap(), pair["value"]["stringValue"].clone())).collect()
}

#[test]
fn each_pass_is_a_trace_with_a_span_per_step() {
    let (t, collector) = (with_widgets(&[]), Sink::start());
    widget(&t, "a", json!({"pin": "hunter2"}));
    let check =
        "checks: {pin: {require: false, message: 'not {{parent.spec.pin}}', after: [children.extra]}}";
    let rule = rule_with(check).replace("kind: Widget}", "kind: Widget, sensitive: [spec.pin]}");
    let builder = t.engine().rule("widget", rule).args(&["--otlp-endpoint", &collector.url]);
    let engine = builder
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b")
        .env("OTEL_BSP_SCHEDULE_DELAY", "600000")
        .start();
    engine.settle();
    // Nothing is due for ten minutes, so the whole trace comes in the flush at exit.
    assert!(engine.terminate().success());

    let request = wait_some("a trace", || collector.received("POST /v1/traces ").into_iter().next());
    assert_eq!(attributes(&request.body["resourceSpans"][0]["resource"])["service.name"], "krule");
    assert_has(&request.head, &["x-team: a b", "application/json"]);
    assert!(!request.body.to_string().contains("hunter2"));
    let spans = spans(&request);
    let span = |name: &str| spans.iter().find(|span| span["name"] == name).unwrap();
    let times = |span: &Value| {
        ["startTimeUnixNano", "endTimeUnixNano"]
            .map(|key| span[key].as_str().unwrap().parse::<u64>().unwrap())
    };
    let pass = span("pass widget");
    assert_eq!([&pass["traceId"], &pass["spanId"]].map(|id| id.as_str().unwrap().len()), [32, 16]);
    for step in ["checks.pin", "children.main", "children.extra"].map(span) {
        assert_eq!([&step["traceId"], &step["parentSpanId"]], [&pass["traceId"], &pass["spanId"]]);
        assert!([times(pass)[0], times(step)[0], times(step)[1], times(pass)[1]].is_sorted());
    }
    assert!(times(span("children.extra"))[0] < times(span("children.extra"))[1]);
    assert_match(&span("checks.pin")["status"], "{code: 2, message: 'checks.pin: not ***'}");
    assert_match(&attributes(pass), "{krule.rule: widget, krule.parent.kind: Widget, krule.parent.name: a}");
    assert!(["krule.rule.version", "k8s.namespace.name"].iter().all(|key| attributes(pass)[key].is_string()));
    assert!(attributes(span("children.main"))["krule.step.state"].is_string());
}

#[test]
fn the_standard_variables_configure_traces() {
    let (t, collector) = (with_widgets(&["a"]), Sink::start());
    let start = |path: &str, variables: &[(&str, &str)]| {
        let endpoint = format!("{}/{path}", collector.url.replace("://", "://u:p@"));
        let builder = t.engine().rule("widget", RULE).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
        let builder = builder.env("OTEL_BSP_SCHEDULE_DELAY", "20");
        variables.iter().fold(builder, |builder, (name, value)| builder.env(name, value)).start()
    };
    let first_request = |path, variables| {
        let _engine = start(path, variables);
        wait_some("a trace", || collector.received(&format!("POST /{path}/v1/traces ")).into_iter().next())
    };
    let named =
        first_request("named", &[("OTEL_SERVICE_NAME", "ours"), ("OTEL_RESOURCE_ATTRIBUTES", "team=a")]);
    assert_has(&named.head, &["authorization: Basic dTpw"]);
    assert_match(&attributes(&named.body["resourceSpans"][0]["resource"]), "{service.name: ours, team: a}");

    let packing =
        [("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"), ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")];
    assert_has(
        &first_request("packed", &packing).head,
        &["application/x-protobuf", "content-encoding: gzip"],
    );

    let unsampled = start("unsampled", &[("OTEL_TRACES_SAMPLER", "always_off")]);
    unsampled.settle();
    assert!(unsampled.terminate().success());
    assert!(collector.received("/unsampled/").is_empty());
}

#[test]
fn a_silent_collector_delays_neither_passes_nor_the_exit() {
    let t = with_widgets(&["a"]);
    let collector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", collector.local_addr().unwrap());
    let start = |timeout| {
        let builder = t.engine().rule("widget", RULE).args(&["--otlp-endpoint", &url]);
        let builder = builder.env("OTEL_BSP_MAX_QUEUE_SIZE", "2").env("OTEL_BSP_SCHEDULE_DELAY", "20");
        builder.env("OTEL_EXPORTER_OTLP_TIMEOUT", timeout).start()
    };
    let engine = start("3600000");
    collector.set_nonblocking(true).unwrap();
    let _unanswered = wait_some("a connection", || collector.accept().ok());
    ["b", "c", "d"].iter().for_each(|name| widget(&t, name, json!({"size": 1})));
    engine.wait_metric(r#"krule_parents{rule="widget",state="ready"}"#, 4.0);
    assert!(engine.terminate().success());

    start("50").wait_log("cannot send traces");
}
