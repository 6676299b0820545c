//! Counts the children that one version of a rule destroys because the rule changed, across all its parents.
//!
//! The count must outlive the process, and the children that it counts are gone. So before each goes, the new
//! count is written to another child that this version could still destroy. If there are too few of those to
//! pass the limit, nothing needs to be written. A rule that has deletes keeps the count on its record of them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::lock::Mutex;
use jiff::Timestamp;

use super::{Backend, edition};
use crate::object::hold::{Hold, Tally};
use crate::object::provenance::{self, Provenance};
use crate::object::tracking::Owner;
use crate::object::{ApiError, ErrorClass, Name, Object, items};
use crate::plan::{Objects, Operation, Purpose, Write};
use crate::rule::Rule;

/// An allowance reads the cluster when it is first asked, which most versions never do.
#[derive(Default)]
pub struct DeletionBudget {
    account: Mutex<Option<Account>>,
    /// The UIDs that may go without a further count.
    granted: parking_lot::Mutex<HashSet<String>>,
    is_outdated: AtomicBool,
    /// This remembers the answer of [`edition::edited_at`], which never changes.
    pub(super) edited_at: Mutex<Option<Option<Timestamp>>>,
}

struct Account {
    spent: usize,
    /// The children that were last wanted under another version, or are held. The last one carries the count.
    exposed: Objects,
    /// Nothing tells how many more objects its deletes could destroy, so this gets every count.
    record: Option<Arc<Object>>,
}

impl DeletionBudget {
    /// Leaves out of the count the children that the version before was about to delete anyway.
    pub fn excuse(&self, uids: Vec<String>) {
        self.granted.lock().extend(uids);
    }

    /// Has the count read from the cluster again, since another leader may have added to it.
    pub fn count_again(&self) {
        self.is_outdated.store(true, Ordering::Relaxed);
    }

    /// Whether the child with this UID may go.
    pub async fn spend(&self, rule: &Rule, backend: &impl Backend, uid: &str) -> Result<bool, ApiError> {
        if self.granted.lock().contains(uid) {
            return Ok(true);
        }
        let mut known = self.account.lock().await;
        if self.is_outdated.swap(false, Ordering::Relaxed) {
            *known = None;
        }
        let account = match &mut *known {
            Some(account) => account,
            unknown => unknown.insert(Account::read(rule, backend).await?),
        };
        let count = account.spent.saturating_add(1);
        if count > rule.deletion_limit() {
            return Ok(false);
        }
        account.exposed.retain(|child| child.uid() != uid);
        if let Some(record) = &account.record {
            backend.write(&tally(rule, count, record)).await?;
        }
        while let Some(carrier) = account.exposed.last()
            && count.saturating_add(account.exposed.len()) > rule.deletion_limit()
        {
            match backend.write(&tally(rule, count, carrier)).await {
                Err(error) if error.class != ErrorClass::Conflict => return Err(error),
                Err(_) => _ = account.exposed.pop(),
                Ok(_) => break,
            }
        }
        account.spent = count;
        self.granted.lock().insert(uid.into());
        Ok(true)
    }
}

fn tally(rule: &Rule, count: usize, carrier: &Arc<Object>) -> Write {
    let operation = Operation::Patch(Purpose::Tally, Tally { version: &rule.version, count }.patch());
    Write { key: carrier.key(), live: Some(carrier.clone()), operation }
}

impl Account {
    async fn read(rule: &Rule, backend: &impl Backend) -> Result<Self, ApiError> {
        let count = |object: &Object| {
            Tally::of(object).filter(|tally| tally.version == rule.version).map_or(0, |tally| tally.count)
        };
        let record =
            if rule.deletes().next().is_some() { edition::record(&rule.name, backend).await? } else { None };
        let mut account = Self { spent: record.as_deref().map_or(0, count), exposed: Objects::new(), record };
        let kinds = rule
            .kinds()
            .into_iter()
            .filter(|kind| rule.children().any(|(_, child)| child.place.kind == **kind));
        for kind in kinds {
            let children = match backend.bulk_read(kind).await {
                // A kind that cannot be listed has no children that this process could destroy and count.
                Err(error) if !error.is_inconclusive() => continue,
                children => children?,
            };
            for child in children {
                account.spent = account.spent.max(count(&child));
                account.exposed.extend(is_exposed(rule, &child).then_some(child));
            }
        }
        Ok(account)
    }
}

/// Tells whether this version would blame the rule, if it did not want the child.
pub fn is_exposed(rule: &Rule, object: &Object) -> bool {
    let Some(provenance) = Provenance::of(object).filter(|provenance| provenance.describes(object)) else {
        return false;
    };
    let owner = provenance::owner(object, Some(&provenance)).filter(|owner| rule.is_named(owner.rule));
    // Other controllers copy labels and annotations onto objects of their own.
    let is_parents = |owner: &Owner| {
        let mut owners = items(&object.value()["metadata"]["ownerReferences"]).iter();
        owners.find(|reference| reference["controller"] == true).is_none_or(|reference| {
            reference["kind"] == rule.parent.kind.name()
                && reference["name"] == Name::from(owner.parent).name()
        })
    };
    let Some(owner) = owner.filter(|owner| !object.is_deleting() && is_parents(owner)) else { return false };
    let is_outdated = rule.child(owner.step).is_none_or(|(_, child)| {
        provenance.existence.rule != child.existence.digest
            || provenance
                .content
                .as_ref()
                .map_or(child.recreate, |content| content.rule != child.content.digest)
    });
    is_outdated || Hold::of(object).is_some()
}
