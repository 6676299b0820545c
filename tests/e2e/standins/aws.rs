//! A stateful stand-in for the parts of STS, EC2 and Auto Scaling that draining a node uses. Unlike moto,
//! it can hold an instance in `Terminating:Wait`. It checks signatures with code of its own.

// The paths are spelled out because the connector's unit tests include this file by `#[path]`.
#[path = "aws/services.rs"]
mod services;
#[path = "aws/wire.rs"]
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use wire::{Request, failure, has_hung_up, success};

pub const KEY_ID: &str = "AKIAOPERATOR";
pub const SECRET: &str = "dummy-operator-secret";
pub const REGION: &str = "eu-central-1";
pub const WEB_IDENTITY_TOKEN: &str = "dummy-web-identity-token";

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    /// `None` leaves the element out of replies.
    pub dns: Option<String>,
    /// What Auto Scaling reports.
    pub lifecycle: String,
    /// What EC2 reports. `None`: EC2 no longer knows the instance, though its group still lists it.
    pub state: Option<String>,
    pub group: String,
    pub tags: BTreeMap<String, String>,
}

impl Instance {
    /// Running and `InService`.
    pub fn new(id: &str, group: &str, dns: &str) -> Self {
        Self {
            id: id.into(),
            dns: Some(dns.into()),
            lifecycle: "InService".into(),
            state: Some("running".into()),
            group: group.into(),
            tags: [("aws:autoscaling:groupName".into(), group.into())].into(),
        }
    }

    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }
}

/// A request, recorded on arrival.
#[derive(Clone, Debug)]
pub struct Call {
    pub action: String,
    pub parameters: BTreeMap<String, String>,
    /// Empty if the request was not signed.
    pub key_id: String,
    /// The ARN of the role that the signing key was issued for.
    pub role: Option<String>,
    /// The HTTP status, once the request has taken effect or failed.
    pub status: Option<u16>,
}

impl Call {
    /// A parameter; empty if absent.
    pub fn get(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// `prefix.1`, `prefix.2` and so on.
    pub fn list(&self, prefix: &str) -> Vec<String> {
        (1..).map_while(|number| self.parameters.get(&format!("{prefix}.{number}")).cloned()).collect()
    }

    /// EC2 filters, by name.
    pub fn filters(&self) -> BTreeMap<String, Vec<String>> {
        let filter = |number| {
            let name = self.parameters.get(&format!("Filter.{number}.Name"))?;
            Some((name.clone(), self.list(&format!("Filter.{number}.Value"))))
        };
        (1..).map_while(filter).collect()
    }
}

/// An error to answer with. It hits every call unless `times` or `only` narrows it.
#[derive(Clone, Debug)]
pub struct Fault {
    status: u16,
    code: String,
    message: String,
    times: usize,
    only: Option<String>,
}

impl Fault {
    pub fn new(status: u16, code: &str, message: &str) -> Self {
        Self { status, code: code.into(), message: message.into(), times: usize::MAX, only: None }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Hits only calls with a parameter of this name or value, such as `NextToken` or `i-1`.
    pub fn only(self, name_or_value: &str) -> Self {
        Self { only: Some(name_or_value.into()), ..self }
    }

    fn hits(&self, call: &Call) -> bool {
        let is_named = |only| call.parameters.iter().any(|(name, value)| name == only || value == only);
        self.times > 0 && self.only.as_ref().is_none_or(is_named)
    }
}

/// Where a held request waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    /// It has changed nothing. If its client goes away meanwhile, it never will.
    BeforeEffect,
    /// It has taken effect, but its client does not know.
    BeforeReply,
}

struct Key {
    secret: String,
    token: Option<String>,
    role: Option<String>,
}

#[derive(Default)]
struct State {
    instances: BTreeMap<String, Instance>,
    groups: BTreeSet<String>,
    keys: BTreeMap<String, Key>,
    page_size: Option<usize>,
    session_seconds: Option<i64>,
    faults: Vec<(String, Fault)>,
    /// How many requests have reached each hold.
    holds: BTreeMap<(String, Moment), usize>,
    calls: Vec<Call>,
    stopped: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// Listens on loopback until dropped.
pub struct FakeAws {
    address: SocketAddr,
    shared: Arc<Shared>,
}

/// Keeps requests waiting until dropped.
pub struct Hold {
    at: (String, Moment),
    shared: Arc<Shared>,
}

impl FakeAws {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let aws = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let operator = Key { secret: SECRET.into(), token: None, role: None };
        aws.state().keys.insert(KEY_ID.into(), operator);
        let shared = aws.shared.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.state.lock().stopped) {
                let shared = shared.clone();
                // An I/O error means that the client went away, which tests bring about on purpose.
                thread::spawn(move || shared.serve(stream).ok());
            }
        });
        aws
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The variables that point a controller here, as the operator.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_REGION", REGION.into()),
            ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ]
    }

    /// Creates the instance's group too. A group outlives its instances.
    pub fn add(&self, instance: Instance) {
        let mut state = self.state();
        state.groups.insert(instance.group.clone());
        state.instances.insert(instance.id.clone(), instance);
    }

    pub fn remove(&self, id: &str) {
        self.state().instances.remove(id).expect("no such instance");
    }

    pub fn update(&self, id: &str, change: impl FnOnce(&mut Instance)) {
        change(self.state().instances.get_mut(id).expect("no such instance"));
    }

    pub fn set_lifecycle(&self, id: &str, lifecycle: &str) {
        self.update(id, |instance| instance.lifecycle = lifecycle.into());
    }

    pub fn lifecycle(&self, id: &str) -> String {
        self.state().instances[id].lifecycle.clone()
    }

    /// Reservations or groups in one reply.
    pub fn set_page_size(&self, size: usize) {
        self.state().page_size = Some(size);
    }

    /// Overrides the duration that clients ask for.
    pub fn set_session_seconds(&self, seconds: i64) {
        self.state().session_seconds = Some(seconds);
    }

    pub fn fail(&self, action: &str, fault: Fault) {
        self.state().faults.push((action.into(), fault));
    }

    pub fn clear_faults(&self) {
        self.state().faults.clear();
    }

    #[must_use]
    pub fn hold(&self, action: &str, moment: Moment) -> Hold {
        let at = (action.to_owned(), moment);
        self.state().holds.insert(at.clone(), 0);
        Hold { at, shared: self.shared.clone() }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state().calls.clone()
    }

    pub fn calls_of(&self, action: &str) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.action == action).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }
}

