//! Makes the ConfigMap hold an archive and the rules' summaries, with one write if it does not already.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tracing::{info, warn};

use super::failures::SavedFailures;
use super::layout::{
    self, Entries, FAILURES, FORMAT, FORMAT_KEY, LABEL, ORIGIN, Origin, REMOVED, RESUME, ROLLOUT, STATUS,
    SavedRollout,
};
use super::{Archive, Store};
use crate::cluster::{MERGE_PATCH, Recorder};
use crate::lifecycle::Summary;
use crate::lifecycle::source::is_object;
use crate::object::{ApiError, ErrorClass, Kind, Object, tracking};
use crate::rollout::{Plan, Progress};
use crate::telemetry::failures::Failures;

/// Texts fill this much of the ConfigMap's 1 MiB, and each further one gets a ConfigMap of its own.
pub const INLINE_BYTES: usize = 512 << 10;
/// Failures may fill it up to here.
const MAX_BYTES: usize = 832 << 10;

/// A rule with no summary keeps the one that is stored. The flag says that the count of holds is whole.
pub type Summaries = BTreeMap<String, Option<(Summary, bool)>>;

impl Store {
    pub(super) async fn save(
        &self,
        archive: &Archive,
        summaries: &Summaries,
        failures: &SavedFailures,
        recorder: &Recorder,
    ) -> Result<(), ApiError> {
        let stored = self.read(self.name.name()).await?;
        let (exists, stored) = (stored.is_some(), stored.unwrap_or_default());
        layout::check_format(&stored)?;
        self.owned.lock().extend(summaries.keys().cloned());
        let mut wanted = self.without_outdated(&stored, archive, summaries);
        for plan in &archive.plans {
            match self.record(plan, &stored, texts_size(&wanted)).await {
                Err(error) if error.is_inconclusive() => return Err(error),
                // A record that stayed behind would take its rule back to an old version at the next start.
                Err(error) => self.warn_once(&error),
                Ok(record) => wanted.extend(record),
            }
        }
        let mut events = Vec::new();
        for (rule, (summary, is_whole)) in
            summaries.iter().filter_map(|(rule, told)| Some((rule, told.as_ref()?)))
        {
            let (stem, mut summary) = (self.stem(rule), summary.clone());
            let before = layout::read::<Summary>(&stored, &stem, STATUS);
            if let Some(before) = before.as_ref().filter(|_| !is_whole) {
                (summary.held, summary.waiting) = (before.held, before.waiting);
            }
            events.extend(summary.news(rule, before.as_ref()).filter(|_| !is_object(&summary.source)));
            wanted.insert(format!("{stem}.{STATUS}"), json!(summary).to_string());
        }
        self.add_failures(&mut wanted, failures);

        let gone =
            stored.keys().filter(|key| !wanted.contains_key(*key)).map(|key| (key.clone(), Value::Null));
        let new = wanted.iter().filter(|(key, text)| stored.get(*key) != Some(text));
        let data: Map<_, _> =
            gone.chain(new.map(|(key, text)| (key.clone(), text.as_str().into()))).collect();
        if data.is_empty() {
            return Ok(());
        }
        let (api, url, body) = (
            self.cluster.api(),
            self.url(self.name.name()),
            config_map(self.name.name(), "state", data.into()),
        );
        let reply =
            if exists { api.patch(&url, MERGE_PATCH, &body).await? } else { api.create(&url, body).await? };
        info!(state = %self.name, "state saved");
        if let Ok(object) = Object::parse(&Kind::new("v1", "ConfigMap"), &reply) {
            events.into_iter().for_each(|event| recorder.send(&self.cluster, "krule", &object, event));
        }
        for name in self.texts_apart(&stored).difference(&self.texts_apart(&wanted)) {
            if let Err(error) = api.delete(&self.url(name), &json!({})).await {
                warn!(object = name, %error, "left in place: it is no longer needed");
            }
        }
        Ok(())
    }

    /// They come last, and give way to all else, since a state that is too large to save would stop every roll-out.
    fn add_failures(&self, wanted: &mut Entries, failures: &SavedFailures) {
        let key = |rule: &str| format!("{}.{FAILURES}", self.stem(rule));
        failures.texts().for_each(|(rule, _)| _ = wanted.remove(&key(rule)));
        let mut used: usize = wanted.iter().map(|(key, text)| key.len() + text.len()).sum();
        for (rule, text) in failures.texts().filter_map(|(rule, text)| Some((rule, text?))) {
            let text = match used + text.len() > MAX_BYTES {
                true => Failures::decode(text).and_then(|all| all.encode(0)).unwrap_or_default(),
                false => text.clone(),
            };
            used += text.len();
            wanted.insert(key(rule), text);
        }
    }

