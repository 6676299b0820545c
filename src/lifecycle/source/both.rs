//! Joins the rule files and the Rule objects into one source.

use futures::future::OptionFuture;

use super::{Listing, RuleFiles, RuleObjects, RuleSource};
use crate::object::ApiError;

pub struct Sources {
    files: RuleFiles,
    objects: Option<RuleObjects>,
    of_objects: Listing,
    /// A listing that nothing here has asked for reads both.
    changed: Option<Which>,
}

#[derive(PartialEq)]
enum Which {
    Files,
    Objects,
}

impl Sources {
    /// The files have just been read, so the first listing reads only the objects.
    pub fn new(files: RuleFiles, objects: Option<RuleObjects>) -> Self {
        Self { files, objects, of_objects: Listing::default(), changed: Some(Which::Objects) }
    }
}

impl RuleSource for Sources {
    async fn changed(&mut self) {
        self.changed = Some(tokio::select! {
            () = self.files.changed() => Which::Files,
            Some(()) = OptionFuture::from(self.objects.as_mut().map(RuleObjects::changed)) => Which::Objects,
        });
    }

    async fn list(&mut self) -> Result<Listing, ApiError> {
        let changed = self.changed.take();
        let mut listing =
            if changed == Some(Which::Objects) { self.files.listing() } else { self.files.list().await? };
        if let Some(objects) = self.objects.as_mut().filter(|_| changed != Some(Which::Files)) {
            self.of_objects = objects.list().await?;
        }
        listing.0.extend(self.of_objects.0.iter().cloned());
        Ok(listing)
    }
}
