//! A set of permissions, and the roles and bindings that give it to an account.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde_json::{Value, json};

pub const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// Where a permission holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Cluster,
    Namespace(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Grant {
    extent: Extent,
    group: String,
    resource: String,
    /// `None` is every object.
    name: Option<String>,
    verb: String,
}

#[derive(Default)]
pub struct Grants(BTreeSet<Grant>);

/// A ServiceAccount.
#[derive(Clone)]
pub struct Account {
    pub namespace: String,
    pub name: String,
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split(['/', ':']).collect::<Vec<_>>().as_slice() {
            &[namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("write NAMESPACE/NAME, as in krule/krule"),
        }
    }
}

impl Grants {
    /// Words what these allow and the `other` do not, as in `get, list on pods`.
    pub fn beyond(&self, other: &Self) -> Vec<String> {
        let is_covered = |grant: &Grant| {
            let extents = [grant.extent.clone(), Extent::Cluster];
            let mut wider = extents
                .into_iter()
                .flat_map(|extent| [grant.name.clone(), None].map(|name| (extent.clone(), name)));
            wider.any(|(extent, name)| other.0.contains(&Grant { extent, name, ..grant.clone() }))
        };
        let mut verbs = BTreeMap::<&str, BTreeSet<&str>>::new();
        for grant in self.0.iter().filter(|grant| !is_covered(grant)) {
            verbs.entry(&grant.resource).or_default().insert(&grant.verb);
        }
        verbs
            .into_iter()
            .map(|(resource, verbs)| format!("{} on {resource}", Vec::from_iter(verbs).join(", ")))
            .collect()
    }

    pub fn allow(&mut self, extents: &[Extent], resource: (&str, &str), verbs: &[&str]) {
        self.insert(extents, resource, None, verbs);
    }

    /// With `None`, the names are not known, and every object is covered.
    pub fn allow_named(
        &mut self,
        extents: &[Extent],
        resource: (&str, &str),
        names: Option<&[String]>,
        verbs: &[&str],
    ) {
        match names {
            Some(names) => names.iter().for_each(|name| self.insert(extents, resource, Some(name), verbs)),
            None => self.allow(extents, resource, verbs),
        }
    }

    fn insert(
        &mut self,
        extents: &[Extent],
        (group, resource): (&str, &str),
        name: Option<&str>,
        verbs: &[&str],
    ) {
        for extent in extents {
            self.0.extend(verbs.iter().map(|&verb| Grant {
                extent: extent.clone(),
                group: group.into(),
                resource: resource.into(),
                name: name.map(Into::into),
                verb: verb.into(),
            }));
        }
    }

    pub fn is_cluster_wide(&self) -> bool {
        self.0.iter().any(|grant| grant.extent == Extent::Cluster)
    }

    /// Returns a role and a binding of this name for the cluster, then for each namespace, where any is needed.
    pub fn objects(&self, name: &str, account: &Account) -> Vec<Value> {
        let mut by_extent: BTreeMap<&Extent, Vec<&Grant>> = BTreeMap::new();
        for grant in self.0.iter().filter(|grant| !self.is_implied(grant)) {
            by_extent.entry(&grant.extent).or_default().push(grant);
        }
        let api_version = format!("{RBAC_GROUP}/v1");
        let pair = |(extent, grants): (&Extent, Vec<&Grant>)| {
            let (kind, metadata) = match extent {
                Extent::Cluster => ("ClusterRole", json!({"name": name})),
                Extent::Namespace(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
            };
            [
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": policy_rules(&grants)}),
                json!({
                    "apiVersion": api_version,
                    "kind": format!("{kind}Binding"),
                    "metadata": metadata,
                    "roleRef": {"apiGroup": RBAC_GROUP, "kind": kind, "name": name},
                    "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
                }),
            ]
        };
        by_extent.into_iter().flat_map(pair).collect()
    }

    fn is_implied(&self, grant: &Grant) -> bool {
        let wider = [
            Grant { extent: Extent::Cluster, ..grant.clone() },
            Grant { name: None, ..grant.clone() },
            Grant { extent: Extent::Cluster, name: None, ..grant.clone() },
        ];
        wider.iter().any(|wider| wider != grant && self.0.contains(wider))
    }
}

/// Resources of one group that have the same verbs share an entry.
fn policy_rules(grants: &[&Grant]) -> Vec<Value> {
    let mut verbs: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for grant in grants {
        verbs.entry((&grant.group, &grant.name, &grant.resource)).or_default().push(&grant.verb);
    }
    let mut resources: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for ((group, name, resource), verbs) in verbs {
        resources.entry((group, name, verbs)).or_default().push(resource);
    }
    let entries = resources.into_iter().map(|((group, name, verbs), resources)| {
        let mut entry = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        if let Some(name) = name {
            entry["resourceNames"] = json!([name]);
        }
        entry
    });
    entries.collect()
}
