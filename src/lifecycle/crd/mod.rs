//! Creates and updates the CRD of a rule that defines its parent. Nothing here deletes one.
//!
//! A change of versions takes several writes. Each leaves a CRD that works, and the next attempt goes on from whatever it finds:
//!
//! 1. A version that the rule no longer serves is [retired](retire).
//! 2. The new definition is written, with objects still stored as before.
//! 3. If the API server can now read an object in every version, objects are stored in the rule's version from then on. If it
//!    cannot, step 2 is undone.
//! 4. The [keeper](keeper) has the stored objects [rewritten](migrate).
//!
//! A rule that does not know the version in which objects are stored is *behind*, as after going back to an earlier text. It
//! leaves the CRD as it is, and reads its own version through the conversions that the CRD declares.

mod by_hand;
mod change;
mod conversion;
mod document;
mod keeper;
mod migrate;
mod retire;
mod stored;

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::info;

pub use document::{CRDS, as_declared, covers};
pub use keeper::keep;

use super::refusal::Refusal;
use crate::cluster::{APPLY, Cluster, MERGE_PATCH, inherit};
use crate::object::{ApiError, ErrorClass, tracking};
use crate::rule::Rule;
use crate::rule::define::conversion::DECLARATION;
use crate::schema;
use crate::webhook::{self, Webhook};
use crate::yaml::{Diagnostic, Span};
use document::Crd;

const SERVING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Only find out whether the change is allowed.
    DryRun,
    Write,
}

/// Acts on one rule's CRD.
#[derive(Clone, Copy)]
pub struct Definer<'a> {
    pub cluster: &'a Cluster,
    pub webhook: Option<&'a Webhook>,
    pub rule: &'a Rule,
    pub preview: Option<&'a DefinitionPreview>,
}

/// What stands in for the running engine when a tool judges a definition.
#[derive(Default)]
pub struct DefinitionPreview {
    pub has_webhook: bool,
    /// The running version defines this CRD. It takes the place of the live one, if the user may not read that.
    pub assumed: Option<Value>,
    /// This gets the CRD as it is, or null, and as it would become.
    pub change: Mutex<Option<[Value; 2]>>,
}

