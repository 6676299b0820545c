//! Sends Kubernetes Events in the background. Repeats are counted, and no parent can flood the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::api::MERGE_PATCH;
use super::{Cluster, Url};
use crate::object::{ApiError, ErrorClass, Object};
use crate::plan::Event;

const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_REASON_BYTES: usize = 128;
const QUEUE_LENGTH: usize = 4096;
const MAX_PARENTS: usize = 4096;
/// A parent may send this many events at once, and earns one more each `REFILL`.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(10);

enum Job {
    Send { cluster: Arc<Cluster>, source: String, about: Value, event: Event },
    Flush(oneshot::Sender<()>),
}

pub struct Recorder(mpsc::Sender<Job>);

/// One parent's recent events, oldest first.
struct History {
    /// When its allowance will be full again.
    full_at: Instant,
    sent: Vec<Sent>,
}

struct Sent {
    event: Event,
    /// Empty until the server has it.
    name: String,
    count: u32,
    due: Instant,
}

impl Recorder {
    pub fn start() -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(deliver(receiver));
        Self(sender)
    }

    /// Drops the event if the queue is full: events are a courtesy, and must not slow a pass.
    pub fn send(&self, cluster: &Arc<Cluster>, source: &str, parent: &Object, mut event: Event) {
        cut(&mut event.message, MAX_MESSAGE_BYTES);
        cut(&mut event.reason, MAX_REASON_BYTES);
        let (value, name) = (parent.value(), parent.name());
        let about = json!({"apiVersion": value["apiVersion"], "kind": value["kind"], "namespace": name.namespace(), "name": name.name(), "uid": parent.uid()});
        _ = self.0.try_send(Job::Send { cluster: cluster.clone(), source: source.into(), about, event });
    }

    /// Waits for the events queued so far.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.0.send(Job::Flush(done)).await.is_ok() {
            _ = flushed.await;
        }
    }
}

fn cut(text: &mut String, limit: usize) {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
}

async fn deliver(mut jobs: mpsc::Receiver<Job>) {
    let mut histories: HashMap<String, History> = HashMap::new();
    let mut has_warned = false;
    while let Some(job) = jobs.recv().await {
        let (cluster, source, about, event) = match job {
            Job::Send { cluster, source, about, event } => (cluster, source, about, event),
            Job::Flush(done) => {
                _ = done.send(());
                continue;
            }
        };
        let now = Instant::now();
        if histories.len() >= MAX_PARENTS {
            // Keeps the parents that have used most of their allowance, since those are the ones to hold back.
            histories.retain(|_, history| history.full_at > now + REFILL * (BURST / 2));
            if histories.len() >= MAX_PARENTS / 2 {
                histories.clear();
            }
        }
        let history = histories
            .entry(format!("{source}/{}", about["uid"]))
            .or_insert_with(|| History { full_at: now, sent: Vec::new() });
        let Some(sent) = history.admit(event, now) else { continue };
        match publish(&cluster, &source, &about, sent).await {
            Err(error) if error.class == ErrorClass::NamespaceTerminating => {}
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!(source, %error, "cannot send events")
            }
            Err(_) => {}
            Ok(()) => has_warned = false,
        }
    }
}

impl History {
    /// Counts the event, and gives it back if it may be sent now.
    fn admit(&mut self, event: Event, now: Instant) -> Option<&mut Sent> {
        let known = self.sent.iter().position(|sent| sent.event == event).map(|at| self.sent.remove(at));
        if self.sent.len() >= BURST as usize {
            self.sent.remove(0);
        }
        self.sent.push(known.unwrap_or(Sent { event, name: String::new(), count: 0, due: now }));
        let sent = self.sent.last_mut()?;
        sent.count = sent.count.saturating_add(1);
        let full_at = self.full_at.max(now) + REFILL;
        if sent.due > now || full_at > now + REFILL * BURST {
            return None;
        }
        self.full_at = full_at;
        // One event that keeps repeating must not use up the allowance of new ones.
        sent.due = if sent.count < 5 { now } else { now + REFILL * 2 };
        Some(sent)
    }
}

async fn publish(cluster: &Cluster, source: &str, about: &Value, sent: &mut Sent) -> Result<(), ApiError> {
    let namespace =
        about["namespace"].as_str().filter(|namespace| !namespace.is_empty()).unwrap_or("default");
    let events = Url::path("/api/v1/namespaces").join(namespace).join("events");
    let now = Timestamp::now();
    let stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    if !sent.name.is_empty() {
        let patch = json!({"count": sent.count, "lastTimestamp": stamp});
        match cluster.api.patch(&events.clone().join(&sent.name), MERGE_PATCH, &patch).await {
            // The server expires events after an hour.
            Err(error) if error.class == ErrorClass::NotFound => {}
            patched => return patched.map(|_| ()),
        }
    }
    let name = format!("{}.{:x}", about["uid"].as_str().unwrap_or_default(), now.as_nanosecond());
    let event = json!({
        "metadata": {"name": name},
        "involvedObject": about,
        "type": if sent.event.warning { "Warning" } else { "Normal" },
        "reason": sent.event.reason,
        "message": sent.event.message,
        "source": {"component": source},
        "reportingComponent": source,
        "count": sent.count,
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
    });
    cluster.api.post(&events, &event).await?;
    sent.name = name;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(message: usize) -> Event {
        Event { warning: false, reason: "Seen".into(), message: message.to_string() }
    }

    #[test]
    fn a_flood_is_bounded_and_the_allowance_returns() {
        let now = Instant::now();
        let mut history = History { full_at: now, sent: Vec::new() };
        assert_eq!((0..1000).filter(|&n| history.admit(event(n), now).is_some()).count(), BURST as usize);
        assert!(history.admit(event(1000), now + REFILL).is_some());
    }

    #[test]
    fn repeats_are_counted_and_leave_room_for_news() {
        let now = Instant::now();
        let mut history = History { full_at: now, sent: Vec::new() };
        assert_eq!((0..1000).filter(|_| history.admit(event(0), now).is_some()).count(), 5);
        assert!(history.admit(event(1), now).is_some());
        assert_eq!(history.admit(event(0), now + REFILL * 2).map(|sent| sent.count), Some(1001));
    }
}
