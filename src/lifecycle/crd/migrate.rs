//! Has the API server write every object again, so that all are stored in the current version.
//!
//! A patch that changes nothing does that. It carries no field, so it cannot undo a write that a client makes meanwhile. Nothing
//! records how far a migration has come, so one that is cut short starts again.

use std::time::Duration;

use base64::prelude::*;
use futures::{StreamExt, stream};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::time::sleep;
use tracing::info;

use super::Definer;
use super::document::{Crd, parse};
use crate::cluster::{MERGE_PATCH, Url};
use crate::object::tracking::MARKS_MANAGER;
use crate::object::{ApiError, ErrorClass, Name, items};
use crate::rule::define::conversion::Converter;

const CONCURRENCY: usize = 8;
const MAX_CONFLICTS: usize = 8;
/// Each of a cluster's API servers hears of the changed CRD by itself, and until then writes the former version.
const PROPAGATION: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Migration,
    /// Objects have been migrated before, so only their `managedFields` must be written.
    Retirement,
}

impl Definer<'_> {
    pub(super) async fn migrate(self, crd: &Crd) -> Result<(), ApiError> {
        sleep(PROPAGATION).await;
        self.check_storage(crd).await?;
        info!(rule = self.rule.name, crd = crd.name(), version = crd.storage(), "migration started");
        let count = self.rewrite_all(crd, Purpose::Migration).await?;
        let crd = self.unchanged(crd).await?;
        let trimmed = json!({
            "metadata": {"resourceVersion": crd.0["metadata"]["resourceVersion"]},
            "status": {"storedVersions": [crd.storage()]},
        });
        self.cluster.api().patch(&crd.url().join("status"), MERGE_PATCH, &trimmed).await?;
        info!(rule = self.rule.name, crd = crd.name(), version = crd.storage(), count, "migration finished");
        Ok(())
    }

    /// Discovery has a hash of the version in which the server writes each kind.
    async fn check_storage(self, crd: &Crd) -> Result<(), ApiError> {
        let kind = crd.kind(crd.storage());
        let hash = digest(&SHA256, format!("{}/{}", kind.api_version(), kind.name()).as_bytes());
        let hash = BASE64_STANDARD.encode(&hash.as_ref()[..8]);
        let listed = parse(&self.cluster.api().get(&Url::group(&kind)).await?)?;
        let resource =
            items(&listed["resources"]).iter().find(|resource| resource["name"] == crd.info().plural);
        match resource.is_some_and(|resource| {
            resource["storageVersionHash"].as_str().is_none_or(|theirs| theirs == hash)
        }) {
            true => Ok(()),
            false => Err(ApiError::unavailable(format!("the API server does not store {kind} yet"))),
        }
    }

    /// Gives the number of objects. One that fails does not hold up the others.
    pub(super) async fn rewrite_all(self, crd: &Crd, purpose: Purpose) -> Result<usize, ApiError> {
        let converter = &Converter::of_crd(&crd.0).map_err(ApiError::malformed)?;
        // The list is read to its end first, since the server would not keep its place for as long as the writes can take.
        let names = self.cluster.names_everywhere(&crd.kind(crd.storage()), &crd.info()).await?;
        let one = |name: Name| async move {
            let failed =
                |error: ApiError| ApiError { message: format!("cannot rewrite {name}: {error}"), ..error };
            self.rewrite(crd, converter, &name, purpose).await.map_err(failed)
        };
        let outcomes: Vec<_> = stream::iter(names).map(one).buffer_unordered(CONCURRENCY).collect().await;
        outcomes.into_iter().try_fold(0, |count, outcome| outcome.map(|()| count + 1))
    }

    /// An entry in `managedFields` that names a former version makes each write call the webhook, and would make each apply
    /// fail once that version is gone. So the same patch restates those.
    async fn rewrite(
        self,
        crd: &Crd,
        converter: &Converter,
        name: &Name,
        purpose: Purpose,
    ) -> Result<(), ApiError> {
        let (api, mut conflicts) = (self.cluster.api(), 0);
        // Before a new version has been tried out, objects are stored in a former one.
        let version = if crd.serves(converter.current()) { converter.current() } else { crd.storage() };
        let url = Url::object(&crd.kind(version), &crd.info(), name);
        loop {
            let mut is_needed = purpose == Purpose::Migration;
            let attempt = async {
                let object = parse(&api.get(&url).await?)?;
                let entries = items(&object["metadata"]["managedFields"]).to_vec();
                let patch = match converter.managed_fields(&object, entries).map_err(ApiError::unavailable)? {
                    Some(entries) => {
                        json!({"managedFields": entries, "resourceVersion": object["metadata"]["resourceVersion"]})
                    }
                    None => json!({}),
                };
                is_needed |= patch != json!({});
                api.patch(
                    &url.clone().with("fieldManager", MARKS_MANAGER),
                    MERGE_PATCH,
                    &json!({"metadata": patch}),
                )
                .await
            };
            match attempt.await.map(|_| ()) {
                Err(error) if error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                Err(error) if error.class == ErrorClass::NotFound => return Ok(()),
                // The roles of a rule that has no former version any more do not allow this last precaution.
                Err(error) if error.class == ErrorClass::Forbidden && !is_needed => return Ok(()),
                outcome => return outcome,
            }
        }
    }
}
