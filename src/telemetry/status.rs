//! How the engine is doing at one moment, as plain data for `/rules` and `/metrics`.

use serde::Serialize;

use super::counts::PARENT_STATES;

#[derive(Serialize)]
pub struct Status {
    #[serde(rename = "leader")]
    pub is_leader: bool,
    /// No edit awaits its first verdict, no list is under way, and no parent awaits a pass that could run.
    #[serde(rename = "idle")]
    pub is_idle: bool,
    pub rules: Vec<RuleStatus>,
}

impl Status {
    /// A script can still tell that there is an error.
    pub fn without_details(mut self) -> Self {
        for rule in &mut self.rules {
            rule.error = rule
                .error
                .take()
                .map(|_| "the details are shown over loopback, as by `kubectl port-forward`".into());
            rule.last_error = None;
        }
        self
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleStatus {
    pub name: String,
    pub version: Option<String>,
    #[serde(rename = "current")]
    pub is_current: bool,
    pub state: RunState,
    pub error: Option<String>,
    pub last_error: Option<LastError>,
    pub passes: u64,
    pub rollout: Option<RolloutStatus>,
    #[serde(skip)]
    pub causes: Vec<Cause>,
    #[serde(skip)]
    pub queue_depth: usize,
    #[serde(skip)]
    pub parents: [i64; PARENT_STATES.len()],
    #[serde(skip)]
    pub held: i64,
    #[serde(skip)]
    pub holders: i64,
    /// So many parents are left as they are until a roll-out reaches them.
    #[serde(skip)]
    pub waiting: i64,
    /// The permissions that passes lack.
    #[serde(skip)]
    pub denials: Vec<String>,
}

#[derive(Serialize)]
pub struct RolloutStatus {
    pub stable: String,
    pub moved: usize,
    pub parents: usize,
    #[serde(rename = "halted")]
    pub is_halted: bool,
}

impl RuleStatus {
    /// Each overlap is another shard's selector, and the number of parents that are left to it.
    pub fn with_overlaps(mut self, overlaps: &[(String, usize)]) -> Self {
        if overlaps.is_empty() || self.state != RunState::Running {
            return self;
        }
        let describe = |(selector, count): &(String, usize)| {
            format!("it leaves {count} of its parents to the shard `{selector}`, which matches them too")
        };
        let errors: Vec<String> =
            self.error.take().into_iter().chain(overlaps.iter().map(describe)).collect();
        self.causes.push(Cause { kind: String::new(), reason: "ShardsOverlap".into() });
        let error = Some(errors.join("; ") + ". Give the shards selectors that do not overlap");
        Self { state: RunState::Degraded, error, ..self }
    }

    pub fn parents_that_are(&self, state: &str) -> i64 {
        PARENT_STATES
            .iter()
            .zip(self.parents)
            .filter(|(each, _)| **each == state)
            .map(|(_, count)| count)
            .sum()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum RunState {
    Starting,
    Running,
    Degraded,
    Waiting,
    /// No version runs.
    #[default]
    Broken,
}

impl From<RunState> for &'static str {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Starting => "starting",
            RunState::Running => "running",
            RunState::Degraded => "degraded",
            RunState::Waiting => "waiting",
            RunState::Broken => "broken",
        }
    }
}

/// One reason for a rule's state, and the kind that it concerns, if any.
#[derive(Default)]
pub struct Cause {
    pub kind: String,
    pub reason: String,
}

#[derive(Clone, Serialize)]
pub struct LastError {
    pub time: String,
    pub parent: String,
    pub message: String,
}
