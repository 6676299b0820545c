//! One view of the cluster for each ServiceAccount that rules act as.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Access, Cluster, Options, WriteFence};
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
