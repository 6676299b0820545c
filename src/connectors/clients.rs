//! The reqwest clients that calls share. Each serves one origin with one set of TLS settings, so a kept
//! connection is never lent to a call that could not have opened it.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Proxy};
use rustls::client::Resumption;
use url::Origin;

use super::request::Request;
use super::tls::{self, Trust};
use super::{CallError, Guard, net};

/// Parents choose origins and certificates, so their number must not decide how much is kept.
pub const MAX_CLIENTS: usize = 32;
const MAX_IDLE_CONNECTIONS: usize = 8;

/// Many servers hang up after five idle seconds, and a request that crosses the hang-up is not resent.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A connection that is never idle would otherwise outlive its DNS record and its certificate.
const MAX_AGE: Duration = Duration::from_mins(5);

/// The pool goes on with a dial whose call was given another connection, so no deadline would end it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

struct Entry {
    origin: Origin,
    /// These are the CA, the client certificate and its key.
    tls: [Option<String>; 3],
    made: Instant,
    client: Client,
}

/// The oldest client is first. Each keeps the guard and the proxy that it was made with.
#[derive(Default)]
pub struct Clients(Mutex<VecDeque<Entry>>);

impl Clients {
    pub fn get(
        &self,
        request: &Request<'_>,
        guard: &Guard,
        proxy: Option<Proxy>,
    ) -> Result<Client, CallError> {
        let (origin, identity) = (request.url.origin(), request.identity);
        let tls = [request.ca, identity.map(|own| own.certificate), identity.map(|own| own.key)]
            .map(|pem| pem.map(str::to_owned));
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.made.elapsed() < MAX_AGE);
        if let Some(entry) = entries.iter().find(|entry| entry.origin == origin && entry.tls == tls) {
            return Ok(entry.client.clone());
        }
        let client = build(request, guard, proxy)?;
        if entries.len() == MAX_CLIENTS {
            entries.pop_front();
        }
        entries.push_back(Entry { origin, tls, made: Instant::now(), client: client.clone() });
        Ok(client)
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }
}

fn build(request: &Request<'_>, guard: &Guard, proxy: Option<Proxy>) -> Result<Client, CallError> {
    let trust = match request.url.scheme() {
        "https" => request.ca.map_or(Trust::System, Trust::Only),
        // Plain HTTP must work in an image that has no CA certificates to load.
        _ => Trust::Nobody,
    };
    let mut tls = tls::client_config(trust, request.identity)?;
    // A resumed session would skip the check of the server's certificate.
    tls.resumption = Resumption::disabled();
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("krule/", env!("CARGO_PKG_VERSION")))
        // A redirect would lead somewhere that the guard has not seen.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
    let builder = match proxy {
        // This client resolves no name but the proxy's, which the operator chose.
        Some(proxy) => builder.proxy(proxy),
        None => builder.no_proxy().dns_resolver(GuardedResolver(guard.clone())),
    };
    builder.build().map_err(|error| CallError::new("ConnectionFailed", format!("no HTTP client: {error}")))
}

struct GuardedResolver(Guard);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.0.clone();
        Box::pin(async move {
            // reqwest replaces port 0 with the URL's.
            let addresses = net::resolve(&guard, name.as_str(), 0).await?;
            Ok(Box::new(routable(addresses, has_route).into_iter()) as Addrs)
        })
    }
}

/// reqwest reports the last address's failure, so an address family with no route would hide a refusal.
pub fn routable(addresses: Vec<SocketAddr>, has_route: fn(IpAddr) -> bool) -> Vec<SocketAddr> {
    let (routed, unrouted): (Vec<_>, _) = addresses.into_iter().partition(|address| has_route(address.ip()));
    if routed.is_empty() { unrouted } else { routed }
}

/// Connecting a UDP socket looks up the route, and sends nothing.
fn has_route(address: IpAddr) -> bool {
    let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind(SocketAddr::new(any, 0)).and_then(|socket| socket.connect((address, 1))).is_ok()
}
