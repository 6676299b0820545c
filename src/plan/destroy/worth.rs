//! Tells what may hold data.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Request;
use super::holds::Holder;
use crate::object::hold::Act;
use crate::object::patch::Record;
use crate::object::provenance::{self, Provenance};
use crate::object::rule_record::{self, RuleRecord};
use crate::object::{Kind, Object, items, tracking};
use crate::plan::parent::{self, Match};
use crate::plan::pass::{Halt, Pass};
use crate::plan::{Peers, Read};
use crate::rule::{Child, StepId, StepKind, files};

/// krule cannot know what the controller of a custom kind destroys with it.
pub fn is_data_kind(kind: &Kind) -> bool {
    ["PersistentVolumeClaim", "PersistentVolume", "Namespace"].iter().any(|name| kind.is("", name))
        || kind.is("apiextensions.k8s.io", "CustomResourceDefinition")
        || kind.is_custom()
}

/// Tells whether the step's children may come to hold data, so that their stamps must have all the evidence.
pub fn may_make_data(child: &Child, peers: &Peers) -> bool {
    let kind = &child.place.kind;
    // The child of a step with `protect: false` can still pass a reason on to another rule.
    peers.have_parents_of(kind)
        || child.protect.unwrap_or_else(|| {
            is_data_kind(kind) || child.template.draws() || child.adopt || child.retains_claims_by_policy
        })
}

/// Tells whether a StatefulSet deletes its claims `whenDeleted` or `whenScaled`.
pub fn deletes_claims(object: &Value, when: &str) -> bool {
    object["kind"] == "StatefulSet"
        && object["spec"]["persistentVolumeClaimRetentionPolicy"][when] == "Delete"
}

/// Tells whether some rule could destroy something for this object. The finalizer shows that for the rules of other
/// processes too, and a patch's record for one that has had it as a parent.
pub fn is_parent(pass: &Pass, object: &Object) -> bool {
    pass.facts.peers.of(object).next().is_some()
        || object.finalizers().any(|name| name.starts_with(tracking::PREFIX))
        || Record::mentioning(object, "unasked").iter().any(|record| record.unasked.is_some())
}

/// Tells whether a rule that does not run in this process has made children for this object, by the rules' records.
pub(super) fn is_parent_elsewhere(pass: &Pass, at: Option<StepId>, object: &Object) -> Result<bool, Halt> {
    let read = Read { query: rule_record::all_in(&pass.facts.books.home), fresh: true, watch: None };
    let is_elsewhere = |record: &&Arc<Object>| {
        record.label(rule_record::MARK).is_some_and(|rule| !pass.facts.peers.has(rule))
    };
    let records = pass.get(at, read)?.iter().filter(is_elsewhere).filter_map(|record| RuleRecord::of(record));
    let mut specs = records
        .flat_map(|record| record.parents)
        .filter(|spec| spec["parent"]["kind"] == object.kind().name());
    Ok(specs.any(|spec| {
        let document = json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": "other"}, "spec": spec});
        let rule = files::load_bytes("record", document.to_string().as_bytes(), &[]).rules.pop();
        rule.is_none_or(|rule| parent::matches(&rule, object) != Match::No)
    }))
}

/// An edit that takes `protect` or a generator out of a step does not change what its children hold.
pub(super) fn holds_data(pass: &Pass, &Request { at, object, act, protect, ref holder }: &Request) -> bool {
    let by_marks = || {
        match Provenance::of(object) {
        Some(marks) => marks.protect || marks.adopted || marks.unasked.is_some() || !marks.drawn.is_empty(),
        None if *holder != Holder::Child => false,
        // Only `owns` labels say that it is a child, or its marks do not tell what was generated.
        None => {
            provenance::owner(object, None).is_none() && object.annotation(&pass.rule.hash_annotation).is_none()
                || at.is_some_and(|at| matches!(&pass.rule.steps[at].action, StepKind::Child(child) if child.template.draws() || child.adopt))
        }
    }
    };
    protect.unwrap_or_else(|| {
        act < Act::Recreate
            || is_data_kind(&object.kind())
            || deletes_claims(object.value(), "whenDeleted")
            || by_marks()
            || Record::mentioning(object, "drawn").iter().any(|record| !record.drawn.is_empty())
            || is_parent(pass, object)
    })
}

/// Tells whether this is a pod whose deletion is only a restart.
pub(super) fn is_replaced_at_once(pass: &Pass, object: &Object) -> bool {
    let replaces = |owner: &Value| {
        let kinds = ["ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];
        owner["controller"] == true && kinds.iter().any(|kind| owner["kind"] == *kind)
    };
    object.kind().is("", "Pod")
        && items(&object.value()["metadata"]["ownerReferences"]).iter().any(replaces)
        // A pod that some rule has made belongs to that rule, whatever kind its parent is.
        && object.rule().is_none()
        && pass.facts.peers.of(object).all(|rule| rule.children().next().is_none())
}
