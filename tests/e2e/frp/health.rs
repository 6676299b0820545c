//! How the status follows a server over time.

use super::*;

#[test]
fn a_new_server_is_pending_then_healthy_after_one_login() {
    let (t, server) = (Test::new(), Frps::start(Config::default()));
    let engine = engine(&t).start();
    point_at(&t, "a", &server, "{user: me, metadatas: {team: web}}");
    let parent = healthy(&t, "a");
    engine.settle();

    let writes = engine.proxy.writes_for_parents();
    assert!(writes.iter().all(|write| write.path.ends_with("/status")), "{writes:#?}");
    assert_eq!(writes.len(), 2, "{writes:#?}");
    assert_eq!(writes[0].body["status"], json!({"phase": "Pending"}));
    assert_match(&parent, "metadata: {finalizers: null}");
    assert_match(&json!(server.logins()), "[{user: me, metas: {team: web}, pool_count: 1}]");
    assert!(first_bytes(&server).starts_with(&[0, 1, 0, 1]), "yamux, in plain text");
    wait_until_all_are_closed(&server);

    t.patch_status(KIND, &named("a"), "phase: Unknown");
    eventually("two more writes", || engine.proxy.writes_for_parents().len() == 4);
    assert_eq!(engine.proxy.writes_for_parents()[2].body["status"], json!({"phase": "Pending"}));
    engine.settle();
    healthy(&t, "a");
}

#[test]
fn a_corrected_token_heals_and_leaves_the_rest_of_the_status_alone() {
    let (t, server) = (Test::new(), Frps::start(Config::default()));
    point_at(&t, "a", &server, "auth: {token: wrong}");
    let long_ago = "2020-01-01T00:00:00Z";
    let condition_of = |kind| json!({"type": kind, "status": "False", "reason": "Old", "message": "", "lastTransitionTime": long_ago});
    let references = json!([{"name": "web", "namespace": "shop"}]);
    let conditions = [condition_of("Other"), condition_of("Initialized")];
    let status = json!({"phase": "Unhealthy", "serviceReferences": references, "conditions": conditions});
    t.patch_status(KIND, &named("a"), status);

    let engine = engine(&t).set("frp.interval=100ms").start();
    let refused = unhealthy(&t, "a", WRONG_TOKEN);
    assert_eq!(condition(&refused, "Initialized")["lastTransitionTime"], long_ago);

    t.patch(KIND, &named("a"), "spec: {auth: {token: test}}");
    let healed = healthy(&t, "a");
    assert_ne!(condition(&healed, "Initialized")["lastTransitionTime"], long_ago);
    assert_eq!(*condition(&healed, "Other"), condition_of("Other"));
    assert_eq!(healed["status"]["serviceReferences"], references);

    let (logins, writes) = (server.logins().len(), engine.proxy.writes().len());
    eventually("more checks", || server.logins().len() >= logins + 3);
    assert_eq!(engine.proxy.writes().len(), writes);
}

#[test]
fn follows_a_server_that_comes_and_goes_until_the_parent_is_deleted() {
    let (t, mut server, witness) =
        (Test::new(), Frps::start(Config::default()), Frps::start(Config::default()));
    let _engine = engine(&t).set("frp.interval=100ms").start();
    server.stop();
    point_at(&t, "a", &server, "{}");
    point_at(&t, "witness", &witness, "{}");
    unhealthy_about(&t, "a", "refused");
    server.resume();
    healthy(&t, "a");
    server.stop();
    unhealthy_about(&t, "a", "refused");
    server.resume();
    healthy(&t, "a");

    t.delete(KIND, &named("a"));
    assert!(!t.exists(KIND, &named("a")));
    let connections_after_intervals = || {
        let checks = witness.logins().len();
        eventually("other checks", || witness.logins().len() >= checks + 5);
        server.connections().len()
    };
    assert_eq!(connections_after_intervals(), connections_after_intervals());
}

#[test]
fn a_silent_server_times_out_and_delays_no_other() {
    let (t, good) = (Test::new(), Frps::start(Config::default()));
    let silent = Frps::start(Config { behaviour: Behaviour::Silent, ..Config::default() });
    let _engine = engine(&t).args(&["--workers", "1"]).start();
    point_at(&t, "silent", &silent, "{}");
    eventually("a connection", || !silent.connections().is_empty());
    point_at(&t, "good", &good, "{}");
    healthy(&t, "good");
    assert_eq!(t.get(KIND, &named("silent"))["status"]["phase"], "Pending");
    unhealthy_about(&t, "silent", "no answer within 10s");
}

#[test]
fn odd_replies_are_read_and_bad_ones_named() {
    let t = Test::new();
    let _engine = engine(&t).start();
    for (behaviour, cause) in [
        (Behaviour::SplitReply, None),
        (Behaviour::PingFirst, None),
        (Behaviour::OversizeReply, Some("message length exceed the limit")),
        (Behaviour::WrongReplyType, Some("message type error")),
        (Behaviour::Echo, Some("message type error")),
        (Behaviour::QuoteKey, Some("100% sure that *** is wrong")),
    ] {
        let server = Frps::start(Config { behaviour, ..Config::default() });
        let name = format!("{behaviour:?}").to_lowercase();
        point_at(&t, &name, &server, "{}");
        match cause {
            Some(cause) => unhealthy(&t, &name, cause),
            None => healthy(&t, &name),
        };
    }
}
