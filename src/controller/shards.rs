//! Shards tell each other what they cover, so that a parent which two of them match is handled by one.
//!
//! The leader of each shard keeps an entry in the annotations of one Lease. It gets a rank above all that are there,
//! and leaves to a shard of lower rank each parent which that covers. So a newcomer with a wrong selector takes
//! nothing from a shard that works. An entry that stops changing is removed, and no clock is compared with another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Term;
use crate::cluster::{Api, MERGE_PATCH, Url, lease_name};
use crate::object::{ApiError, ErrorClass, Name, Object, Selector};

/// Each release of the chart has a Lease name of its own, so this one is fixed.
pub const SHARD_REGISTRY: &str = "krule-shards";
const KEY: &str = "krule.dev/shard";

/// What a shard covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub selector: String,
    /// With none, it covers every namespace.
    pub namespaces: Vec<String>,
    pub rules: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(flatten)]
    claim: Claim,
    rank: u64,
    beat: u64,
    /// The others wait this long for the next beat.
    patience_seconds: u64,
}

/// The shards that come before this one.
#[derive(Clone, Default, PartialEq)]
pub struct OlderShards {
    /// A standby does not follow the registry, so what a process knows holds for one term.
    pub term: Option<Term>,
    claims: Vec<(Claim, Selector)>,
}

impl OlderShards {
    pub fn new(term: Term, claims: Vec<Claim>) -> Self {
        let with_selector = |claim: Claim| claim.selector.parse().ok().map(|selector| (claim, selector));
        Self { term: Some(term), claims: claims.into_iter().filter_map(with_selector).collect() }
    }

    pub fn carried_into(&self, term: Term) -> Self {
        Self { term: Some(term), claims: self.claims.clone() }
    }

    /// Returns the selector of the shard that this parent is left to.
    pub fn keeper_of(&self, rule: &str, parent: &Object) -> Option<&str> {
        let covers = |(claim, selector): &&(Claim, Selector)| {
            let name = parent.name();
            claim.rules.contains(rule)
                && (claim.namespaces.is_empty()
                    || name.namespace().is_empty()
                    || claim.namespaces.iter().any(|namespace| namespace == name.namespace()))
                && selector.matches(|key| parent.label(key))
        };
        self.claims.iter().find(covers).map(|(claim, _)| claim.selector.as_str())
    }

    pub fn claims_more_than(&self, before: &Self) -> bool {
        self.claims.iter().any(|claim| !before.claims.contains(claim))
    }
}

/// A process that is no shard has none.
pub type ShardRegistry = Option<watch::Sender<Arc<OlderShards>>>;

/// One shard's place in the registry.
#[derive(Clone)]
pub struct Member {
    pub lease: Name,
    key: String,
    patience: Duration,
    /// Each other entry's text, and when it was first seen so.
    seen: HashMap<String, (String, Instant)>,
}

impl Member {
    /// The replicas of a shard agree on `identity`, and one takes over from another within `lease_duration`.
    pub fn new(namespace: &str, identity: &str, lease_duration: Duration) -> Self {
        let (lease, key) = (Name::new(namespace, SHARD_REGISTRY), lease_name(KEY, Some(identity)));
        Self { lease, key, patience: lease_duration * 2, seen: HashMap::new() }
    }

    pub fn interval(&self) -> Duration {
        self.patience / 6
    }

    fn url(&self) -> Url {
        let namespace = Url::path("/apis/coordination.k8s.io/v1/namespaces").join(self.lease.namespace());
        namespace.join("leases").join(self.lease.name())
    }

    /// Renews the entry, and gives the claims that come before it. It fails with a conflict if another shard was quicker.
    pub async fn beat(&mut self, api: &Api, claim: Claim) -> Result<Vec<Claim>, ApiError> {
        let lease: Value = match api.get(&self.url()).await {
            Err(error) if error.class == ErrorClass::NotFound => Value::Null,
            reply => {
                serde_json::from_slice(&reply?).map_err(|error| ApiError::internal(error.to_string()))?
            }
        };
        let (annotations, older_shards) =
            self.revise(&lease["metadata"]["annotations"], claim, Instant::now());
        if lease.is_null() {
            let metadata = json!({"name": self.lease.name(), "annotations": annotations});
            let lease =
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
            api.create(&self.url(), lease).await?;
        } else {
            let metadata =
                json!({"resourceVersion": lease["metadata"]["resourceVersion"], "annotations": annotations});
            api.patch(&self.url(), MERGE_PATCH, &json!({"metadata": metadata})).await?;
        }
        Ok(older_shards)
    }

