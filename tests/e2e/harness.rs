//! The test support itself. A fault that did not strike would let other tests pass for nothing.

use std::time::{Duration, Instant};

use crate::support::*;

/// A client behind the proxy, in an engine's place.
struct Client {
    http: reqwest::Client,
    maps: String,
}

impl Client {
    fn new(t: &Test, proxy: &Proxy) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { http, maps: format!("{}/api/v1/namespaces/{}/configmaps", proxy.url(), t.namespace) }
    }

    /// The status of the answer, if one came.
    fn create(&self, name: &str) -> Option<u16> {
        let request = self.http.post(&self.maps).header("content-type", "application/json");
        let request = request.body(json!({"metadata": {"name": name}}).to_string());
        block_on(async { request.send().await }).ok().map(|response| response.status().as_u16())
    }

    fn watch(&self) -> Events {
        let url = format!("{}?watch=true&labelSelector=%21hidden", self.maps);
        Events(block_on(async { self.http.get(url).send().await }).unwrap(), String::new())
    }
}

struct Events(reqwest::Response, String);

impl Iterator for Events {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        while !self.1.contains('\n') {
            let chunk =
                block_on(async { tokio::time::timeout(Duration::from_secs(60), self.0.chunk()).await });
            self.1 += std::str::from_utf8(&chunk.unwrap().ok()??).unwrap();
        }
        let line: String = self.1.drain(..=self.1.find('\n')?).collect();
        Some(yaml(line))
    }
}

impl Events {
    fn name(&mut self) -> Value {
        self.next().unwrap()["object"]["metadata"]["name"].take()
    }
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

#[test]
fn objects_of_a_throw_away_kind() {
    let t = Test::new();
    t.define("Widget");
    t.collect_garbage();
    let widget = t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}, spec: {size: 1, x: y}}");
    t.patch("Widget", "a", "spec: {size: 2}");
    t.json_patch("Widget", "a", "[{op: remove, path: /spec/x}]");
    t.patch_status("Widget", "a", "conditions: [{type: Ready, status: 'True'}]");
    t.wait_condition("Widget", "a", "{type: Ready, status: 'True'}");
    let stored = t.wait_match("Widget", "a", "{metadata: {namespace: $NS}, spec: {size: 2, x: null}}");
    assert!(!is_match(&stored, "spec: {size: 1}") && !is_match(&stored, "status: {conditions: []}"));
    assert_eq!(t.names("Widget"), ["a"]);

    let mut owner = json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "name": "a"});
    owner["uid"] = widget["metadata"]["uid"].clone();
    t.create(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "ownerReferences": [owner]}}),
    );
    owner["namespace"] = json!("$NS");
    t.create(json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "reason": "Seen", "involvedObject": owner,
    }));
    t.wait_event("Widget", "a", "Seen");
    assert!(t.events("Widget", "b").is_empty());
    t.delete("Widget", "a");
    t.wait_gone("Secret", "s");
}

#[test]
fn cluster_scoped_objects_go_with_their_test() {
    let (first, second) = (Test::new(), Test::new());
    first.lock("harness");
    first.apply("{apiVersion: v1, kind: Node, metadata: {name: harness, finalizers: [krule.dev/test]}}");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            second.lock("harness");
            assert!(!second.exists("Node", "harness"));
        });
        drop(first);
    });
}

#[test]
fn an_account_has_its_roles_and_no_more() {
    let t = Test::new();
    let role = "{kind: Role, rules: [{apiGroups: [''], resources: [configmaps], verbs: [create]}]}";
    for (roles, status) in [(role, 201), ("{kind: ClusterRole}", 403)] {
        let proxy = t.proxy_for(&t.service_account(roles));
        assert_eq!(Client::new(&t, &proxy).create("a"), Some(status));
    }
}

