//! The ConfigMap behind `--state`, which holds the text of each rule's last good version.
//!
//! It outlives releases, so its layout is fixed for each `format`: `NAME.yaml` has a rule, and
//! `NAME.origin` says where it came from. Shards share the ConfigMap, and put a tag before the ending.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Listing, RuleSource};
use crate::cluster::{Api, MERGE_PATCH, Url, back_off, lease_name};
use crate::controller::Leadership;
use crate::object::{ApiError, ErrorClass, Name};
use crate::rule::{Rule, Setting, files};
use crate::yaml::{self, Data, Node};

const FORMAT_KEY: &str = "format";
const FORMAT: &str = "1";

#[derive(Clone)]
pub struct Saved {
    api: Api,
    pub name: Name,
    /// What follows a rule's name in this shard's keys.
    tag: String,
    settings: Vec<Setting>,
}

/// What the ConfigMap is to hold.
#[derive(Clone, Default)]
pub struct Archive {
    pub rules: Vec<Arc<Rule>>,
    /// It also keeps whatever it has under these names.
    pub spared: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Origin {
    file: String,
    /// The params that `--set` gave. Their values may be secret, and so are not stored, even as a hash.
    set: BTreeSet<String>,
}

type Entries = BTreeMap<String, String>;

impl RuleSource for Saved {
    /// Only a leader writes here, and a process reads it when it becomes one.
    async fn changed(&mut self) {
        std::future::pending().await
    }

    /// Waits out a fault that may pass, since running the files unjudged could do harm.
    async fn list(&mut self) -> Result<Listing, ApiError> {
        let mut failures = 0;
        let entries = loop {
            match self.read().await {
                Err(error) if error.is_inconclusive() => {
                    failures += 1;
                    if failures == 1 {
                        warn!(state = %self.name, %error, "waiting for the saved rules");
                    }
                    sleep(back_off(failures, Duration::from_millis(100), Duration::from_secs(4))).await;
                }
                entries => break entries?.unwrap_or_default(),
            }
        };
        if let Err(error) = check_format(&entries) {
            warn!(state = %self.name, %error, "saved rules ignored");
            return Ok(Listing::default());
        }
        let revive = |name: &str| {
            let warn = |error: &String| warn!(rule = name, error, "saved version ignored");
            self.revive(name, &entries).inspect_err(warn).ok()
        };
        Ok(Listing::of(self.names(&entries).filter_map(revive)))
    }
}

impl Saved {
    pub fn new(api: Api, name: Name, shard: Option<&str>, settings: Vec<Setting>) -> Self {
        Self { api, name, tag: shard.map(|_| lease_name(".shard", shard)).unwrap_or_default(), settings }
    }

    /// Saves each archive while this process leads, and tries again until that works. A later archive replaces an
    /// earlier one. This ends when no more can come, and the last has been saved.
    pub async fn keep(self, mut archives: watch::Receiver<Archive>, leadership: Leadership) {
        while archives.changed().await.is_ok() {
            let mut failures = 0;
            loop {
                let term = leadership.leading().await;
                let archive = archives.borrow_and_update().clone();
                let Some(saved) = leadership.during(term, self.save(&archive)).await else { continue };
                let Err(error) = saved else { break };
                failures += 1;
                if failures == 1 {
                    warn!(%error, "cannot save the state");
                }
                let pause = sleep(back_off(failures, Duration::from_millis(250), Duration::from_secs(60)));
                // News, or the end of the process, is worth a try at once.
                let is_closed = archives.has_changed().is_err();
                tokio::select! {
                    () = pause => {}
                    _ = archives.changed(), if !is_closed => {}
                }
            }
        }
    }

