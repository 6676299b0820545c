//! A stand-in for the API server on loopback. It lists one recorded bus and its children under any number of names,
//! and passes every other request on to the real server.
//!
//! A child's marks depend on its name, so a first krule finds them wrong and writes each child once. The stand-in keeps
//! the marks of those writes, and from then on the fleet is converged.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::client::text;
use crate::run::Run;
use crate::{Result, bus};

/// The label `group` has so many values.
pub const SHARDS: usize = 3;
const PARENTS: &str = "/apis/argoproj.io/v1alpha1/eventbus";
const CHILDREN: [&str; 4] =
    ["/api/v1/services", "/api/v1/configmaps", "/api/v1/secrets", "/apis/apps/v1/statefulsets"];
const MARKS: [&str; 2] = ["krule.dev/hash", "krule.dev/provenance"];
/// The recorded bus has this name.
const FIRST: &str = "bus-0";
const PAGE: usize = 500;
const LISTED_AT: usize = 50_000_000;

type Reply = Response<BoxBody<Bytes, Infallible>>;

pub struct Replay {
    pub kubeconfig: PathBuf,
    fleet: Arc<Fleet>,
    _server: AbortOnDropHandle<()>,
}

struct Fleet {
    size: usize,
    templates: Vec<Template>,
    parent_uid: String,
    /// The marks that krule has written, as JSON, by bus and template.
    marks: Mutex<HashMap<(usize, usize), [String; 2]>>,
    writes: AtomicUsize,
    random: RandomState,
    real: kube::Client,
}

/// A recorded object, with `@WORD@` in place of what differs between buses.
struct Template {
    collection: &'static str,
    name: String,
    json: String,
}

impl Replay {
    /// The run must have one converged bus.
    pub async fn record(run: &Run<'_>, size: usize) -> Result<Self> {
        let mut templates = Vec::new();
        for collection in [PARENTS].into_iter().chain(CHILDREN) {
            let selector = if collection == PARENTS { "" } else { "krule.dev/rule" };
            for mut object in run.client.list(&format!("{collection}?labelSelector={selector}")).await? {
                let metadata = &mut object["metadata"];
                (metadata["uid"], metadata["resourceVersion"]) = ("@UID@".into(), "@REVISION@".into());
                for mark in MARKS.iter().filter(|_| collection != PARENTS) {
                    metadata["annotations"][mark] = format!("@{mark}@").into();
                }
                let name = text(&metadata["name"]).into();
                templates.push(Template { collection, name, json: object.to_string() });
            }
        }
        let parent_uid = text(&run.parents.first().ok_or("there is no bus")?["metadata"]["uid"]).into();
        let (marks, writes, random) = Default::default();
        let real = run.client.inner();
        let fleet = Arc::new(Fleet { size, templates, parent_uid, marks, writes, random, real });

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "replay",
            "clusters": [{"name": "replay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "users": [{"name": "replay", "user": {}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
        });
        let kubeconfig = run.folder.join("replay.yaml");
        std::fs::write(&kubeconfig, config.to_string())?;
        let _server = AbortOnDropHandle::new(tokio::spawn(serve(listener, fleet.clone())));
        Ok(Self { kubeconfig, fleet, _server })
    }

    /// Counts the writes to anything but a Lease.
    pub fn writes(&self) -> usize {
        self.fleet.writes.load(Ordering::Relaxed)
    }
}

async fn serve(listener: TcpListener, fleet: Arc<Fleet>) {
    while let Ok((stream, _)) = listener.accept().await {
        let fleet = fleet.clone();
        _ = stream.set_nodelay(true);
        let service = service_fn(move |request| fleet.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn whole(body: impl Into<Bytes>) -> Reply {
    Response::new(BodyExt::boxed(Full::new(body.into())))
}

impl Fleet {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply> {
        let (mut head, body) = request.into_parts();
        let (body, path) = (body.collect().await?.to_bytes(), head.uri.path());
        let query: HashMap<_, _> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
        let parameter = |name: &str| query.get(name).map_or("", |value| value);
        if parameter("watch") == "true" {
            let quiet = tokio::time::sleep(Duration::from_secs(parameter("timeoutSeconds").parse()?));
            let end = stream::once(quiet).map(|()| Ok(Frame::data(Bytes::new())));
            return Ok(Response::new(BodyExt::boxed(StreamBody::new(end))));
        }
        if path == PARENTS || CHILDREN.contains(&path) {
            return Ok(whole(self.page(
                path,
                parameter("labelSelector"),
                parameter("continue").parse().unwrap_or(0),
            )));
        }
        if head.method != Method::GET && !path.contains("/leases") {
            self.writes.fetch_add(1, Ordering::Relaxed);
            return Ok(whole(self.write(path, &body).ok_or_else(|| format!("{path} is no child"))?));
        }
        head.headers.remove(http::header::HOST);
        let (head, body) = self.real.send(Request::from_parts(head, body.into())).await?.into_parts();
        Ok(Response::from_parts(head, BodyExt::boxed(Full::new(body.collect().await?.to_bytes()))))
    }

    fn page(&self, collection: &str, selector: &str, from: usize) -> String {
        let templates: Vec<usize> =
            (0..self.templates.len()).filter(|&at| self.templates[at].collection == collection).collect();
        let is_selected = |index: &usize| {
            selector.strip_prefix("group=").is_none_or(|group| group == format!("g{}", index % SHARDS))
        };
        let mut buses = (from..self.size).filter(is_selected);
        let mut items = Vec::new();
        for index in buses.by_ref().take(PAGE / templates.len().max(1)) {
            items.extend(templates.iter().map(|&at| self.object(index, at, 0)));
        }
        let metadata = json!({"resourceVersion": LISTED_AT.to_string(), "continue": buses.next().map(|next| next.to_string()).unwrap_or_default()});
        format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items.join(","))
    }

    fn write(&self, path: &str, body: &[u8]) -> Option<String> {
        let name = path.rsplit('/').next()?;
        let index: usize = name.strip_prefix("eventbus-bus-")?.split('-').next()?.parse().ok()?;
        let recorded = name.replace(&format!("bus-{index}"), FIRST);
        let at = self.templates.iter().position(|template| template.name == recorded)?;
        let manifest: Value = serde_json::from_slice(body).ok()?;
        self.marks
            .lock()
            .insert((index, at), MARKS.map(|mark| manifest["metadata"]["annotations"][mark].to_string()));
        Some(self.object(index, at, LISTED_AT))
    }

    fn object(&self, index: usize, at: usize, after: usize) -> String {
        let uid = |at: usize| {
            let [high, low] = [0, 1].map(|half| self.random.hash_one((index, at, half)));
            format!(
                "{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
                high >> 32,
                high as u16,
                (high >> 16) as u16,
                low as u16,
                low >> 16
            )
        };
        let mut json = self.templates[at]
            .json
            .replace(FIRST, &format!("bus-{index}"))
            .replace(&bus::namespace(0), &bus::namespace(index))
            .replace("\"g0\"", &format!("\"g{}\"", index % SHARDS))
            .replace(&self.parent_uid, &uid(0))
            .replace("@UID@", &uid(at))
            .replace("@REVISION@", &(after + 1 + index * self.templates.len() + at).to_string());
        for (mark, value) in MARKS.iter().zip(self.marks.lock().get(&(index, at)).into_iter().flatten()) {
            json = json.replace(&format!("\"@{mark}@\""), value);
        }
        json
    }
}
