//! The approvals that are kept in a rule's record: of its standing orders, and of a kind's removal from the cluster.

use std::sync::Arc;

use super::MAX_CONFLICTS;
use crate::cli::records;
use crate::cli::terminal::{BOLD, DIM, paint, say};
use crate::cluster::Cluster;
use crate::object::hold::{Cause, Hold};
use crate::object::rule_record::{Approval, FEEDS, RecordedOrder, RuleRecord};
use crate::object::{ApiError, ErrorClass, Kind, Object, tracking};
use crate::plan::{Operation, Purpose, Write};

/// What waits for approval in one record.
struct Waiting {
    object: Arc<Object>,
    record: RuleRecord,
    orders: Vec<RecordedOrder>,
    /// An optional lookup has seen these kinds, and the cluster no longer serves them.
    removed: Vec<Kind>,
}

pub struct Standing(Vec<Waiting>);

impl Standing {
    pub async fn find(cluster: &Cluster, rule: &str, kind: Option<&str>, namespaces: &[String]) -> Self {
        let found = records::find(cluster, rule, namespaces).await.unwrap_or_else(|error| {
            say(format_args!("warning: could not look for standing orders: {error}"));
            Vec::new()
        });
        // `--kind` takes a kind or a plural, with or without its group.
        let named = match kind {
            Some(_) => Some(
                crate::cli::search::kinds(cluster, kind, namespaces)
                    .await
                    .map(|(kinds, _)| kinds)
                    .unwrap_or_default(),
            ),
            None => None,
        };
        let is_named = |name: &String| {
            named.iter().all(|kinds| kinds.iter().any(|(kind, _)| kind.with_group() == *name))
        };
        let mut all = Vec::new();
        for (object, record) in found {
            // An approval in the record reaches all that the engine sees, and `-n` promises to reach less.
            let is_within =
                namespaces.is_empty() || record.namespaces.iter().all(|seen| namespaces.contains(seen));
            let is_meant = |order: &&RecordedOrder| {
                is_within && !order.digest.is_empty() && order.kinds.iter().all(is_named)
            };
            let orders = record.unapproved().filter(is_meant).cloned().collect();
            let mut removed = Vec::new();
            for kind in record
                .served
                .iter()
                .filter(|_| is_within && kind.is_none())
                .map(|(api_version, name)| Kind::new(api_version, name))
            {
                let is_removed =
                    cluster.kind(&kind).await.is_err_and(|error| error.class == ErrorClass::NotServed);
                removed.extend(is_removed.then_some(kind));
            }
            all.push(Waiting { object, record, orders, removed });
        }
        Self(all)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|waiting| waiting.orders.len() + waiting.removed.len()).sum()
    }

    /// Tells whether one of the listed orders is what holds the object.
    pub fn covers(&self, hold: &Hold) -> bool {
        self.0
            .iter()
            .flat_map(|waiting| &waiting.orders)
            .any(|order| Some(&order.digest) == hold.order.as_ref())
    }

    /// Tells whether the hold is for an order that has been edited since. To approve that would carry out the mistake.
    pub fn has_replaced(&self, hold: &Hold) -> bool {
        let mut current =
            self.0.iter().flat_map(|waiting| &waiting.record.orders).filter(|order| !order.outgoing);
        hold.cause == Cause::Order
            && !self.0.is_empty()
            && current.all(|order| Some(&order.digest) != hold.order.as_ref())
    }

    pub fn describe(&self) -> String {
        let mut text = String::new();
        for Waiting { object, orders, removed, .. } in &self.0 {
            let place = paint(DIM, format_args!("(recorded in {})", object.name().namespace()));
            for order in orders {
                let kinds = order.kinds.join(", ");
                let effect = match order.name.split_once(FEEDS) {
                    Some((_, reader)) => {
                        format!("`{reader}` may destroy any {kinds} that is made from now on and comes due")
                    }
                    None => format!("from now on it may destroy any {kinds} that comes due"),
                };
                text += &format!("{} {order} {place}: {effect}\n", paint(BOLD, "Order"));
            }
            for kind in removed {
                text += &format!(
                    "{} {kind} {place}: it is no longer served, and optional lookups will find nothing\n",
                    paint(BOLD, "Kind")
                );
            }
        }
        text
    }

    /// Approves the texts that were listed, and none that has taken their place since.
    pub async fn approve(self, cluster: &Cluster, rule: &str) -> Result<(), ApiError> {
        for Waiting { mut object, mut record, orders, removed } in
            self.0.into_iter().filter(|each| each.orders.len() + each.removed.len() > 0)
        {
            for conflicts in 0.. {
                let listed = record.orders.iter_mut().filter(|order| orders.contains(order));
                listed.for_each(|order| order.approved = Approval::All);
                record.served.retain(|(api_version, name)| !removed.contains(&Kind::new(api_version, name)));
                let write = Write {
                    key: object.key(),
                    live: Some(object),
                    operation: Operation::Patch(Purpose::Mark, record.patch(rule)),
                };
                match cluster.write(&write, tracking::MARKS_MANAGER, false, &Default::default()).await {
                    Ok(_) => break,
                    Err(error) if error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS => {
                        (object, record) =
                            records::get(cluster, rule, write.key.name.namespace()).await?.ok_or(error)?;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
