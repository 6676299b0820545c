//! Lets callers that want the same thing at the same time share one request.
//!
//! A lock would do that too, but a pass may go unpolled while it waits for its turn to plan, and all behind
//! its lock would wait with it. Here any caller drives the request, so none depends on another.

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};

pub struct SingleFlight<T>(Option<WeakShared<BoxFuture<'static, T>>>);

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> SingleFlight<T> {
    /// Joins the request that is under way, or else starts this one. It ends with its last caller.
    pub fn join(
        &mut self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Shared<BoxFuture<'static, T>> {
        let under_way =
            self.0.as_ref().and_then(WeakShared::upgrade).filter(|flight| flight.peek().is_none());
        let flight = under_way.unwrap_or_else(|| request.boxed().shared());
        self.0 = flight.downgrade();
        flight
    }
}
