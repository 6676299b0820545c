//! Whether this process may change anything just now.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Url;

#[derive(Clone, Copy)]
enum Permit {
    Never,
    /// A preview may ask the server what it would do.
    DryRuns,
    /// A deadline needs nobody to act on it, so it holds for a process that was frozen.
    Until(Instant),
    Always,
}

/// Checked just before every write and call.
#[derive(Clone)]
pub struct WriteFence(Arc<watch::Sender<Permit>>);

impl Permit {
    fn is_valid(&self) -> bool {
        match self {
            Self::Never | Self::DryRuns => false,
            Self::Until(deadline) => Instant::now() < *deadline,
            Self::Always => true,
        }
    }
}

impl WriteFence {
    pub fn open() -> Self {
        Self(Arc::new(watch::Sender::new(Permit::Always)))
    }

    pub fn closed() -> Self {
        Self(Arc::new(watch::Sender::new(Permit::Never)))
    }

    pub fn for_dry_runs() -> Self {
        Self(Arc::new(watch::Sender::new(Permit::DryRuns)))
    }

    pub(super) fn admits(&self, url: &Url) -> bool {
        self.is_open() || matches!(*self.0.borrow(), Permit::DryRuns) && url.is_dry_run()
    }

    pub fn open_until(&self, deadline: Instant) {
        self.0.send_replace(Permit::Until(deadline));
    }

    pub fn close(&self) {
        self.0.send_replace(Permit::Never);
    }

    pub fn is_open(&self) -> bool {
        self.0.borrow().is_valid()
    }

    pub async fn opened(&self) {
        // The sender is `self`, so the channel cannot close.
        _ = self.0.subscribe().wait_for(Permit::is_valid).await;
    }
}
