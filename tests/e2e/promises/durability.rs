//! Promise 5: all state is in the cluster, so crashes and outages lose nothing and double nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

/// Two Secrets share a token. Either can restore the other.
const PAIR: &str = r#"
    lookups: {second: {apiVersion: v1, kind: Secret, name: "{{parent.metadata.name}}-2", optional: true}}
    labels: {edition: first}
    children:
      first:
        template:
          {apiVersion: v1, kind: Secret, metadata: {name: "{{parent.metadata.name}}-1"},
           stringData: {token: {$once: "{{default (b64dec lookups.second.data.token) (random 32)}}"}}}
      second:
        template:
          {apiVersion: v1, kind: Secret, metadata: {name: "{{parent.metadata.name}}-2"},
           data: {token: "{{children.first.data.token}}"}}
"#;

/// Eight Secrets for each parent, each with a token of its own.
const EIGHT: &str = r#"
    children:
      secrets:
        each: "{{range 8}}"
        template:
          {apiVersion: v1, kind: Secret, metadata: {name: "{{parent.metadata.name}}-{{item}}"},
           stringData: {token: {$once: "{{random 32}}"}, round: "{{parent.spec.round}}"}}
"#;

/// Each name and token that the API server was seen to accept.
fn tokens_stored(engine: &Engine) -> BTreeSet<(String, String)> {
    let writes = engine.proxy.find("PATCH", "/secrets/").into_iter();
    let stored = writes.filter(|write| matches!(write.status, Some(200 | 201)));
    stored
        .map(|write| (write.body["metadata"]["name"].to_string(), secret_text(&write.body, "token")))
        .collect()
}

#[test]
fn one_token_survives_kills_reloads_and_failed_reads() {
    let t = Test::new();
    let mut engine = demo(&t, PAIR).start();
    // Killed before the first create lands, before its answer, and between the two creates.
    for (name, target, has_landed) in [("a", "/a-1?", false), ("b", "/b-1?", true), ("c", "/c-2?", false)] {
        let create = engine.proxy.on("PATCH", target).once();
        let create = if has_landed { create.hold_reply() } else { create.hold() };
        widget(&t, name, "{}");
        create.wait();
        engine.start();
        wait_done(&t, name);
        // The dead process's request arrives after all.
        create.release();
        eventually("every request to be answered", || engine.proxy.is_answered());
    }
    engine.edit_rule("demo", r#""edition":"first""#, r#""edition":"second""#);
    t.wait_match("Secret", "c-2", "metadata: {labels: {edition: second}}");
    assert_quiet_restart(&mut engine);

    let read = engine.proxy.on("GET", "/secrets/a-2?").status(500);
    t.delete("Secret", "a-1");
    wait_reason(&t, "a", "InternalError");
    assert!(!t.exists("Secret", "a-1"));
    read.release();
    wait_done(&t, "a");

    let stored = tokens_stored(&engine);
    assert_eq!(stored.len(), 6, "{stored:#?}");
    assert_eq!(stored.iter().map(|(_, token)| token).collect::<BTreeSet<_>>().len(), 3, "{stored:#?}");
}

#[test]
fn a_recreated_child_keeps_its_token_through_lost_answers_and_failed_passes() {
    let t = Test::new();
    let spec = r#"
        checks: {open: {require: "!$.parent.spec.closed"}}
        children:
          secret:
            onImmutable: recreate
            template:
              {apiVersion: v1, kind: Secret, metadata: {name: a}, immutable: true,
               stringData: {token: {$once: "{{random 32}}"}, round: "{{parent.spec.round}}"}}
    "#;
    let engine = demo(&t, spec).start();
    widget(&t, "a", "round: 1");
    let token = secret_text(&t.wait("Secret", "a"), "token");
    wait_done(&t, "a");

    let lost = engine.proxy.on("DELETE", "/secrets/").once().reset_after();
    widget(&t, "a", "round: 2");
    wait_done(&t, "a");
    assert_eq!((lost.hits(), secret_text(&t.get("Secret", "a"), "token")), (1, token.clone()));

    let create = engine.proxy.on("PATCH", "/secrets/").when(|write| write.body["metadata"]["uid"].is_null());
    let create = create.status(500);
    widget(&t, "a", "round: 3");
    create.wait();
    widget(&t, "a", "{round: 3, closed: true}");
    wait_reason(&t, "a", "CheckFailed");
    create.release();
    widget(&t, "a", "round: 3");
    wait_done(&t, "a");
    let secret = t.get("Secret", "a");
    assert_eq!((secret_text(&secret, "round"), secret_text(&secret, "token")), ("3".into(), token));
}

#[test]
fn a_kill_in_the_middle_of_a_recreation_loses_no_token() {
    let t = Test::new();
    let spec = r#"
        children:
          map:
            onImmutable: recreate
            template:
              {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, immutable: true,
               data: {token: {$once: "{{random 32}}"}, round: "{{parent.spec.round}}"}}
    "#;
    let mut engine = demo(&t, spec).least_privilege().start();
    widget(&t, "a", "round: 1");
    wait_done(&t, "a");
    let token = t.get("ConfigMap", "a")["data"]["token"].clone();

    let refused = engine.proxy.on("PATCH", "/secrets/krule-once-").status(403);
    widget(&t, "a", "round: 2");
    refused.wait();
    engine.settle();
    assert!(engine.proxy.find("DELETE", "/configmaps/").is_empty(), "deleted with its token kept nowhere");

    let create =
        engine.proxy.on("PATCH", "/configmaps/").when(|write| write.body["metadata"]["uid"].is_null());
    let create = create.status(500);
    refused.release();
    create.wait();
    engine.kill();
    assert_eq!((t.list("ConfigMap").len(), t.list("Secret").len()), (0, 1));
    create.release();
    engine.start();
    wait_done(&t, "a");
    assert_eq!(t.get("ConfigMap", "a")["data"], json!({"round": "2", "token": token}));
    assert_eq!(t.list("Secret"), [] as [Value; 0]);
}

#[test]
fn late_watch_events_double_no_child_and_no_draw() {
    let t = Test::new();
    let engine = demo(&t, EIGHT).start();
    engine.proxy.on("WATCH", "/secrets?").delay_events(Duration::from_secs(2));
    engine.proxy.on("WATCH", "/widgets?").times(20).delay_events(Duration::from_secs(2));
    let names: Vec<String> = (0..20).map(|n| format!("w{n}")).collect();
    names.iter().for_each(|name| _ = widget(&t, name, "round: 1"));
    // A second pass over each parent, before the events of its first have come.
    for name in &names {
        wait_done(&t, name);
        nudge(&t, name);
    }
    engine.settle();
    assert_eq!(t.list("Secret").len(), 160);
    assert_eq!(engine.proxy.find("WRITE", "/secrets/").len(), 160);
    assert_eq!(
        tokens_stored(&engine).into_iter().map(|(_, token)| token).collect::<BTreeSet<_>>().len(),
        160
    );
}

/// Gives five parents a new round, does `meanwhile`, and waits until all forty children have the round.
fn run_round(t: &Test, round: usize, meanwhile: impl FnOnce()) -> Vec<(Value, String)> {
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        widget(t, name, json!({"round": round}));
    }
    meanwhile();
    names.iter().for_each(|name| wait_done(t, name));
    let secrets = t.list("Secret");
    assert_eq!(secrets.len(), 40);
    assert!(secrets.iter().all(|secret| secret_text(secret, "round") == round.to_string()));
    secrets.iter().map(|secret| (secret["metadata"]["uid"].clone(), secret_text(secret, "token"))).collect()
}

