//! What the planner can ask for, and how each request can end.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::object::{Object, ObjectKey, Query};

pub enum Effect {
    Read(Read),
    Write(Write),
    Call(Call),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    pub query: Query,
    /// Ask the API server, not a cache.
    pub fresh: bool,
    /// Wake the parent when the answer changes.
    pub watch: Option<Span>,
}

/// How much of the cluster one watch should cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Span {
    /// The rule fixes the namespace, so all its parents share this one.
    Namespace,
    /// The namespace varies by parent, and one watch is cheaper than one for each.
    Everywhere,
}

pub struct Write {
    pub key: ObjectKey,
    /// The object that was planned against. The write must fail with a conflict unless that is still
    /// exactly what the server holds, or with `None`, unless there is no such object.
    pub live: Option<Arc<Object>>,
    pub operation: Operation,
}

pub enum Operation {
    Apply {
        manifest: Value,
        /// Delete and create anew if the change cannot be made in place.
        recreate: bool,
        /// The manifest is the one last applied, so someone else has changed the object.
        repair: bool,
        /// The [keepsake](crate::object::keepsake) to store before a recreation, and to remove after a create.
        keepsake: Option<ObjectKey>,
    },
    Delete,
    /// Stop tracking a child, and leave it in the cluster.
    Release,
    Finalizers(Vec<String>),
    Status(Value),
}

/// A pass writes to an object at most once in each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Apply,
    Remove,
    Finalizers,
    Status,
}

impl Operation {
    pub fn way(&self) -> Way {
        match self {
            Self::Apply { .. } => Way::Apply,
            Self::Delete | Self::Release => Way::Remove,
            Self::Finalizers(_) => Way::Finalizers,
            Self::Status(_) => Way::Status,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Written {
    /// The object as it now is.
    Stored(Arc<Object>),
    /// Deleted and created anew.
    Recreated(Arc<Object>),
    /// Deleted, but a finalizer keeps it for now.
    Terminating,
    Gone,
}

pub struct Call {
    /// The step's position, and the element's.
    pub id: (usize, usize),
    pub connector: &'static str,
    pub arguments: Value,
    pub timeout: Duration,
    pub every: Option<Duration>,
    pub read_only: bool,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Succeeded(Value),
    Failed {
        code: String,
        message: String,
        result: Option<Value>,
    },
    /// Not made, because this is a preview.
    Withheld,
}
