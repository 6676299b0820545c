//! What a parent has left is cleaned up although its finalizer was lost.

use super::*;

const FAR: &str = "
    parent: {apiVersion: $GROUP/v1, kind: Widget, when: $.parent.spec.wanted, onUnmatch: delete}
    patches:
      note: {target: {$MAP, name: shared}, force: true, fields: {data: {note: ours}}}
    children:
      copy: {template: {$MAP, metadata: {name: copy, namespace: $NS-far}}}
      key: {template: {apiVersion: v1, kind: Secret, metadata: {name: key, namespace: $NS-far}, stringData: {key: {$once: '{{random 8}}'}}}}
    ";

fn furnished(t: &Test) -> Engine<'_> {
    let far = t.make_namespace("$NS-far");
    config_map(t, "metadata: {name: shared}, data: {note: theirs}");
    let engine = engine(t, FAR).namespace(&far).least_privilege().start();
    widget(t, "wanted: true");
    t.wait_match("ConfigMap", "shared", "data: {note: ours}");
    t.wait("Secret", "$NS-far/key");
    engine.settle();
    engine
}

#[track_caller]
fn wait_cleaned_up(t: &Test) {
    t.wait_gone("ConfigMap", "$NS-far/copy");
    t.wait_match(
        "ConfigMap",
        "shared",
        "{metadata: {labels: null, annotations: null}, data: {note: theirs}}",
    );
    wait_until("the record to go", || records(t), Vec::is_empty);
}

#[test]
fn a_parent_that_is_replaced_by_one_that_does_not_match() {
    for is_running in [true, false] {
        let t = Test::new();
        let mut engine = furnished(&t);
        if !is_running {
            engine.kill();
        }
        t.patch("Widget", "a", "{metadata: {finalizers: null}, spec: {wanted: false}}");
        if !is_running {
            engine.start();
        }
        wait_cleaned_up(&t);
        t.wait_gone("Secret", "$NS-far/key");
    }
}

#[test]
fn a_parent_that_is_missing_loses_no_data_and_takes_it_up_when_it_is_restored() {
    let t = Test::new();
    let mut engine = furnished(&t);
    let (saved, key) = (backup(&t, "Widget", "a", false), t.get("Secret", "$NS-far/key")["data"].take());
    engine.kill();
    t.patch("Widget", "a", "metadata: {finalizers: null}");
    t.delete("Widget", "a");
    engine.start();
    wait_cleaned_up(&t);
    let held = t.wait_match("Secret", "$NS-far/key", "metadata: {labels: {krule.dev/held: test}}");
    assert_contains(&held["metadata"]["annotations"].to_string(), "parentless");
    t.create(saved);
    t.wait("ConfigMap", "$NS-far/copy");
    assert_eq!(
        t.wait_match("Secret", "$NS-far/key", "metadata: {labels: {krule.dev/held: null}}")["data"],
        key
    );

    engine.settle();
    engine.pause();
    t.patch("Widget", "a", "metadata: {finalizers: null}");
    t.delete("Widget", "a");
    engine.resume();
    t.wait_match("Secret", "$NS-far/key", "metadata: {labels: {krule.dev/held: test}}");
    assert_eq!(t.krule(&["approve", "test", "-n", "$NS-far", "--kind", "Secret", "--yes"]).code, Some(0));
    t.wait_gone("Secret", "$NS-far/key");
}

#[test]
fn a_rule_that_drops_its_last_patch_or_moves_it_still_takes_it_back() {
    let t = Test::new();
    config_map(&t, "metadata: {name: shared}, data: {note: theirs}");
    let spec = "patches: {note: {target: {$MAP, name: shared}, force: true, fields: {data: {note: ours}}}}";
    let mut engine = engine(&t, spec).start();
    widget(&t, "{}");
    t.wait_match("ConfigMap", "shared", "data: {note: ours}");
    engine.kill();
    engine.write_rule("test", rule("$REPORT"));
    engine.start();
    wait_cleaned_up(&t);
}

#[test]
fn the_child_of_a_removed_step_goes_with_its_parent_unless_that_is_orphaned() {
    for (propagation, stays) in [("Background", false), ("Orphan", true)] {
        let t = Test::new();
        let engine = furnished(&t);
        engine.edit_rule("test", "key: {template", "# key: {template");
        engine.settle();
        assert!(t.exists("Secret", "$NS-far/key"));
        if stays {
            t.collect_garbage();
        }
        t.delete_with(propagation, "Widget", "a");
        t.wait_gone("Widget", "a");
        assert_eq!(t.exists("Secret", "$NS-far/key"), stays);
    }
}
