//! The ConfigMap behind `--state`. It holds each rule's plan, with the text of its versions, and its summary.

mod failures;
mod keeper;
pub mod layout;
mod load;
mod save;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use tracing::warn;

pub use keeper::keep;
pub use layout::{Scope, text_of};
pub use save::INLINE_BYTES;

use crate::cluster::{Cluster, Url};
use crate::driver::books::Past;
use crate::object::{ApiError, ErrorClass, Name};
use crate::rollout::Plan;
use crate::rule::Setting;
use layout::Entries;

pub struct Store {
    cluster: Arc<Cluster>,
    pub name: Name,
    scope: Scope,
    settings: Vec<Setting>,
    /// Unrelated processes may share the default ConfigMap. There, a record is this one's only if it came from one
    /// of these places or has the name of one of its rules.
    places: Option<Vec<PathBuf>>,
    /// These are the rules whose records it may remove.
    owned: Mutex<BTreeSet<String>>,
    /// This is what the state said of each rule when it was last loaded.
    pasts: Mutex<BTreeMap<String, Past>>,
    has_warned: AtomicBool,
}

/// What the ConfigMap is to hold.
#[derive(Default)]
pub struct Archive {
    pub plans: Vec<Arc<Plan>>,
    /// It also keeps whatever it has under these names.
    pub spared: BTreeSet<String>,
}

impl Store {
    pub fn new(
        cluster: Arc<Cluster>,
        name: Name,
        scope: Scope,
        settings: Vec<Setting>,
        places: Option<Vec<PathBuf>>,
    ) -> Self {
        Self {
            cluster,
            name,
            scope,
            settings,
            places,
            owned: Mutex::default(),
            pasts: Mutex::default(),
            has_warned: false.into(),
        }
    }

    /// Tells whether `--state` has named it.
    pub fn is_chosen(&self) -> bool {
        self.places.is_none()
    }

    pub fn warn_once(&self, error: &ApiError) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            let note = "it is kept in memory, so after a restart no earlier version serves the parents that wait for an edit; \
                        `krule rbac` prints the permission, and `--state none` asks for none";
            warn!(state = %self.name, %error, note, "cannot save the state");
        }
    }

    fn url(&self, name: &str) -> Url {
        Url::path("/api/v1/namespaces").join(self.name.namespace()).join("configmaps").join(name)
    }

    async fn read(&self, name: &str) -> Result<Option<Entries>, ApiError> {
        #[derive(Deserialize)]
        struct ConfigMap {
            #[serde(default)]
            data: Entries,
        }
        match self.cluster.api().get(&self.url(name)).await {
            Err(error) if error.class == ErrorClass::NotFound => Ok(None),
            reply => {
                Ok(Some(serde_json::from_slice::<ConfigMap>(&reply?).map_err(ApiError::malformed)?.data))
            }
        }
    }

    fn stem(&self, rule: &str) -> String {
        format!("{rule}{}", self.scope.tag())
    }

    /// Returns the stem of the record that the first release has left of a rule, if there is one.
    fn first_release_stem(&self, rule: &str, entries: &Entries) -> Option<String> {
        let stem = format!("{rule}{}", self.scope.shard_tag());
        layout::read::<layout::Origin>(entries, &stem, layout::ORIGIN)?.scope.is_none().then_some(stem)
    }

    fn settings_of(&self, rule: &str) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(move |setting| setting.rule == rule)
    }
}
