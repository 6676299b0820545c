//! End-to-end tests: the `krule` binary against a real kube-apiserver. [`support`] shows how to write one.

#![cfg(test)]

pub mod standins;
pub mod support;

mod argo_events;
mod calls;
mod cert_manager;
mod chart;
mod check;
mod define;
mod docs;
mod drainer;
mod editor;
mod events;
mod examples;
mod frp;
mod harness;
mod kro;
mod language;
mod nats;
mod operations;
mod promises;
mod rbac;
mod reload;
mod results;
mod rollouts;
mod sandbox;
mod sandbox_command;
mod soak;
mod tools;
mod topology;
mod upgrade;
