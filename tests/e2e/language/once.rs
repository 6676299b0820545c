//! Calls that run once.

use super::*;
use crate::standins::rooms::Rooms;

const UNDO: &str = "undo: {http: {method: DELETE, url: '$URL/{{self.result.body.id}}'}}";
const FIND: &str = "find: {http: {url: '$URL/{{once.idempotencyKey}}'}}";
const TAGGED: &str = "json: {tag: '{{once.idempotencyKey}}'}";
const IDEMPOTENT: &str = "json: {}, headers: {Idempotency-Key: '{{once.idempotencyKey}}'}";

/// Each Widget has a room, whose ID is in its status and whose PIN is in a Secret.
fn spec(rooms: &Rooms, arguments: &str, once: &str) -> String {
    let spec = format!(
        "
calls:
  room:
    http: {{url: $URL, {arguments}}}
    timeout: 1s
    once: {{{once}}}
children:
  pin: {{template: {{apiVersion: v1, kind: Secret, metadata: {{name: pin}}, stringData: {{pin: '{{{{calls.room.result.body.pin}}}}'}}}}}}
status: {{fields: {{id: '{{{{calls.room.result.body.id}}}}', error: '{{{{error}}}}'}}}}"
    );
    spec.replace("$URL", &rooms.url)
}

fn calling<'t>(t: &'t Test, spec: &str) -> Engine<'t> {
    engine(t, spec).args(&["--allow-calls", "127.0.0.1"]).least_privilege().start()
}

/// Returns what the error asks to be put in an annotation.
fn asked_for(message: &Value) -> String {
    message
        .as_str()
        .unwrap()
        .rsplit_once('=')
        .unwrap()
        .1
        .chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}

fn annotate(t: &Test, key: &str, value: &str) {
    t.patch("Widget", "a", json!({"metadata": {"annotations": {key: value}}}));
}

#[track_caller]
fn assert_goes_with_its_parent(t: &Test, rooms: &Rooms) {
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert_eq!((rooms.ids(), records(t)), Default::default());
}

#[test]
fn a_result_is_remembered_across_restarts_renames_and_restores() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let spec = spec(&rooms, "json: {}", UNDO);
    let mut engine = calling(&t, &spec);
    rooms.answer_next_with(422);
    widget(&t, "{}");
    wait_status(&t, "id: r1");
    assert_eq!(secret_text(&t.wait("Secret", "pin"), "pin"), "pin-of-r1");
    engine.settle();
    assert!(!json!([t.list("ControllerRevision"), t.get("Widget", "a")]).to_string().contains("pin-of"));
    let part = records(&t).into_iter().find(|name| name.starts_with("krule-part-")).unwrap();
    assert!(!secret_text(&t.get("Secret", &part), "json").contains("never-read"));

    engine.kill();
    engine.proxy.forget();
    engine.start();
    engine.settle();
    assert!(engine.proxy.writes().is_empty(), "{:#?}", engine.proxy.writes());
    engine
        .reload("test", rule(&spec.replace("  room:", "  chamber:").replace("calls.room", "calls.chamber")));
    engine.settle();

    let mut saved = backup(&t, "Widget", "a", false);
    engine.kill();
    t.patch("Widget", "a", "metadata: {finalizers: null}");
    t.delete("Widget", "a");
    engine.start();
    engine.wait_log("is left outside the cluster");
    saved["metadata"]["annotations"] = json!({});
    t.create(saved);
    wait_status(&t, "id: r1");
    assert_goes_with_its_parent(&t, &rooms);
}

#[test]
fn a_crash_at_any_write_doubles_nothing() {
    for (arguments, once) in [(IDEMPOTENT, UNDO.to_owned()), (TAGGED, format!("{FIND}, {UNDO}"))] {
        for (skipped, is_deleted) in (0..5).flat_map(|skipped| [(skipped, false), (skipped, true)]) {
            let (t, rooms) = (Test::new(), Rooms::start());
            let mut engine =
                engine(&t, &spec(&rooms, arguments, &once)).args(&["--allow-calls", "127.0.0.1"]).start();
            engine.settle();
            let fault = engine.proxy.on("WRITE", "").skip(skipped).once().hold();
            widget(&t, "{}");
            fault.wait();
            engine.kill();
            fault.abandon();
            if is_deleted {
                t.delete("Widget", "a");
                engine.start();
                t.wait_gone("Widget", "a");
                assert_eq!(
                    (rooms.ids(), records(&t)),
                    Default::default(),
                    "{arguments} after {skipped} writes"
                );
            } else {
                engine.start();
                wait_status(&t, "id: r1");
                assert_eq!(rooms.ids(), ["r1"], "{arguments} after {skipped} writes");
            }
        }
    }
}

#[test]
fn a_record_that_cannot_be_written_for_a_while_loses_no_outcome() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let engine = calling(&t, &spec(&rooms, "json: {}", UNDO));
    let _lost = engine.proxy.on("POST", "/controllerrevisions").once().status_after(503);
    let refused = engine.proxy.on("POST", "/secrets").times(2).status(503);
    widget(&t, "{}");
    wait_status(&t, "{id: r1, error: null}");
    assert_eq!((refused.hits(), rooms.ids().len()), (2, 1));
}

