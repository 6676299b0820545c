//! What the keys of a call step do, and what calls may neither reach nor reveal.

use std::net::TcpListener;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;

use crate::standins::aws::FakeAws;
use crate::standins::frps::background::serve_json;
use crate::standins::web::Web;
use crate::support::*;

/// An engine whose rule over `Probe`s has this in its `spec`. It may not call loopback yet.
fn confined<'t>(t: &'t Test, spec: &str) -> EngineBuilder<'t> {
    t.define("Probe");
    let mut spec = yaml(spec);
    spec["parent"] = json!({"apiVersion": "$GROUP/v1", "kind": "Probe"});
    spec["status"]["fields"]["error"] = "{{error}}".into();
    t.engine().rule(
        "probe",
        json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": "probe"}, "spec": spec}),
    )
}

fn engine<'t>(t: &'t Test, spec: &str) -> EngineBuilder<'t> {
    confined(t, spec).args(&["--allow-calls", "127.0.0.1"])
}

fn probe(t: &Test, name: &str, spec: Value) {
    t.apply(json!({"apiVersion": "$GROUP/v1", "kind": "Probe", "metadata": {"name": name}, "spec": spec}));
}

/// Accepts connections, through the kernel, and never answers.
fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

const GET: &str = "
    calls:
      get: {http: {url: '{{parent.spec.url}}'}, timeout: 10m}
    status:
      fields: {code: '{{calls.get.result.status}}'}
";

#[test]
fn a_reply_feeds_a_child_unless_the_call_fails() {
    let (t, web) = (Test::new(), Web::start());
    let rule = "
        calls:
          post:
            http: {url: '{{parent.spec.url}}', query: {q: a b}, json: {size: 2}}
            tolerate: $.self.error.code == 'Http404'
        children:
          reply:
            template:
              apiVersion: v1
              kind: ConfigMap
              metadata: {name: reply}
              data: {code: '{{calls.post.result.status}}', size: '{{calls.post.result.body.json.size}}', error: '{{calls.post.error.code}}'}
    ";
    let _engine = engine(&t, rule).start();
    probe(&t, "a", json!({"url": web.url("/")}));
    t.wait_match("ConfigMap", "reply", "data: {code: '200', size: '2', error: null}");
    assert_match(&web.requests()[0], "{method: POST, target: '/?q=a+b', json: {size: 2}}");

    probe(&t, "a", json!({"url": web.url("/status/404")}));
    let tolerated = t.wait_match("ConfigMap", "reply", "data: {code: '404', error: Http404}");
    assert_match(&t.get("Probe", "a"), "status: null");

    probe(&t, "a", json!({"url": web.url("/status/500")}));
    t.wait_match("Probe", "a", "status: {error: {step: calls.post, verb: call, reason: Http500}}");
    let sent = web.requests().len();
    eventually("a retry", || web.requests().len() > sent);
    assert_eq!(t.get("ConfigMap", "reply"), tolerated);
}

#[test]
fn every_reuses_a_result_until_it_is_old_or_the_arguments_change() {
    let (t, rare, often, always) = (Test::new(), Web::start(), Web::start(), Web::start());
    let rule = "
        calls:
          rare: {http: {url: '{{parent.spec.rare}}'}, every: 1h}
          often: {http: {url: '{{parent.spec.often}}'}, every: 50ms}
          always: {http: {url: '{{parent.spec.always}}'}}
    ";
    let _engine = engine(&t, rule).start();
    probe(&t, "a", json!({"rare": rare.url("/1"), "often": often.url("/"), "always": always.url("/")}));
    eventually("repeated calls", || often.requests().len() >= 3 && always.requests().len() >= 3);
    assert_eq!(rare.requests().len(), 1);

    t.patch("Probe", "a", json!({"spec": {"rare": rare.url("/status/503")}}));
    eventually("a failure to be retried long before the hour", || rare.requests().len() >= 3);
}

#[test]
fn a_failed_element_holds_readers_unless_the_call_is_partial() {
    let (t, web, (_silent, silent)) = (Test::new(), Web::start(), silent_server());
    let rule = "
        calls:
          whole: {each: '{{parent.spec.urls}}', http: {url: '{{item}}'}, timeout: 2s}
          part: {each: '{{parent.spec.urls}}', http: {url: '{{item}}'}, timeout: 2s, partial: true}
        children:
          whole:
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: whole}, data: {count: '{{len calls.whole}}'}}
          part:
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: part}, data: {count: '{{len calls.part}}'}}
        status:
          fields:
            codes: {$all: '$.calls.whole[*].error.code'}
            waiting: '{{waiting}}'
    ";
    let _engine = engine(&t, rule).start();
    probe(&t, "a", json!({"urls": [web.url("/status/500"), web.url("/1"), silent, web.url("/2")]}));
    t.wait_match(
        "Probe",
        "a",
        "status: {codes: [Http500, Timeout], waiting: [calls.part, calls.whole, children.whole]}",
    );
    t.wait_match("ConfigMap", "part", "data: {count: '2'}");
    assert!(!t.exists("ConfigMap", "whole"));

    t.patch("Probe", "a", "spec: {urls: not a list}");
    t.wait_match("Probe", "a", "status: {waiting: [calls.part, calls.whole, children.part, children.whole]}");
    assert_match(&t.get("ConfigMap", "part"), "data: {count: '2'}");
}

