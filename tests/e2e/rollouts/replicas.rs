//! A roll-out across a crash, a change of leader, and shards.

use super::*;

#[test]
fn a_crash_in_a_batch_neither_spreads_the_edit_nor_forgets_that_its_parent_was_healthy() {
    let t = with_widgets(Test::new(), 8);
    let mut engine = start(&t);
    engine.reload("rule", coloured("broken"));
    engine.settle();
    let first = lamps(&t, "broken");
    engine.kill();
    report(&t);
    engine.start();
    wait_state(&t, "Halted");
    engine.start();
    engine.proxy.forget();
    engine.settle();
    assert_eq!((lamps(&t, "broken"), writes(&engine).len()), (first, 0));

    // An edit that is made while nothing runs is staged too.
    engine.kill();
    engine.write_rule("rule", coloured("green"));
    engine.start();
    engine.settle();
    assert_eq!(lamps(&t, "green").len(), 1);
    finish(&t, "green", 8);
}

#[test]
fn no_parent_moves_until_its_batch_has_been_saved() {
    let t = with_widgets(Test::new(), 4);
    let engine = start(&t);
    let refusal = engine.proxy.on("PATCH", "/configmaps/krule-state").status(503);
    engine.reload("rule", coloured("green"));
    refusal.wait_hits(3);
    assert_eq!(lamps(&t, "green").len(), 0);
    refusal.release();
    finish(&t, "green", 4);
}

#[test]
fn a_new_leader_goes_on_from_the_cursor() {
    let t = with_widgets(Test::new(), 8);
    let replica = || {
        t.engine().rule("rule", RULE).with_state().args(&["--leader-elect", "--lease-duration", "4s"]).start()
    };
    let leader = replica();
    leader.wait_metric("krule_leader", 1.0);
    light(&t, &leader);
    let standby = replica();
    [&leader, &standby].iter().for_each(|engine| engine.reload("rule", coloured("green")));
    light(&t, &leader);
    assert_eq!(lamps(&t, "green").len(), 3);
    leader.kill();
    standby.wait_metric("krule_leader", 1.0);
    standby.settle();
    assert_eq!((lamps(&t, "green").len(), writes(&standby).get("lamps")), (3, None));
    finish(&t, "green", 8);
    assert_eq!(writes(&standby)["lamps"], 5);
}

#[test]
fn shards_roll_separately() {
    let t = with_widgets(Test::new(), 8);
    (0..4).for_each(|number| _ = t.patch("Widget", &format!("w{number}"), "metadata: {labels: {shard: a}}"));
    let shards = ["shard=a", "!shard"].map(|selector| {
        t.engine().rule("rule", RULE).with_state().args(&["--shard-selector", selector]).start()
    });
    shards.iter().for_each(|shard| light(&t, shard));
    shards[0].reload("rule", coloured("broken"));
    shards[1].reload("rule", coloured("green"));
    let states = || {
        report(&t);
        let rules = yaml(t.krule(&["status", "$NS", "-o", "json"]).stdout)["rules"].take();
        json!([lamps(&t, "green").len(), lamps(&t, "broken").len(), rules[0]["state"], rules[1]["state"]])
    };
    wait_until("one shard to finish and one to halt", states, |seen| {
        *seen == json!([4, 1, "Running", "Halted"])
    });
}