#[test]
fn with_no_way_to_tell_the_outcome_is_unknown_until_somebody_decides() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let mut engine = calling(&t, &spec(&rooms, "json: {}", UNDO));
    rooms.answer_next_with(502);
    widget(&t, "{}");
    let unknown = wait_status(&t, "error: {reason: OutcomeUnknown}");
    assert_eq!(t.wait_event("Widget", "a", "OutcomeUnknown")["type"], "Warning");
    engine.restart();
    engine.settle();
    assert_eq!(rooms.ids(), ["r1"]);
    rooms.clear();
    annotate(&t, "krule.dev/forget", &asked_for(&unknown["error"]["message"]));
    wait_status(&t, "id: r2");

    // A tenant who changes the stored result cannot have another's room deleted.
    engine.settle();
    let part = records(&t).into_iter().find(|name| name.starts_with("krule-part-")).unwrap();
    let forged = secret_text(&t.get("Secret", &part), "json").replace("r2", "r9");
    t.delete("Secret", &part);
    t.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": part}, "stringData": {"json": forged}}));
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert_eq!(rooms.ids(), [] as [&str; 0]);
}

#[test]
fn a_parent_that_is_restored_alone_finds_its_room_and_a_copy_of_it_gets_another() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let spec = spec(&rooms, TAGGED, &format!("{FIND}, {UNDO}"))
        .replace("name: pin", "name: '{{parent.metadata.name}}'");
    let mut engine = calling(&t, &spec);
    widget(&t, "{}");
    wait_status(&t, "id: r1");
    engine.settle();
    engine.kill();
    delete_records(&t);
    t.patch_status("Widget", "a", "id: null");
    let mut copy = backup(&t, "Widget", "a", false);
    copy["metadata"]["name"] = "b".into();
    t.create(copy);
    engine.start();
    wait_status(&t, "id: r1");
    t.wait_match("Widget", "b", "status: {id: r2}");
    t.delete("Widget", "b");
    t.wait_gone("Widget", "b");
    assert_eq!(rooms.ids(), ["r1"]);
}

#[test]
fn a_former_key_is_undone_for_an_edit_of_the_parent_and_not_for_one_of_the_rule() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let engine =
        calling(&t, &spec(&rooms, "json: {}", &format!("key: 'a-{{{{parent.spec.floor}}}}', {UNDO}")));
    widget(&t, "floor: 1");
    wait_status(&t, "id: r1");
    widget(&t, "floor: 2");
    wait_until("the first room to go", || rooms.ids(), |ids| *ids == ["r2"]);
    engine.edit_rule("test", "key: 'a-", "key: 'b-");
    wait_status(&t, "id: r3");
    let warning = t.wait_event("Widget", "a", "LeftBehind");
    assert_eq!(rooms.ids(), ["r2", "r3"]);
    engine.edit_rule("test", "key: 'b-", "key: 'a-");
    wait_status(&t, "id: r2");
    engine.edit_rule("test", "key: 'a-", "key: 'b-");
    wait_status(&t, "id: r3");
    annotate(&t, "krule.dev/undo", &asked_for(&warning["message"]));
    wait_until("the second room to go", || rooms.ids(), |ids| *ids == ["r3"]);
    assert_goes_with_its_parent(&t, &rooms);
}

#[test]
fn each_element_has_a_room_and_a_step_that_finalizes_reads_them() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let spec = "
        checks: {valid: {require: '!$.parent.spec.invalid'}}
        calls:
          room: {each: '{{parent.spec.names}}', when: '!$.parent.spec.closed', once: {key: '{{item}}'}, http: {url: $URL, json: {}}}
          remove: {during: finalize, each: '{{calls.room}}', http: {method: DELETE, url: '$URL/{{item.result.body.id}}'}}
        $REPORT
        ";
    let engine = calling(&t, &spec.replace("$URL", &rooms.url));
    widget(&t, "names: [a, b, c]");
    wait_status(&t, "ready: true");
    widget(&t, "{names: [c, b, a, d], closed: true}");
    engine.settle();
    assert_eq!(rooms.ids().len(), 3);
    widget(&t, "{names: [c, b, a], invalid: true}");
    assert_goes_with_its_parent(&t, &rooms);
}

#[test]
fn a_room_that_has_vanished_is_made_again_and_a_test_that_always_holds_makes_no_second() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let look = format!(
        "  look: {{http: {{url: '{}/{{{{calls.room.result.body.id}}}}'}}, readOnly: true, every: 200ms, tolerate: true}}\nchildren:",
        rooms.url
    );
    let spec =
        spec(&rooms, "json: {}", "repeatWhen: $.calls.look.result.status == 404").replace("children:", &look);
    let engine = calling(&t, &spec);
    widget(&t, "{}");
    wait_status(&t, "id: r1");
    engine.settle();
    rooms.clear();
    wait_status(&t, "id: r2");
    engine.settle();
    engine.reload("test", rule(&format!("rollout: false{}", spec.replace("== 404", "== 200"))));
    wait_status(&t, "error: {reason: RepeatWhenAlwaysHolds}");
    assert_eq!(rooms.ids(), ["r2", "r3"]);
}

