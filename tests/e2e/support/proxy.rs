//! A proxy on loopback between a client and the API server, which records requests and injects faults.
//!
//! It takes plain HTTP, and adds TLS and a token on the way on.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use super::cluster::{Endpoint, RUNTIME, block_on};
use super::fault::{Effect, Fault, Faults, Trigger, failure};
use super::request::Request;
use super::test::{Test, serial};
use super::wait::wait_some;
use super::watch::{Order, Watch};

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A client that has not asked for a refused watch again in this time no longer wants it.
const WATCH_RETRY: Duration = Duration::from_secs(5);

pub(super) struct State {
    pub requests: Mutex<Vec<Request>>,
    pub watches: Mutex<Vec<Arc<Watch>>>,
    pub faults: Faults,
    /// Counts requests, answers and events.
    pub activity: AtomicUsize,
    /// By path, the watches that the server itself has put off, as it does while it fills a new kind's cache.
    put_off: Mutex<HashMap<String, Instant>>,
    upstream: Endpoint,
    admin: Endpoint,
    connections: Mutex<JoinSet<()>>,
    cut: AtomicBool,
    forgotten: AtomicUsize,
}

pub struct Proxy {
    state: Arc<State>,
    url: String,
    kubeconfig: PathBuf,
    listener: JoinHandle<()>,
}

impl Test {
    /// A proxy through which clients are the administrator. An engine has one already.
    pub fn proxy(&self) -> Proxy {
        self.proxy_for(&self.cluster.admin.token)
    }

    pub fn proxy_for(&self, token: &str) -> Proxy {
        let mut upstream = self.cluster.admin.clone();
        upstream.token = token.into();
        let state = Arc::new(State {
            requests: Mutex::default(),
            watches: Mutex::default(),
            faults: Faults::default(),
            activity: AtomicUsize::new(0),
            put_off: Mutex::default(),
            upstream,
            admin: self.cluster.admin.clone(),
            connections: Mutex::default(),
            cut: AtomicBool::new(false),
            forgotten: AtomicUsize::new(0),
        });
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy", "namespace": "$NS"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": url}}],
            "users": [{"name": "proxy", "user": {}}],
        });
        let kubeconfig = self.write(&format!("kubeconfig-{}", serial()), kubeconfig);
        Proxy { listener: RUNTIME.spawn(accept(listener, state.clone())), state, url, kubeconfig }
    }
}

impl Proxy {
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Every request since the start or the last [`forget`](Self::forget), in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.find("*", "")
    }

    /// The requests that could have changed something, refused ones and Events included.
    pub fn writes(&self) -> Vec<Request> {
        self.find("WRITE", "")
    }

    /// The same, but for the creation of a rule's record and key, which happens once for all its parents.
    pub fn writes_for_parents(&self) -> Vec<Request> {
        let mut writes = self.writes();
        writes.retain(|write| !(write.is_for_record() && write.status == Some(201)));
        writes
    }

    /// The requests that fit, in the sense of [`Request::is`].
    pub fn find(&self, verb: &str, target: &str) -> Vec<Request> {
        let requests = self.state.requests.lock();
        let recent = requests.iter().skip(self.state.forgotten.load(SeqCst));
        recent.filter(|request| request.is(verb, target)).cloned().collect()
    }

    /// Waits until such a request has been answered.
    #[track_caller]
    pub fn wait(&self, verb: &str, target: &str) -> Request {
        let answered = || self.find(verb, target).into_iter().find(|request| request.status.is_some());
        wait_some(&format!("a request {verb} {target}"), answered)
    }

    /// Whether every PATCH has had its answer, forgotten ones included.
    pub fn is_answered(&self) -> bool {
        let requests = self.state.requests.lock();
        requests.iter().all(|request| request.status.is_some() || !request.is("PATCH", ""))
    }

    pub fn forget(&self) {
        self.state.forgotten.store(self.state.requests.lock().len(), SeqCst);
    }

    /// The watches that are open now.
    pub fn watches(&self) -> Vec<Request> {
        self.state.watches.lock().iter().map(|watch| watch.request.clone()).collect()
    }

    /// Begins a fault for the requests that fit, in the sense of [`Request::is`]:
    /// `proxy.on("PATCH", "/secrets/").skip(1).once().hold()`, `proxy.on("WATCH", "").drop_events()`.
    pub fn on(&self, verb: &str, target: &str) -> Trigger {
        Trigger::new(self.state.faults.clone(), verb, target)
    }

    /// Ends the open watches that fit with a 410 event. Events that were held back are lost.
    #[track_caller]
    pub fn expire_watches(&self, target: &str) {
        self.order(target, Order::Expire);
    }

    /// Ends the open watches that fit, as the API server does when their time is up.
    #[track_caller]
    pub fn close_watches(&self, target: &str) {
        self.order(target, Order::Close);
    }

    /// Leaves the open watches that fit open, with no event and no end. New ones work.
    #[track_caller]
    pub fn silence_watches(&self, target: &str) {
        self.order(target, Order::Silence);
    }

    /// Closes every connection, and each new one until [`heal`](Self::heal).
    pub fn cut(&self) {
        let mut connections = {
            let mut connections = self.state.connections.lock();
            self.state.cut.store(true, SeqCst);
            std::mem::take(&mut *connections)
        };
        block_on(connections.shutdown());
    }

    /// Ends a cut, and releases every fault.
    pub fn heal(&self) {
        self.state.faults.end_all(Fault::release);
        self.state.cut.store(false, SeqCst);
    }

    /// Whether every watch that the server has put off is open, and every open one has passed on all that has
    /// happened in the cluster.
    pub fn is_caught_up(&self) -> bool {
        if self.state.put_off.lock().values().any(|when| when.elapsed() < WATCH_RETRY) {
            return false;
        }
        let watches = self.state.watches.lock().clone();
        let answers = watches.iter().map(|watch| watch.is_caught_up(&self.state.admin));
        block_on(futures::future::join_all(answers)).into_iter().all(|answer| answer)
    }

    pub(super) fn activity(&self) -> usize {
        self.state.activity.load(SeqCst)
    }

    #[track_caller]
    fn order(&self, target: &str, order: Order) {
        let fitting = wait_some(&format!("an open watch on {target}"), || {
            let mut watches = self.state.watches.lock().clone();
            watches.retain(|watch| watch.request.is("WATCH", target));
            (!watches.is_empty()).then_some(watches)
        });
        fitting.iter().for_each(|watch| watch.order(order));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.cut();
        self.state.faults.end_all(Fault::abandon);
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        let mut connections = state.connections.lock();
        if state.cut.load(SeqCst) {
            continue;
        }
        let _ = stream.set_nodelay(true);
        let state = state.clone();
        // A task of its own carries each request through, whatever becomes of its connection.
        let service = hyper::service::service_fn(move |request| {
            let exchange = tokio::spawn(exchange(state.clone(), request));
            async { exchange.await.unwrap().ok_or(io::Error::from(io::ErrorKind::ConnectionReset)) }
        });
        let stream = hyper_util::rt::TokioIo::new(stream);
        connections.spawn(async {
            let _ = hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await;
        });
    }
}