    /// Lets the others have its parents at once.
    pub async fn leave(&self, api: &Api) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"annotations": {&self.key: null}}});
        api.patch(&self.url(), MERGE_PATCH, &patch).await.map(drop)
    }

    /// Gives the merge patch for the annotations, and the claims that come first.
    fn revise(
        &mut self,
        annotations: &Value,
        claim: Claim,
        now: Instant,
    ) -> (Map<String, Value>, Vec<Claim>) {
        let (mut patch, mut alive, earlier) = (Map::new(), BTreeMap::new(), std::mem::take(&mut self.seen));
        for (key, text) in
            annotations.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with(KEY))
        {
            let text = text.as_str().unwrap_or_default();
            let Ok(entry) = serde_json::from_str::<Entry>(text) else { continue };
            let since = earlier.get(key).filter(|(known, _)| known == text).map_or(now, |(_, since)| *since);
            self.seen.insert(key.clone(), (text.into(), since));
            if *key == self.key || (now - since).as_secs() < entry.patience_seconds {
                alive.insert(key, entry);
            } else {
                patch.insert(key.clone(), Value::Null);
            }
        }
        let last = alive.values().map(|entry| entry.rank).max().unwrap_or_default();
        let (rank, beat) = alive
            .remove(&self.key)
            .map_or((last.saturating_add(1), 0), |own| (own.rank, own.beat.wrapping_add(1)));
        let own = Entry { claim, rank, beat, patience_seconds: self.patience.as_secs() };
        patch.insert(self.key.clone(), json!(own).to_string().into());
        (patch, alive.into_values().filter(|entry| entry.rank < rank).map(|entry| entry.claim).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::merge_patch;

    fn claim(selector: &str) -> Claim {
        Claim { selector: selector.into(), rules: ["web".into()].into(), ..Claim::default() }
    }

    #[test]
    fn the_first_to_come_is_older_until_its_entry_stands_still() {
        let [mut a, mut b] = ["a", "b"].map(|name| Member::new("ns", name, Duration::from_secs(15)));
        let (mut annotations, start) = (json!({"note": "x", "krule.dev/shard-0": "{"}), Instant::now());
        let mut beat = |member: &mut Member, name: &str, second| {
            let (patch, older_shards) =
                member.revise(&annotations, claim(name), start + Duration::from_secs(second));
            merge_patch(&mut annotations, &patch.into());
            older_shards.into_iter().map(|claim| claim.selector).collect::<String>()
        };
        assert_eq!([beat(&mut b, "b", 0), beat(&mut a, "a", 1), beat(&mut b, "b", 20)], ["", "b", ""]);
        assert_eq!([beat(&mut a, "a", 40), beat(&mut a, "a", 69), beat(&mut a, "a", 70)], ["b", "b", ""]);
        assert_eq!(beat(&mut b, "b", 71), "a", "one that comes back is a newcomer");
    }

    /// Shards of different releases read each other's entries during an upgrade.
    #[test]
    fn the_stored_form_is_fixed() {
        let mut member = Member::new("ns", "shard=a", Duration::from_secs(15));
        let (patch, _) = member.revise(&Value::Null, claim("a=b"), Instant::now());
        let entry =
            r#"{"beat":0,"namespaces":[],"patienceSeconds":30,"rank":1,"rules":["web"],"selector":"a=b"}"#;
        assert_eq!(Value::from(patch), json!({"krule.dev/shard-3d8dfb26": entry}));
    }

    #[test]
    fn a_parent_is_left_only_to_a_shard_that_would_handle_it() {
        let older_shards = OlderShards::new(
            Term::default(),
            vec![Claim { namespaces: vec!["a".into()], ..claim("tier=x") }],
        );
        for (rule, namespace, tier, is_left) in [
            ("web", "a", "x", true),
            ("web", "", "x", true),
            ("web", "b", "x", false),
            ("web", "a", "y", false),
            ("other", "a", "x", false),
        ] {
            let parent = json!({"metadata": {"namespace": namespace, "name": "p", "labels": {"tier": tier}}});
            assert_eq!(older_shards.keeper_of(rule, &parent.into()), is_left.then_some("tier=x"));
        }
    }
}
