//! Finds what running engines have said of their rules, with nothing but a kubeconfig.

use std::sync::Arc;

use serde::Serialize;

use crate::cli::Exit;
use crate::cli::flags::ClusterFlags;
use crate::cli::live::states_in;
use crate::cluster::{self, Cluster, WriteFence};
use crate::lifecycle::source::{OBJECTS, is_object};
use crate::lifecycle::store::layout;
use crate::lifecycle::{Summary, objects};
use crate::object::{ApiError, ErrorClass, Name, Query};
use crate::plan::Objects;

/// One rule, as the process of one scope runs it.
#[derive(PartialEq, Serialize)]
pub struct Found {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    #[serde(flatten)]
    pub summary: Summary,
    /// This is the state's ConfigMap, and the key in it that resumes the roll-out.
    #[serde(skip)]
    pub resume: Option<(Name, String)>,
}

pub struct Finder {
    pub cluster: Arc<Cluster>,
    /// These are where the state may be. None stands for all.
    namespaces: Vec<String>,
    own_namespace: String,
    rule: Option<String>,
}

impl Finder {
    pub fn new(flags: &ClusterFlags, rule: Option<String>) -> Result<Self, Exit> {
        let access = flags.access()?;
        let own_namespace = access.namespace().into();
        let cluster = Cluster::new(access, cluster::Options::default(), WriteFence::open());
        Ok(Self { cluster, namespaces: flags.namespaces.clone(), own_namespace, rule })
    }

    async fn states(&self) -> Result<Objects, ApiError> {
        let list = async |namespace: &str| states_in(&self.cluster, namespace).await;
        if self.namespaces.is_empty() {
            return match list("").await {
                Err(error) if error.class == ErrorClass::Forbidden => list(&self.own_namespace).await,
                found => found,
            };
        }
        let mut found = Objects::new();
        for namespace in &self.namespaces {
            found.extend(list(namespace).await?);
        }
        Ok(found)
    }

    /// Whoever may read only the states, or only the Rule objects, is shown those.
    pub async fn find(&self) -> Result<Vec<Found>, Exit> {
        let all = Query::all(objects::kind(), "");
        let (states, rules) = tokio::join!(self.states(), self.cluster.fetch(&all));
        let is_closed = |error: &ApiError| error.is_not_served() || error.class == ErrorClass::Forbidden;
        let (states, rules) = match (states, rules) {
            (Ok(states), Ok(rules)) => (states, Some(rules)),
            (Ok(states), Err(error)) if is_closed(&error) => (states, None),
            (Err(error), Ok(rules)) if is_closed(&error) && !rules.is_empty() => {
                (Objects::new(), Some(rules))
            }
            (Err(error), _) | (_, Err(error)) => {
                return Err(Exit::Trouble(format!(
                    "{error}\nName the namespace that krule runs in with `-n`."
                )));
            }
        };
        let mut found = Vec::new();
        for state in states {
            let entries = serde_json::from_value(state.value()["data"].clone()).unwrap_or_default();
            found.extend(layout::reported(&entries).map(|each| Found {
                name: each.rule,
                scope: each.scope,
                summary: each.summary,
                resume: Some((state.name(), each.resume_key)),
            }));
        }
        // An object's own status has the counts, and shows whether it is up to date.
        let mut of_objects: Vec<_> =
            found.extract_if(.., |each| rules.is_some() && is_object(&each.summary.source)).collect();
        for object in rules.iter().flatten() {
            let name = object.name().to_string();
            for (scope, summary) in objects::shards_of(object) {
                let saved = of_objects.iter_mut().find(|each| each.name == name && each.scope == scope);
                let summary = Summary { source: format!("{OBJECTS}/{name}"), ..summary };
                found.push(Found {
                    name: name.clone(),
                    scope,
                    summary,
                    resume: saved.and_then(|each| each.resume.take()),
                });
            }
        }
        found.retain(|each| self.rule.as_ref().is_none_or(|rule| each.name == *rule));
        found.sort_by(|one, other| (&one.name, &one.scope).cmp(&(&other.name, &other.scope)));
        match &self.rule {
            Some(rule) if found.is_empty() => Err(Exit::Finding(format!(
                "no krule has reported on a rule named `{rule}`; one that runs with `--state none` reports only on Rule objects"
            ))),
            _ => Ok(found),
        }
    }
}