/// Carries one request. With no answer, its connection is closed.
async fn exchange(state: Arc<State>, incoming: http::Request<Incoming>) -> Option<http::Response<Body>> {
    let (head, body) = incoming.into_parts();
    let body = body.collect().await.ok()?.to_bytes();
    let mut request = Request::new(&head, &body);
    let index = {
        let mut requests = state.requests.lock();
        requests.push(request.clone());
        requests.len() - 1
    };
    // A leader renews its Lease for ever, so often that a slow observer would never see a calm.
    let work = usize::from(!request.is("*", "/leases/"));
    state.activity.fetch_add(work, SeqCst);
    let answered = |status: u16, bytes: usize| {
        let recorded = &mut state.requests.lock()[index];
        (recorded.status, recorded.reply_bytes) = (Some(status), bytes);
        state.activity.fetch_add(work, SeqCst);
    };
    let refuse = |status: u16| {
        answered(status, 0);
        let reply = http::Response::builder().status(status).header("content-type", "application/json");
        let reply = if status == 429 { reply.header("retry-after", "1") } else { reply };
        reply.body(whole(failure(status).to_string().into())).ok()
    };

    let acts_later = |fault: &Fault| {
        matches!(fault.effect(), Effect::StatusAfter(_) | Effect::ResetAfter | Effect::HoldReply)
    };
    let fault = state.faults.for_request(&request);
    if let Some(fault) = fault.as_ref().filter(|fault| !acts_later(fault)) {
        fault.record_hit(request.clone());
        match fault.effect() {
            Effect::Status(status) => return refuse(status),
            Effect::Delay(delay) => tokio::time::sleep(delay).await,
            Effect::Rewrite(_) => {}
            Effect::Hold if fault.released().await => {}
            _ => return None,
        }
    }

    let mut headers = head.headers;
    // Without compression, events can be read on their way.
    for name in
        ["host", "connection", "content-length", "transfer-encoding", "accept-encoding", "authorization"]
    {
        headers.remove(name);
    }
    let onward = state.upstream.request(&request.method, head.uri.path_and_query()?.as_str());
    let response = onward.headers(headers).body(body).send().await.ok()?;
    let status = response.status().as_u16();
    request.status = Some(status);
    let mut reply = http::Response::builder().status(status);
    for (name, value) in response.headers().iter().filter(|(name, _)| *name != "transfer-encoding") {
        reply = reply.header(name, value);
    }
    let body = if request.is_watch() && status == 200 {
        let events = Watch::relay(state.clone(), index, request.clone(), response);
        state.put_off.lock().remove(&request.path);
        answered(status, 0);
        events
    } else {
        if request.is_watch() && status == 429 {
            state.put_off.lock().insert(request.path.clone(), Instant::now());
        }
        let mut bytes = response.bytes().await.ok()?;
        if let Some(Effect::Rewrite(edit)) = fault.as_ref().map(Fault::effect) {
            let mut answer = serde_json::from_slice(&bytes).unwrap();
            edit(&mut answer);
            bytes = answer.to_string().into();
            reply.headers_mut()?.remove("content-length");
        }
        answered(status, bytes.len());
        whole(bytes)
    };

    if let Some(fault) = fault.filter(acts_later) {
        fault.record_hit(request);
        match fault.effect() {
            Effect::StatusAfter(status) => return refuse(status),
            Effect::HoldReply if fault.released().await => {}
            _ => return None,
        }
    }
    reply.body(body).ok()
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}