#[test]
fn loopback_is_refused_unless_it_is_allowed() {
    let (t, web) = (Test::new(), Web::start());
    let refusing = confined(&t, GET).start();
    probe(&t, "a", json!({"url": web.url("/")}));
    let refused = t.wait_match("Probe", "a", "status: {error: {reason: NotAllowed}}");
    assert!(refused["status"]["error"]["message"].as_str().unwrap().contains("--allow-calls"));
    assert!(web.requests().is_empty());
    drop(refusing);

    let _allowing = engine(&t, GET).start();
    t.wait_match("Probe", "a", "status: {code: 200, error: null}");
}

#[test]
fn two_hundred_silent_servers_delay_no_other_parent() {
    let (t, web) = (Test::new(), Web::start());
    let _engine = engine(&t, GET).start();
    let servers: Vec<_> = (0..200).map(|_| silent_server()).collect();
    for (number, (_, url)) in servers.iter().enumerate() {
        probe(&t, &format!("silent-{number}"), json!({"url": url}));
    }
    let _held_open: Vec<_> = servers
        .into_iter()
        .map(|(listener, _)| {
            listener.set_nonblocking(true).unwrap();
            wait_some("a call to each server", || listener.accept().ok())
        })
        .collect();
    probe(&t, "good", json!({"url": web.url("/")}));
    t.wait_match("Probe", "good", "status: {code: 200}");
    assert_eq!(t.list("Probe").iter().filter(|probe| probe["status"].is_object()).count(), 1);
}

#[test]
fn credentials_are_masked_even_where_a_rule_shows_a_whole_reply() {
    let (t, web, aws) = (Test::new(), Web::start(), FakeAws::start());
    let rule = "
        lookups:
          secret: {apiVersion: v1, kind: Secret, name: token}
        calls:
          bearer: {http: {url: '{{parent.spec.plain}}', bearerToken: '{{b64dec lookups.secret.data.token}}'}}
          basic: {http: {url: '{{parent.spec.plain}}', basicAuth: {username: me, password: basic-word}}}
          url: {http: {url: '{{parent.spec.withPassword}}'}}
          session:
            aws:
              service: sts
              action: AssumeRole
              parameters: {RoleArn: 'arn:aws:iam::111122223333:role/a', RoleSessionName: probe}
        checks:
          quoting:
            require: false
            message: '{{toJson (list calls.bearer calls.basic calls.url calls.session)}}'
        status:
          fields: {url: '{{calls.url.result.body}}', session: '{{calls.session.result.Credentials}}'}
    ";
    let engine =
        aws.environment().into_iter().fold(engine(&t, rule), |engine, (name, value)| engine.env(name, value));
    let engine = engine.trace().start();
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {token: bearer-word}}");
    probe(
        &t,
        "a",
        json!({"plain": web.url("/"), "withPassword": web.url("/").replace("//", "//me:url%2Fword@")}),
    );
    let parent =
        t.wait_match("Probe", "a", "status: {session: {SecretAccessKey: '***', SessionToken: '***'}}");
    let event = t.wait_event("Probe", "a", "CheckFailed");
    engine.wait_log("CheckFailed");

    let basic = ["me:basic-word", "me:url/word"].map(|pair| BASE64_STANDARD.encode(pair));
    let sent = json!(web.requests()).to_string();
    let shown = format!("{} {event} {}", parent["status"], engine.log_text());
    for secret in ["bearer-word", &basic[0], &basic[1]] {
        assert!(sent.contains(secret) && !shown.contains(secret), "{secret} in {shown}");
    }
    assert!(!shown.contains("dummy-"), "{shown}");
}

#[test]
fn what_a_call_has_made_is_not_forgotten_because_its_parent_changed_meanwhile() {
    let t = Test::new();
    // The service answers each POST only when the test lets it.
    let (requests, (release, released)) =
        (Arc::new(Mutex::new(Vec::new())), std::sync::mpsc::channel::<()>());
    let (log, released) = (requests.clone(), Mutex::new(released));
    let (_service, port) = serve_json(move |head, _| {
        log.lock().push(format!("{} {}", head.method, head.uri));
        if head.method == "POST" {
            tokio::task::block_in_place(|| _ = released.lock().recv());
        }
        (200, json!({"id": log.lock().len()}))
    });
    let rule = format!(
        "
        calls:
          create: {{when: '!$.parent.status.id', http: {{url: 'http://127.0.0.1:{port}/things', json: {{}}}}}}
          remove:
            during: finalize
            when: $.parent.status.id
            http: {{url: 'http://127.0.0.1:{port}/things/{{{{parent.status.id}}}}', method: DELETE}}
        status:
          fields: {{id: '{{{{default parent.status.id calls.create.result.body.id}}}}'}}
        "
    );
    let engine = engine(&t, &rule).start();
    let during_call = |name: &str, count: usize, change: &dyn Fn()| {
        probe(&t, name, json!({}));
        eventually("the call", || requests.lock().len() == count);
        change();
        release.send(()).unwrap();
    };
    during_call("edited", 1, &|| {
        t.patch("Probe", "edited", "metadata: {annotations: {a: b}}");
        t.patch_status("Probe", "edited", "theirs: 1");
    });
    t.wait_match("Probe", "edited", "status: {id: 1, theirs: 1}");
    during_call("deleted", 2, &|| t.delete("Probe", "deleted"));
    t.wait_gone("Probe", "deleted");
    engine.settle();
    assert_eq!(*requests.lock(), ["POST /things", "POST /things", "DELETE /things/2"]);
}
