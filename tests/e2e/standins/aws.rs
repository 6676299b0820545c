//! A stateful stand-in for the parts of STS, EC2 and Auto Scaling that draining a node uses. Unlike moto,
//! it can hold an instance in `Terminating:Wait`. It checks signatures with code of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::{Condvar, Mutex, MutexGuard};
use ring::{digest, hmac};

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

impl State {
    fn admit(&mut self, request: &Request, call: &Call) -> Result<(), Fault> {
        let (service, version) = service_of(&call.action);
        if call.action != "AssumeRoleWithWebIdentity" {
            let token = request.headers.get("x-amz-security-token");
            let key = self.keys.get(&call.key_id).filter(|key| key.token.as_ref() == token);
            let key = key.ok_or_else(|| Fault::new(403, "InvalidClientTokenId", "Unknown key or token"))?;
            if !request.is_signed(&key.secret, service) {
                return Err(Fault::new(403, "SignatureDoesNotMatch", "Wrong signature, region or service"));
            }
        }
        if call.get("Version") != version {
            return Err(Fault::new(400, "NoSuchVersion", "Wrong API version"));
        }
        match self.faults.iter_mut().find(|(action, fault)| *action == call.action && fault.hits(call)) {
            Some((_, fault)) => {
                fault.times -= 1;
                Err(fault.clone())
            }
            None => Ok(()),
        }
    }

    fn perform(&mut self, call: &Call) -> Result<String, Fault> {
        match call.action.as_str() {
            "AssumeRoleWithWebIdentity" if call.get("WebIdentityToken") != WEB_IDENTITY_TOKEN => {
                Err(Fault::new(400, "InvalidIdentityToken", "Unknown token"))
            }
            "AssumeRole" | "AssumeRoleWithWebIdentity" => self.assume_role(call),
            "DescribeInstances" => self.describe_instances(call),
            "DescribeAutoScalingGroups" => Ok(self.describe_groups(call)),
            "CompleteLifecycleAction" => self.complete_lifecycle_action(call),
            _ => Err(Fault::new(400, "InvalidAction", "Unknown action")),
        }
    }

    fn assume_role(&mut self, call: &Call) -> Result<String, Fault> {
        if !call.get("RoleArn").starts_with("arn:") || call.get("RoleSessionName").is_empty() {
            return Err(Fault::new(400, "ValidationError", "Invalid role ARN or session name"));
        }
        let number = self.keys.len();
        let (id, secret) = (format!("ASIASESSION{number}"), format!("dummy-session-secret-{number}"));
        let token = format!("dummy-session-token-{number}");
        let seconds = self.session_seconds.unwrap_or(call.get("DurationSeconds").parse().unwrap_or(3600));
        let expires = (Timestamp::now() + SignedDuration::from_secs(seconds)).to_string();
        let fields = [("AccessKeyId", &id), ("SecretAccessKey", &secret), ("SessionToken", &token)];
        let fields = fields.map(|(name, text)| leaf(name, text)).concat() + &leaf("Expiration", &expires);
        self.keys.insert(id, Key { secret, token: Some(token), role: Some(call.get("RoleArn").into()) });
        Ok(wrap("Credentials", &fields))
    }

    fn describe_instances(&self, call: &Call) -> Result<String, Fault> {
        let ids = call.list("InstanceId");
        let known = || self.instances.values().filter(|instance| instance.state.is_some());
        if let Some(id) = ids.iter().find(|id| known().all(|instance| instance.id != **id)) {
            let message = format!("The instance ID '{id}' does not exist");
            return Err(Fault::new(400, "InvalidInstanceID.NotFound", &message));
        }
        let mut found: Vec<_> =
            known().filter(|instance| ids.is_empty() || ids.contains(&instance.id)).collect();
        for (name, values) in call.filters() {
            let is_listed = |value: Option<&String>| value.is_some_and(|value| values.contains(value));
            match (name.as_str(), name.strip_prefix("tag:")) {
                (_, Some(key)) => found.retain(|instance| is_listed(instance.tags.get(key))),
                ("instance-state-name", _) => found.retain(|instance| is_listed(instance.state.as_ref())),
                ("instance-id", _) => found.retain(|instance| is_listed(Some(&instance.id))),
                _ => return Err(Fault::new(400, "InvalidParameterValue", "Unknown filter")),
            }
        }
        let reservations = found.into_iter().map(|instance| {
            let tags = instance.tags.iter().map(|(key, value)| leaf("key", key) + &leaf("value", value));
            let fields = [
                leaf("instanceId", &instance.id),
                instance.dns.as_ref().map(|dns| leaf("privateDnsName", dns)).unwrap_or_default(),
                wrap("instanceState", &leaf("name", instance.state.as_deref().unwrap_or_default())),
                list("tagSet", "item", tags),
            ];
            list("instancesSet", "item", [fields.concat()])
        });
        let (page, token) = self.page(call, reservations.collect(), "nextToken");
        Ok(list("reservationSet", "item", page) + &token)
    }

