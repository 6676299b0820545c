//! What a fleet costs the API server. These counts are exact; times belong to the benchmark.

use super::*;

const BUSES: usize = 20;

fn fleet(t: &Test) -> Engine<'_> {
    for at in 0..BUSES {
        apply_native(t, &format!("bus-{at:02}"), "auth: token");
    }
    let engine = start(t);
    engine.settle();
    engine
}

fn passes(engine: &Engine) -> Value {
    engine.rule("nats")["passes"].take()
}

#[test]
fn a_waiting_bus_costs_one_pass_one_read_and_seven_writes_and_a_restart_none() {
    let t = Test::new();
    let mut engine = fleet(&t);
    let reads = |engine: &Engine| engine.proxy.find("GET", "/eventbus-bus-").len();
    assert_eq!(
        (engine.proxy.writes_for_parents().len(), reads(&engine), passes(&engine)),
        (7 * BUSES, BUSES, BUSES.into())
    );
    // Discovery, schemas, lists, watches and the shared configuration.
    assert!(engine.proxy.requests().len() < 8 * BUSES + 40, "{:#?}", engine.proxy.requests());

    engine.terminate();
    engine.proxy.forget();
    engine.start();
    engine.settle();
    assert_eq!((engine.proxy.writes().len(), reads(&engine)), (0, 0));
}

#[test]
fn a_rule_edit_costs_one_write_for_each_child_that_it_changes() {
    let t = Test::new();
    let engine = fleet(&t);
    engine.assert_quiet(|| engine.edit_rule("nats", "\n  vars:\n", "\n  vars:\n    unused: 1\n"));
    let writes =
        engine.writes_after(|| engine.edit_rule("nats", "connect_retries: 10", "connect_retries: 11"));
    assert!(
        writes.len() == BUSES && writes.iter().all(|write| write.is("PATCH", "/configmaps/")),
        "{writes:#?}"
    );
}

#[test]
fn a_users_edit_goes_ahead_of_a_rule_edits_backlog() {
    let t = Test::new();
    drop(fleet(&t));
    let engine =
        t.engine().rule_file("rules/nats.yaml").set("nats.namespace=$NS").args(&["--workers", "1"]).start();
    engine.settle();
    let first = engine.proxy.on("PATCH", "/configmaps/").once().hold();
    engine.edit_rule("nats", "connect_retries: 10", "connect_retries: 11");
    first.wait();
    let last = format!("bus-{:02}", BUSES - 1);
    apply_native(&t, &last, "{auth: token, maxAge: 1h}");
    eventually("the edit to arrive", || engine.proxy.is_caught_up());
    let before = engine.proxy.writes().len();
    first.release();
    engine.settle();
    let turn = engine.proxy.writes()[before..].iter().position(|write| write.path.contains(&last));
    // Every few turns go to the backlog. If the held pass gave up its worker, the edit is done already.
    assert!(turn.is_none_or(|turn| turn < 3), "{turn:?}");
    assert!(stan_config(&t, &last).contains("max_age: 1h"));
}

#[test]
fn two_billion_replicas_cost_nothing_and_hold_up_nobody() {
    let t = Test::new();
    let engine = start(&t);
    deploy(&t, "a", "auth: token");
    let before = engine.process().peak_memory();
    apply_native(&t, "greedy", "replicas: 2000000000");
    wait_reason(&t, "greedy", "BuildConfigMapFailed");
    deploy(&t, "b", "auth: token");
    assert_eq!(child_names(&t, "greedy"), ["eventbus-greedy-stan-svc"]);
    assert!(
        engine.logs("more than 10000 elements").len() == 1
            && engine.process().peak_memory() < before + (4 << 20)
    );
}
