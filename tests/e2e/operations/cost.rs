//! What is cached, listed and woken. These counts are exact; times and memory belong to the benchmark.

use super::*;

fn rule(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: {name}}}, spec: {{events: [], {spec}}}}}"
    )
}

fn passes(engine: &Engine, rule: &str) -> u64 {
    engine.rule(rule)["passes"].as_u64().unwrap()
}

fn labelled(t: &Test, count: usize) {
    for name in (0..count).map(|index| format!("w{index}")) {
        t.apply(format!("{{apiVersion: $GROUP/v1, kind: Widget, metadata: {{name: {name}, labels: {{name: {name}}}}}, spec: {{size: 1}}}}"));
    }
}

#[test]
fn peers_are_held_once_and_an_edit_is_read_once_and_wakes_only_its_readers() {
    let t = with_widgets(&[]);
    labelled(&t, 6);
    let spec = "parent: {apiVersion: $GROUP/v1, kind: Widget},
        lookups: {peers: {apiVersion: $GROUP/v1, kind: Widget,
          selector: {matchExpressions: [{key: name, operator: NotIn, values: ['{{parent.metadata.name}}']}]}}},
        status: {fields: {count: '{{len lookups.peers}}', sizes: {$all: '$.lookups.peers[*].spec.size'}}}";
    let engine = t.engine().rule("peers", rule("peers", spec)).start();
    engine.settle();
    engine.wait_metric(&cached("Widget", "lookups"), 6.0);

    let before = passes(&engine, "peers");
    engine.proxy.forget();
    t.patch("Widget", "w0", "metadata: {annotations: {note: a}}");
    engine.settle();
    assert_eq!(passes(&engine, "peers"), before + 1, "only the edited parent has a pass");
    assert_eq!(engine.proxy.find("GET", "/widgets").len(), 1, "{:#?}", engine.proxy.requests());

    t.patch("Widget", "w0", "spec: {size: 2}");
    t.wait_match("Widget", "w5", "status: {sizes: [2, 1, 1, 1, 1]}");
    t.patch("Widget", "w0", "metadata: {labels: {name: w5}}");
    t.wait_match("Widget", "w5", "status: {count: 4}");
    t.delete("Widget", "w1");
    t.wait_match("Widget", "w5", "status: {count: 3}");
    engine.wait_metric(&cached("Widget", "lookups"), 5.0);
}

#[test]
fn of_two_rules_that_look_up_one_object_each_is_woken_by_its_own_field() {
    let t = with_widgets(&["a"]);
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {left: a, right: a}}");
    let reading = |key: &str| {
        let spec = "parent: {apiVersion: $GROUP/v1, kind: Widget},
            lookups: {it: {apiVersion: v1, kind: ConfigMap, name: settings}},
            children: {copy: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: KEY}, data: {value: '{{lookups.it.data.KEY}}'}}}}";
        rule(key, &spec.replace("KEY", key))
    };
    let engine = t.engine().rule("left", reading("left")).rule("right", reading("right")).start();
    engine.settle();
    let before = passes(&engine, "right");
    t.patch("ConfigMap", "settings", "data: {left: b}");
    t.wait_match("ConfigMap", "left", "data: {value: b}");
    engine.settle();
    assert_eq!(passes(&engine, "right"), before);

    // An edit that cannot be compared counts for everybody.
    engine.proxy.on("GET", "/configmaps/settings").once().status(403);
    t.patch("ConfigMap", "settings", "data: {right: c}");
    t.wait_match("ConfigMap", "right", "data: {value: c}");

    // The next version reads a field that no version before it did.
    engine.edit_rule("right", "data.right", "data.left");
    t.wait_match("ConfigMap", "right", "data: {value: b}");
    t.patch("ConfigMap", "settings", "data: {left: d}");
    t.wait_match("ConfigMap", "right", "data: {value: d}");
}

