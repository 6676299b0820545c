//! What the commands have in common that look at a live cluster, and change nothing.

mod controller;
mod inspect;
mod inspection;
mod installation;
pub mod leader;
mod session;
mod subject;
pub mod verdict;
mod views;

pub use inspect::Inspector;
pub use inspection::{Inspection, Outcome};
pub use installation::{Installation, states_in};
pub use session::Session;
pub use subject::Subject;
