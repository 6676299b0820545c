//! `krule approve`

use super::*;

/// Three claims, which a rename holds.
fn with_holds(t: &Test) -> (Engine<'_>, BTreeMap<String, String>) {
    let mut engine = fleet(t, CLAIM, 3);
    let claims = living(t, PVC);
    edit_while_down(&mut engine, &CLAIM.replace("-data", "-disk"));
    assert_eq!(held(t, PVC), 3);
    (engine, claims)
}

fn answer(t: &Test, typed: &str) -> Output {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", r#"echo "$1" | "$0" approve demo -n "$2" --kind PersistentVolumeClaim"#]);
    output(shell.args([env!("CARGO_BIN_EXE_krule"), typed, &t.namespace]).env("KUBECONFIG", t.kubeconfig()))
}

#[test]
fn it_lists_and_asks_and_only_a_yes_lets_them_go() {
    let t = Test::new();
    let (engine, claims) = with_holds(&t);
    let listed = t.krule(&["approve", "demo", "-n", "$NS", "--dry-run"]);
    let line = "PersistentVolumeClaim $NS/w0-data (children.data of $NS/w0): it would be deleted because the rule \
        or a param changed";
    assert_eq!((listed.stdout.lines().next(), listed.stdout.lines().count()), (Some(&*t.expand(line)), 3));

    let unanswered = t.krule(&["approve", "demo", "-n", "$NS", "--kind", PVC]);
    assert!(unanswered.code == Some(1) && unanswered.stderr.contains("`--yes`"), "{unanswered:?}");
    assert_eq!(["", "n"].map(|typed| answer(&t, typed).code), [Some(1); 2]);
    let other = t.krule(&["approve", "other", "-n", "$NS", "--kind", PVC, "--yes"]);
    assert_contains(&other.stderr, "Nothing is held for rule `other`");
    engine.settle();
    assert_eq!(survivors(&t, PVC, &claims), 3);

    assert_contains(&answer(&t, "y").stderr, "Approved 3.");
    for name in ["w0", "w1", "w2"] {
        wait_done(&t, name);
    }
    assert_eq!((survivors(&t, PVC, &claims), living(&t, PVC).len()), (0, 3));
}

#[test]
fn it_needs_no_running_engine_and_covers_nothing_that_is_held_later() {
    let t = Test::new();
    let (mut engine, claims) = with_holds(&t);
    engine.kill();
    approve_all(&t, PVC);
    edit_while_down(&mut engine, &CLAIM.replace("-data", "-volume"));
    assert_eq!((survivors(&t, PVC, &claims), held(&t, PVC), living(&t, PVC).len()), (0, 3, 6));
}

#[test]
fn an_approval_lapses_once_the_child_is_wanted_again() {
    let t = Test::new();
    let (mut engine, claims) = with_holds(&t);
    engine.kill();
    approve_all(&t, PVC);
    edit_while_down(&mut engine, CLAIM);
    edit_while_down(&mut engine, &CLAIM.replace("-data", "-disk"));
    assert_eq!((survivors(&t, PVC, &claims), held(&t, PVC)), (3, 3));
}
