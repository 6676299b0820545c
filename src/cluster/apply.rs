//! Guarded writes. Each fails with a conflict unless the object is the one that it was planned against.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{APPLY, JSON_PATCH, MERGE_PATCH};
use super::header::{Header, parse};
use super::informer::Moment;
use super::{Api, Cluster, Url, ownership, repair, replacement, turns};
use crate::expr::merge;
use crate::object::tracking::MARKS_MANAGER;
use crate::object::tracking::PROVENANCE_ANNOTATION;
use crate::object::{
    ApiError, ErrorClass, Footprint, Kind, KindInfo, Object, ObjectKey, merge_patch_between, once_backup,
    parent_record, quirks,
};
use crate::plan::{Operation, Write, Written};

const TAKE_OVER_TRIES: u32 = 5;

/// What the server has warned of, and about which object.
pub type Warnings = Mutex<Vec<(ObjectKey, String)>>;

/// One object's address, and how to write to it.
struct Target<'a> {
    cluster: &'a Cluster,
    api: Api,
    key: &'a ObjectKey,
    info: KindInfo,
    manager: &'a str,
    dry_run: bool,
    /// A moment before the first request was sent.
    began: Moment,
}

impl Cluster {
    /// With `dry_run`, the server says what it would store, and neither it nor any cache changes.
    pub async fn write(
        &self,
        write: &Write,
        manager: &str,
        dry_run: bool,
        warnings: &Warnings,
    ) -> Result<Written, ApiError> {
        let heard = Arc::default();
        let written =
            self.write_through(self.api.collecting(Arc::clone(&heard)), write, manager, dry_run).await;
        warnings.lock().extend(heard.lock().drain(..).map(|text| (write.key.clone(), text)));
        if matches!(write.operation, Operation::Status(..)) && rejection(&written).is_some() {
            self.schemas.doubt(&write.key.kind);
        }
        written
    }

    async fn write_through(
        &self,
        api: Api,
        write: &Write,
        manager: &str,
        dry_run: bool,
    ) -> Result<Written, ApiError> {
        let key = &write.key;
        self.check_confinement(key.name.namespace())?;
        let manager = match &write.operation {
            Operation::Patch(..) | Operation::Record { .. } => MARKS_MANAGER.into(),
            Operation::Fields { author, .. } => author.writer(),
            _ => manager.into(),
        };
        let target = Target {
            cluster: self,
            api,
            key,
            info: self.kind(&key.kind).await?,
            manager: &manager,
            dry_run,
            began: Moment::now(),
        };
        let (live, patch, url) = match (&write.operation, &write.live) {
            (Operation::Apply { manifest, once_backup, recreate, .. }, None) => {
                let created = target.create(manifest, once_backup.as_ref()).await;
                if let Some(refusal) = rejection(&created).filter(|_| *recreate)
                    && let Some(fields) = Box::pin(replacement::taken_allocations(
                        &target.api,
                        target.collection(),
                        manifest,
                        refusal,
                    ))
                    .await
                {
                    return Err(ApiError { class: ErrorClass::Immutable, fields, ..refusal.clone() });
                }
                return created.map(Written::Stored);
            }
            // These two are boxed, so that every other write does not carry their large futures.
            (Operation::Apply { manifest, recreate, former_manager, .. }, Some(live)) => {
                return Box::pin(target.update(manifest, live, *recreate, former_manager.as_deref()))
                    .await
                    .map(Written::Stored);
            }
            (Operation::Recreate { manifest, once_backup, .. }, Some(live)) => {
                return target
                    .catch_up(live, Box::pin(target.recreate(manifest, live, once_backup.as_ref())).await)
                    .await;
            }
            (Operation::Create(manifest), _) => return target.post(manifest).await,
            (Operation::Record { marks: Some(marks), .. }, None) => {
                return target.post(&parent_record::manifest(key, marks)).await;
            }
            (Operation::CreateByName(manifest), _) => {
                return target.apply(manifest, None).await.map(Written::Stored);
            }
            (_, None) => return Ok(Written::Gone),
            (Operation::Delete(_) | Operation::Record { marks: None, .. }, Some(live)) => {
                return target.catch_up(live, target.delete(live).await).await;
            }
            (Operation::Fields { body, rests_on, .. }, Some(live)) => {
                return Box::pin(target.patch_in_turn(live, body, rests_on)).await;
            }
            (Operation::Patch(_, patch) | Operation::Record { marks: Some(patch), .. }, Some(live)) => {
                (live, patch.clone(), target.url())
            }
            // An apply would create a parent that has just been deleted.
            (Operation::Finalizers(names), Some(live)) => {
                (live, json!({"metadata": {"finalizers": names}}), target.url())
            }
            (Operation::Status(_, status), Some(live)) => (
                live,
                json!({"status": merge_patch_between(&live.value()["status"], status)}),
                target.url().join("status"),
            ),
        };
        target.catch_up(live, target.merge(url, live, patch).await.map(Written::Stored)).await
    }

