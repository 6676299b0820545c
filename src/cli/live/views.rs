//! The connections and caches that the previews of all rules share, so that each kind is listed once.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::cluster::{self, Access, Bell, Cluster, Subscription, WriteFence};
use crate::driver::backend::dry_run::DryRun;
use crate::object::Kind;
use crate::rule::Rule;

/// This is a rule's ServiceAccount, if it has one, and some namespaces.
type View = (Option<(String, String)>, Vec<String>);
type Listing = (View, Kind);

#[derive(Default)]
pub struct Views {
    clusters: Mutex<HashMap<View, Arc<Cluster>>>,
    booked: Mutex<(HashSet<Listing>, Vec<Subscription>)>,
}

fn view_of(rule: &Rule, namespaces: &[String]) -> View {
    (rule.service_account.clone(), DryRun::cached_namespaces(rule, namespaces).into())
}

impl Views {
    /// Only dry runs are sent through it. Its fence is open, since that of a deletion does not show in the URL.
    pub fn of(&self, access: &Access, rule: &Rule, namespaces: &[String]) -> Arc<Cluster> {
        let options = || cluster::Options { namespaces: namespaces.into(), ..cluster::Options::default() };
        let connect = || Cluster::new(access.acting_for(rule), options(), WriteFence::open());
        self.clusters
            .lock()
            .entry((rule.service_account.clone(), namespaces.into()))
            .or_insert_with(connect)
            .clone()
    }

    /// Keeps a rule's caches alive. The first rule for a kind subscribes `all` the others too, or each would list it again.
    pub fn book<'r>(
        &self,
        access: &Access,
        rule: &Rule,
        namespaces: &[String],
        all: impl Iterator<Item = &'r Arc<Rule>>,
    ) {
        let (view, (known, subscriptions)) = (view_of(rule, namespaces), &mut *self.booked.lock());
        let cluster = self.of(access, rule, &view.1);
        if known.insert((view.clone(), rule.parent.kind.clone())) {
            let alike = all
                .filter(|other| other.parent.kind == rule.parent.kind && view_of(other, namespaces) == view);
            subscriptions.extend(alike.map(|other| cluster.parents(other, Weak::<Bell>::new())));
        }
        subscriptions.extend(
            rule.tracked_kinds().into_iter().map(|kind| cluster.children(kind, rule, Weak::<Bell>::new())),
        );
    }
}
