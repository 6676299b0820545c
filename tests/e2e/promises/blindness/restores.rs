//! etcd goes back to a snapshot under a running engine.

use super::*;

const SPEC: &str = r#"
    lookups: {source: {apiVersion: v1, kind: Secret, name: source}}
    children:
      copy:
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"},
                   data: {own: "{{parent.spec.text}}", shared: "{{b64dec lookups.source.data.text}}"}}
"#;

fn set_texts(t: &Test, text: &str) {
    t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "source"}, "stringData": {"text": text}}));
    widget(t, "a", json!({"text": text}));
    t.wait_match("ConfigMap", "a", json!({"data": {"own": text, "shared": text}}));
    wait_done(t, "a");
}

/// Writes something that no rule reads, and gives the revision of that.
fn advance(t: &Test, count: u64) -> u64 {
    let written = t.apply(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": format!("n{count}")}}),
    );
    written["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// `meanwhile` gets the last revision before the restore, and runs while the engine is cut off.
fn restore(meanwhile: impl FnOnce(&Test, u64)) {
    let t = bare_cluster(&[]);
    let engine = demo(&t, SPEC).start();
    set_texts(&t, "kept");
    widget(&t, "revived", "text: kept");
    wait_done(&t, "revived");
    t.back_up_etcd();

    (0..200).for_each(|count| _ = advance(&t, count));
    t.delete("Widget", "revived");
    widget(&t, "vanished", "text: undone");
    set_texts(&t, "undone");
    wait_done(&t, "vanished");
    engine.settle();
    let last = advance(&t, 200);

    engine.proxy.cut();
    t.restore_etcd();
    meanwhile(&t, last);
    // These need passes, which would write what the engine has cached.
    t.patch("ConfigMap", "a", "data: {own: edited}");
    t.delete("ConfigMap", "revived");
    engine.proxy.forget();
    engine.proxy.heal();

    for name in ["a", "revived"] {
        t.wait_match("ConfigMap", name, "data: {own: kept, shared: kept}");
    }
    set_texts(&t, "later");
    engine.wait_metric(r#"krule_parents{rule="demo",state="ready"}"#, 2.0);
    let mut writes = engine.proxy.writes();
    writes.retain(|write| write.body.to_string().contains("undone"));
    assert!(writes.is_empty() && !t.exists("ConfigMap", "vanished"), "{writes:#?}");
}

fn overtake(t: &Test, revision: u64) {
    (0..).find(|&count| advance(t, count) > revision);
}

/// A watch from the version that the engine last saw would wait in silence.
#[test]
fn it_follows_a_restore_to_an_earlier_revision() {
    restore(|_, _| {});
}

/// Such a watch would work, and never tell what the restore has undone.
#[test]
fn it_follows_a_restore_whose_revision_has_caught_up() {
    restore(overtake);
}

/// Such a watch expires, and the list then has older versions of objects than the cache has.
#[test]
fn it_follows_a_restore_with_a_revision_bump() {
    restore(|t, last| {
        overtake(t, last + 50);
        t.restart_api_server();
    });
}
