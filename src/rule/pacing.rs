//! Compiles `rollout`, which says how this version reaches the parents that run an earlier one.

use std::time::Duration;

use serde_json::Value;

use super::format::ROLLOUT;
use super::reader::{Reader, given};
use crate::expr::{Root, Test, parse_duration};
use crate::object::Selector;
use crate::yaml::{Data, Node};

/// Each parent of a batch is saved with the cursor, so this bounds that write.
const LARGEST_BATCH: usize = 2000;

pub struct Pacing {
    /// Each selector is a wave, and the parents that match none are the last.
    pub first: Vec<Selector>,
    max_batch: Share,
    pub soak: Duration,
    pub deadline: Duration,
    pub healthy: Option<Test>,
    pub rolls_back: bool,
}

enum Share {
    Count(usize),
    Percent(usize),
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            first: Vec::new(),
            max_batch: Share::Percent(25),
            soak: Duration::ZERO,
            deadline: Duration::from_secs(600),
            healthy: None,
            rolls_back: false,
        }
    }
}

impl Pacing {
    pub fn largest_batch(&self, parents: usize) -> usize {
        let wanted = match self.max_batch {
            Share::Count(count) => count,
            Share::Percent(percent) => (parents * percent).div_ceil(100),
        };
        wanted.clamp(1, LARGEST_BATCH)
    }
}

/// Returns `None` for `rollout: false`.
pub fn compile(reader: &mut Reader, node: Option<&Node>) -> Option<Pacing> {
    let usual = Pacing::default();
    let node = match node {
        None => return Some(usual),
        Some(node) if matches!(node.data, Data::Map(_)) => node,
        flag => return reader.flag(flag).unwrap_or(true).then_some(usual),
    };
    reader.keys(node, ROLLOUT);
    let healthy = reader.test(given(node, "healthy"), &[]);
    if let Some(test) = &healthy {
        reader.only_reads(test.reads(), &[Root::Parent, Root::Params]);
    }
    Some(Pacing {
        first: reader.list(given(node, "first")).iter().filter_map(|node| reader.selector(node)).collect(),
        max_batch: given(node, "maxBatch").and_then(|node| share(reader, node)).unwrap_or(usual.max_batch),
        soak: given(node, "soak").and_then(|node| soak(reader, node)).unwrap_or(usual.soak),
        deadline: reader.duration(given(node, "deadline")).unwrap_or(usual.deadline),
        healthy,
        rolls_back: reader.choice(node, ROLLOUT, "onFailure") == Some("rollBack"),
    })
}

fn share(reader: &mut Reader, node: &Node) -> Option<Share> {
    let share = match reader.constant(node)? {
        Value::String(text) => {
            let percent = text.strip_suffix('%').and_then(|digits| digits.trim().parse().ok());
            percent.filter(|percent| (1..=100).contains(percent)).map(Share::Percent)
        }
        other => other
            .as_u64()
            .filter(|count| *count > 0)
            .and_then(|count| count.try_into().ok())
            .map(Share::Count),
    };
    if share.is_none() {
        let help = "write a number of parents, or a share from `1%` to `100%`";
        reader.error(node.span, "this is not the size of a batch", help);
    }
    share
}

fn soak(reader: &mut Reader, node: &Node) -> Option<Duration> {
    let value = reader.constant(node)?;
    let soak = if value == 0 { Some(Duration::ZERO) } else { value.as_str().and_then(parse_duration) };
    if soak.is_none() {
        reader.error(node.span, "this is not a duration", "write it with a unit, as in `0s`, `30s` or `2m`");
    }
    soak
}
