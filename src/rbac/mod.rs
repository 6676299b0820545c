//! Derives from a rule the permissions that running it takes, and prints them as RBAC objects.
//!
//! This mirrors the requests that `cluster` makes for the effects that `plan` can ask for. The bundled
//! rules' end-to-end tests run with nothing more, which keeps the two in step.

mod catalog;
mod constants;
mod delegation;
mod grants;
mod needs;
mod usage;

pub use catalog::Catalog;
pub use grants::{Account, Extent, Grants};
pub use needs::needs;
