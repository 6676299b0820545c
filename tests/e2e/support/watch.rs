//! One watch on its way through the proxy, event by event.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::cluster::{Endpoint, Reply};
use super::fault::{Effect, Fault, failure};
use super::proxy::{Body, State};
use super::request::Request;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

type Client = mpsc::UnboundedSender<io::Result<Frame<Bytes>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Relay,
    Silence,
    Close,
    Expire,
}

struct Event {
    line: Bytes,
    version: u64,
    arrived: Instant,
    fault: Option<Fault>,
}

pub(super) struct Watch {
    pub request: Request,
    order: watch::Sender<Order>,
    /// The resource version up to which events have been passed on or lost on purpose.
    version: AtomicU64,
    holding: AtomicBool,
}

impl Watch {
    /// Starts passing the events of `response` on, into the body that it returns.
    pub fn relay(state: Arc<State>, index: usize, request: Request, response: reqwest::Response) -> Body {
        let version = request.parameter("resourceVersion").and_then(|text| text.parse().ok()).unwrap_or(0);
        let order = watch::Sender::new(Order::Relay);
        let watch = Arc::new(Self { request, order, version: version.into(), holding: false.into() });
        state.watches.lock().push(watch.clone());
        let (client, mut frames) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            tokio::select! {
                () = client.closed() => {}
                () = watch.run(&state, index, response, &client) => {}
            }
            state.watches.lock().retain(|other| !Arc::ptr_eq(other, &watch));
        });
        StreamBody::new(futures::stream::poll_fn(move |context| frames.poll_recv(context))).boxed_unsync()
    }

    pub fn order(&self, order: Order) {
        self.order.send_replace(order);
    }

    async fn run(&self, state: &State, index: usize, response: reqwest::Response, client: &Client) {
        let (queue, queued) = mpsc::unbounded_channel();
        let relay = async {
            tokio::join!(self.read(state, response, queue), self.write(state, index, queued, client))
        };
        let mut orders = self.order.subscribe();
        tokio::select! {
            biased;
            _ = orders.wait_for(|order| *order != Order::Relay) => {}
            (outcome, ()) = relay => {
                if let Err(error) = outcome {
                    let _ = client.send(Err(io::Error::other(error)));
                }
                return;
            }
        }
        if *orders.wait_for(|order| *order != Order::Silence).await.unwrap() == Order::Expire {
            let event = json!({"type": "ERROR", "object": failure(410)});
            let _ = client.send(Ok(Frame::data(format!("{event}\n").into())));
        }
    }

    /// Reads on while `write` waits, so that delays do not add up.
    async fn read(
        &self,
        state: &State,
        mut response: reqwest::Response,
        queue: mpsc::UnboundedSender<Event>,
    ) -> reqwest::Result<()> {
        let mut line = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let _ = queue.send(self.judge(state, std::mem::take(&mut line).into()));
                }
            }
        }
        Ok(())
    }

    fn judge(&self, state: &State, line: Bytes) -> Event {
        let event =
            Request { body: serde_json::from_slice(&line).unwrap_or_default(), ..self.request.clone() };
        let version = event.body["object"]["metadata"]["resourceVersion"].as_str();
        let version = version.and_then(|text| text.parse().ok()).unwrap_or(0);
        // Bookmarks come at any time, and would use up a fault that counts.
        let fault = (event.body["type"] != "BOOKMARK").then(|| state.faults.for_event(&event)).flatten();
        if let Some(fault) = &fault {
            fault.record_hit(event);
        }
        Event { line, version, arrived: Instant::now(), fault }
    }

    async fn write(
        &self,
        state: &State,
        index: usize,
        mut queued: mpsc::UnboundedReceiver<Event>,
        client: &Client,
    ) {
        while let Some(event) = queued.recv().await {
            if self.survives(&event).await {
                state.requests.lock()[index].reply_bytes += event.line.len();
                state.activity.fetch_add(1, SeqCst);
                let _ = client.send(Ok(Frame::data(event.line)));
            }
            self.version.fetch_max(event.version, SeqCst);
        }
    }

    async fn survives(&self, event: &Event) -> bool {
        let Some(fault) = &event.fault else { return true };
        match fault.effect() {
            Effect::DelayEvents(delay) => {
                tokio::time::sleep_until(event.arrived + delay).await;
                true
            }
            Effect::HoldEvents => {
                self.holding.store(true, SeqCst);
                let released = fault.released().await;
                self.holding.store(false, SeqCst);
                released
            }
            _ => false,
        }
    }

    /// Whether what it selects is the same now as at the last version that it passed on.
    pub async fn is_caught_up(&self, admin: &Endpoint) -> bool {
        if *self.order.borrow() == Order::Silence || self.holding.load(SeqCst) {
            return true;
        }
        let then = match self.version.load(SeqCst) {
            0 => Some(Vec::new()),
            version => {
                self.list(admin, &format!("resourceVersionMatch=Exact&resourceVersion={version}")).await
            }
        };
        // If the past is compacted away or the kind is gone, there is nothing to compare.
        then.zip(self.list(admin, "").await).is_none_or(|(then, now)| then == now)
    }

    async fn list(&self, admin: &Endpoint, version: &str) -> Option<Vec<Value>> {
        let selectors = self.request.parameters.iter().filter(|(name, _)| name.ends_with("Selector"));
        let query =
            form_urlencoded::Serializer::for_suffix(version.to_owned(), 0).extend_pairs(selectors).finish();
        let request = admin.request("GET", &format!("{}?{query}", self.request.path));
        let reply = Reply::to(request.header("accept", METADATA_ONLY))
            .await
            .ok()
            .filter(|reply| reply.status == 200)?;
        let items = reply.body["items"].as_array().into_iter().flatten();
        Some(items.map(|item| item["metadata"]["resourceVersion"].clone()).collect())
    }
}
