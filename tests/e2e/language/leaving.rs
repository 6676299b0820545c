//! What becomes of children when their parent stops matching, or goes.

use super::*;

const MATCHING: &str = "
    parent: {apiVersion: $GROUP/v1, kind: Widget, selector: {managed: x}, when: $.parent.spec.size > 0, onUnmatch: delete}
    children:
      note: {template: {$MAP, metadata: {name: note}}}
      token: {template: {apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {a: {$once: '{{random 8}}'}}}}
    patches:
      mark: {target: parent, fields: {metadata: {labels: {marked: x}}}}
    $REPORT
    ";

fn manage(t: &Test, label: Option<&str>) {
    t.patch("Widget", "a", json!({"metadata": {"labels": {"managed": label}}}));
}

#[test]
fn a_parent_that_opts_out_loses_its_children_and_patches_even_while_krule_is_down() {
    let t = Test::new();
    let mut engine = engine(&t, MATCHING).least_privilege().start();
    for is_down in [false, true] {
        widget(&t, "size: 1");
        manage(&t, Some("x"));
        t.wait_match("Widget", "a", "metadata: {labels: {marked: x}}");
        t.wait("Secret", "token");
        if is_down {
            engine.kill();
            manage(&t, None);
            engine.start();
        } else {
            widget(&t, "size: 0");
        }
        t.wait_match("Widget", "a", "metadata: {finalizers: null, annotations: null}");
        assert!(!t.exists("ConfigMap", "note") && !t.exists("Secret", "token"));
        assert!(t.get("Widget", "a")["metadata"]["labels"]["marked"].is_null());
    }
}

#[test]
fn a_rule_that_stops_matching_its_parents_loses_no_data() {
    let t = Test::new();
    let mut engine = engine(&t, MATCHING).start();
    widget(&t, "size: 1");
    manage(&t, Some("x"));
    wait_status(&t, "ready: true");
    let token = t.uid("Secret", "token");
    engine.edit_rule("test", "managed: x", "managde: x");
    assert_match(&engine.rule("test"), "current: false");
    engine.restart();
    t.wait_match("Secret", "token", "metadata: {labels: {krule.dev/held: test}}");
    engine.edit_rule("test", "managde: x", "managed: x");
    t.wait_match("Secret", "token", json!({"metadata": {"uid": token, "labels": {"krule.dev/held": null}}}));
}

const ORDERED: &str = "
    finalizer: {inOrder: true}
    children:
      login: {template: {apiVersion: v1, kind: Secret, metadata: {name: login}}}
      server: {after: [children.login], template: {$MAP, metadata: {name: server, finalizers: [example.com/slow]}}}
      client: {template: {$MAP, metadata: {name: client, finalizers: [example.com/slow]}, data: {of: '{{children.server.metadata.name}}'}}}
    $REPORT
    ";

#[test]
fn children_go_in_the_reverse_of_their_order_however_the_parent_is_deleted() {
    let t = Test::new();
    let mut engine = engine(&t, ORDERED).least_privilege().start();
    t.collect_garbage();
    let is_going =
        |kind, name| t.find(kind, name).is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string());
    for propagation in ["Background", "Foreground"] {
        widget(&t, "{}");
        wait_status(&t, "ready: true");
        t.delete_with(propagation, "Widget", "a");
        for (next, waiting) in [("client", ("ConfigMap", "server")), ("server", ("Secret", "login"))] {
            eventually(next, || is_going("ConfigMap", next));
            engine.restart();
            engine.settle();
            assert!(!is_going(waiting.0, waiting.1), "{propagation}: {waiting:?} did not wait for {next}");
            t.patch("ConfigMap", next, "metadata: {finalizers: null}");
        }
        t.wait_gone("Widget", "a");
        assert!(!t.exists("Secret", "login"));
    }
    widget(&t, "{}");
    wait_status(&t, "ready: true");
    t.delete_with("Orphan", "Widget", "a");
    t.wait_gone("Widget", "a");
    assert!(
        !is_going("Secret", "login") && !is_going("ConfigMap", "server") && !is_going("ConfigMap", "client")
    );
}
