//! The task that keeps a running rule's CRD as it should be.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

use super::{Definer, Mode};
use crate::cluster::{WatchState, back_off};
use crate::driver::backend::live::Binding;
use crate::lifecycle::refusal::Refusal;
use crate::object::ErrorClass;
use crate::webhook::Webhook;

const PAUSE: Duration = Duration::from_secs(1);
/// Nothing tells when a webhook's certificate has been replaced, or another shard's webhook has gone.
const WEBHOOK_CHECK: Duration = Duration::from_secs(30);

/// Establishes the CRD for each version of a rule, once this process may write, and again if it is deleted.
pub async fn keep(mut versions: watch::Receiver<Arc<Binding>>, webhook: Option<Arc<Webhook>>) {
    loop {
        let binding = versions.borrow_and_update().clone();
        let maintained = async { Box::pin(maintain(&binding, webhook.as_deref())).await };
        tokio::select! {
            changed = versions.changed() => if changed.is_err() { return },
            () = maintained, if binding.rule.parent.definition.is_some() => {}
        }
    }
}

async fn maintain(binding: &Binding, webhook: Option<&Webhook>) {
    let (rule, mut failures, mut said) = (&binding.rule, 0, String::new());
    loop {
        binding.cluster.api().fence().opened().await;
        let (problem, error) =
            match attend(Definer { cluster: &binding.cluster, webhook, rule, preview: None }).await {
                Err(trouble) => trouble,
                Ok(has_webhook) => {
                    (failures, said) = (0, String::new());
                    // The informer needs a moment to notice a CRD that is new.
                    sleep(PAUSE).await;
                    let mut states = binding.cluster.watch_states();
                    let is_gone = |state| matches!(state, WatchState::Failed(error) if error.is_not_served());
                    tokio::select! {
                        _ = states.wait_for(|()| is_gone(binding.parents.state())) => {}
                        () = sleep(WEBHOOK_CHECK), if has_webhook => {}
                    }
                    continue;
                }
            };
        if error != said {
            warn!(rule = rule.name, error, "{problem}");
        }
        (failures, said) = (failures + 1, error);
        sleep(back_off(failures, PAUSE / 4, PAUSE * 60)).await;
    }
}

/// Tells whether the CRD has a webhook.
async fn attend(definer: Definer<'_>) -> Result<bool, (&'static str, String)> {
    let crd = definer.converge(Mode::Write).await.map_err(|refusal| {
        let error = if let Refusal::Undecided(error) = refusal { error.message } else { refusal.to_string() };
        ("cannot define the parent's kind", error)
    })?;
    let Some(crd) = crd else { return Ok(false) };
    if crd.is_migrating() && crd.storage() == definer.rule.parent.kind.version() {
        definer.migrate(&crd).await.map_err(|error| {
            let cure = if error.class == ErrorClass::Forbidden {
                ". Apply the roles that `krule rbac` prints"
            } else {
                ""
            };
            ("cannot migrate the stored objects", format!("{error}{cure}"))
        })?;
    }
    Ok(crd.has_webhook())
}
