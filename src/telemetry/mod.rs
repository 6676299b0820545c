//! What the engine tells about itself: its status, its metrics and its traces.

pub mod admin;
pub mod metrics;
pub mod status;
pub mod traces;
