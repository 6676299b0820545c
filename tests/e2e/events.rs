//! Kubernetes Events, and wake-ups by the clock.

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

const SPEAKER: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: speaker}
    spec:
      parent: {apiVersion: v1, kind: ConfigMap}
      events:
        - {when: $.parent.data.say, type: Warning, reason: Said, message: '{{parent.data.say}}'}";

const MAKER: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: maker}
    spec:
      parent: {apiVersion: v1, kind: ConfigMap, selector: {role: parent}}
      checks:
        allowed: {require: '!$.parent.data.bad', reason: Bad, message: it is bad}
      children:
        copy:
          when: $.parent.data.text
          template:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: '{{parent.metadata.name}}-copy'}
            data: {text: '{{parent.data.text}}'}";

fn put(t: &Test, name: &str, data: Value) {
    let metadata = json!({"name": name, "labels": {"role": "parent"}});
    t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
}

/// Waits until the events about a ConfigMap, oldest first, fit the pattern.
#[track_caller]
fn wait_events(t: &Test, name: &str, pattern: impl Document) {
    let pattern = t.yaml(pattern);
    wait_until("events", || Value::from(t.events("ConfigMap", name)), |events| is_match(events, &pattern));
}

#[test]
fn repeats_are_counted_and_a_changed_message_is_new() {
    let t = Test::new();
    let _engine = t.engine().rule("speaker", SPEAKER).start();
    for count in 1..=3 {
        put(&t, "a", json!({"say": "one", "round": count.to_string()}));
        wait_events(&t, "a", json!([{"message": "one", "count": count}]));
    }
    let event = t.wait_event("ConfigMap", "a", "Said");
    assert_match(&event, "{type: Warning, source: {component: krule/speaker}}");
    assert_eq!(event["involvedObject"]["uid"], t.uid("ConfigMap", "a"));

    put(&t, "a", json!({"say": "two"}));
    wait_events(&t, "a", "[{message: one, count: 3}, {message: two, count: 1}]");

    // As when the API server has let it expire.
    t.delete("Event", event["metadata"]["name"].as_str().unwrap());
    put(&t, "a", json!({"say": "one"}));
    wait_events(&t, "a", "[{message: two, count: 1}, {message: one, count: 4}]");

    put(&t, "long", json!({"say": "é".repeat(5000)}));
    wait_events(&t, "long", json!([{"message": "é".repeat(510) + "…"}]));
}

#[test]
fn a_flood_from_one_parent_is_bounded_and_silences_no_other() {
    let t = Test::new();
    let flood =
        (0..200).map(|n| format!("\n        - {{when: $.parent.data.flood, reason: Flood, message: n{n}}}"));
    let _engine = t.engine().rule("speaker", SPEAKER.to_owned() + &flood.collect::<String>()).start();
    put(&t, "loud", json!({"flood": "yes"}));
    t.wait_event("ConfigMap", "loud", "Flood");
    put(&t, "calm", json!({"say": "hello"}));
    // Events are sent in order, so the flood is over by now.
    t.wait_event("ConfigMap", "calm", "Said");
    let sent = t.events("ConfigMap", "loud").len();
    assert!((25..35).contains(&sent), "{sent} events");
}

#[test]
fn without_a_list_a_rule_tells_of_changes_and_failures() {
    let t = Test::new();
    let _engine = t.engine().rule("maker", MAKER).start();
    for (data, kind, reason, message) in [
        (json!({"text": "1"}), "Normal", "Created", "Created ConfigMap $NS/a-copy"),
        (json!({"text": "2"}), "Normal", "Updated", "Updated ConfigMap $NS/a-copy"),
        (json!({}), "Normal", "Deleted", "Deleted ConfigMap $NS/a-copy"),
        (json!({"bad": "yes"}), "Warning", "Bad", "checks.allowed: it is bad"),
    ] {
        put(&t, "a", data);
        assert_match(
            &t.wait_event("ConfigMap", "a", reason),
            json!({"type": kind, "message": t.expand(message)}),
        );
    }
    assert_eq!(t.events("ConfigMap", "a").len(), 4);
}

#[test]
fn a_list_replaces_the_default_events() {
    let t = Test::new();
    let own = "\n      events: [{when: $.wrote.copy, reason: Wrote, message: '{{wrote.copy}}'}]";
    let engine = t.engine().rule("maker", MAKER.to_owned() + own).start();
    let mut expected = Vec::new();
    for (data, did) in
        [(json!({"text": "1"}), "created"), (json!({"text": "2"}), "updated"), (json!({}), "deleted")]
    {
        put(&t, "a", data);
        expected.push(json!({"type": "Normal", "reason": "Wrote", "message": did, "count": 1}));
        wait_events(&t, "a", json!(expected));
    }

    engine.reload("maker", MAKER.to_owned() + "\n      events: []");
    let writes = engine.writes_after(|| put(&t, "b", json!({"text": "1"})));
    assert!(matches!(&writes[..], [write] if write.is("PATCH", "/b-copy")), "{writes:#?}");
}

#[test]
fn refused_events_stop_no_work() {
    let t = Test::new();
    let engine = t.engine().rule("maker", MAKER).start();
    engine.proxy.on("WRITE", "/events").status(403);
    put(&t, "a", json!({"text": "1"}));
    engine.wait_log("cannot send events");
    put(&t, "a", json!({"text": "2"}));
    t.wait_match("ConfigMap", "a-copy", "data: {text: '2'}");
}

#[test]
fn a_parent_is_woken_when_a_compared_time_passes() {
    let t = Test::new();
    let rule = MAKER.replace(
        "when: $.parent.data.text",
        "when: $.now >= $.parent.data.from && $.now < $.parent.data.until",
    );
    let engine = t.engine().rule("maker", rule).start();
    let after = |seconds| Timestamp::now() + SignedDuration::from_secs(seconds);
    let (soon, far) = (after(2), after(3600));
    for (name, from, until) in [("opens", soon, far), ("later", far, far)] {
        put(&t, name, json!({"text": "x", "from": from.to_string(), "until": until.to_string()}));
    }
    t.wait("ConfigMap", "opens-copy");
    assert!(Timestamp::now() >= soon);

    let until = after(1);
    t.patch("ConfigMap", "opens", json!({"data": {"until": until.to_string()}}));
    t.wait_gone("ConfigMap", "opens-copy");
    assert!(Timestamp::now() >= until);
    engine.settle();
    assert!(!t.exists("ConfigMap", "later-copy"));
}
