//! Reads that go to the API server, past every cache.

use serde_json::json;

use super::header::parse;
use super::list::Detail;
use super::{Cluster, Url};
use crate::object::tracking::{self, OWNER_ANNOTATION, Owner, PARENT_LABEL, RULE_LABEL};
use crate::object::{ApiError, ErrorClass, Kind, Name, Query, Selector, Target};
use crate::plan::Objects;

impl Cluster {
    pub async fn fetch(&self, query: &Query) -> Result<Objects, ApiError> {
        match self.fetch_as_discovered(query).await {
            Err(error) => Err(self.explain_absence(&query.kind, error).await),
            found => found,
        }
    }

    async fn fetch_as_discovered(&self, query: &Query) -> Result<Objects, ApiError> {
        self.check_confinement(&query.namespace)?;
        let (kind, info) = (&query.kind, self.kind(&query.kind).await?);
        let mut found = Objects::new();
        match &query.target {
            Target::Name(name) => {
                match self.api.get(&Url::collection(kind, &info, &query.namespace).join(name)).await {
                    Err(error) if error.class == ErrorClass::NotFound => {}
                    reply => found.push(parse(kind, &reply?)?),
                }
            }
            Target::Selector(selector) => {
                for scope in if query.namespace.is_empty() {
                    self.scopes(&info)
                } else {
                    vec![query.namespace.clone()]
                } {
                    let url =
                        Url::collection(kind, &info, &scope).with("labelSelector", &selector.to_string());
                    self.api
                        .list(&url, Detail::Whole, |json| parse(kind, json).map(|object| found.push(object)))
                        .await?;
                }
                found.sort_by_cached_key(|object| object.name());
            }
        }
        Ok(found)
    }

    /// Asks the API server for the objects whose marks name this rule and parent.
    pub async fn fetch_children(&self, kind: &Kind, rule: &str, parent: &Name) -> Result<Objects, ApiError> {
        let labels = json!({RULE_LABEL: rule, PARENT_LABEL: tracking::parent_label(parent)});
        let target = Target::Selector(Selector::from_value(&labels).map_err(ApiError::internal)?);
        let mut found = self.fetch(&Query { kind: kind.clone(), namespace: String::new(), target }).await?;
        found.retain(|object| {
            let owner = object.annotation(OWNER_ANNOTATION).and_then(Owner::parse);
            owner.is_some_and(|owner| owner.rule == rule && owner.parent == parent.as_str())
        });
        Ok(found)
    }
}
