//! Holds, approvals, counts, and the deletes that had run.

use super::*;

const CLAIM: &str =
    "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: '{{parent.metadata.name}}-old'},
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
const NOTE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}-old'}}";
const SWEEP: &str = "
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: demo}
    spec:
      parent: {apiVersion: v1, kind: PersistentVolumeClaim}
      status: null
      deletes: {done: {when: $.parent.metadata.labels.state == 'done', target: parent}}
";

fn making(template: &str, suffix: &str) -> String {
    let spec = format!(
        "{{parent: {{apiVersion: $GROUP/v1, kind: Widget}}, children: {{main: {{ready: true, template: {template}}}}}}}"
    );
    format!("{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: demo}}, spec: {spec}}}")
        .replace("-old", suffix)
}

fn stateless<'t>(t: &'t Test, rule: &str) -> EngineBuilder<'t> {
    t.engine().rule("demo", rule).args(&["--state", "none"])
}

/// Runs the release until it has nothing left to do.
fn run_old(engine: EngineBuilder) {
    let old = SECOND.engine(engine).start();
    old.settle();
    old.terminate();
}

fn widgets(t: &Test, count: usize) {
    t.define("Widget");
    for number in 0..count {
        t.apply(format!("{{apiVersion: $GROUP/v1, kind: Widget, metadata: {{name: w{number}}}}}"));
    }
}

fn claim(t: &Test, name: &str, state: &str) {
    let mut claim = yaml(CLAIM);
    claim["metadata"] = json!({"name": name, "labels": {"state": state}});
    t.apply(claim);
}

fn approve(t: &Test) {
    let ended = t.krule(&["approve", "demo", "-n", "$NS", "--kind", PVC, "--yes"]);
    assert_eq!(ended.code, Some(0), "{ended:?}");
}

#[test]
fn a_hold_lasts_until_it_is_approved_or_undone() {
    let t = SECOND.leaves("holds", |t| {
        widgets(t, 3);
        ["-old", "-new"].into_iter().for_each(|suffix| run_old(stateless(t, &making(CLAIM, suffix))));
        let hold = t.get(PVC, "w0-old")["metadata"]["annotations"]["krule.dev/held"].take();
        t.patch(PVC, "w0-old", json!({"metadata": {"annotations": {"krule.dev/approved": hold}}}));
    });
    assert_eq!(held(&t, PVC), 3);
    let mut new = stateless(&t, &making(CLAIM, "-new")).start();
    t.wait_gone(PVC, "w0-old");
    // Nor does an edit of the parent make it the parent's wish.
    t.patch("Widget", "w1", "spec: {edited: true}");
    new.settle();
    assert_eq!((living(&t, PVC).len(), held(&t, PVC)), (5, 2));

    new.terminate();
    new.write_rule("demo", making(CLAIM, "-old"));
    new.start();
    t.wait_match(PVC, "w1-old", "metadata: {labels: {krule.dev/held: null}}");
    wait_until("the holds", || held(&t, PVC), |held| *held == 3);
    approve(&t);
    wait_until("the claims", || living(&t, PVC), |names| *names == ["w0-old", "w1-old", "w2-old"]);
}

#[test]
fn a_versions_count_of_deletions_carries_on() {
    let pause = |t: &Test, value: Option<&str>| {
        for number in 6..14 {
            t.patch(
                "Widget",
                &format!("w{number}"),
                json!({"metadata": {"annotations": {"krule.dev/paused": value}}}),
            );
        }
    };
    let old_notes = |t: &Test| living(t, "ConfigMap").iter().filter(|name| name.ends_with("-old")).count();
    let t = SECOND.leaves("count", |t| {
        widgets(t, 14);
        run_old(stateless(t, &making(NOTE, "-old")));
        pause(t, Some("true"));
        run_old(stateless(t, &making(NOTE, "-new")));
    });
    assert_eq!(old_notes(&t), 8);
    pause(&t, None);
    let new = stateless(&t, &making(NOTE, "-new")).start();
    wait_until("the holds", || held(&t, "ConfigMap"), |held| *held == 4);
    new.settle();
    assert_eq!(old_notes(&t), 4);
}

#[test]
fn a_delete_that_ran_is_approved_for_what_is_already_there() {
    for (scene, state) in [("order-in-state", "krule-state"), ("order-in-editions", "none")] {
        fn engine<'t>(t: &'t Test, state: &str) -> EngineBuilder<'t> {
            t.engine().rule("demo", SWEEP).args(&["--state", state])
        }
        let t = SECOND.leaves(scene, |t| {
            claim(t, "a", "busy");
            run_old(engine(t, state));
        });
        let mut new = engine(&t, state).start();
        assert_quiet_restart(&mut new);
        claim(&t, "a", "done");
        t.wait_gone(PVC, "a");
    }
}

#[test]
fn a_delete_that_is_edited_with_the_upgrade_or_was_held_needs_approval() {
    let typo = SWEEP.replace("==", "!=");
    for (scene, was_held) in [("order-edited", false), ("order-held", true)] {
        let t = SECOND.leaves(scene, |t| {
            ["a", "b"].iter().for_each(|name| claim(t, name, "busy"));
            run_old(stateless(t, SWEEP));
            if was_held {
                // With no state to go back to, the release takes the typo as its stable version.
                run_old(t.engine().rule("demo", &typo));
            }
        });
        assert_eq!(held(&t, PVC), if was_held { 2 } else { 0 });
        let new = t.engine().rule("demo", &typo).with_state().start();
        new.settle();
        assert_eq!((living(&t, PVC).len(), held(&t, PVC)), (2, 2));
        approve(&t);
        wait_until("the claims", || living(&t, PVC), Vec::is_empty);
    }
}

#[test]
fn a_setting_is_approved_only_if_it_is_the_one_that_ran() {
    let rule = SWEEP.replace("'done'", "$.params.state").replace("status: null", "params: {state: none}");
    for (scene, state, left) in [("setting-kept", "done", 0), ("setting-changed", "busy", 1)] {
        let t = SECOND.leaves(scene, |t| {
            claim(t, "a", "idle");
            run_old(t.engine().rule("demo", &rule).set("demo.state=done"));
        });
        claim(&t, "a", state);
        let _new = t.engine().rule("demo", &rule).set(&format!("demo.state={state}")).with_state().start();
        wait_until("the claim", || (living(&t, PVC).len(), held(&t, PVC)), |counts| *counts == (left, left));
    }
}

#[test]
fn the_saved_version_is_still_approved_if_the_new_roles_come_after_a_restart() {
    let t = SECOND.leaves("late-roles", |t| {
        claim(t, "a", "busy");
        run_old(t.engine().rule("demo", SWEEP));
    });
    t.delete("ControllerRevision", "krule-deletes-demo");
    let mut new = t.engine().rule("demo", SWEEP).with_state().build();
    let forbidden = new.proxy.on("*", "/controllerrevisions").status(403);
    new.start();
    new.wait_log("state saved");
    new.terminate();
    forbidden.release();
    new.start();
    claim(&t, "a", "done");
    t.wait_gone(PVC, "a");
}
