//! End-to-end tests: the `krule` binary against a real kube-apiserver. [`support`] shows how to write one.

#![cfg(test)]

pub mod standins;
pub mod support;

mod harness;
mod sandbox;
