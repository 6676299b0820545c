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
        let mut found = self.fetch_with(query, None, |json| parse(&query.kind, json)).await?;
        found.sort_by_cached_key(|object| object.name());
        Ok(found)
    }

    /// Gives what `take` makes of each object's JSON. With a name, it asks for that object alone, whatever its labels.
    pub(super) async fn fetch_with<T>(
        &self,
        query: &Query,
        only: Option<&Name>,
        take: impl Fn(&[u8]) -> Result<T, ApiError>,
    ) -> Result<Vec<T>, ApiError> {
        match self.fetch_as_discovered(query, only, take).await {
            Err(error) => Err(self.explain_absence(&query.kind, error).await),
            found => found,
        }
    }

    async fn fetch_as_discovered<T>(
        &self,
        query: &Query,
        only: Option<&Name>,
        take: impl Fn(&[u8]) -> Result<T, ApiError>,
    ) -> Result<Vec<T>, ApiError> {
        self.check_confinement(&query.namespace)?;
        let info = self.kind(&query.kind).await?;
        let within = |namespace: &str| Url::collection(&query.kind, &info, namespace);
        let lists = match (&query.target, only) {
            (Target::Name(name), _) => {
                return match self.api.get(&within(&query.namespace).join(name)).await {
                    Err(error) if error.class == ErrorClass::NotFound => Ok(Vec::new()),
                    reply => Ok(vec![take(&reply?)?]),
                };
            }
            // The roles for a selector need not allow `get`.
            (Target::Selector(_), Some(name)) => {
                let escaped = name.name().replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
                vec![within(name.namespace()).with("fieldSelector", &format!("metadata.name={escaped}"))]
            }
            (Target::Selector(selector), None) => {
                let scopes = if query.namespace.is_empty() {
                    self.scopes(&info)
                } else {
                    vec![query.namespace.clone()]
                };
                scopes
                    .iter()
                    .map(|scope| within(scope).with("labelSelector", &selector.to_string()))
                    .collect()
            }
        };
        let mut found = Vec::new();
        for url in lists {
            self.api.list(&url, Detail::Whole, |json| take(json).map(|object| found.push(object))).await?;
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
