//! Brings a rule's record up to date with the versions that are in service.

use std::sync::Arc;

use super::store::{self, RecordStore};
use crate::object::rule_record::{self, Approval, RecordedOrder, RuleRecord};
use crate::object::{ApiError, Kind, Object};
use crate::plan::{Books, Operation, Purpose, Write, Written};
use crate::rule::Rule;
use crate::rule::basis::digest;

/// What the saved state says of a rule. That decides what is approved when the rule has no record.
#[derive(Clone, Default)]
pub enum Past {
    /// Nothing says that the rule has run before.
    #[default]
    New,
    /// A release that kept no record saved this stable version.
    Unrecorded(Arc<Rule>),
    /// The rule has had a record, so one that is missing has been lost.
    Recorded,
}

/// Returns the record for these versions after `change`. With `may_write`, it is stored if it differs.
pub async fn store(
    store: &dyn RecordStore,
    versions: &[Arc<Rule>],
    past: &Past,
    books: &Books,
    change: &mut impl FnMut(&mut RuleRecord),
    may_write: bool,
) -> Result<RuleRecord, ApiError> {
    let (Some(newest), Some(oldest)) = (versions.first(), versions.last()) else {
        return Ok(RuleRecord::default());
    };
    let key = rule_record::key(&newest.name, store.home());
    let found = store::find(store, newest, rule_record::key).await?;
    let stored = found.as_deref().and_then(RuleRecord::of);
    let mut record = match (&stored, past) {
        (Some(record), _) => record.clone(),
        (None, Past::Unrecorded(stable)) if found.is_none() => first(stable, books, |_, _| Approval::All),
        (None, Past::New) if found.is_none() => {
            let deletes =
                store::editions(store, oldest).await?.map(|editions| approval_by_editions(&editions, oldest));
            first(oldest, books, |name, covers_older| {
                match deletes.filter(|_| name.starts_with("deletes.")) {
                    Some(approval) => approval,
                    None if covers_older => Approval::All,
                    None => Approval::Newer,
                }
            })
        }
        (None, _) => RuleRecord::default(),
    };
    if stored.is_none() {
        record.first_version.clone_from(&newest.text_version);
    }
    revise(&mut record, versions, books);
    change(&mut record);
    let live = found.filter(|found| found.key() == key);
    if !may_write || live.is_some() && stored.as_ref() == Some(&record) {
        return Ok(record);
    }
    let operation = match live {
        Some(_) => Operation::Patch(Purpose::Mark, record.patch(&newest.name)),
        None => Operation::CreateByName(record.manifest(&newest.name, &key)),
    };
    match store.write(&Write { key, live, operation }).await? {
        Written::Stored(object) => Ok(RuleRecord::of(&object).unwrap_or(record)),
        _ => Err(ApiError::unavailable("the rule's record has just been deleted")),
    }
}

/// Returns a record that knows one version. `approval` is given each order's name and `covers_older`.
fn first(rule: &Arc<Rule>, books: &Books, approval: impl Fn(&str, bool) -> Approval) -> RuleRecord {
    let mut record = RuleRecord::default();
    revise(&mut record, std::slice::from_ref(rule), books);
    for (recorded, order) in record.orders.iter_mut().zip(rule.orders()) {
        recorded.approved = recorded.approved.max(approval(order.name, order.covers_older));
    }
    record
}

/// Format 2 trusted a rule's first deletes with everything, and listed each edit after them.
fn approval_by_editions(editions: &Object, rule: &Rule) -> Approval {
    let mut digests: Vec<&str> = rule.deletes().map(|(_, delete)| delete.basis.digest.as_str()).collect();
    digests.sort_unstable();
    let unedited = serde_json::json!([[digest(&digests.into()), null]]).to_string();
    if editions.annotation("krule.dev/editions") == Some(&unedited) {
        Approval::All
    } else {
        Approval::Nothing
    }
}

/// An order keeps its approval for as long as some version in service has its exact text, and no longer.
fn revise(record: &mut RuleRecord, versions: &[Arc<Rule>], books: &Books) {
    let mut orders: Vec<RecordedOrder> = Vec::new();
    for (age, rule) in versions.iter().enumerate() {
        for order in rule.orders() {
            let (name, digest) = (order.name, books.digest(order.basis));
            // With no key, a digest cannot be worked out, and the one on record is as good as it was.
            let on_record = record.orders.iter().find(|known| known.name == name && digest.is_empty());
            let digest = on_record.map_or(digest, |known| known.digest.clone());
            let approved =
                if rule.approved.contains(&digest) { Approval::All } else { record.approval(name, &digest) };
            if orders.iter().all(|known| known.name != name || known.digest != digest) {
                let kinds = order.kinds.iter().map(|kind| kind.with_group()).collect();
                orders.push(RecordedOrder { name: name.into(), digest, kinds, approved, outgoing: age > 0 });
            }
        }
        for (_, step, patch) in rule.patches() {
            record.patched.entry(step.name.clone()).or_default().extend(patch.settable_fields());
        }
    }
    record.orders = orders;
    let optional = || versions.iter().flat_map(|rule| rule.optional_kinds());
    record.served.retain(|(api_version, name)| optional().any(|kind| *kind == Kind::new(api_version, name)));
}

pub fn note_served(record: &mut RuleRecord, kinds: &[&Kind]) {
    record.served.extend(kinds.iter().map(|kind| (kind.api_version().into(), kind.name().into())));
}
