//! A roll-out that had halted.

use super::*;
use crate::rollouts::{coloured, finish, lamps, light, wait_state, widget};

#[test]
fn a_halted_roll_out_stays_halted_and_can_be_resumed_or_cured() {
    for scene in ["halt-resumed", "halt-cured"] {
        let t = SECOND.leaves(scene, |t| {
            ["Widget", "Lamp"].iter().for_each(|kind| t.define(kind));
            (0..8).for_each(|number| widget(t, &format!("w{number}")));
            let old = SECOND.engine(t.engine().rule("rule", coloured("red"))).start();
            light(t, &old);
            old.reload("rule", coloured("broken"));
            light(t, &old);
            wait_state(t, "Halted");
            old.terminate();
        });
        let first = lamps(&t, "broken");
        assert_eq!(first.len(), 1);
        let new = t.engine().rule("rule", coloured("broken")).with_state().start();
        new.settle();
        assert_match(&new.rule(&t.namespace), "rollout: {halted: true}");
        assert_eq!(lamps(&t, "broken"), first);

        if scene == "halt-resumed" {
            assert_eq!(t.krule(&["resume", "$NS"]).code, Some(0));
            wait_until("the next batch", || lamps(&t, "broken").len(), |count| *count > 1);
        } else {
            new.reload("rule", coloured("red"));
            finish(&t, "red", 8);
        }
    }
}