impl Definer<'_> {
    /// Brings the CRD in line with the rule, if the rule defines one.
    pub async fn establish(self, mode: Mode) -> Result<(), Refusal> {
        let mode = if self.preview.is_some() { Mode::DryRun } else { mode };
        // It is boxed, so that a rule which defines nothing does not carry this large future.
        Box::pin(self.converge(mode)).await.map(|_| ())
    }

    /// Gives the CRD as it then is.
    async fn converge(self, mode: Mode) -> Result<Option<Crd>, Refusal> {
        let Some(mut wanted) = schema::definition(self.rule).map(Crd) else { return Ok(None) };
        let Some(mut live) = self.live(&wanted).await? else {
            self.foresee(&Value::Null, &wanted);
            self.check_plural(&wanted).await?;
            self.name_webhook(&mut wanted, None, mode).await?;
            let created = self.apply(None, wanted, mode).await?;
            return Ok(Some(self.announce(created, "created", mode).await));
        };
        // With no webhook, the API server would pass an object off as another version, and drop its renamed fields.
        let converts =
            wanted.annotation(DECLARATION).is_none() || webhook::path_in(live.client_config()).is_some();
        let is_met = converts && covers(&live.0, &wanted.0);
        if !is_met {
            self.check_owner(&live)?;
        }
        // A crash may have come between the last apply and the webhook's removal.
        let is_ours = || self.check_owner(&live).is_ok();
        if is_met && mode == Mode::Write && wanted.annotation(DECLARATION).is_none() && is_ours() {
            return Ok(Some(self.drop_webhook(live).await?));
        }
        if is_met || self.is_behind(&live, &wanted)? || converts && by_hand::spares(self.rule, &live, &wanted)
        {
            return Ok(Some(if mode == Mode::Write { self.renew_webhook(live).await? } else { live }));
        }
        self.foresee(&live.0, &wanted);
        self.name_webhook(&mut wanted, Some(&live), mode).await?;
        self.check_change(&live, &wanted, mode).await?;
        if mode == Mode::DryRun {
            return self.apply(Some(live), wanted, mode).await.map(Some);
        }
        let (retiring, moves) = (live.retiring(&wanted), live.storage() != wanted.storage());
        let needs_webhook = wanted.has_webhook();
        let starts_converting = needs_webhook && (moves || !live.has_webhook());
        let changes_defaults = moves && live.loses_defaults_in(&wanted);
        if starts_converting || changes_defaults || !retiring.is_empty() {
            // The first writes must not be made for a definition that the server will refuse at the last.
            self.apply(Some(live.clone()), wanted.clone(), Mode::DryRun).await?;
            if changes_defaults {
                // An object that was stored before a field got its default has that value only when it is read.
                self.rewrite_all(&live, migrate::Purpose::Migration).await?;
            }
            live = self.retire(live, &retiring).await?;
        }
        if starts_converting {
            live = self.try_out(live, &wanted).await?;
        }
        let updated =
            if starts_converting && !moves { live } else { self.apply(Some(live), wanted, mode).await? };
        let updated = if needs_webhook { updated } else { self.drop_webhook(updated).await? };
        Ok(Some(self.announce(updated, "updated", mode).await))
    }

    async fn live(self, wanted: &Crd) -> Result<Option<Crd>, ApiError> {
        match (
            wanted.fetch(self.cluster.api()).await,
            self.preview.and_then(|preview| preview.assumed.clone()).map(Crd),
        ) {
            (Err(error), Some(assumed)) if error.denial().is_some() && assumed.name() == wanted.name() => {
                Ok(Some(assumed))
            }
            (live, _) => live,
        }
    }

    fn foresee(self, live: &Value, wanted: &Crd) {
        if let Some(preview) = self.preview {
            *preview.change.lock() = Some([live.clone(), wanted.0.clone()]);
        }
    }

    /// Serves the wanted versions while objects are stored as before, so that nothing depends yet on a webhook that the API
    /// server may be unable to reach.
    async fn try_out(self, live: Crd, wanted: &Crd) -> Result<Crd, Refusal> {
        let trial = self.apply(Some(live.clone()), wanted.stored_as(live.storage()), Mode::Write).await?;
        let Err(error) = self.await_conversion(&trial).await else { return Ok(trial) };
        let (spec, annotations) = (&live.0["spec"], &live.0["metadata"]["annotations"]);
        let [hash, declaration] = [tracking::HASH_ANNOTATION, DECLARATION].map(|key| &annotations[key]);
        let conversion =
            crate::object::merge_patch_between(&trial.0["spec"]["conversion"], &spec["conversion"]);
        let undo = json!({
            "metadata": {"annotations": {tracking::HASH_ANNOTATION: hash, DECLARATION: declaration}},
            "spec": {"versions": spec["versions"], "conversion": conversion},
        });
        self.patch(&self.unchanged(&trial).await?, undo).await?;
        let help = "let the API server reach krule's webhook: check its address, its Service, network policies and firewalls";
        self.refuse(format!("the API server cannot convert this kind: {error}"), help)
    }

    /// Reads the CRD again for a guarded write, since the API server keeps writing its status.
    async fn unchanged(self, known: &Crd) -> Result<Crd, ApiError> {
        let is_same = |now: &Crd| {
            ["uid", "generation"].iter().all(|key| now.0["metadata"][key] == known.0["metadata"][key])
        };
        let changed =
            || ApiError::new(ErrorClass::Conflict, format!("the CRD {} has just been changed", known.name()));
        known.fetch(self.cluster.api()).await?.filter(is_same).ok_or_else(changed)
    }

    async fn patch(self, live: &Crd, mut patch: Value) -> Result<Crd, ApiError> {
        patch["metadata"]["resourceVersion"] = live.0["metadata"]["resourceVersion"].clone();
        let url = live.url().with("fieldManager", &self.rule.field_manager());
        Crd::parse(&self.cluster.api().patch(&url, MERGE_PATCH, &patch).await?)
    }

    async fn apply(self, live: Option<Crd>, mut wanted: Crd, mode: Mode) -> Result<Crd, Refusal> {
        let manager = self.rule.field_manager();
        by_hand::seal(&mut wanted);
        // With the version `1`, an apply can create but not update.
        wanted.0["metadata"]["resourceVersion"] = "1".into();
        if let Some(live) = live {
            let mut live = self.unchanged(&live).await?;
            // A field that a former name, or a patch of ours, still owned could never be removed.
            if let Some(entries) =
                inherit(&live.0.clone().into(), &manager, None, &wanted.0).filter(|_| mode == Mode::Write)
            {
                live = self.patch(&live, json!({"metadata": {"managedFields": entries}})).await?;
            }
            // A dry run has inherited nothing, so parts of the present webhook would stay beside the wanted conversion.
            if mode == Mode::DryRun && live.has_webhook() {
                wanted.0["spec"]["conversion"] = live.0["spec"]["conversion"].take();
            }
            wanted.0["metadata"]["resourceVersion"] = live.0["metadata"]["resourceVersion"].take();
        }
        let url = wanted
            .url()
            .with("fieldManager", &manager)
            .with("force", "true")
            .with("fieldValidation", "Strict");
        match self.cluster.api().patch(&url.dry_run_if(mode == Mode::DryRun), APPLY, &wanted.0).await {
            Err(error) if matches!(error.class, ErrorClass::Invalid | ErrorClass::SchemaMismatch) => {
                self.refuse(format!("the API server refuses the CRD {}", wanted.name()), error.message)
            }
            reply => Ok(Crd::parse(&reply?)?),
        }
    }

    async fn announce(self, crd: Crd, what: &str, mode: Mode) -> Crd {
        if mode == Mode::Write {
            info!(rule = self.rule.name, crd = crd.name(), "CRD {what}");
            let served = async {
                while self.cluster.rediscover(&self.rule.parent.kind).await.is_err() {
                    sleep(Duration::from_millis(50)).await;
                }
            };
            // A rule whose kind is not served yet waits, and says so.
            _ = timeout(SERVING_TIMEOUT, served).await;
        }
        crd
    }

    async fn check_plural(self, wanted: &Crd) -> Result<(), Refusal> {
        // Discovery may still list a CRD that has just been deleted.
        let kind = &self.rule.parent.kind;
        let Some(info) =
            self.cluster.rediscover(kind).await.ok().filter(|info| info.plural != wanted.info().plural)
        else {
            return Ok(());
        };
        let message = format!("the cluster has {kind} already, as `{}`", info.plural);
        self.refuse(message, format!("write `plural: {}`, or remove `define`", info.plural))
    }

    fn refuse<T>(self, message: String, help: impl Into<String>) -> Result<T, Refusal> {
        self.refuse_version("", message, help)
    }

    /// Points at a former version, or at `define` if the rule lists none of that name.
    fn refuse_version<T>(
        self,
        version: &str,
        message: String,
        help: impl Into<String>,
    ) -> Result<T, Refusal> {
        let span = self.rule.parent.definition.as_ref().map_or(Span::default(), |define| {
            define
                .former
                .iter()
                .find(|former| former.name == version)
                .map_or(define.span, |former| former.span)
        });
        Err(Refusal::invalid(self.rule, [Diagnostic::new(span, message).help(help)]))
    }
}
