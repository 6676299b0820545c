//! Connectors reach the network through this module alone. It guards name resolution, dialling and HTTP
//! clients, and limits the calls that run at once to one destination.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::clients::Clients;
use super::egress::Egress;
use super::guard::{ip_literal, normalize};
use super::request::Request;
use super::{CallError, Guard};

pub const CALLS_PER_DESTINATION: usize = 32;

/// How long one address has to itself before the next is tried too, as RFC 8305 suggests.
const HEAD_START: Duration = Duration::from_millis(250);

/// The map holds an entry only while a call to that destination runs or waits.
type Queues = Arc<Mutex<HashMap<String, Queue>>>;

struct Queue {
    permits: Arc<Semaphore>,
    calls: usize,
}

#[derive(Clone)]
pub struct Network {
    guard: Guard,
    queues: Queues,
    egress: Arc<Egress>,
    clients: Arc<Clients>,
    /// A request that names no CA of its own trusts these PEM certificates.
    authorities: Option<Arc<str>>,
}

/// A call's turn at a destination, given up on drop.
pub struct Slot {
    queues: Queues,
    destination: String,
    permit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TcpOptions {
    pub source: Option<IpAddr>,
    pub keepalive: Option<Duration>,
}

impl Network {
    pub fn new(guard: Guard) -> Self {
        Self::with_egress(guard, Egress::new(|name| std::env::var(name).ok()))
    }

    pub fn with_egress(guard: Guard, egress: Egress) -> Self {
        Self {
            guard,
            queues: Queues::default(),
            egress: Arc::new(egress),
            clients: Arc::default(),
            authorities: None,
        }
    }

    /// Returns a network that may reach a credential agent, whose address only the operator can set.
    pub fn for_credential_agent(&self) -> Self {
        // It has clients of its own, or a call could borrow one that holds the agent's guard.
        Self { guard: self.guard.for_credential_agent(), clients: Arc::default(), ..self.clone() }
    }

    pub fn trusting(&self, authorities: Option<String>) -> Self {
        Self { authorities: authorities.map(Into::into), ..self.clone() }
    }

    /// Returns the client that may send `request`, and whether it goes through the egress proxy.
    pub fn client(&self, request: &Request<'_>) -> Result<(reqwest::Client, bool), CallError> {
        let proxy = self.egress.route(&self.guard, &request.url)?;
        let is_proxied = proxy.is_some();
        let request = Request { ca: request.ca.or(self.authorities.as_deref()), ..request.clone() };
        Ok((self.clients.get(&request, &self.guard, proxy)?, is_proxied))
    }

    #[cfg(test)]
    pub fn kept_clients(&self) -> usize {
        self.clients.count()
    }

    /// Waits for a turn at `host:port`. Hold the slot for as long as the call uses its connection.
    pub async fn slot(&self, host: &str, port: u16) -> Slot {
        let destination = host_port(&normalize(host), port);
        let permits = {
            let mut queues = self.queues.lock();
            let queue = queues.entry(destination.clone()).or_insert_with(|| Queue {
                permits: Arc::new(Semaphore::new(CALLS_PER_DESTINATION)),
                calls: 0,
            });
            queue.calls += 1;
            queue.permits.clone()
        };
        // The slot is made before the wait, so that a call which times out in the queue also leaves it.
        let mut slot = Slot { queues: self.queues.clone(), destination, permit: None };
        slot.permit = permits.acquire_owned().await.ok();
        slot
    }

    #[cfg(test)]
    pub fn busy_destinations(&self) -> usize {
        self.queues.lock().len()
    }

    /// Returns the addresses of `host` that the guard permits, or fails if there is none. Never use the name
    /// again, because a second lookup may answer differently.
    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, CallError> {
        resolve(&self.guard, host, port).await
    }

    /// Connects to the first permitted address of `host` that answers. It takes no slot.
    pub async fn dial(&self, host: &str, port: u16, options: TcpOptions) -> Result<TcpStream, CallError> {
        let mut untried = self.resolve(host, port).await?.into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
        loop {
            attempts.extend(untried.next().map(|address| connect(address, options)));
            match tokio::time::timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(stream))) => return Ok(stream),
                // A refusal says more than another address family's "unreachable".
                Ok(Some(Err(error))) if failure.kind() != io::ErrorKind::ConnectionRefused => failure = error,
                Ok(None) => break,
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
        Err(CallError::io(&format!("cannot connect to {}", host_port(host, port)), &failure))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut queues = self.queues.lock();
        match queues.get_mut(&self.destination) {
            Some(queue) if queue.calls > 1 => queue.calls -= 1,
            _ => drop(queues.remove(&self.destination)),
        }
    }
}

/// This stands apart from [`Network`], because a client's resolver must not own the network that owns it.
pub async fn resolve(guard: &Guard, host: &str, port: u16) -> Result<Vec<SocketAddr>, CallError> {
    let found = match ip_literal(host) {
        Some(address) => vec![address],
        None if guard.may_resolve(host) => tokio::net::lookup_host((host, port))
            .await
            .map_err(|error| CallError::new("UnknownHost", format!("cannot resolve {host}: {error}")))?
            .map(|address| address.ip())
            .collect(),
        None => return Err(not_allowed(guard, host)),
    };
    let permitted: Vec<_> = found
        .into_iter()
        .filter(|address| guard.permits(host, *address))
        .map(|address| SocketAddr::new(address.to_canonical(), port))
        .collect();
    if permitted.is_empty() { Err(not_allowed(guard, host)) } else { Ok(permitted) }
}

pub fn not_allowed(guard: &Guard, host: &str) -> CallError {
    CallError::new("NotAllowed", format!("calls to {host} are not allowed: {}", guard.advice()))
}

/// Formats `host:port`, with an IPv6 address in brackets.
pub fn host_port(host: &str, port: u16) -> String {
    match ip_literal(host) {
        Some(address) => SocketAddr::new(address, port).to_string(),
        None => format!("{host}:{port}"),
    }
}

async fn connect(address: SocketAddr, options: TcpOptions) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(source) = options.source {
        socket.bind(SocketAddr::new(source, 0))?;
    }
    if let Some(idle) = options.keepalive {
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))?;
    }
    socket.set_nodelay(true)?;
    socket.connect(address).await
}