    /// Returns the stored entries, less those of this process that are to be replaced or removed.
    fn without_outdated(&self, stored: &Entries, archive: &Archive, summaries: &Summaries) -> Entries {
        let (owned, tags) = (self.owned.lock(), [self.scope.tag(), self.scope.shard_tag()]);
        let is_kept = |key: &str| {
            let inherited = || {
                layout::rule_of(key, &tags[1]).filter(|rule| self.first_release_stem(rule, stored).is_some())
            };
            let Some(rule) =
                layout::rule_of(key, &tags[0]).or_else(inherited).filter(|rule| owned.contains(*rule))
            else {
                return true;
            };
            let plan = archive.plans.iter().find(|plan| plan.newest.name == rule);
            match key.rsplit('.').next().unwrap_or_default() {
                STATUS | FAILURES => summaries.contains_key(rule),
                RESUME => plan.is_some_and(|plan| plan.progress.halt.is_some()),
                _ => plan.is_none() && archive.spared.contains(rule),
            }
        };
        let kept =
            stored.iter().filter(|(key, _)| is_kept(key)).map(|(key, text)| (key.clone(), text.clone()));
        kept.chain([(FORMAT_KEY.into(), FORMAT.into())]).collect()
    }

    /// Returns the entries for one plan, given that `used` bytes are taken. It first stores each text that has no room.
    async fn record(&self, plan: &Plan, stored: &Entries, mut used: usize) -> Result<Entries, ApiError> {
        let (rule, mut record, mut origins, mut hashes) =
            (&plan.newest.name, Entries::new(), Vec::new(), Vec::new());
        let stem = self.stem(rule);
        for (number, version) in plan.texts().enumerate() {
            let text = layout::text_of(version);
            let hash = tracking::hash(&text);
            let apart = format!("{}-{}", self.name.name(), tracking::hash(&format!("{stem}/{hash}")));
            let stored_in = (used + text.len() > INLINE_BYTES).then_some(apart);
            match &stored_in {
                Some(name)
                    if layout::origins(stored, &stem).any(|known| known.stored_in.as_ref() == Some(name)) => {
                }
                Some(name) => {
                    let body = config_map(name, "text", json!({format!("{rule}.yaml"): text}));
                    match self.cluster.api().create(&self.url(name), body).await {
                        Err(error) if error.class != ErrorClass::Conflict => return Err(error),
                        _ => {}
                    }
                }
                None => {
                    used += text.len();
                    record.insert(layout::text_key(&stem, number), text);
                }
            }
            // An older version may lack a param that has been set since, and is then loaded without it.
            let fitting = self.settings_of(rule).filter(|setting| setting.fits(version));
            let set = fitting.map(|setting| setting.param.clone()).collect();
            origins.push(Origin {
                file: version.source.name.clone(),
                set,
                scope: Some(self.scope.describe()),
                recorded: number > 0 || !self.is_unrecorded(version),
                stored_in,
            });
            hashes.push(hash);
        }
        let (mut origins, stable) = (origins.into_iter(), hashes.into_iter().next().unwrap_or_default());
        record.insert(format!("{stem}.{ORIGIN}"), json!(origins.next()).to_string());
        if plan.is_shelved {
            let time = layout::read(stored, &stem, REMOVED).unwrap_or_else(|| Timestamp::now().as_second());
            record.insert(format!("{stem}.{REMOVED}"), json!(time).to_string());
        }
        if plan.progress != Progress::default() {
            let rollout = SavedRollout { stable, later: origins.collect(), progress: plan.progress.clone() };
            record.insert(format!("{stem}.{ROLLOUT}"), json!(rollout).to_string());
        }
        Ok(record)
    }

    /// Names the ConfigMaps that hold the texts of this process.
    fn texts_apart(&self, entries: &Entries) -> BTreeSet<String> {
        let owned = self.owned.lock();
        let origins = owned.iter().flat_map(|rule| layout::origins(entries, &self.stem(rule)));
        origins.filter_map(|origin| origin.stored_in).collect()
    }
}

/// Failures do not count, or they would move the texts of rules in and out of the state.
fn texts_size(entries: &Entries) -> usize {
    entries.iter().filter(|(key, _)| !key.ends_with(FAILURES)).map(|(_, text)| text.len()).sum()
}

fn config_map(name: &str, role: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {LABEL: role}}, "data": data})
}
