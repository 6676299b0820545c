//! Brings a rule's record up to date with the versions that are in service.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::Assignment;
use super::store::{self, RecordStore};
use crate::object::rule_record::{self, Approval, FEEDS, RecordedOrder, RuleRecord};
use crate::object::{ApiError, Kind, Object};
use crate::plan::{Books, Operation, Peers, Purpose, Write, Written, feeds};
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
    assignment: &Assignment,
    books: &Books,
    change: &mut impl FnMut(&mut RuleRecord),
    may_write: bool,
) -> Result<RuleRecord, ApiError> {
    let Assignment { versions, store, past, peers, .. } = assignment;
    let (Some(newest), Some(oldest), store) = (versions.first(), versions.last(), &**store) else {
        return Ok(RuleRecord::default());
    };
    let key = rule_record::key(&newest.name, store.home());
    let found = store::find(store, newest, rule_record::key).await?;
    let stored = found.as_deref().and_then(RuleRecord::of);
    let mut record = match (&stored, past) {
        (Some(record), _) => record.clone(),
        (None, Past::Unrecorded(stable)) if found.is_none() => first(store, stable, books, true).await?,
        (None, Past::New) if found.is_none() => first(store, oldest, books, false).await?,
        (None, _) => RuleRecord::default(),
    };
    reach(&mut record, store.namespaces(), versions);
    revise(&mut record, versions, peers, books);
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

/// Notes the namespaces that this process sees. An approval does not spread to one that is added later.
fn reach(record: &mut RuleRecord, namespaces: &[String], versions: &[Arc<Rule>]) {
    let seen: BTreeSet<String> =
        namespaces.iter().cloned().chain(namespaces.is_empty().then(|| "*".into())).collect();
    if !record.namespaces.is_empty()
        && !record.namespaces.contains("*")
        && !seen.is_subset(&record.namespaces)
    {
        let orders: Vec<_> =
            versions.iter().flat_map(|rule| rule.orders()).filter(|order| !order.covers_older).collect();
        let reaching =
            record.orders.iter_mut().filter(|known| orders.iter().any(|order| order.name == known.name));
        reaching.for_each(|order| order.approved = Approval::Nothing);
    }
    record.namespaces.extend(seen);
}

/// Returns the record of a rule that has had none. With `has_run`, an earlier release has saved this version as stable.
async fn first(
    store: &dyn RecordStore,
    rule: &Arc<Rule>,
    books: &Books,
    has_run: bool,
) -> Result<RuleRecord, ApiError> {
    let by_editions =
        store::editions(store, rule).await?.map(|editions| approval_by_editions(&editions, rule));
    let mut record = RuleRecord::default();
    record.first_version.clone_from(&rule.text_version);
    revise(&mut record, std::slice::from_ref(rule), &Peers::default(), books);
    for (recorded, order) in record.orders.iter_mut().zip(rule.orders()) {
        let approval = match by_editions.filter(|_| order.name.starts_with("deletes.")) {
            // The state has no value from `--set`, so it cannot show that this is the one that has run.
            _ if has_run && !order.basis.covers_setting => Approval::All,
            Some(approval) => approval,
            None if order.covers_older => Approval::All,
            None if has_run => Approval::Nothing,
            None => Approval::Newer,
        };
        recorded.approved = recorded.approved.max(approval);
    }
    Ok(record)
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
fn revise(record: &mut RuleRecord, versions: &[Arc<Rule>], peers: &Peers, books: &Books) {
    let mut orders: Vec<RecordedOrder> = Vec::new();
    for (age, rule) in versions.iter().enumerate() {
        let feeds = feeds(rule, peers);
        let fed = feeds.iter().map(|feed| (feed.name.as_str(), &feed.basis, vec![&feed.kind]));
        for (name, basis, kinds) in
            rule.orders().map(|order| (order.name, order.basis, order.kinds)).chain(fed)
        {
            let known = || record.orders.iter().find(|known| known.name == name);
            let digest = match known() {
                // While the key cannot be read, the digest on record is as good as it was.
                Some(known) if basis.covers_setting && books.key.is_err() => known.digest.clone(),
                _ => books.digest(basis),
            };
            // The rule that is fed may start long after this one.
            let is_first =
                name.contains(FEEDS) && known().is_none() && record.first_version == rule.text_version;
            let approved = match is_first || rule.approved.contains(&digest) {
                true => Approval::All,
                false => record.approval(name, &digest),
            };
            if orders.iter().all(|known| known.name != name || known.digest != digest) {
                let kinds = kinds.iter().map(|kind| kind.with_group()).collect();
                orders.push(RecordedOrder { name: name.into(), digest, kinds, approved, outgoing: age > 0 });
            }
        }
        record.has_parent_records |= rule.needs_records();
        for (_, step, patch) in rule.patches() {
            record.patched.entry(step.name.clone()).or_default().extend(patch.settable_fields());
        }
    }
    // A restart loads one rule after another, and must not make a template new to the rule that it feeds.
    let is_idle =
        |old: &&RecordedOrder| old.name.contains(FEEDS) && orders.iter().all(|order| order.name != old.name);
    let idle: Vec<_> = record.orders.iter().filter(is_idle).cloned().collect();
    record.orders = orders.into_iter().chain(idle).collect();
    versions.last().into_iter().for_each(|stable| note_status(record, stable));
    let kinds = versions.iter().rev().flat_map(|rule| rule.tracked_kinds());
    record.child_kinds.extend(kinds.map(|kind| (kind.with_group(), kind.api_version().into())));
    record.parents = versions.iter().filter_map(|rule| rule.selection()).collect();
    record.parents.dedup();
    let optional = || versions.iter().flat_map(|rule| rule.optional_kinds());
    record.served.retain(|(api_version, name)| optional().any(|kind| *kind == Kind::new(api_version, name)));
}

/// Only a stable version has written to every parent. What a later one adds may be another controller's on the rest.
fn note_status(record: &mut RuleRecord, stable: &Rule) {
    let now = Timestamp::now().as_second();
    record.conditions.values_mut().for_each(|dropped| _ = dropped.get_or_insert(now));
    if let Some(status) = &stable.status {
        record.conditions.extend(status.conditions.keys().map(|name| (name.clone(), None)));
        record.status_fields.extend(status.fields.keys().cloned());
    }
}

pub fn note_served(record: &mut RuleRecord, kinds: &[&Kind]) {
    record.served.extend(kinds.iter().map(|kind| (kind.api_version().into(), kind.name().into())));
}
