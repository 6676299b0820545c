//! What every end-to-end test uses. Tests are plain, blocking functions; helpers panic when they fail.
//!
//! ```ignore
//! use crate::support::*;
//!
//! let t = Test::new();                      // a namespace of its own, on the shared control plane
//! t.define("Widget");                       // a throw-away kind, in the group $GROUP
//! let engine = t.engine().rule("widget", RULE).start();
//! engine.proxy.on("WRITE", "/configmaps/").once().status(500);
//! t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}, spec: {size: 2}}");
//! t.wait_match("ConfigMap", "a", "data: {size: '2'}");
//! engine.assert_quiet(|| t.patch("Widget", "a", "metadata: {annotations: {note: x}}"));
//! ```
//!
//! - Objects, patches and patterns are YAML text or JSON values. In them and in rules, `$NS` stands for the
//!   test's namespace and `$GROUP` for its API group.
//! - A kind is `ConfigMap`, or `Certificate.cert-manager.io` where two groups have it.
//!   A name is `a` in the test's namespace, or `other/a`.
//! - Tests run side by side. An engine sees only its test's namespace, unless told otherwise. Tests that
//!   share a cluster-scoped kind or name take turns through [`Test::lock`]; those that restart or
//!   reconfigure the cluster use [`Test::private`].
//! - Nothing makes pods or writes a workload's status: use [`Test::patch_status`].
//! - A failing test prints its engines' logs and last requests. `KRULE_TEST_TIMEOUT` (seconds) replaces the
//!   minute that a wait may take.

mod account;
mod certificates;
mod cluster;
mod document;
mod engine;
mod fault;
mod in_cel;
mod launch;
mod least;
mod objects;
mod process;
mod proxy;
mod request;
mod test;
mod wait;
mod watch;

pub use cluster::{Reply, block_on, project_path, upstream_path};
pub use document::{
    Document, assert_contains, assert_match, condition, is_match, read_yaml, secret_text, yaml, yaml_all,
};
pub use engine::Engine;
pub use fault::{Fault, Trigger};
pub use in_cel::restate;
pub use krule::sandbox::{Controllers, Options};
pub use launch::{EngineBuilder, Output, krule, output};
pub use objects::rolled_out;
pub use process::{Process, Signal};
pub use proxy::Proxy;
pub use request::Request;
pub use serde_json::{Value, json};
pub use test::Test;
pub use wait::{eventually, wait_some, wait_until};
