//! Puts the rule's finalizer on a parent.

use crate::object::tracking;
use crate::plan::Operation;
use crate::plan::pass::{Halt, Pass};

/// Stores the finalizer. It comes before anything that it would have to clean up.
pub fn hold_parent(pass: &Pass) -> Result<(), Halt> {
    let (name, held) = (pass.rule.finalizer_name(), || pass.facts.parent.finalizers());
    if pass.is_deleting() || held().any(|held| held == name) && !held().any(|held| is_former(pass, held)) {
        return Ok(());
    }
    let others = held().filter(|held| *held != name && !is_former(pass, held)).map(Into::into);
    pass.write_parent(Operation::Finalizers(others.chain([name.clone()]).collect()))
}

/// Tells whether the rule had this finalizer under a former name, and has it no longer.
pub fn is_former(pass: &Pass, finalizer: &str) -> bool {
    let name = finalizer.strip_prefix(tracking::PREFIX);
    pass.rule.former_names.iter().any(|former| name == Some(former))
        && finalizer != pass.rule.finalizer_name()
}
