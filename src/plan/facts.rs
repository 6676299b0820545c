//! All that the planner knows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::destroy::guard::{self, Case, Ruling};
use super::{Failure, Found, PassCache, Question, Read, Reply, WriteKind, Written};
use crate::object::{ApiError, ConditionSchema, Kind, KindInfo, Name, Object, ObjectKey};
use crate::rule::{ElementId, StepId};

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
    pub reads: HashMap<Read, Result<Arc<Found>, ApiError>>,
    pub writes: HashMap<(ObjectKey, WriteKind), Result<Written, ApiError>>,
    /// This has the reply to the last write to each object.
    pub newest: HashMap<ObjectKey, Arc<Object>>,
    /// This is when the rule's deletes became what they are, unless they are the first that it has had.
    pub edited_at: Result<Option<Timestamp>, ApiError>,
    /// A write found these children to differ from the cache, which is no longer believed about them.
    pub doubted: HashSet<ObjectKey>,
    pub replies: HashMap<ElementId, Reply>,
    pub answers: HashMap<Question, Result<bool, ApiError>>,
    /// This is set while earlier passes have found that their writes keep being undone.
    pub fight: Option<Failure>,
    /// Always [`guard::rule_on`], but in the simulation, which takes its branches out to show that each is needed.
    pub guard: fn(Case) -> Ruling,
    /// The effects of these steps are under way.
    pub busy: HashSet<StepId>,
    pub pass_cache: PassCache,
}

/// Which children count as ready whatever their state, so that a preview can see past them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presume {
    Nothing,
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
            reads: HashMap::new(),
            writes: HashMap::new(),
            newest: HashMap::new(),
            edited_at: Ok(None),
            doubted: HashSet::new(),
            replies: HashMap::new(),
            answers: HashMap::new(),
            fight: None,
            guard: guard::rule_on,
            busy: HashSet::new(),
            pass_cache: PassCache::default(),
        }
    }
}
