//! What the cluster is told of one rule, in a Rule object's status or in the state ConfigMap. `krule status` reads it.

use serde::{Deserialize, Serialize};

use super::refusal::examples;
use crate::controller::Services;
use crate::plan::Event;
use crate::rollout::{Halt, Plan, Regression};

const MAX_MESSAGE_BYTES: usize = 4096;
/// This names an earlier version of which krule has only the present text.
const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub state: Phase,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// This is the file or the object that offers the rule.
    pub source: String,
    /// During a roll-out, this is the stable version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offered_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// So many children are held by the guard.
    pub held: i64,
    /// So many parents are left as they are until their turn, since krule lacks the version that they have.
    #[serde(skip_serializing_if = "is_zero")]
    pub waiting: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents: Option<Counts>,
    /// Release 0.2.0 wrote none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<Engine>,
}

/// What the tools must know of the process that has written a summary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Engine {
    /// This is the `NAMESPACE/NAME` of the Lease that its leader holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    /// It can convert between the versions of a kind.
    pub webhook: bool,
}

impl Engine {
    pub fn of(services: &Services) -> Self {
        Self { lease: services.lease.as_ref().map(ToString::to_string), webhook: services.webhook.is_some() }
    }
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

/// The phases are in rising order of concern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Running,
    /// No verdict on the offered version has come yet, or its parents have not all had a pass.
    #[default]
    Pending,
    RollingOut,
    /// It lacks a kind, a permission or an approval, and goes on by itself once it has that.
    Waiting,
    Shadowed,
    Halted,
    Refused,
    Broken,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// The stable version is first, and the one that is rolling out is last.
    pub versions: Vec<Version>,
    /// These are the first few parents of the batch.
    pub batch: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halted>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub version: String,
    pub parents: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Halted {
    pub number: u64,
    pub rolled_back: bool,
    pub count: usize,
    /// These are the first few of that count.
    pub regressed: Vec<Regression>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub total: i64,
    pub ready: i64,
    pub failed: i64,
    /// So many have a child that the guard holds.
    pub held: i64,
}

impl Phase {
    /// Tells whether only a person can move it on.
    pub fn is_stalled(self) -> bool {
        self >= Self::Shadowed
    }
}

impl Summary {
    pub fn with(mut self, state: Phase, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        (self.state, self.message) = (state, message);
        self
    }

    pub fn halt(&self) -> Option<&Halted> {
        self.rollout.as_ref()?.halt.as_ref()
    }

    /// Returns the warning that is due when this replaces what the cluster was told before.
    pub fn news(&self, rule: &str, before: Option<&Self>) -> Option<Event> {
        let gist = |summary: &Self| (summary.state, summary.offered_version.clone(), summary.message.clone());
        (self.state.is_stalled() && before.map(gist) != Some(gist(self))).then(|| Event {
            warning: true,
            reason: format!("{:?}", self.state),
            message: format!("rule {rule}: {}", self.message),
        })
    }
}

impl Rollout {
    pub fn of(plan: &Plan) -> Option<Self> {
        let mut versions: Vec<Version> = Vec::new();
        for (at, (rule, parents)) in plan.census().enumerate() {
            let is_lookalike = at < plan.older.len() && rule.text_version == plan.newest.text_version;
            let version = if is_lookalike { UNKNOWN.into() } else { rule.text_version.clone() };
            match versions.last_mut().filter(|last| last.version == version) {
                Some(last) => last.parents += parents,
                None => versions.push(Version { version, parents }),
            }
        }
        let halted = |halt: &Halt| Halted {
            number: halt.number,
            rolled_back: halt.is_rolled_back,
            count: halt.ranks.len(),
            regressed: halt.examples.clone(),
        };
        plan.is_staged().then(|| Self {
            versions,
            batch: plan.progress.batch.clone(),
            halt: plan.progress.halt.as_ref().map(halted),
        })
    }

    /// Returns how many parents have the newest version, and how many there are.
    pub fn progress(&self) -> (usize, usize) {
        (
            self.versions.last().map_or(0, |last| last.parents),
            self.versions.iter().map(|each| each.parents).sum(),
        )
    }

    pub fn describe(&self, rule: &str) -> String {
        let (moved, total) = self.progress();
        let Some(halt) = &self.halt else {
            if total == 0 {
                return "the first parent is being chosen".into();
            }
            return format!("{moved} of {total} parents have the new version");
        };
        let causes = examples(halt.regressed.iter().map(|each| format!("{}: {}", each.parent, each.cause)));
        let outcome = match halt.rolled_back {
            true => "the roll-out was rolled back".into(),
            false => format!("the roll-out halted at {moved} of {total} parents"),
        };
        format!(
            "{outcome}, since {} regressed ({causes}). Mend the rule or its params, or go on with `krule resume {rule}`",
            halt.count
        )
    }
}
