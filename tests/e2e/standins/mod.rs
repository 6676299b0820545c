//! Loopback servers that stand in for the world outside the cluster.

pub mod aws;
pub mod frps;
pub mod rooms;
pub mod sink;
pub mod web;