    /// Makes the ConfigMap hold the archive, and writes only if it does not.
    async fn save(&self, Archive { rules, spared }: &Archive) -> Result<(), ApiError> {
        let stored = self.read().await?;
        let exists = stored.is_some();
        let stored = stored.unwrap_or_default();
        check_format(&stored)?;
        let mut data = Map::from_iter([(FORMAT_KEY.to_owned(), Value::from(FORMAT))]);
        for name in self.names(&stored).filter(|name| !spared.contains(*name)) {
            data.extend(self.keys(name).map(|key| (key, Value::Null)));
        }
        for rule in rules {
            let set = self.settings_of(&rule.name).map(|setting| setting.param.clone()).collect();
            let origin = json!(Origin { file: rule.source.name.clone(), set }).to_string();
            data.extend(self.keys(&rule.name).into_iter().zip([text_of(rule), origin].map(Value::from)));
        }
        data.retain(|key, value| stored.get(key).map(String::as_str) != value.as_str());
        if data.is_empty() {
            return Ok(());
        }
        let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name.name()}, "data": data});
        match exists {
            true => self.api.patch(&self.url(), MERGE_PATCH, &body).await?,
            false => self.api.create(&self.url(), body).await?,
        };
        info!(state = %self.name, "state saved");
        Ok(())
    }

    fn url(&self) -> Url {
        Url::path("/api/v1/namespaces").join(self.name.namespace()).join("configmaps").join(self.name.name())
    }

    async fn read(&self) -> Result<Option<Entries>, ApiError> {
        #[derive(Deserialize)]
        struct ConfigMap {
            #[serde(default)]
            data: Entries,
        }
        match self.api.get(&self.url()).await {
            Err(error) if error.class == ErrorClass::NotFound => Ok(None),
            reply => {
                Ok(Some(serde_json::from_slice::<ConfigMap>(&reply?).map_err(ApiError::malformed)?.data))
            }
        }
    }

    fn keys(&self, rule: &str) -> [String; 2] {
        ["yaml", "origin"].map(|ending| format!("{rule}{}.{ending}", self.tag))
    }

    /// The rules that this shard has saved.
    fn names<'a>(&'a self, entries: &'a Entries) -> impl Iterator<Item = &'a str> {
        let names = entries.keys().filter_map(|key| key.strip_suffix(".origin")?.strip_suffix(&self.tag));
        names.filter(|name| !name.contains('.'))
    }

    fn settings_of(&self, rule: &str) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(move |setting| setting.rule == rule)
    }

    fn revive(&self, name: &str, entries: &Entries) -> Result<Arc<Rule>, String> {
        let [text, origin] = self.keys(name).map(|key| entries.get(&key).map_or("", String::as_str));
        let origin: Origin = serde_json::from_str(origin).map_err(|_| "its origin is not valid JSON")?;
        let given = |param: &&String| self.settings_of(name).any(|setting| setting.param == **param);
        if let Some(param) = origin.set.iter().find(|param| !given(param)) {
            return Err(format!("it ran with `--set {name}.{param}`, which is no longer given"));
        }
        let load = |settings: &[Setting]| {
            let loaded = files::load_bytes(&origin.file, text.as_bytes(), settings);
            let problem =
                || loaded.problems.first().map_or("it is not a rule".into(), |problem| problem.render(false));
            loaded.rules.iter().find(|rule| rule.name == name).cloned().ok_or_else(problem)
        };
        // A `--set` that has been added since may name a param that only the new version has.
        load(&self.settings).or_else(|_| {
            load(
                &self
                    .settings
                    .iter()
                    .filter(|setting| origin.set.contains(&setting.param))
                    .cloned()
                    .collect::<Vec<_>>(),
            )
        })
    }
}

fn check_format(entries: &Entries) -> Result<(), ApiError> {
    let Some(format) = entries.get(FORMAT_KEY).filter(|format| *format != FORMAT) else { return Ok(()) };
    let message =
        format!("its format is {format}, and this krule knows only {FORMAT}: upgrade krule, or delete it");
    Err(ApiError::new(ErrorClass::Invalid, message))
}

/// Gives the file as it was written, unless that holds more than the rule, which might be a Secret.
fn text_of(rule: &Rule) -> String {
    match yaml::parse(&rule.source).as_deref() {
        Ok([only]) if only.span == rule.document.span => rule.source.text.clone(),
        _ => serde_json::to_string(&InOrder(&rule.document)).unwrap_or_default(),
    }
}

/// Keeps the order of keys, which decides the failure that a status reports.
struct InOrder<'a>(&'a Node);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0.data {
            Data::List(items) => serializer.collect_seq(items.iter().map(InOrder)),
            Data::Map(entries) => {
                serializer.collect_map(entries.iter().map(|entry| (&entry.key, InOrder(&entry.value))))
            }
            _ => self.0.to_value().serialize(serializer),
        }
    }
}
