//! Leadership: contending for it, taking over the rules that the last leader ran, and saving them for the next.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::warn;

use super::files::RuleFiles;
use super::reload::Saved;
use super::{Engine, Error, Services};
use crate::cluster::{Lease, back_off};
use crate::object::{ApiError, ErrorClass, Name};
use crate::rule::Rule;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

impl Services {
    /// Whether passes may run.
    pub(super) fn is_leading(&self) -> bool {
        // In this order, since an election makes the engine unprepared before it opens the gate.
        self.fence.is_open() && *self.is_prepared.borrow()
    }

    pub(super) async fn leading(&self) {
        while !self.is_leading() {
            self.fence.opened().await;
            _ = self.is_prepared.subscribe().wait_for(|is_prepared| *is_prepared).await;
        }
    }
}

/// Holds nothing for a process that runs alone.
pub struct Election(Option<Contender>);

struct Contender {
    /// A task of its own, so that the Lease is still renewed while passes drain.
    task: JoinHandle<()>,
    resign: oneshot::Sender<()>,
    failed: oneshot::Receiver<Error>,
}

impl Election {
    /// Ends only if the Lease cannot be used at all.
    pub async fn failure(&mut self) -> Error {
        match &mut self.0 {
            Some(contender) => (&mut contender.failed).await.unwrap_or(Error::Defect),
            None => std::future::pending().await,
        }
    }

    pub async fn resign(self) {
        if let Some(Contender { task, resign, .. }) = self.0 {
            _ = resign.send(());
            _ = timeout(RELEASE_TIMEOUT, task).await;
        }
    }
}

impl Engine {
    pub(super) fn campaign(self: &Arc<Self>, lease: Option<(Name, Duration)>) -> Result<Election, Error> {
        let Some((name, duration)) = lease else {
            self.services.is_prepared.send_replace(true);
            return Ok(Election(None));
        };
        let mut lease = Lease::new(self.config.clone(), name.clone(), duration, self.services.fence.clone())?;
        let ((resign, resigned), (fail, failed)) = (oneshot::channel(), oneshot::channel());
        let engine = self.clone();
        let on_elected = move || {
            engine.services.is_prepared.send_replace(false);
            engine.elected.notify_one();
        };
        let task = tokio::spawn(async move {
            tokio::select! {
                error = lease.contend(on_elected) => {
                    _ = fail.send(Error::Own("Lease", name, error.into()));
                }
                _ = resigned => {
                    if let Err(error) = lease.release().await {
                        warn!(%error, "cannot release the lease; it will run out");
                    }
                }
            }
        });
        Ok(Election(Some(Contender { task, resign, failed })))
    }

    /// A standby has followed its own files, and may have come to other verdicts than the leader did.
    pub(super) async fn take_office(self: &Arc<Self>, files: &RuleFiles) {
        self.services.is_prepared.send_replace(false);
        if let Err(error) = self.restore().await {
            warn!(%error, "saved rules ignored");
        }
        self.reload(files, true);
        self.services.is_prepared.send_replace(true);
        self.unsaved.notify_one();
    }

    /// Makes the saved versions the ones that the files are judged against.
    pub(super) async fn restore(&self) -> Result<(), Error> {
        let Some(state) = &self.state else { return Ok(()) };
        let mut failures = 0;
        let rules = loop {
            match state.load().await {
                Ok(rules) => break rules,
                Err(error) if error.class == ErrorClass::Unavailable => {
                    failures += 1;
                    if failures == 1 {
                        warn!(state = %state.name, %error, "waiting for the saved rules");
                    }
                    tokio::time::sleep(back_off(
                        failures,
                        Duration::from_millis(100),
                        Duration::from_secs(4),
                    ))
                    .await;
                }
                Err(error) => return Err(Error::Own("ConfigMap", state.name.clone(), error.into())),
            }
        };
        let mut edits = self.edits.lock();
        let known = self.last_good(&edits);
        let is_news =
            |rule: &Arc<Rule>| known.get(&rule.name).is_none_or(|known| known.version != rule.version);
        for rule in rules.into_iter().filter(is_news) {
            let displaced = self.runners.lock().remove(&rule.name);
            edits.candidates.remove(&rule.name);
            edits
                .saved
                .insert(rule.name.clone(), Saved { rule, _caches: displaced.map(|runner| runner.binding()) });
        }
        Ok(())
    }

    pub(super) async fn keep_saving(&self) -> Infallible {
        loop {
            self.unsaved.notified().await;
            let mut failures = 0;
            loop {
                self.services.leading().await;
                let Err(error) = self.save().await else { break };
                failures += 1;
                if failures == 1 {
                    warn!(%error, "cannot save the state");
                }
                tokio::time::sleep(back_off(failures, Duration::from_millis(250), Duration::from_secs(60)))
                    .await;
            }
        }
    }

    /// Saves the rules as they are at the call. A standby saves nothing.
    pub(super) fn save(&self) -> impl Future<Output = Result<(), ApiError>> {
        let state = self.state.as_ref().filter(|_| self.services.is_leading());
        let edits = self.edits.lock();
        let rules: Vec<Arc<Rule>> = self.last_good(&edits).into_values().collect();
        // A saved version that this process cannot use may be of use to the next.
        let spared: BTreeSet<String> = edits.faults.keys().chain(edits.on_disk.keys()).cloned().collect();
        async move {
            match state {
                Some(state) => state.save(&rules, &spared).await,
                None => Ok(()),
            }
        }
    }
}