#[test]
fn faults_strike_requests_before_or_after_they_take_effect() {
    let t = Test::new();
    let proxy = t.proxy();
    let client = Client::new(&t, &proxy);
    proxy.on("POST", "/secrets").status(403);
    let refusal = proxy.on("POST", "/configmaps?").skip(1).times(2).status(429);
    assert_eq!(["a", "b", "c", "d"].map(|name| client.create(name).unwrap()), [201, 429, 429, 201]);
    assert_eq!(refusal.hits(), 2);
    proxy.on("WRITE", "").once().reset_before();
    proxy.on("WRITE", "").once().reset_after();
    proxy.on("WRITE", "").once().status_after(500);
    assert_eq!(["e", "f", "g"].map(|name| client.create(name)), [None, None, Some(500)]);
    assert_eq!(t.names("ConfigMap"), ["a", "d", "f", "g"]);
    assert_eq!(proxy.writes().len(), 7);

    proxy.forget();
    proxy.cut();
    assert_eq!(client.create("h"), None);
    proxy.heal();
    assert_eq!(client.create("h"), Some(201));
    assert_eq!(proxy.requests().len(), 1);
    assert_match(&proxy.wait("POST", "").body, "metadata: {name: h}");
}

#[test]
fn held_requests_wait_for_their_release() {
    let t = Test::new();
    let proxy = t.proxy();
    let client = Client::new(&t, &proxy);
    type Case = (&'static str, fn(Trigger) -> Fault, fn(&Fault), bool, Option<u16>);
    let cases: [Case; 3] = [
        ("released", Trigger::hold, Fault::release, false, Some(201)),
        ("abandoned", Trigger::hold, Fault::abandon, false, None),
        ("answered-late", Trigger::hold_reply, Fault::release, true, Some(201)),
    ];
    for (name, hold, end, exists_while_held, answer) in cases {
        let fault = hold(proxy.on("POST", ""));
        std::thread::scope(|scope| {
            let call = scope.spawn(|| client.create(name));
            fault.wait();
            let while_held = (t.exists("ConfigMap", name), call.is_finished());
            end(&fault);
            assert_eq!(while_held, (exists_while_held, false), "{name}");
            assert_eq!(call.join().unwrap(), answer, "{name}");
        });
        assert_eq!(t.exists("ConfigMap", name), answer.is_some(), "{name}");
    }
}

#[test]
fn faults_strike_watch_events() {
    let t = Test::new();
    let proxy = t.proxy();
    let mut events = Client::new(&t, &proxy).watch();
    proxy.on("WATCH", "/configmaps").once().drop_events();
    t.apply(config_map("lost"));
    t.apply(config_map("seen"));
    assert_eq!(events.name(), "seen");

    let delay = Duration::from_millis(300);
    proxy.on("WATCH", "").once().delay_events(delay);
    let started = Instant::now();
    t.apply(config_map("late"));
    assert_eq!(events.name(), "late");
    assert!(started.elapsed() >= delay);

    // A deletion leaves no version behind, and still counts as something to catch up with.
    eventually("the watch to catch up", || proxy.is_caught_up());
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: unselected, labels: {hidden: x}}}");
    assert!(proxy.is_caught_up());
    proxy.on("WATCH", "").delay_events(Duration::from_secs(3600));
    t.delete("ConfigMap", "late");
    assert!(!proxy.is_caught_up());

    proxy.expire_watches("/configmaps");
    assert_match(&events.next().unwrap(), "{type: ERROR, object: {code: 410}}");
    assert_eq!(events.next(), None);
}

#[test]
fn watches_can_be_held_silenced_and_closed() {
    let t = Test::new();
    let proxy = t.proxy();
    let client = Client::new(&t, &proxy);
    let mut events = client.watch();
    let held = proxy.on("WATCH", "").hold_events();
    t.apply(config_map("held"));
    held.wait();
    assert_eq!(proxy.requests()[0].reply_bytes, 0);
    held.release();
    assert_eq!(events.name(), "held");

    proxy.silence_watches("/configmaps");
    t.delete("ConfigMap", "held");
    let mut fresh = client.watch();
    t.apply(config_map("unheard"));
    while fresh.name() != "unheard" {}
    assert_eq!(proxy.watches().len(), 2);
    drop(fresh);
    eventually("the proxy to see the client leave", || proxy.watches().len() == 1);
    proxy.close_watches("/configmaps");
    assert_eq!(events.next(), None);
}
