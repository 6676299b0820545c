//! The only way out: guarded name resolution, dialling, and a concurrency limit per destination.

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

use super::guard::{ip_literal, normalize};
use super::{CallError, Guard};

pub const CALLS_PER_DESTINATION: usize = 32;

/// How long one address has to itself before the next is tried too, as RFC 8305 suggests.
const HEAD_START: Duration = Duration::from_millis(250);

/// Holds an entry only while a call to that destination runs or waits.
type Queues = Arc<Mutex<HashMap<String, Queue>>>;

struct Queue {
    permits: Arc<Semaphore>,
    calls: usize,
}

#[derive(Clone)]
pub struct Network {
    guard: Guard,
    queues: Queues,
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
        Self { guard, queues: Queues::default() }
    }

    /// For the address of a credential agent, which the operator sets and no rule or parent can.
    pub fn for_credential_agent(&self) -> Self {
        Self { guard: self.guard.for_credential_agent(), queues: self.queues.clone() }
    }

    /// Waits for a turn at `host:port`. Hold the slot for as long as the connection lives.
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
        // Made before the wait, so that a call which times out in the queue also leaves it.
        let mut slot = Slot { queues: self.queues.clone(), destination, permit: None };
        slot.permit = permits.acquire_owned().await.ok();
        slot
    }

    #[cfg(test)]
    pub fn busy_destinations(&self) -> usize {
        self.queues.lock().len()
    }

    /// The addresses of `host` that the guard permits; at least one. Use these and never the name again,
    /// because a second lookup may answer differently.
    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, CallError> {
        let not_allowed = || {
            CallError::new("NotAllowed", format!("calls to {host} are not allowed: {}", self.guard.advice()))
        };
        let found = match ip_literal(host) {
            Some(address) => vec![address],
            None if self.guard.may_resolve(host) => tokio::net::lookup_host((host, port))
                .await
                .map_err(|error| CallError::new("UnknownHost", format!("cannot resolve {host}: {error}")))?
                .map(|address| address.ip())
                .collect(),
            None => return Err(not_allowed()),
        };
        let permitted: Vec<_> = found
            .into_iter()
            .filter(|address| self.guard.permits(host, *address))
            .map(|address| SocketAddr::new(address.to_canonical(), port))
            .collect();
        if permitted.is_empty() { Err(not_allowed()) } else { Ok(permitted) }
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

/// `host:port`, with an IPv6 address in brackets.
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
