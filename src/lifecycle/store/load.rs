//! Reads the saved plans.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use tracing::warn;

use super::Store;
use super::layout::{self, Entries, ORIGIN, Origin, REMOVED, ROLLOUT, STATUS, SavedRollout};
use crate::cluster::back_off;
use crate::driver::books::Past;
use crate::lifecycle::Summary;
use crate::lifecycle::state::SHELF_LIFE;
use crate::object::{ApiError, tracking};
use crate::rollout::Plan;
use crate::rule::{Rule, Setting, files};

impl Store {
    /// `names` are those that the sources hold. This waits out a fault that may pass, since running them unjudged
    /// could do harm.
    pub async fn load(&self, names: &BTreeSet<String>) -> Result<Vec<Plan>, ApiError> {
        let mut failures = 0;
        loop {
            match self.try_to_load(names).await {
                Err(error) if error.is_inconclusive() => {
                    failures += 1;
                    if failures == 1 {
                        warn!(state = %self.name, %error, "waiting for the saved rules");
                    }
                    sleep(back_off(failures, Duration::from_millis(100), Duration::from_secs(4))).await;
                }
                plans => return plans,
            }
        }
    }

    /// Returns what the state said of a rule, under any of its names, when it was last loaded.
    pub fn past_of(&self, rule: &Rule) -> Past {
        rule.names().find_map(|name| self.pasts.lock().get(name).cloned()).unwrap_or_default()
    }

    async fn try_to_load(&self, names: &BTreeSet<String>) -> Result<Vec<Plan>, ApiError> {
        self.plans_in(self.read(self.name.name()).await?.unwrap_or_default(), names).await
    }

    /// Returns the plans of this scope among the ConfigMap's entries.
    pub async fn plans_in(&self, entries: Entries, names: &BTreeSet<String>) -> Result<Vec<Plan>, ApiError> {
        if let Err(error) = layout::check_format(&entries) {
            warn!(state = %self.name, %error, "saved rules ignored");
            return Ok(Vec::new());
        }
        let rules: BTreeSet<&str> = entries.keys().filter_map(|key| Some(key.split_once('.')?.0)).collect();
        let mut plans = Vec::new();
        for rule in rules {
            let stem = self.first_release_stem(rule, &entries).unwrap_or_else(|| self.stem(rule));
            let origin = layout::read::<Origin>(&entries, &stem, ORIGIN);
            if origin.is_none() && self.has_run_with_other_namespaces(rule, &entries) {
                self.pasts.lock().insert(rule.into(), Past::Recorded);
            }
            let place = origin.as_ref().map(|origin| origin.file.clone());
            let Some(place) =
                place.or_else(|| Some(layout::read::<Summary>(&entries, &stem, STATUS)?.source))
            else {
                continue;
            };
            let is_near = |places: &Vec<_>| places.iter().any(|own| Path::new(&place).starts_with(own));
            if !names.contains(rule) && !self.places.as_ref().is_none_or(is_near) {
                continue;
            }
            self.owned.lock().insert(rule.into());
            let removed: Option<i64> = layout::read(&entries, &stem, REMOVED);
            let is_expired = removed.is_some_and(|time| time < (Timestamp::now() - SHELF_LIFE).as_second());
            if let Some(origin) = origin.filter(|_| !is_expired) {
                let plan = self.plan(rule, &stem, origin, &entries).await?;
                plans.extend(plan.map(|plan| Plan { is_shelved: removed.is_some(), ..plan }));
            }
        }
        Ok(plans)
    }

    /// A change of `-n` can move a rule's record, and must not make it a new rule for the parents that it had.
    fn has_run_with_other_namespaces(&self, rule: &str, entries: &Entries) -> bool {
        let stems = entries.keys().filter_map(|key| key.strip_suffix(ORIGIN)?.strip_suffix('.'));
        let stems = stems.filter(|stem| stem.split('.').next() == Some(rule));
        let ours = BTreeSet::from_iter(self.scope.namespaces.iter().cloned());
        stems.filter_map(|stem| layout::read::<Origin>(entries, stem, ORIGIN)?.scope).any(|scope| {
            let theirs = BTreeSet::from_iter(layout::namespaces_in(&scope));
            theirs != ours && (theirs.is_empty() || ours.is_empty() || !theirs.is_disjoint(&ours))
        })
    }

    /// Tells whether this is still the stable version that a release with no records has saved. It must stay known as
    /// that, since the roles for a record may come only after a restart.
    pub(super) fn is_unrecorded(&self, stable: &Rule) -> bool {
        let mut pasts = self.pasts.lock();
        let Some(past) = pasts.get_mut(&stable.name) else { return false };
        if !matches!(past, Past::Unrecorded(saved) if saved.version == stable.version) {
            *past = Past::Recorded;
        }
        matches!(past, Past::Unrecorded(_))
    }

    async fn plan(
        &self,
        rule: &str,
        stem: &str,
        origin: Origin,
        entries: &Entries,
    ) -> Result<Option<Plan>, ApiError> {
        let version = async |number: usize, origin: &Origin| {
            let text = match &origin.stored_in {
                Some(name) => self.read(name).await?.and_then(|entries| entries.into_values().next()),
                None => entries.get(&layout::text_key(stem, number)).cloned(),
            };
            let text = text.unwrap_or_default();
            let revived = self
                .revive(rule, origin, &text)
                .inspect_err(|error| warn!(rule, error, "saved version ignored"));
            Ok::<_, ApiError>(revived.ok().map(|revived| (revived, tracking::hash(&text))))
        };
        let saved = version(0, &origin).await?;
        // Without a value that it ran with, the text cannot show which orders have run.
        let is_whole =
            origin.set.iter().all(|param| self.settings_of(rule).any(|setting| setting.param == *param));
        let unrecorded = saved
            .as_ref()
            .filter(|_| !origin.recorded && is_whole)
            .map(|(stable, _)| Past::Unrecorded(stable.clone()));
        self.pasts.lock().insert(rule.into(), unrecorded.unwrap_or(Past::Recorded));
        let Some((stable, hash)) = saved else { return Ok(None) };
        let rollout =
            layout::read::<SavedRollout>(entries, stem, ROLLOUT).filter(|rollout| rollout.stable == hash);
        let Some(SavedRollout { later, progress, .. }) = rollout else {
            return Ok(Some(Plan::unproven(stable)));
        };
        let mut versions = vec![stable.clone()];
        for (number, origin) in (1..).zip(&later) {
            versions.extend(version(number, origin).await?.map(|(revived, _)| revived));
        }
        Ok(Plan::resumed_from(versions, progress).or_else(|| Some(Plan::unproven(stable))))
    }

    /// The values from `--set` may not be those that it ran with. Its marks show that, and close its gate.
    fn revive(&self, name: &str, origin: &Origin, text: &str) -> Result<Arc<Rule>, String> {
        let load = |settings: &[Setting]| {
            let loaded = files::load_bytes(&origin.file, text.as_bytes(), settings);
            let problem =
                || loaded.problems.first().map_or("it is not a rule".into(), |problem| problem.render(false));
            loaded.rules.iter().find(|rule| rule.name == name).cloned().ok_or_else(problem)
        };
        // A `--set` that has been added since may name a param that only the new version has.
        let earlier = self.settings.iter().filter(|setting| origin.set.contains(&setting.param));
        load(&self.settings).or_else(|_| load(&earlier.cloned().collect::<Vec<_>>()))
    }
}