    fn describe_groups(&self, call: &Call) -> String {
        // As in AWS, no names means every group of the account.
        let names = call.list("AutoScalingGroupNames.member");
        let groups = self.groups.iter().filter(|name| names.is_empty() || names.contains(name)).map(|name| {
            let members = self.instances.values().filter(|instance| instance.group == *name);
            let members = members.map(|instance| {
                leaf("InstanceId", &instance.id) + &leaf("LifecycleState", &instance.lifecycle)
            });
            leaf("AutoScalingGroupName", name) + &list("Instances", "member", members)
        });
        let (page, token) = self.page(call, groups.collect(), "NextToken");
        list("AutoScalingGroups", "member", page) + &token
    }

    fn complete_lifecycle_action(&mut self, call: &Call) -> Result<String, Fault> {
        if call.get("LifecycleHookName").is_empty()
            || !matches!(call.get("LifecycleActionResult"), "CONTINUE" | "ABANDON")
        {
            return Err(Fault::new(400, "ValidationError", "A hook name and a result are required"));
        }
        let id = call.get("InstanceId");
        let waiting = self.instances.get_mut(id).filter(|instance| {
            instance.group == call.get("AutoScalingGroupName") && instance.lifecycle == "Terminating:Wait"
        });
        let message = format!("No active Lifecycle Action found with instance ID {id}");
        waiting.ok_or_else(|| Fault::new(400, "ValidationError", &message))?.lifecycle =
            "Terminating:Proceed".into();
        Ok(String::new())
    }

    /// The requested page, and the element that leads to the next.
    fn page(&self, call: &Call, all: Vec<String>, token_name: &str) -> (Vec<String>, String) {
        let start = call.get("NextToken").strip_prefix("from/").map_or(0, |start| start.parse().unwrap());
        let end = start + self.page_size.unwrap_or(all.len());
        let token = if end < all.len() { leaf(token_name, &format!("from/{end}")) } else { String::new() };
        (all.into_iter().take(end).skip(start).collect(), token)
    }
}

struct Request {
    headers: BTreeMap<String, String>,
    body: Vec<u8>,
}

impl Request {
    fn read(stream: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let mut headers = BTreeMap::new();
        for line in reader.by_ref().lines().skip(1) {
            let line = line?;
            let Some((name, value)) = line.split_once(':') else { break };
            headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
        }
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
        reader.read_exact(&mut body)?;
        Ok(Self { headers, body })
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    fn authorization(&self, field: &str) -> &str {
        self.header("authorization").split([' ', ',']).find_map(|part| part.strip_prefix(field)).unwrap_or("")
    }

    /// The key's ID and the signature's scope.
    fn credential(&self) -> (&str, &str) {
        self.authorization("Credential=").split_once('/').unwrap_or_default()
    }

    fn is_signed(&self, secret: &str, service: &str) -> bool {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let hash = |bytes: &[u8]| hex(digest::digest(&digest::SHA256, bytes).as_ref());
        let mac = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let (time, names) = (self.header("x-amz-date"), self.authorization("SignedHeaders="));
        let scope = format!("{}/{REGION}/{service}/aws4_request", time.get(..8).unwrap_or_default());
        let headers: String =
            names.split(';').map(|name| format!("{name}:{}\n", self.header(name))).collect();
        let canonical = format!("POST\n/\n\n{headers}\n{names}\n{}", hash(&self.body));
        let key = scope.split('/').fold(format!("AWS4{secret}").into_bytes(), mac);
        let signature =
            mac(key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(canonical.as_bytes())));
        self.credential().1 == scope && self.authorization("Signature=") == hex(&signature)
    }
}

fn has_hung_up(stream: &TcpStream) -> io::Result<bool> {
    stream.set_nonblocking(true)?;
    let is_open = stream.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    stream.set_nonblocking(false)?;
    Ok(!is_open)
}

fn service_of(action: &str) -> (&'static str, &'static str) {
    match action {
        "AssumeRole" | "AssumeRoleWithWebIdentity" => ("sts", "2011-06-15"),
        "DescribeInstances" => ("ec2", "2016-11-15"),
        _ => ("autoscaling", "2011-01-01"),
    }
}

fn success(action: &str, content: &str) -> String {
    let content = match service_of(action) {
        ("ec2", _) => leaf("requestId", "1") + content,
        _ => wrap(&format!("{action}Result"), content) + &wrap("ResponseMetadata", &leaf("RequestId", "1")),
    };
    wrap(&format!("{action}Response"), &content)
}

fn failure(action: &str, fault: &Fault) -> String {
    let error = wrap("Error", &(leaf("Code", &fault.code) + &leaf("Message", &fault.message)));
    match service_of(action) {
        ("ec2", _) => wrap("Response", &wrap("Errors", &error)),
        _ => wrap("ErrorResponse", &error),
    }
}

fn wrap(name: &str, xml: &str) -> String {
    format!("<{name}>{xml}</{name}>")
}

fn leaf(name: &str, text: &str) -> String {
    wrap(name, &text.replace('&', "&amp;").replace('<', "&lt;"))
}

fn list(name: &str, element: &str, elements: impl IntoIterator<Item = String>) -> String {
    wrap(name, &elements.into_iter().map(|xml| wrap(element, &xml)).collect::<String>())
}
