//! One view of the cluster for each ServiceAccount that rules act as.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Access, Bell, Cluster, Options, Subscription, WriteFence};
use crate::rule::Rule;

/// A ServiceAccount's namespace and name.
type Account = (String, String);

pub struct Clusters {
    access: Access,
    options: Options,
    fence: WriteFence,
    known: Mutex<HashMap<Option<Account>, Weak<Cluster>>>,
}

impl Clusters {
    /// Rules start one by one, and each that wants other parents of a kind would have it listed again. So this subscribes all of
    /// them before its first list.
    pub fn book_parents<'r>(&self, rules: impl IntoIterator<Item = &'r Arc<Rule>>) -> Vec<Subscription> {
        let mut by_kind: HashMap<_, HashMap<_, _>> = HashMap::new();
        for rule in rules {
            by_kind.entry(&rule.parent.kind).or_default().insert((&rule.name, &rule.version), rule);
        }
        let shared =
            by_kind.into_values().filter(|versions| versions.len() > 1).flat_map(HashMap::into_values);
        shared.map(|rule| self.of(rule).parents(rule, Weak::<Bell>::new())).collect()
    }

    pub fn new(access: Access, options: Options, fence: WriteFence) -> Self {
        Self { access, options, fence, known: Mutex::default() }
    }

    /// Rules of different accounts share no cache, so that none sees what its account may not.
    pub fn of(&self, rule: &Rule) -> Arc<Cluster> {
        let mut known = self.known.lock();
        let slot = known.entry(rule.service_account.clone()).or_default();
        let connect = || Cluster::new(self.access.acting_for(rule), self.options.clone(), self.fence.clone());
        let cluster = slot.upgrade().unwrap_or_else(connect);
        *slot = Arc::downgrade(&cluster);
        cluster
    }
}
