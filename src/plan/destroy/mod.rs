//! Decides on all that cannot be undone.

pub mod cause;
pub mod confirm;
pub mod guard;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::object::ObjectKey;
use crate::object::hold::Hold;
use crate::rule::StepId;

/// What the guard has worked out in this pass.
#[derive(Clone, Default)]
pub struct Rulings {
    /// The objects that the guard keeps, each with its step if the rule still has that.
    holds: RefCell<BTreeMap<ObjectKey, (Option<StepId>, Hold)>>,
    /// What each lookup and call has asked.
    questions: RefCell<HashMap<StepId, BTreeSet<String>>>,
    /// The hashes of a source's question and answer, by the decision that reads it and its own position.
    answers: RefCell<HashMap<(cause::Decision, StepId), (String, String)>>,
    is_parent_confirmed: Cell<bool>,
}

impl Rulings {
    pub fn is_holding(&self, key: &ObjectKey) -> bool {
        self.holds.borrow().contains_key(key)
    }
}
