//! How the child's status becomes the parent's.

use jiff::{SignedDuration, Timestamp};

use super::*;

#[test]
fn ready_follows_the_child() {
    let t = configured();
    let engine = start(&t);
    reconciled(&t, parent("a"));
    let theirs = json!({"type": "Audited", "status": "True"});
    t.patch_status(PARENT, "a", json!({"conditions": [theirs]}));

    let rows = [
        ("{status: 'True', reason: Ready, message: Fine}", READY),
        ("{status: Unknown, reason: Hm, message: 100%s}", "{status: Unknown, reason: Hm, message: 100%s}"),
        (
            "{status: 'False', reason: Expired, message: Old}",
            "{status: 'False', reason: Expired, message: Old}",
        ),
        ("{status: 'False'}", "{status: 'False', reason: null, message: null}"),
        ("{status: Unknown, reason: '', message: ''}", "{status: Unknown, reason: null, message: null}"),
        (
            "{status: 'False', reason: InProgress, message: Wait}",
            "{status: Unknown, reason: InProgress, message: Wait}",
        ),
        ("{status: 'False', reason: Pending}", "{status: Unknown, reason: Pending}"),
        (
            "{status: 'False', reason: TemporaryCertificate}",
            "{status: Unknown, reason: TemporaryCertificate}",
        ),
        ("{type: Issuing, status: 'True'}", NO_CONDITION),
    ];
    for (row, (given, expected)) in rows.into_iter().enumerate() {
        let (mut given, not_after) = (yaml(given), format!("209{row}-01-01T00:00:00Z"));
        given.as_object_mut().unwrap().entry("type").or_insert(json!("Ready"));
        t.patch_status(CHILD, "a", json!({"notAfter": not_after, "conditions": [given]}));
        let parent = t.wait_match(PARENT, "a", json!({"status": {"notAfter": not_after}}));
        assert_match(condition(&parent, "Ready"), expected);
        assert_eq!(*condition(&parent, "Audited"), theirs);
    }
    engine.settle();
    assert_eq!(reasons(&t, "a"), ["Created"]);
}

#[test]
fn ready_for_an_older_spec_does_not_count() {
    let t = configured();
    let engine = start(&t);
    reconciled(&t, parent("a"));
    issue(&t, "a");
    let writes = engine.writes_after(|| t.patch(PARENT, "a", "spec: {dnsNames: [new.example.com]}"));
    assert_eq!(writes.iter().filter(|write| write.is("*", "/status")).count(), 1, "{writes:#?}");
    let waiting = t.wait_match(PARENT, "a", "status: {observedGeneration: 2}");
    assert_match(condition(&waiting, "Ready"), NO_CONDITION);

    t.patch_status(CHILD, "a", "conditions: [{type: Ready, status: 'True', observedGeneration: 2}]");
    t.wait_condition(PARENT, "a", READY);
}

#[test]
fn renewing_follows_the_clock() {
    let t = configured();
    let _engine = start(&t);
    reconciled(&t, parent("a"));
    let renew_in = |seconds| {
        let time = (Timestamp::now() + SignedDuration::from_secs(seconds)).strftime("%FT%TZ").to_string();
        t.patch_status(CHILD, "a", json!({"renewalTime": time}));
    };
    let renewing = "{type: Renewing, status: 'True', reason: null}";

    renew_in(-60);
    assert_match(condition(&issue(&t, "a"), "Renewing"), renewing);
    renew_in(300);
    t.wait_match(PARENT, "a", format!("status: {{conditions: [{READY}]}}"));
    renew_in(2);
    assert_match(condition(&t.wait_condition(PARENT, "a", renewing), "Ready"), READY);

    t.patch_status(CHILD, "a", "conditions: [{type: Ready, status: 'False', reason: Expired}]");
    let expired = t.wait_condition(PARENT, "a", "{type: Ready, reason: Expired}");
    assert_match(condition(&expired, "Renewing"), renewing);
}
