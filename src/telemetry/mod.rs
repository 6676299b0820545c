//! What the engine tells about itself: its status, its metrics and its traces.

pub mod admin;
mod collector;
pub mod counts;
pub mod failures;
pub mod metrics;
pub mod status;
pub mod traces;
