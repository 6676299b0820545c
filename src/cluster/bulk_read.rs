//! One-off reads of many objects at once. Nothing here is cached or watched.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};

use super::api::malformed;
use super::header::{Header, parse};
use super::list::Detail;
use super::{Cluster, Url};
use crate::object::provenance::{self, Provenance};
use crate::object::tracking::RULE_LABEL;
use crate::object::{ApiError, Kind, KindInfo, Name, Object, Query, Target};
use crate::plan::Objects;
use crate::rule::Rule;

/// Up to this many requests are cheaper than a list of the whole kind.
const FEW: usize = 16;
const CONCURRENCY: usize = 8;

pub type Answers = HashMap<Query, Result<Objects, ApiError>>;

impl Cluster {
    /// Answers queries about one kind, in a number of requests that does not grow with theirs.
    pub async fn fetch_many(&self, kind: &Kind, queries: Vec<Query>) -> Answers {
        let (allowed, mut singles): (Vec<_>, Vec<_>) =
            queries.into_iter().partition(|query| self.check_confinement(&query.namespace).is_ok());
        let mut answers = Answers::new();
        let listed = if allowed.len() > FEW { self.sift(kind, &allowed).await.ok() } else { None };
        match listed {
            Some(found) => answers.extend(allowed.into_iter().zip(found.into_iter().map(Ok))),
            // A role may allow less than a list.
            None => singles.extend(allowed),
        }
        let fetch = |query: Query| async move {
            let answer = self.fetch(&query).await;
            (query, answer)
        };
        answers
            .extend(stream::iter(singles).map(fetch).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await);
        answers
    }

    /// Streams the kind past the queries, and keeps only what they match.
    async fn sift(&self, kind: &Kind, queries: &[Query]) -> Result<Vec<Objects>, ApiError> {
        let info = self.kind(kind).await?;
        let mut near: HashMap<(String, Option<String>), Vec<usize>> = HashMap::new();
        for (at, query) in queries.iter().enumerate() {
            let name = if let Target::Name(name) = &query.target { Some(name.clone()) } else { None };
            near.entry((query.namespace.clone(), name)).or_default().push(at);
        }
        let namespaces: HashSet<&String> = queries.iter().map(|query| &query.namespace).collect();
        let scopes = match namespaces.iter().next() {
            Some(only) if namespaces.len() == 1 && !only.is_empty() => vec![(*only).clone()],
            _ => self.scopes(&info),
        };
        let mut found = vec![Objects::new(); queries.len()];
        let mut take = |json: &[u8]| {
            let name = Header::parse(json)?.name();
            let namespace = name.namespace().to_owned();
            let mut keys =
                vec![(namespace.clone(), Some(name.name().into())), (namespace, None), (String::new(), None)];
            keys.dedup();
            let askers: Vec<usize> = keys.iter().filter_map(|key| near.get(key)).flatten().copied().collect();
            if !askers.is_empty() {
                let object = parse(kind, json)?;
                for at in askers.into_iter().filter(|&at| queries[at].matches(&object)) {
                    found[at].push(object.clone());
                }
            }
            Ok(())
        };
        for scope in scopes {
            self.api.list(&Url::collection(kind, &info, &scope), Detail::Whole, &mut take).await?;
        }
        found.iter_mut().for_each(|objects| objects.sort_by_cached_key(|object| object.name()));
        Ok(found)
    }

    /// The metadata of the objects of a kind that have these labels, and that `accept` wants.
    pub async fn metadata(
        &self,
        kind: &Kind,
        info: &KindInfo,
        selector: &str,
        accept: impl Fn(&Object) -> bool,
    ) -> Result<Objects, ApiError> {
        let mut found = Objects::new();
        let mut take =
            |json: &[u8]| parse(kind, json).map(|object| found.extend(accept(&object).then_some(object)));
        for scope in self.scopes(info) {
            let url = Url::collection(kind, info, &scope).with("labelSelector", selector);
            self.api.list(&url, Detail::Metadata, &mut take).await?;
        }
        Ok(found)
    }

    /// The names of all the objects of a kind, whichever namespaces this process serves.
    pub async fn names_everywhere(&self, kind: &Kind, info: &KindInfo) -> Result<Vec<Name>, ApiError> {
        let mut names = Vec::new();
        let mut take = |json: &[u8]| Header::parse(json).map(|header| names.push(header.name()));
        self.api.list(&Url::collection(kind, info, ""), Detail::Metadata, &mut take).await?;
        Ok(names)
    }

    /// The metadata of the rule's children of one kind, whatever their parents.
    pub async fn made_by(&self, rule: &Rule, kind: &Kind) -> Result<Objects, ApiError> {
        let has_owns = rule.children().any(|(_, child)| child.place.kind == *kind && child.owns.is_some());
        let is_made = |object: &Object| {
            let provenance = Provenance::of(object);
            provenance::owner(object, provenance.as_ref()).is_some_and(|owner| rule.is_named(owner.rule))
        };
        self.metadata(kind, &self.kind(kind).await?, if has_owns { "" } else { RULE_LABEL }, is_made).await
    }

    /// Every kind that could be a parent or a child, in one version each; and the API versions that gave no answer.
    pub async fn writable_kinds(&self) -> Result<(Vec<(Kind, KindInfo)>, Vec<String>), ApiError> {
        let groups: APIGroupList =
            serde_json::from_slice(&self.api.get(&Url::path("/apis")).await?).map_err(malformed)?;
        let versions = groups.groups.into_iter().flat_map(|group| group.versions);
        let versions: Vec<String> =
            std::iter::once("v1".into()).chain(versions.map(|version| version.group_version)).collect();
        let ask = |version: String| async move {
            let reply = self.api.get(&Url::group(&Kind::new(&version, ""))).await.ok();
            (version, reply.and_then(|reply| serde_json::from_slice::<APIResourceList>(&reply).ok()))
        };
        let lists: Vec<_> = stream::iter(versions).map(ask).buffered(CONCURRENCY).collect().await;
        let (mut kinds, mut silent, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (version, list) in lists {
            let Some(list) = list else {
                silent.push(version);
                continue;
            };
            for resource in &list.resources {
                let kind = Kind::new(&version, &resource.kind);
                let allows = |verb: &str| resource.verbs.iter().any(|allowed| allowed == verb);
                if allows("list")
                    && allows("patch")
                    && seen.insert((kind.group().to_owned(), resource.name.clone()))
                {
                    let status = format!("{}/status", resource.name);
                    let has_status = list.resources.iter().any(|other| other.name == status);
                    let info = KindInfo {
                        plural: resource.name.clone(),
                        namespaced: resource.namespaced,
                        has_status,
                    };
                    kinds.push((kind, info));
                }
            }
        }
        Ok((kinds, silent))
    }
}
