//! The life of a rule: how a version gets from its source into service, and out again.
//!
//! ```text
//! RuleSource ── Listing ──┐                  ┌──> Judge: validate, crd, preflight ── verdict ──┐
//! Election ──── Term ─────┼──> Event ──> State::step ──> Command ──> Start, Pace, Stop: Runner │
//! Pacer ─────── Proposal ─┤                  └──> Save, Lead, Report ── saved ─────────────────┤
//!                         └────────────────────────────────────────────────────────────────────┘
//! ```
//!
//! For each name, the [`state`] holds a [plan](crate::rollout), whose newest version is the *last good* one, and the
//! *edit*, which says how the source differs from that. It is a pure function from events to commands. One task, the
//! [`supervisor`], owns it, carries out the commands, and publishes a [`Snapshot`] for everyone else.
//!
//! # Invariants
//!
//! - A version starts only if it is a saved one, or was approved against the last good version as that is
//!   at the start. A verdict on anything else is dropped, and the version is judged again.
//! - A rule stops only when a second listing also lacks it, when its successor starts, or when a new leader
//!   finds that the last one ran another version. A refusal or a broken file never stops one.
//! - A new leader runs no pass until it has read the saved plans, and then its source.
//! - A pacer's proposal reaches the runner only once it has been saved.
//! - Nothing in the supervisor waits. Listings, verdicts and saves run as tasks of their own, so a slow one
//!   holds up no other rule.

pub mod crd;
pub mod hand_back;
mod judge;
mod notice;
pub mod objects;
mod preflight;
pub mod preview;
mod refusal;
pub mod release;
mod rename;
mod snapshot;
pub mod source;
mod state;
pub mod store;
mod summary;
mod supervisor;
mod take_back;
mod validate;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use refusal::Refusal;
pub use snapshot::Snapshot;
pub use summary::{Engine, Phase, Summary};
pub use supervisor::{Ending, Supervisor};

use crate::rule::Rule;

/// One version of each rule, by name.
type Rules = BTreeMap<String, Arc<Rule>>;
