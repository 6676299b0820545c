//! Tells what a write would destroy although its object stays.

use serde_json::Value;

use super::stamp::fields_of;
use super::worth::deletes_claims;
use crate::object::hold::Act;
use crate::object::patch::Record;
use crate::object::provenance::Provenance;
use crate::object::{Object, drawn, tracking};

#[derive(Clone, Copy)]
pub struct Loss {
    act: Option<Act>,
    undoes_scaling: bool,
}

impl Loss {
    /// `written` has the fields that the write sets, and `rest` is what becomes of the others. `own` are the addresses
    /// of generated values that the write drops unless it sets them. Those in `renewed` are already ruled on.
    pub fn of(
        live: Option<&Object>,
        written: &Value,
        rest: &Value,
        own: &[String],
        renewed: &[String],
    ) -> Self {
        let Some(live) = live else { return Self { act: None, undoes_scaling: false } };
        let after = |address: &str| {
            let is_own = own.iter().any(|own| own == address);
            drawn::find(written, address).or(drawn::find(rest, address).filter(|_| !is_own))
        };
        let is_lost = |address: &String| {
            !renewed.contains(address)
                && drawn::find(live.value(), address).is_some_and(|value| after(address) != Some(value))
        };
        let of_child = Provenance::of(live).into_iter().flat_map(|provenance| provenance.drawn);
        let mut generated =
            of_child.chain(Record::mentioning(live, "drawn").into_iter().flat_map(|record| record.drawn));
        if own.iter().any(is_lost) || generated.any(|address| is_lost(&address)) {
            return Self { act: Some(Act::DropValue), undoes_scaling: false };
        }
        let mut policies = [live.value(), written].into_iter();
        let replicas =
            [after("/spec/replicas"), live.value().pointer("/spec/replicas")].map(|count| count?.as_i64());
        let shrinks = matches!(replicas, [Some(after), Some(before)] if after < before);
        let act = (shrinks && policies.any(|object| deletes_claims(object, "whenScaled")))
            .then_some(Act::ScaleDown);
        let holds_replicas = |is_ours| {
            fields_of(live, |manager| tracking::is_own_manager(manager) == is_ours)
                .pointer("/spec/replicas")
                .is_some()
        };
        Self { act, undoes_scaling: act.is_some() && holds_replicas(false) && !holds_replicas(true) }
    }

    /// Tells whether somebody else has scaled it up. No edit of the parent asks that their claims go.
    pub(super) fn undoes_scaling(self) -> bool {
        self.undoes_scaling
    }

    pub fn act(self) -> Option<Act> {
        self.act
    }
}
