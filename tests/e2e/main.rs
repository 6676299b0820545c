//! End-to-end tests: the `krule` binary against a real kube-apiserver. [`support`] shows how to write one.

#![cfg(test)]

pub mod standins;
pub mod support;

mod calls;
mod cert_manager;
mod drainer;
mod chart;
mod events;
mod examples;
mod frp;
mod harness;
mod language;
mod nats;
mod operations;
mod rbac;
mod reload;
mod promises;
mod rbac;
mod sandbox;
mod sandbox_command;
