//! What the engine tells about itself: metrics and traces.

mod collector;
pub mod metrics;
pub mod traces;
