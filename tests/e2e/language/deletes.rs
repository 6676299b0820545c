//! Deleting an object that is not a child.

use super::*;

/// Deletes each parent of this kind whose label `state` is `done`.
fn sweeping(kind: &str) -> String {
    format!(
        "
parent: {{{kind}, selector: {{swept: x}}}}
deletes:
  it: {{when: $.parent.metadata.labels.state == 'done', target: parent}}
"
    )
}

fn populate(t: &Test, kind: &str, prefix: &str, labels: &str, count: usize) {
    for number in 0..count {
        t.apply(format!("{{{kind}, metadata: {{name: {prefix}{number}, labels: {labels}}}}}"));
    }
}

const MAP: &str = "apiVersion: v1, kind: ConfigMap";

fn counts(t: &Test, kind: &str) -> [usize; 2] {
    ["state", "krule.dev/held=test"].map(|selector| t.list_in("$NS", kind, selector).len())
}

#[test]
fn an_edit_deletes_ten_disposable_targets_whatever_becomes_of_the_process() {
    for (from, to) in [("== 'done'", "!= 'done'"), (", selector: {swept: x}", "")] {
        let t = Test::new();
        let disposable = sweeping("$MAP").replace("target: parent", "target: parent, protect: false");
        populate(&t, MAP, "due", "{swept: x, state: done}", 15);
        populate(&t, MAP, "busy", "{swept: x, state: busy}", 25);
        populate(&t, MAP, "other", "{state: done}", 25);
        let mut engine = engine(&t, &disposable).least_privilege().start();
        engine.settle();
        assert_eq!(counts(&t, "ConfigMap"), [50, 0]);
        assert!(engine.proxy.find("WRITE", "/configmaps/busy").is_empty());

        engine.edit_rule("test", from, to);
        assert_contains(engine.rule("test")["error"].as_str().unwrap(), "25");
        assert_eq!(counts(&t, "ConfigMap"), [50, 0]);
        // With no saved state, a restart runs the edit unjudged. The second must not begin the count again.
        let fault = engine.proxy.on("DELETE", "/configmaps/").skip(4).hold();
        engine.restart();
        fault.wait();
        engine.kill();
        fault.abandon();
        engine.start();
        engine.settle();
        let [left, held] = counts(&t, "ConfigMap");
        assert!(left >= 40 && held == left - 25, "{from}: {left} are left, and {held} held");

        engine.reload("test", rule(&disposable));
        engine.restart();
        engine.settle();
        assert_eq!(counts(&t, "ConfigMap")[0], left);
        if from.starts_with("==") {
            assert_eq!(counts(&t, "ConfigMap")[1], 0);
        }
    }
}

#[test]
fn after_an_edit_nothing_goes_until_the_order_is_approved_and_then_all_does() {
    const WIDGET: &str = "apiVersion: $GROUP/v1, kind: Widget";
    let t = Test::new();
    let mut engine = engine(&t, &sweeping(WIDGET)).start();
    populate(&t, WIDGET, "busy", "{swept: x, state: busy}", 12);
    populate(&t, WIDGET, "idle", "{swept: x, state: idle}", 2);
    engine.settle();
    engine.kill();
    engine.write_rule("test", rule(&sweeping(WIDGET).replace("'done'", "'idle'")));
    engine.start();
    engine.settle();
    assert_eq!(counts(&t, "Widget"), [14, 2]);
    t.wait_event("Widget", "idle0", "Held");

    t.patch("Widget", "idle1", "metadata: {labels: {swept: null}}");
    t.wait_match("Widget", "idle1", "metadata: {annotations: null}");
    let approved = t.krule(&["approve", "test", "-n", "$NS", "--kind", "Widget", "--yes"]);
    assert_contains(&approved.stdout, "(deletes.it of ");
    t.wait_gone("Widget", "idle0");
    populate(&t, WIDGET, "busy", "{swept: x, state: idle}", 12);
    wait_until("the rest to go", || counts(&t, "Widget"), |counts| *counts == [1, 0]);
}

#[test]
fn a_target_goes_only_on_a_fresh_answer_and_is_waited_for() {
    let t = Test::new();
    config_map(&t, "metadata: {name: old, finalizers: [example.com/slow]}");
    config_map(&t, "metadata: {name: switch}, data: {old: gone}");
    let engine = engine(
        &t,
        "
        lookups:
          switch: {$MAP, name: switch}
        deletes:
          old: {when: $.lookups.switch.data.old == 'gone' && $.parent.spec.ready, target: {$MAP, name: old}}
        children:
          new: {after: [deletes.old], when: $.parent.spec.ready, template: {apiVersion: v1, kind: Secret, metadata: {name: new}}}
        $REPORT
        ",
    )
    .least_privilege()
    .start();
    widget(&t, "ready: false");
    wait_status(&t, "ready: true");
    engine.settle();
    let late = engine.proxy.on("WATCH", "/configmaps").hold_events();
    t.patch("ConfigMap", "switch", "data: {old: kept}");
    widget(&t, "ready: true");
    t.wait("Secret", "new");
    assert_match(&t.get("ConfigMap", "old"), "metadata: {deletionTimestamp: null}");
    late.release();

    t.patch("ConfigMap", "switch", "data: {old: gone}");
    wait_status(&t, "waiting: [deletes.old, children.new]");
    t.patch("ConfigMap", "old", "metadata: {finalizers: null}");
    wait_status(&t, "ready: true");
    config_map(&t, "metadata: {name: old}");
    t.wait_gone("ConfigMap", "old");
}
