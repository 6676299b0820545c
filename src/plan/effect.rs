//! What the planner can ask for, and how each request can end.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Permit;
use crate::object::patch::Author;
use crate::object::{Footprint, Kind, Object, ObjectKey, Query, hash_of};
use crate::rule::{ElementId, StepId};

pub enum Effect {
    Read(Read),
    Write(Write),
    Call(Call),
    Ask(Question),
}

/// What only the backend can tell, with a yes or a no.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    /// This tells whether this version of the rule may still destroy a child. A yes counts against its limit,
    /// once for each UID.
    MayDestroy { key: ObjectKey, uid: String },
    /// This tells whether the rule's record approves a standing order, for an object that is newer than the record or not.
    IsApproved { name: String, digest: String, is_newer: bool },
    /// This tells whether the rule's record still says that the kind has been served.
    WasServed(Kind),
    /// This tells whether the namespace is being deleted. The rule may create objects of this kind there.
    IsTerminating { kind: Kind, namespace: String },
    /// The answer is always yes. A step asks this to be planned again once the others are done.
    Turn(StepId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    pub query: Query,
    /// The read goes to the API server, and not to a cache.
    pub fresh: bool,
    /// The parent is woken when the answer changes.
    pub watch: Option<Watch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Watch {
    Changes(Span),
    /// An edit to an object in the answer counts only within the rule's [footprint](crate::plan::footprints).
    Footprint(Span),
    /// An edit counts only within these fields.
    Fields(Span, Arc<Footprint>),
}

impl Watch {
    pub fn span(&self) -> Span {
        let (Self::Changes(span) | Self::Footprint(span) | Self::Fields(span, _)) = self;
        *span
    }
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

/// Each write that could destroy something needs a [`Permit`], and only the guard has those.
pub enum Operation {
    Apply {
        permit: Permit,
        manifest: Value,
        /// If it is refused, the backend finds out whether only an old object is in the way, and then fails
        /// as [`Immutable`](crate::object::ErrorClass::Immutable).
        recreate: bool,
        /// The manifest is the one last applied, so someone else has changed the object.
        repair: bool,
        /// The backend removes this [backup](crate::object::once_backup) after a create.
        once_backup: Option<ObjectKey>,
        /// The fields of this earlier controller's manager become the rule's.
        former_manager: Option<Arc<str>>,
    },
    /// The backend stores the backup of the `$once` values, deletes the object, and creates it anew.
    Recreate {
        permit: Permit,
        manifest: Value,
        once_backup: Option<ObjectKey>,
    },
    /// The backend creates an object of the engine's own, which is never updated.
    Create(Value),
    /// It does the same by an apply, which a role can limit to one name.
    CreateByName(Value),
    Delete(Permit),
    /// This merge patch changes nothing but the engine's marks and owner reference.
    Patch(Purpose, Value),
    /// This is one write of a patch, as a merge patch.
    Fields {
        permit: Permit,
        stage: Stage,
        author: Author,
        body: Value,
        /// The write holds for any later version of the object that has the same values in these fields.
        rests_on: Arc<Footprint>,
    },
    /// This gives the parent's record these marks, or with none deletes it. It has had so many edits in this pass.
    Record {
        edits: u32,
        marks: Option<Value>,
    },
    Finalizers(Vec<String>),
    /// The whole status, or as a second try the old one with new conditions.
    Status(WriteKind, Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// This changes the fields and the patch's marks together.
    Change,
    /// This notes what the server has made of the change, and gives up the fields that are somebody else's.
    Tidy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Mark,
    Hold,
    /// The patch stops the tracking of a child, and leaves it in the cluster.
    Release,
}

/// A pass writes to an object at most once in each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WriteKind {
    Apply,
    Recreate,
    Remove,
    Mark,
    Hold,
    Finalizers,
    Status,
    Conditions,
    /// The number is a hash of the patch's author.
    Fields(Stage, u64),
    Record(u32),
}

impl Operation {
    pub fn permit(&self) -> Option<Permit> {
        match self {
            Self::Apply { permit, .. }
            | Self::Recreate { permit, .. }
            | Self::Delete(permit)
            | Self::Fields { permit, .. } => Some(*permit),
            Self::Create(_)
            | Self::CreateByName(_)
            | Self::Patch(..)
            | Self::Record { .. }
            | Self::Finalizers(_)
            | Self::Status(..) => None,
        }
    }

    pub fn write_kind(&self) -> WriteKind {
        match self {
            Self::Apply { .. } | Self::Create(_) | Self::CreateByName(_) => WriteKind::Apply,
            Self::Recreate { .. } => WriteKind::Recreate,
            Self::Delete(_) | Self::Patch(Purpose::Release, _) => WriteKind::Remove,
            Self::Patch(Purpose::Mark, _) => WriteKind::Mark,
            Self::Patch(Purpose::Hold, _) => WriteKind::Hold,
            Self::Fields { stage, author, .. } => WriteKind::Fields(*stage, hash_of(author.manager())),
            Self::Record { edits, .. } => WriteKind::Record(*edits),
            Self::Finalizers(_) => WriteKind::Finalizers,
            Self::Status(write_kind, _) => *write_kind,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Written {
    /// The object now is as given here.
    Stored(Arc<Object>),
    /// The object was deleted and created anew.
    Recreated(Arc<Object>),
    /// The object was deleted, but a finalizer keeps it for now.
    Terminating,
    Gone,
}

pub struct Call {
    pub id: ElementId,
    pub connector: &'static str,
    pub arguments: Value,
    pub timeout: Duration,
    pub every: Option<Duration>,
    pub read_only: bool,
    pub once: bool,
    /// This request is not the step's own, but is about the remembered call with this ID.
    pub aside: Option<(Aside, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aside {
    Find,
    Undo,
}

impl Aside {
    pub fn key(self) -> &'static str {
        match self {
            Self::Find => "find",
            Self::Undo => "undo",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Reply {
    Succeeded(Value),
    Failed {
        code: String,
        message: String,
        result: Option<Value>,
    },
    /// The call was not made, because this is a preview.
    Withheld,
}
