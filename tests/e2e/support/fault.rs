//! What the proxy can do to requests and watch events, and to which.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::request::Request;
use super::wait::wait_some;

#[derive(Clone, Copy)]
pub(super) enum Effect {
    Status(u16),
    StatusAfter(u16),
    Rewrite(fn(&mut Value)),
    ResetBefore,
    ResetAfter,
    Hold,
    HoldReply,
    Delay(Duration),
    DelayEvents(Duration),
    DropEvents,
    HoldEvents,
}

impl Effect {
    fn is_for_events(self) -> bool {
        matches!(self, Self::DelayEvents(_) | Self::DropEvents | Self::HoldEvents)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Active,
    Released,
    Abandoned,
}

type Filter = Box<dyn Fn(&Request) -> bool + Send + Sync>;

/// The faults of one proxy. Of those that fit, the oldest strikes.
#[derive(Clone, Default)]
pub(super) struct Faults(Arc<Mutex<Vec<Fault>>>);

impl Faults {
    pub fn for_request(&self, request: &Request) -> Option<Fault> {
        self.0.lock().iter().find(|fault| !fault.effect().is_for_events() && fault.strikes(request)).cloned()
    }

    /// `watch` has the event as its body.
    pub fn for_event(&self, watch: &Request) -> Option<Fault> {
        self.0.lock().iter().find(|fault| fault.effect().is_for_events() && fault.strikes(watch)).cloned()
    }

    pub fn end_all(&self, end: impl Fn(&Fault)) {
        self.0.lock().drain(..).for_each(|fault| end(&fault));
    }
}

/// Picks requests, or the events of watches. One of the methods that return a [`Fault`] sets it to work.
#[must_use]
pub struct Trigger {
    faults: Faults,
    description: String,
    filters: Vec<Filter>,
    skip: usize,
    times: usize,
}

impl Trigger {
    pub(super) fn new(faults: Faults, verb: &str, target: &str) -> Self {
        let description = format!("{verb} {target}");
        let (verb, target) = (verb.to_owned(), target.to_owned());
        let all = Self { faults, description, filters: Vec::new(), skip: 0, times: usize::MAX };
        all.when(move |request| request.is(&verb, &target))
    }

    /// Narrows the choice. For the effects on events, `body` is the event: `type` and `object`.
    pub fn when(mut self, filter: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(filter));
        self
    }

    /// Lets the first few pass.
    pub fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Strikes so often, instead of until released.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    pub fn once(self) -> Self {
        self.times(1)
    }

    /// Answers with this status in the API server's place.
    pub fn status(self, status: u16) -> Fault {
        self.cause(Effect::Status(status))
    }

    /// Lets the request take effect, then answers with this status.
    pub fn status_after(self, status: u16) -> Fault {
        self.cause(Effect::StatusAfter(status))
    }

    /// Edits the API server's answer.
    pub fn rewrite(self, edit: fn(&mut Value)) -> Fault {
        self.cause(Effect::Rewrite(edit))
    }

    /// Closes the connection; the API server hears nothing.
    pub fn reset_before(self) -> Fault {
        self.cause(Effect::ResetBefore)
    }

    /// Lets the request take effect, then closes the connection without an answer.
    pub fn reset_after(self) -> Fault {
        self.cause(Effect::ResetAfter)
    }

    /// Keeps the request from the API server. Once released it goes on, even if its sender has died.
    pub fn hold(self) -> Fault {
        self.cause(Effect::Hold)
    }

    /// Lets the request take effect, and keeps the answer until released.
    pub fn hold_reply(self) -> Fault {
        self.cause(Effect::HoldReply)
    }

    pub fn delay(self, delay: Duration) -> Fault {
        self.cause(Effect::Delay(delay))
    }

    /// Delivers events late and in order. Like the next two, it acts on watches that are open already, too.
    pub fn delay_events(self, delay: Duration) -> Fault {
        self.cause(Effect::DelayEvents(delay))
    }

    pub fn drop_events(self) -> Fault {
        self.cause(Effect::DropEvents)
    }

    /// Keeps an event, and all behind it, until released.
    pub fn hold_events(self) -> Fault {
        self.cause(Effect::HoldEvents)
    }

    fn cause(self, effect: Effect) -> Fault {
        let Self { faults, description, filters, skip, times } = self;
        let (seen, hits, phase) = (Mutex::new(0), Mutex::default(), watch::Sender::new(Phase::Active));
        let fault = Fault(Arc::new(Shared { description, filters, skip, times, effect, seen, hits, phase }));
        faults.0.lock().push(fault.clone());
        fault
    }
}

struct Shared {
    description: String,
    filters: Vec<Filter>,
    skip: usize,
    times: usize,
    effect: Effect,
    seen: Mutex<usize>,
    hits: Mutex<Vec<Request>>,
    phase: watch::Sender<Phase>,
}

/// A fault at work. Dropping the handle does not end it.
#[derive(Clone)]
pub struct Fault(Arc<Shared>);

impl Fault {
    /// How often it has struck.
    pub fn hits(&self) -> usize {
        self.0.hits.lock().len()
    }

    /// Waits until it has struck, and returns the request. One that was to take effect first has done so.
    #[track_caller]
    pub fn wait(&self) -> Request {
        self.wait_hits(1)
    }

    #[track_caller]
    pub fn wait_hits(&self, count: usize) -> Request {
        let what = format!("hit {count} of the fault on {}", self.0.description);
        wait_some(&what, || self.0.hits.lock().get(count - 1).cloned())
    }

    /// Ends the fault, and lets what it holds go on.
    pub fn release(&self) {
        self.0.phase.send_replace(Phase::Released);
    }

    /// Ends the fault, and loses what it holds.
    pub fn abandon(&self) {
        self.0.phase.send_replace(Phase::Abandoned);
    }

    pub(super) fn effect(&self) -> Effect {
        self.0.effect
    }

    pub(super) fn record_hit(&self, request: Request) {
        self.0.hits.lock().push(request);
    }

    /// Waits for the fault to end, and says whether what it held goes on.
    pub(super) async fn released(&self) -> bool {
        let mut phase = self.0.phase.subscribe();
        *phase.wait_for(|phase| *phase != Phase::Active).await.unwrap() == Phase::Released
    }

    fn strikes(&self, request: &Request) -> bool {
        if *self.0.phase.borrow() != Phase::Active || !self.0.filters.iter().all(|filter| filter(request)) {
            return false;
        }
        let mut seen = self.0.seen.lock();
        *seen += 1;
        *seen > self.0.skip && *seen - self.0.skip <= self.0.times
    }
}

/// A failure in the API server's own form.
pub(super) fn failure(code: u16) -> Value {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": format!("injected fault: {reason}"),
    })
}