#[test]
fn orphaning_the_parent_leaves_its_room() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let engine = calling(&t, &spec(&rooms, "json: {}", UNDO));
    widget(&t, "{}");
    wait_status(&t, "id: r1");
    engine.settle();
    t.collect_garbage();
    t.delete_with("Orphan", "Widget", "a");
    t.wait_gone("Widget", "a");
    assert_eq!((rooms.ids(), records(&t)), (vec!["r1".to_owned()], Vec::new()));
}

#[test]
fn a_call_that_keeps_being_refused_backs_off_even_if_it_leaves_no_record() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let engine = calling(&t, &spec(&rooms, "json: {}", UNDO));
    (0..1000).for_each(|_| rooms.answer_next_with(429));
    widget(&t, "{}");
    wait_status(&t, "error: {reason: Http429}");
    engine.settle();
    assert_eq!((rooms.ids(), rooms.mishaps_left() > 980), (Vec::new(), true));
}

#[test]
fn a_tolerated_failure_is_neither_remembered_nor_a_way_around_a_doubt() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let spec = spec(&rooms, "json: {}", UNDO).replace("timeout: 1s", "tolerate: true");
    let _engine = calling(&t, &spec.replace("id: '{{", "code: '{{calls.room.error.code}}', id: '{{"));
    rooms.answer_next_with(502);
    rooms.answer_next_with(409);
    widget(&t, "{}");
    wait_status(&t, "code: Http409");
    widget(&t, "edited: true");
    wait_status(&t, "error: {reason: OutcomeUnknown}");
    assert_eq!(rooms.ids(), ["r1"]);
}

#[test]
fn the_deletion_of_a_namespace_undoes_its_calls_although_their_records_go_first() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let doomed = t.make_namespace("$NS-doomed");
    let builder = engine(&t, &spec(&rooms, "json: {}", UNDO)).namespace(&doomed);
    let mut engine = builder.args(&["--allow-calls", "127.0.0.1"]).start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a, namespace: $NS-doomed}}");
    t.wait_match("Widget", "$NS-doomed/a", "status: {id: r1}");
    engine.settle();
    engine.kill();
    t.collect_garbage();
    t.delete("Namespace", &doomed);
    let is_emptied = |kind| t.list_in(&doomed, kind, "").is_empty();
    eventually("the records to go", || ["ControllerRevision", "Secret"].into_iter().all(is_emptied));
    engine.start();
    t.wait_gone("Widget", "$NS-doomed/a");
    assert_eq!(rooms.ids(), [] as [&str; 0]);
}

#[test]
fn a_parent_that_is_restored_before_its_record_leaves_room_for_it() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let engine = calling(&t, &spec(&rooms, "json: {}", UNDO));
    widget(&t, "{}");
    wait_status(&t, "id: r1");
    engine.settle();
    let name = records(&t).into_iter().find(|name| name.starts_with("krule-parent-")).unwrap();
    let saved = backup(&t, "ControllerRevision", &name, false);
    t.delete("ControllerRevision", &name);
    assert_contains(&wait_status(&t, "error: {reason: OutcomeUnknown}")["error"].to_string(), &name);
    engine.settle();
    t.create(saved);
    wait_status(&t, "{id: r1, error: null}");
    assert_goes_with_its_parent(&t, &rooms);
}

#[test]
fn edits_of_once_itself_make_no_second_room_and_leak_none_in_silence() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let first = spec(&rooms, "json: {}", UNDO);
    let engine = calling(&t, &first);
    widget(&t, "{}");
    wait_status(&t, "id: r1");
    engine.write_rule(
        "test",
        rule(&first.lines().filter(|line| !line.contains("once:")).collect::<Vec<_>>().join("\n")),
    );
    engine.wait_log("would now run in every pass");
    for once in [format!("key: '{{{{parent.metadata.name}}}}', {UNDO}"), String::new()] {
        engine.reload("test", rule(&spec(&rooms, "json: {}", &once)));
        engine.settle();
        assert_eq!(rooms.ids(), ["r1"]);
    }
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    engine.wait_log("is left outside the cluster");
}

#[test]
fn an_empty_list_is_nothing_found_and_an_undo_that_fails_names_the_way_out() {
    let (t, rooms) = (Test::new(), Rooms::start());
    let find = "find: {http: {url: $URL/none}}, undo: {http: {method: DELETE, url: '$URL/{{self.result.body.absent}}'}}";
    let _engine = calling(&t, &spec(&rooms, "json: {}", find));
    rooms.answer_next_with(408);
    widget(&t, "{}");
    wait_status(&t, "id: r1");
    t.delete("Widget", "a");
    annotate(&t, "krule.dev/forget", &asked_for(&t.wait_event("Widget", "a", "DeletionHeld")["message"]));
    t.wait_gone("Widget", "a");
}