#[test]
fn what_fails_parent_when_is_not_cached_until_it_or_the_rule_changes() {
    let t = with_widgets(&["a", "b", "c"]);
    let when = "kind: Widget, when: $.parent.spec.size >= $.params.least}";
    let text = rule_with("finalizer: {}")
        .replace("kind: Widget}", when)
        .replace("by: nobody", "by: nobody, least: 2");
    let (engine, parents) = (t.engine().rule("widget", text).start(), cached("Widget", "parents"));
    engine.settle();
    assert_eq!((engine.metric(&parents), passes(&engine, "widget")), (Some(0.0), 0));

    widget(&t, "a", json!({"size": 2}));
    t.wait("ConfigMap", "a");
    engine.edit_rule("widget", "edition: first", "edition: second");
    t.wait_match("ConfigMap", "a", "data: {edition: second}");
    assert_eq!(
        engine.proxy.find("GET", "/widgets?").len(),
        1,
        "an edit that leaves the test alone lists nothing"
    );

    // It holds the finalizer, so it must still be seen.
    widget(&t, "a", json!({"size": 1}));
    engine.settle();
    assert_eq!(engine.metric(&parents), Some(1.0));
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");

    engine.edit_rule("widget", "least: 2", "least: 1");
    ["b", "c"].iter().for_each(|name| _ = t.wait("ConfigMap", name));
    assert_eq!(engine.metric(&parents), Some(2.0));
}

#[test]
fn thirty_rules_list_their_kind_once_and_so_does_a_restart_on_edited_files() {
    let t = with_widgets(&[]);
    labelled(&t, 31);
    let selecting = |rule_index: usize, index: usize| {
        let spec = format!(
            "parent: {{apiVersion: $GROUP/v1, kind: Widget, selector: {{name: w{index}}}}}, status: {{fields: {{seen: true}}}}"
        );
        rule(&format!("r{rule_index}"), &spec)
    };
    let builder =
        (0..30).fold(t.engine(), |engine, index| engine.rule(&format!("r{index}"), selecting(index, index)));
    let mut engine = builder.with_state().start();
    engine.settle();
    assert_eq!(t.list("Widget").iter().filter(|widget| widget["status"]["seen"] == true).count(), 30);
    assert_eq!(engine.proxy.find("GET", "/widgets?").len(), 1);

    engine.terminate();
    engine.write_rule("r0", selecting(0, 30));
    engine.proxy.forget();
    engine.start();
    t.wait_match("Widget", "w30", "status: {seen: true}");
    engine.wait_metric(&cached("Widget", "parents"), 30.0);
    assert_eq!(engine.proxy.find("GET", "/widgets?").len(), 1);
}

#[test]
fn a_new_member_costs_one_pass_and_one_list_although_unrelated_objects_change_during_that_list() {
    let t = with_widgets(&["a"]);
    let config = |name: &str, rest: &str| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, {rest}}}}}")
    };
    t.apply(config("first", "labels: {counted: 'yes'}"));
    let spec = "parent: {apiVersion: $GROUP/v1, kind: Widget},
        lookups: {all: {apiVersion: v1, kind: ConfigMap, selector: {counted: 'yes'}}},
        status: {fields: {count: '{{len lookups.all}}'}}";
    let engine = t.engine().rule("count", rule("count", spec)).start();
    engine.settle();
    let (before, is_over) = (passes(&engine, "count"), std::sync::atomic::AtomicBool::new(false));
    engine.proxy.forget();
    let _slow = engine.proxy.on("GET", "counted").delay(std::time::Duration::from_millis(300));
    std::thread::scope(|scope| {
        let rounds = (0..2000).take_while(|_| !is_over.load(std::sync::atomic::Ordering::Relaxed));
        scope.spawn(|| {
            rounds.for_each(|round| {
                _ = t.apply(config("unrelated", &format!("annotations: {{round: '{round}'}}")))
            })
        });
        t.apply(config("second", "labels: {counted: 'yes'}"));
        t.wait_match("Widget", "a", "status: {count: 2}");
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
    });
    engine.settle();
    assert_eq!((passes(&engine, "count") - before, engine.proxy.find("GET", "counted").len()), (1, 1));
}