    /// Admission looks at the namespace before anything validates the object, so a bare one will do.
    pub async fn is_terminating(&self, kind: &Kind, namespace: &str) -> bool {
        let Ok(info) = self.kind(kind).await else { return false };
        let object = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": "krule-probe"}});
        let tried =
            self.api.post(&Url::collection(kind, &info, namespace).with("dryRun", "All"), &object).await;
        tried.is_err_and(|error| error.class == ErrorClass::NamespaceTerminating)
    }
}

impl Target<'_> {
    fn url(&self) -> Url {
        Url::object(&self.key.kind, &self.info, &self.key.name)
    }

    fn collection(&self) -> Url {
        Url::collection(&self.key.kind, &self.info, self.key.name.namespace())
    }

    fn options(&self, url: Url) -> Url {
        // By default the server parses each body a second time, for unknown fields that an apply refuses anyway.
        self.with_manager(url.with("fieldValidation", "Ignore"))
    }

    fn with_manager(&self, url: Url) -> Url {
        url.with("fieldManager", self.manager).dry_run_if(self.dry_run)
    }

    /// Puts a reply into the caches.
    fn record(&self, reply: &Bytes) -> Result<Arc<Object>, ApiError> {
        let object = parse(&self.key.kind, reply)?;
        if !self.dry_run {
            let header = Header::of(&object)?;
            for cache in self.cluster.caches_of(&self.key.kind) {
                cache.record(self.began, &object, &header, reply);
            }
            self.cluster.lookups.record(&self.key.kind, &self.key.name, Some(&header));
        }
        Ok(object)
    }

    fn record_deletion(&self, object: &Object) {
        if !self.dry_run {
            self.cluster
                .caches_of(&self.key.kind)
                .for_each(|cache| cache.record_deletion(self.began, object));
            self.cluster.lookups.record(&self.key.kind, &self.key.name, None);
        }
    }

    /// After a conflict, reads the object into the caches, so that the next pass does not wait on a late watch.
    async fn catch_up(&self, live: &Object, result: Result<Written, ApiError>) -> Result<Written, ApiError> {
        let Err(error) = &result else { return result };
        match error.class {
            ErrorClass::Conflict => match self.api.get(&self.url()).await {
                Ok(reply) => _ = self.record(&reply),
                Err(error) if error.class == ErrorClass::NotFound => self.record_deletion(live),
                Err(_) => {}
            },
            ErrorClass::NotFound => {
                self.record_deletion(live);
                return Err(ApiError::new(ErrorClass::Conflict, &error.message));
            }
            _ => {}
        }
        result
    }

    async fn post(&self, manifest: &Value) -> Result<Written, ApiError> {
        let reply = self.cluster.api.post(&self.options(self.collection()), manifest).await?;
        self.record(&reply).map(Written::Stored)
    }

    async fn patch_in_turn(
        &self,
        planned: &Arc<Object>,
        body: &Value,
        rests_on: &Footprint,
    ) -> Result<Written, ApiError> {
        let turn = self.cluster.turn(self.key);
        let mut last = turn.lock().await;
        let live = turns::rebase(planned, last.as_ref(), rests_on)?;
        let mut body = body.clone();
        body["metadata"]["resourceVersion"] = live.resource_version().into();
        // Unlike an apply, a merge patch would drop a misspelt field in silence.
        let url = self.with_manager(self.url().with("fieldValidation", "Strict"));
        let patched = self.api.patch(&url, MERGE_PATCH, &body).await.and_then(|reply| self.record(&reply));
        *last = patched.clone().ok().filter(|_| !self.dry_run);
        self.catch_up(&live, patched.map(Written::Stored).map_err(without_quoted_object)).await
    }

    async fn merge(&self, url: Url, live: &Object, mut patch: Value) -> Result<Arc<Object>, ApiError> {
        patch["metadata"]["resourceVersion"] = live.resource_version().into();
        self.patch(url, &patch).await
    }

    async fn patch(&self, url: Url, patch: &Value) -> Result<Arc<Object>, ApiError> {
        self.record(&self.api.patch(&self.options(url), MERGE_PATCH, patch).await?)
    }

    async fn apply(&self, manifest: &Value, live: Option<&Object>) -> Result<Arc<Object>, ApiError> {
        let mut metadata = manifest["metadata"].clone();
        // No object has version 1, and a missing one is created whatever the version: that is create-only.
        // For the same reason an update needs the UID, or it would bring back a deleted object.
        metadata["resourceVersion"] = live.map_or("1", Object::resource_version).into();
        if let Some(live) = live {
            metadata["uid"] = live.uid().into();
        }
        let fields = manifest.as_object().into_iter().flatten();
        let body: BTreeMap<_, _> =
            fields.map(|(key, value)| (key, if key == "metadata" { &metadata } else { value })).collect();
        self.record(&self.api.patch(&self.options(self.url()).with("force", "true"), APPLY, &body).await?)
    }

    async fn create(
        &self,
        manifest: &Value,
        once_backup: Option<&ObjectKey>,
    ) -> Result<Arc<Object>, ApiError> {
        let created = self.apply(manifest, None).await?;
        if let Some(key) = once_backup.filter(|_| !self.dry_run)
            && let Err(error) = self.api.delete(&backup_url(key), &json!({})).await
            && error.class != ErrorClass::NotFound
        {
            tracing::warn!(object = %key, reason = error.reason, "left in place: it is no longer needed");
        }
        Ok(created)
    }

    async fn recreate(
        &self,
        manifest: &Value,
        live: &Object,
        once_backup: Option<&ObjectKey>,
    ) -> Result<Written, ApiError> {
        if let Some(key) = once_backup {
            self.cluster.check_confinement(key.name.namespace())?;
            let url = self.options(backup_url(key)).with("force", "true");
            self.api.patch(&url, APPLY, &once_backup::secret(key, manifest)).await?;
        }
        match self.delete(live).await? {
            _ if self.dry_run => Ok(Written::Recreated(Arc::new(manifest.clone().into()))),
            // Whatever stops the create, the planner must hear that the old object is gone.
            Written::Gone => {
                Ok(self.create(manifest, once_backup).await.map_or(Written::Gone, Written::Recreated))
            }
            terminating => Ok(terminating),
        }
    }

    async fn update(
        &self,
        manifest: &Value,
        live: &Arc<Object>,
        recreate: bool,
        former_manager: Option<&str>,
    ) -> Result<Arc<Object>, ApiError> {
        let is_take_over = live.applied_fields(self.manager).is_none();
        // A dry run cannot move the earlier controller's fields first. Under that name, it shows which of them would go.
        if let Some(manager) =
            former_manager.filter(|name| self.dry_run && live.applied_fields(name).is_some())
        {
            let earlier = Target { manager, api: self.api.clone(), info: self.info.clone(), ..*self };
            return Box::pin(earlier.update(manifest, live, recreate, None)).await;
        }
        // Somebody has made this child anew from a copy. If they changed what cannot be put back, their fields must stay
        // theirs, or nothing would show that any more.
        let is_theirs = is_take_over
            && live.annotation(PROVENANCE_ANNOTATION).is_some()
            && rejection(
                &Target { dry_run: true, api: self.api.clone(), info: self.info.clone(), ..*self }
                    .apply(manifest, Some(live))
                    .await,
            )
            .is_some();
        let inherited =
            ownership::inherit(live, self.manager, former_manager, manifest).filter(|_| !is_theirs);
        let mut live = self.set_managers(live, inherited).await?;
        let mut applied = match quirks::silent_refusal(&live, manifest, self.manager) {
            Some(refusal) => Err(refusal),
            None => self.apply(manifest, Some(&live)).await,
        };
        if applied.as_ref().is_err_and(|error| error.reason == "InternalError")
            && let Some(entries) = self.without_dead_versions(&live).await
        {
            live = self.set_managers(&live, Some(entries)).await?;
            applied = self.apply(manifest, Some(&live)).await;
        }
        if let Some(patch) =
            rejection(&applied).and_then(|error| repair::patch(&live, manifest, &error.fields))
        {
            match self.api.patch(&self.options(self.url()), JSON_PATCH, &patch).await {
                Ok(reply) if self.dry_run => applied = self.record(&reply),
                Ok(reply) => {
                    let patched = self.record(&reply)?;
                    live = self
                        .set_managers(&patched, ownership::inherit(&patched, self.manager, None, manifest))
                        .await?;
                    applied = self.apply(manifest, Some(&live)).await;
                }
                Err(error) if error.class == ErrorClass::Invalid => {}
                Err(error) => return Err(error),
            }
        }
        if let Some(refusal) = rejection(&applied).filter(|_| recreate).cloned() {
            return Err(
                match replacement::try_in_place_of(&self.api, self.collection(), manifest, &live).await {
                    Ok(()) => ApiError { class: ErrorClass::Immutable, ..refusal },
                    Err(other) if other.message == refusal.message => refusal,
                    Err(other) => ApiError {
                        message: format!(
                            "{refusal}. It is not recreated, since a new one would be refused too: {other}"
                        ),
                        ..refusal
                    },
                },
            );
        }
        if is_take_over { self.take_sole_ownership(applied?).await } else { applied }
    }

    /// No later pass would do this, and the apply before it often sets the object's own controller writing.
    async fn take_sole_ownership(&self, mut object: Arc<Object>) -> Result<Arc<Object>, ApiError> {
        let uid = object.uid().to_owned();
        let mut tries = 1;
        loop {
            match self.set_managers(&object, ownership::sole_owner(&object, self.manager)).await {
                Err(error) if error.class == ErrorClass::Conflict && tries < TAKE_OVER_TRIES => {
                    object = parse(&self.key.kind, &self.api.get(&self.url()).await?)?;
                    if object.uid() != uid {
                        return Err(error);
                    }
                    tries += 1;
                }
                result => return result,
            }
        }
    }

    async fn set_managers(
        &self,
        object: &Arc<Object>,
        entries: Option<Vec<Value>>,
    ) -> Result<Arc<Object>, ApiError> {
        match entries {
            Some(entries) if !self.dry_run => {
                self.merge(self.url(), object, json!({"metadata": {"managedFields": entries}})).await
            }
            _ => Ok(object.clone()),
        }
    }

    /// An entry in `managedFields` that names a version which its CRD has dropped makes every apply fail.
    async fn without_dead_versions(&self, live: &Object) -> Option<Vec<Value>> {
        let (mut entries, mut is_changed) = (Vec::new(), false);
        for mut entry in live.managed_entries() {
            let kind = Kind::new(entry["apiVersion"].as_str().unwrap_or_default(), self.key.kind.name());
            let is_dead = kind != self.key.kind
                && self.cluster.rediscover(&kind).await.is_err_and(|error| error.is_not_served());
            is_changed |= is_dead;
            if is_dead {
                entry["apiVersion"] = self.key.kind.api_version().into();
            }
            // One writer may have an entry for each version, and can have only one for this one.
            let is_same = |other: &Value| {
                ["manager", "operation", "subresource", "apiVersion"]
                    .iter()
                    .all(|key| other[key] == entry[key])
            };
            match entries.iter().position(is_same) {
                Some(at) => merge(&mut entries[at], entry),
                None => entries.push(entry),
            }
        }
        is_changed.then_some(entries)
    }

    async fn delete(&self, live: &Object) -> Result<Written, ApiError> {
        let options = json!({
            "preconditions": {"uid": live.uid(), "resourceVersion": live.resource_version()},
            // A Job's default is to orphan its pods.
            "propagationPolicy": "Background",
            "dryRun": self.dry_run.then_some(["All"]),
        });
        match self.api.delete(&self.url(), &options).await {
            Ok(reply) if Header::parse(&reply)?.deletion_timestamp.is_some() => {
                return self.record(&reply).map(|_| Written::Terminating);
            }
            Err(error) if error.class != ErrorClass::NotFound => return Err(error),
            _ => self.record_deletion(live),
        }
        Ok(Written::Gone)
    }
}

/// A server that cannot decode a patched object quotes all of it, which the parent's author may not be allowed to read.
fn without_quoted_object(error: ApiError) -> ApiError {
    if error.fields != ["patch"] {
        return error;
    }
    let cause =
        error.message.rsplit_once("}\": ").map_or("the fields do not fit the kind", |(_, cause)| cause);
    ApiError::new(ErrorClass::SchemaMismatch, cause)
}

fn backup_url(key: &ObjectKey) -> Url {
    Url::path("/api/v1/namespaces").join(key.name.namespace()).join("secrets").join(key.name.name())
}

fn rejection<T>(result: &Result<T, ApiError>) -> Option<&ApiError> {
    result.as_ref().err().filter(|error| error.class == ErrorClass::Invalid)
}
