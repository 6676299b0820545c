use crate::plan::pass::{Halt, Pass};
pub fn warn_of_all(_: &Pass) -> Result<(), Halt> {
    Ok(())
}
pub fn undo_all(_: &Pass) -> Vec<Halt> {
    vec![]
}
pub fn review(_: &Pass) -> Vec<Halt> {
    vec![]
}