#[test]
fn errors_and_resets_before_and_after_a_write_lose_and_double_nothing() {
    let t = Test::new();
    let mut engine = demo(&t, &format!("{EIGHT}    finalizer: {{}}")).build();
    let arm = |proxy: &Proxy| {
        let targets = [("PATCH", "/secrets/"), ("PATCH", "/status?")];
        let arm_one = |(verb, target)| {
            let on = || proxy.on(verb, target).once();
            [
                on().reset_after(),
                on().status_after(500),
                on().reset_before(),
                on().status(500),
                on().status(429),
            ]
        };
        targets.into_iter().flat_map(arm_one).collect::<Vec<_>>()
    };
    let mut faults = arm(&engine.proxy);
    for (verb, target) in
        [("GET", "/secrets?"), ("WATCH", "/secrets?"), ("WATCH", "/widgets?"), ("PATCH", "/widgets/a?")]
    {
        faults.extend([
            engine.proxy.on(verb, target).once().status(500),
            engine.proxy.on(verb, target).once().reset_after(),
        ]);
    }
    engine.start();
    let created = run_round(&t, 1, || {});
    faults.extend(arm(&engine.proxy));
    assert_eq!(run_round(&t, 2, || {}), created);
    assert!(faults.iter().all(|fault| fault.hits() == 1));
    assert_eq!(tokens_stored(&engine).len(), 40);
    assert_match(&t.get("Widget", "a"), "metadata: {finalizers: [krule.dev/demo]}");
    assert_no_deletes(&engine);
}

#[test]
fn restarts_of_the_api_server_and_etcd_under_load_lose_and_double_nothing() {
    let t = bare_cluster(&[]);
    let mut engine = demo(&t, EIGHT).start();
    let interrupt = |restart: &dyn Fn(), round| {
        // Some of the round's writes have landed, and the rest meet a server that is going or coming.
        let writes = engine.proxy.on("PATCH", "/secrets/").skip(10).hold();
        run_round(&t, round, || {
            writes.wait();
            writes.release();
            restart();
        })
    };
    let created = interrupt(&|| t.restart_api_server(), 1);
    assert_eq!(interrupt(&|| t.restart_etcd(), 2), created);
    // An outage may swallow every answer about a Secret, so a calm round follows, in which all are answered.
    assert_eq!(run_round(&t, 3, || {}), created);
    let stored: Vec<String> = tokens_stored(&engine).into_iter().map(|(_, token)| token).collect();
    assert_eq!(stored.len(), 40, "{stored:#?}");
    assert!(stored.iter().all(|token| created.iter().any(|(_, kept)| kept == token)));
    t.delete("Secret", "a-0");
    t.wait("Secret", "a-0");
    assert_no_deletes(&engine);
    assert_quiet_restart(&mut engine);
}
