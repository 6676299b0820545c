//! Watches follow the rules that are loaded.

use super::*;

#[track_caller]
fn wait_watches(engine: &Engine, expected: &[&str]) {
    let watched = || {
        let plural = |watch: &Request| watch.path.rsplit('/').next().unwrap().to_owned();
        let mut plurals: Vec<_> = engine.proxy.watches().iter().map(plural).collect();
        plurals.sort();
        plurals
    };
    wait_until(&format!("watches of {expected:?}"), watched, |watched| watched == expected);
}

#[test]
fn watches_start_and_stop_with_the_rules_that_need_them() {
    let t = with_widget();
    t.define("Gadget");
    let engine = t.engine().rule("one", rule("one", "x")).start();
    wait_watches(&engine, &["configmaps", "widgets"]);

    engine.reload("two", rule("two", "eA==").replace("Widget", "Gadget").replace("ConfigMap", "Secret"));
    wait_watches(&engine, &["configmaps", "gadgets", "secrets", "widgets"]);

    let lookup = "  lookups: {services: {apiVersion: v1, kind: Service}}\n";
    engine.reload("one", rule("one", "{{len lookups.services}}") + lookup);
    wait_watches(&engine, &["configmaps", "gadgets", "secrets", "services", "widgets"]);
    engine.reload("one", rule("one", "x"));
    wait_watches(&engine, &["configmaps", "gadgets", "secrets", "widgets"]);

    engine.remove_rule("one");
    wait_watches(&engine, &["gadgets", "secrets"]);
    engine.remove_rule("two");
    wait_watches(&engine, &[]);
}

#[test]
fn many_rules_share_their_watches_across_reloads() {
    let t = with_widget();
    let names: Vec<_> = (0..12).map(|index| format!("r{index}")).collect();
    let all = |text| names.iter().map(|name| rule(name, text)).collect::<Vec<_>>().join("---\n");
    let engine = t.engine().rule("all", all("first")).args(&["--watch-timeout", "10m"]).start();
    names.iter().for_each(|name| wait_text(&t, &format!("a-{name}"), "first"));
    wait_watches(&engine, &["configmaps", "widgets"]);

    engine.proxy.forget();
    engine.reload("all", all("second"));
    names.iter().for_each(|name| wait_text(&t, &format!("a-{name}"), "second"));
    for collection in ["/configmaps?", "/widgets?"] {
        let again = engine.proxy.find("*", collection);
        assert!(again.is_empty(), "{again:#?}");
    }
}