impl Drop for FakeAws {
    fn drop(&mut self) {
        self.state().stopped = true;
        // Wakes the listening thread.
        TcpStream::connect(self.address).ok();
    }
}

impl Hold {
    /// Blocks until a request waits here.
    pub fn wait_until_reached(&self) {
        let mut state = self.shared.state.lock();
        let wait =
            self.shared.changed.wait_while_for(&mut state, |state| state.holds[&self.at] == 0, PATIENCE);
        assert!(!wait.timed_out(), "no request reached {:?}", self.at);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.shared.state.lock().holds.remove(&self.at);
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let request = Request::read(&stream)?;
        let parameters: BTreeMap<_, _> = form_urlencoded::parse(&request.body).into_owned().collect();
        let action = parameters.get("Action").cloned().unwrap_or_default();
        let key_id = request.credential().0.to_owned();

        let mut state = self.state.lock();
        let role = state.keys.get(&key_id).and_then(|key| key.role.clone());
        let call = Call { action, parameters, key_id, role, status: None };
        let position = state.calls.len();
        state.calls.push(call.clone());
        if self.pause(&mut state, &call, Moment::BeforeEffect) && has_hung_up(&stream)? {
            return Ok(());
        }
        let (status, body) = match state.admit(&request, &call).and_then(|()| state.perform(&call)) {
            Ok(content) => (200, success(&call.action, &content)),
            Err(fault) => (fault.status, failure(&call.action, &fault)),
        };
        state.calls[position].status = Some(status);
        self.pause(&mut state, &call, Moment::BeforeReply);
        drop(state);
        let head = format!("HTTP/1.1 {status} \r\ncontent-type: text/xml\r\ncontent-length: {}", body.len());
        stream.write_all(format!("{head}\r\nconnection: close\r\n\r\n{body}").as_bytes())
    }

    /// Returns whether the call was held.
    fn pause(&self, state: &mut MutexGuard<'_, State>, call: &Call, moment: Moment) -> bool {
        let at = (call.action.clone(), moment);
        let Some(reached) = state.holds.get_mut(&at) else { return false };
        *reached += 1;
        self.changed.notify_all();
        self.changed.wait_while(state, |state| state.holds.contains_key(&at));
        true
    }
}
