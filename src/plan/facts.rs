//! All that the planner knows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::destroy::table::{self, Outcome, Situation};
use super::{
    Aside, Books, Failure, Found, PassCache, Peers, Question, Read, Reply, Staging, Withdrawal, WriteKind,
    Written,
};
use crate::object::{ApiError, ConditionSchema, Kind, KindInfo, Name, Object, ObjectKey};
use crate::rule::{ElementId, Rule, StepId, StepKind};

pub type Objects = Vec<Arc<Object>>;

pub struct Facts {
    pub parent: Arc<Object>,
    pub now: Timestamp,
    /// Every `random` of the pass derives from this.
    pub seed: [u8; 32],
    /// The pass records the values that deciding tests saw.
    pub explain: bool,
    pub presume: Presume,
    /// This has one entry for each kind that the rule touches.
    pub kinds: HashMap<Kind, Result<KindInfo, ApiError>>,
    /// This has the custom kinds whose conditions matter, once the backend knows their schemas.
    pub conditions: HashMap<Kind, Arc<ConditionSchema>>,
    /// For each tracked kind, this has the objects whose labels name this rule and parent.
    pub children: HashMap<Kind, Result<BTreeMap<Name, Arc<Object>>, ApiError>>,
    /// This has the cached objects that may be the parent's record, if the rule has ever kept any.
    pub records: Option<Result<Objects, ApiError>>,
    /// For each custom kind that the rule patches, this is what its schema says of merging, once that is known.
    pub topologies: HashMap<Kind, Arc<Value>>,
    /// If the rule divides in CEL, this has the custom kinds that have fields of the type `number`, with where those are.
    pub fractions: Vec<(Kind, Arc<Value>)>,
    pub reads: HashMap<Read, Result<Arc<Found>, ApiError>>,
    pub writes: HashMap<(ObjectKey, WriteKind), Result<Written, ApiError>>,
    /// This has the reply to the last write to each object.
    pub newest: HashMap<ObjectKey, Arc<Object>>,
    pub books: Arc<Books>,
    /// These are the rules whose parents this rule can write or delete.
    pub peers: Peers,
    /// No earlier pass tells which children this parent has had, and it is older than the caches.
    pub is_unfamiliar: bool,
    /// A write found these children to differ from the cache, which is no longer believed about them.
    pub doubted: HashSet<ObjectKey>,
    pub replies: HashMap<ElementId, Reply>,
    pub asides: HashMap<(Aside, String), Reply>,
    /// The pass has run this long, in whole seconds.
    pub elapsed: Duration,
    pub answers: HashMap<Question, Result<bool, ApiError>>,
    /// This is set while earlier passes have found that their writes keep being undone.
    pub fight: Option<Failure>,
    /// Always [`table::decide`], but in the simulation, which takes its branches out to show that each is needed.
    pub guard: fn(Situation) -> Outcome,
    /// The effects of these steps are under way.
    pub busy: HashSet<StepId>,
    pub pass_cache: PassCache,
    pub staging: Option<Staging>,
    /// With this, the pass runs no step, and only takes back what its version has added.
    pub withdrawal: Option<Withdrawal>,
    /// With this, the pass runs no step, and only cleans up what no finalizer has seen to.
    pub farewell: Option<Farewell>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Farewell {
    /// The parent has gone, and only its kind and name are known.
    Gone,
    /// It has stopped matching under `onUnmatch: delete`, and has lost its finalizer.
    Unmatched,
    /// The rule is being removed, and takes back its patches.
    Release,
}

/// Which children count as ready whatever their state, so that a preview can see past them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presume {
    Nothing,
    /// A changed child is as ready as it was found. A dry run raises its generation, which no controller will see.
    Found,
    /// New children count, and so do changed ones that were ready before. After a dry run, nothing would ever
    /// make them ready.
    Changed,
    All,
}

impl Facts {
    pub fn new(parent: Arc<Object>, now: Timestamp, seed: [u8; 32]) -> Self {
        Self {
            parent,
            now,
            seed,
            explain: false,
            presume: Presume::Nothing,
            kinds: HashMap::new(),
            conditions: HashMap::new(),
            children: HashMap::new(),
            records: None,
            topologies: HashMap::new(),
            fractions: Vec::new(),
            reads: HashMap::new(),
            writes: HashMap::new(),
            newest: HashMap::new(),
            books: Arc::default(),
            peers: Peers::default(),
            is_unfamiliar: false,
            doubted: HashSet::new(),
            replies: HashMap::new(),
            asides: HashMap::new(),
            elapsed: Duration::ZERO,
            answers: HashMap::new(),
            fight: None,
            guard: table::decide,
            busy: HashSet::new(),
            pass_cache: PassCache::default(),
            staging: None,
            withdrawal: None,
            farewell: None,
        }
    }

    pub fn is_parent_gone(&self) -> bool {
        self.farewell.is_some() && self.parent.uid().is_empty()
    }

    /// Tells whether the pass has made a call that may have changed something outside the cluster.
    pub fn has_acted(&self, rule: &Rule) -> bool {
        let may_change = |at| matches!(&rule.steps[at].action, StepKind::Call(call) if !call.read_only);
        self.replies.iter().any(|(id, reply)| may_change(id.step) && !matches!(reply, Reply::Withheld))
    }
}
