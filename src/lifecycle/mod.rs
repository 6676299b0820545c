//! The life of a rule: how a version gets from its source into service, and out again.
//!
//! ```text
//! RuleSource ── Listing ──┐                  ┌──> Judge: validate, crd, preflight ── verdict ──┐
//! Election ──── Term ─────┼──> Event ──> State::step ──> Command ──> Start, Stop: Runner       │
//!                         │                  └──> Save, Lead, Report                           │
//!                         └────────────────────────────────────────────────────────────────────┘
//! ```
//!
//! For each name, the [`state`] holds the *last good version*, and the *edit*, which says how the source differs
//! from that. It is a pure function from events to commands. One task, the [`supervisor`], owns it, carries
//! out the commands, and publishes a [`Snapshot`] for everyone else.
//!
//! # Invariants
//!
//! - A version starts only if it is the saved one, or was approved against the last good version as that is
//!   at the start. A verdict on anything else is dropped, and the version is judged again.
//! - A rule stops only when a second listing also lacks it, when its successor starts, or when a new leader
//!   finds that the last one ran another version. A refusal or a broken file never stops one.
//! - A new leader runs no pass until it has read the saved versions, and then its source.
//! - Nothing in the supervisor waits. Listings, verdicts and saves run as tasks of their own, so a slow one
//!   holds up no other rule.

mod crd;
mod judge;
mod notice;
mod preflight;
mod refusal;
mod rename;
mod snapshot;
pub mod source;
mod state;
mod supervisor;
mod validate;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use snapshot::Snapshot;
pub use supervisor::{Ending, Supervisor};

use crate::rule::Rule;

/// One version of each rule, by name.
type Rules = BTreeMap<String, Arc<Rule>>;
