//! Names krule's webhook in a CRD, and finds out whether the API server reaches it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::document::{Crd, parse, text};
use super::{Definer, Mode};
use crate::cluster::Url;
use crate::lifecycle::refusal::Refusal;
use crate::object::tracking::HASH_ANNOTATION;
use crate::object::{ApiError, ErrorClass, Name, merge_patch_between};
use crate::rule::define::conversion::DECLARATION;
use crate::webhook::{self, Webhook};

/// A new version takes a moment to be served, and a Service to be routed.
const PATIENCE: Duration = Duration::from_secs(5);
/// A firewall that drops the API server's packets would otherwise hold each read for half a minute.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

impl<'a> Definer<'a> {
    fn own_webhook(self) -> Result<&'a Webhook, Refusal> {
        let help = "give `krule run` the flag `--webhook-listen`, or set the chart's `webhook.enabled`";
        let message =
            "the versions of this kind differ, so krule must convert them, and it runs with no webhook";
        self.webhook.map_or_else(|| self.refuse(message.into(), help), Ok)
    }

    pub(super) async fn name_webhook(
        self,
        wanted: &mut Crd,
        live: Option<&Crd>,
        mode: Mode,
    ) -> Result<(), Refusal> {
        if wanted.annotation(DECLARATION).is_some() {
            let path = webhook::path(wanted.name(), wanted.annotation(HASH_ANNOTATION).unwrap_or_default());
            let config = match self.preview.is_some_and(|preview| preview.has_webhook) {
                true => json!({"url": format!("https://krule.invalid{path}")}),
                false => self.client_config(self.own_webhook()?, live, &path, mode).await?,
            };
            let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": config});
            wanted.0["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        }
        Ok(())
    }

    /// Puts the address and the certificate right in a CRD that needs no other change.
    pub(super) async fn renew_webhook(self, live: Crd) -> Result<Crd, Refusal> {
        let (Some(webhook), Some(path)) = (self.webhook, webhook::path_in(live.client_config())) else {
            return Ok(live);
        };
        let config = self.client_config(webhook, Some(&live), path, Mode::Write).await?;
        if config == *live.client_config() {
            return Ok(live);
        }
        let config = merge_patch_between(live.client_config(), &config);
        let renewed =
            self.patch(&live, json!({"spec": {"conversion": {"webhook": {"clientConfig": config}}}})).await?;
        info!(rule = self.rule.name, crd = live.name(), "CRD's webhook updated");
        Ok(renewed)
    }

    /// An apply leaves what another manager also holds, as the tool does that has restored the CRD.
    pub(super) async fn drop_webhook(self, live: Crd) -> Result<Crd, ApiError> {
        if webhook::path_in(live.client_config()).is_none() {
            return Ok(live);
        }
        let conversion = json!({"strategy": "None", "webhook": null});
        let patch =
            json!({"metadata": {"annotations": {DECLARATION: null}}, "spec": {"conversion": conversion}});
        self.patch(&self.unchanged(&live).await?, patch).await
    }

    /// Any krule can convert any kind, so another shard's webhook stays for as long as it answers.
    async fn client_config(
        self,
        webhook: &Webhook,
        live: Option<&Crd>,
        path: &str,
        mode: Mode,
    ) -> Result<Value, ApiError> {
        if let Some(live) = live.filter(|live| webhook::path_in(live.client_config()).is_some())
            && !webhook.is_at(live.client_config())
            && self.reads_every_version(live).await == Ok(true)
        {
            return Ok(webhook::with_path(live.client_config(), path));
        }
        webhook.client_config(path, mode == Mode::Write).await
    }

    pub(super) async fn await_conversion(self, crd: &Crd) -> Result<(), ApiError> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.reads_every_version(crd).await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                outcome => return outcome.map(|_| ()),
            }
        }
    }

    /// Gives `false` if there is nothing to convert. It reads one object by name, since a list may come from a cache.
    async fn reads_every_version(self, crd: &Crd) -> Result<bool, ApiError> {
        let (api, info) = (self.cluster.api(), crd.info());
        let read = async {
            let page = parse(
                &api.get(&Url::collection(&crd.kind(crd.storage()), &info, "").with("limit", "1")).await?,
            )?;
            let name =
                Name::new(text(&page, "/items/0/metadata/namespace"), text(&page, "/items/0/metadata/name"));
            for version in crd.served().filter(|_| !name.name().is_empty()) {
                api.get(&Url::object(&crd.kind(version), &info, &name)).await?;
            }
            Ok(!name.name().is_empty() && crd.served().count() > 1)
        };
        let late = |_| Err(ApiError::new(ErrorClass::Unavailable, "it gave no answer in time"));
        timeout(READ_TIMEOUT, read).await.unwrap_or_else(late)
    }
}
