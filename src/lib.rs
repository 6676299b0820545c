//! One Kubernetes controller that becomes any controller you describe in a YAML rule file.

mod cluster;
mod connectors;
mod driver;
mod expr;
mod object;
mod plan;
mod rule;
pub mod sandbox;
mod yaml;
