//! One Kubernetes controller that becomes any controller you describe in a YAML rule file.
//!
//! The product is the `krule` command. This library holds its code, and offers only [`main`] and the
//! throw-away control plane in [`sandbox`].

mod check;
mod cli;
mod cluster;
mod connectors;
mod controller;
mod driver;
mod engine;
mod expr;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod kro;
mod lifecycle;
mod lsp;
mod object;
mod plan;
mod rbac;
mod rollout;
mod rule;
mod ruletest;
pub mod sandbox;
mod schema;
mod telemetry;
mod text;
mod tls;
mod webhook;
mod yaml;

pub use cli::main;
