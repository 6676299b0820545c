//! Decides where calls may go. Addresses often come from parents, whose authors are not trusted.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const fn v4(address: Ipv4Addr, prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(address, prefix))
}

const fn v6(address: Ipv6Addr, prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(address, prefix))
}

const LOOPBACK: [IpNet; 2] = [v4(Ipv4Addr::new(127, 0, 0, 0), 8), v6(Ipv6Addr::LOCALHOST, 128)];

/// Where a node's agents and its cloud's metadata service answer.
const NODE_LOCAL: [IpNet; 4] = [
    v4(Ipv4Addr::new(169, 254, 0, 0), 16),
    v6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10),
    // AWS and Alibaba Cloud keep these outside the link-local ranges.
    v6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0), 32),
    v4(Ipv4Addr::new(100, 100, 100, 200), 32),
];

/// Where AWS's agents hand a container its credentials: ECS's, then EKS Pod Identity's two.
const CREDENTIAL_AGENTS: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 2)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 23)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
];

/// One value of `--allow-calls`.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Host(String),
    /// `*.example.com`, held as `.example.com`.
    Subdomains(String),
    Network(IpNet),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a destination: write a host (api.example.com, *.example.com), an IP address or a \
     CIDR range (10.0.0.0/8), with no scheme or port"
)]
pub struct InvalidDestination(String);

impl FromStr for Destination {
    type Err = InvalidDestination;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(address) = ip_literal(text) {
            return Ok(Self::Network(address.to_canonical().into()));
        }
        if let Ok(network) = text.parse::<IpNet>() {
            return Ok(Self::Network(network.trunc()));
        }
        let name = normalize(text);
        match name.strip_prefix("*.") {
            Some(domain) if is_host_name(domain) => Ok(Self::Subdomains(format!(".{domain}"))),
            None if is_host_name(&name) => Ok(Self::Host(name)),
            _ => Err(InvalidDestination(text.to_owned())),
        }
    }
}

impl Destination {
    fn names(&self, host: &str) -> bool {
        match self {
            Self::Host(name) => name == host,
            Self::Subdomains(suffix) => host.ends_with(suffix),
            Self::Network(_) => false,
        }
    }

    fn permits(&self, host: &str, address: IpAddr) -> bool {
        match (self, reserved_range(address)) {
            (Self::Network(network), None) => network.contains(&address),
            // A catch-all such as 0.0.0.0/0 must not open a reserved range in passing.
            (Self::Network(network), Some(range)) => network.contains(&address) && range.contains(network),
            (_, None) => self.names(host),
            // Whoever runs a name's DNS could point it anywhere.
            (_, Some(_)) => self.names(host) && is_localhost(host) && address.is_loopback(),
        }
    }
}

/// The destinations that calls may reach.
#[derive(Clone, Debug)]
pub struct Guard(Policy);

#[derive(Clone, Debug)]
enum Policy {
    Unreserved,
    Listed(Vec<Destination>),
    Loopback,
    CredentialAgents,
}

impl Guard {
    /// With an empty list, everything but loopback and link-local addresses is allowed.
    pub fn new(allowed: Vec<Destination>) -> Self {
        Self(if allowed.is_empty() { Policy::Unreserved } else { Policy::Listed(allowed) })
    }

    pub fn loopback_only() -> Self {
        Self(Policy::Loopback)
    }

    /// Allows loopback and the agents' fixed addresses, whatever is listed. A loopback-only guard stays so.
    pub(super) fn for_credential_agent(&self) -> Self {
        Self(if matches!(self.0, Policy::Loopback) { Policy::Loopback } else { Policy::CredentialAgents })
    }

    /// Says whether any address of this name could be permitted. If not, even the DNS query is not sent.
    pub(super) fn may_resolve(&self, host: &str) -> bool {
        let host = normalize(host);
        match &self.0 {
            Policy::Unreserved => true,
            Policy::Listed(allowed) => {
                allowed.iter().any(|entry| matches!(entry, Destination::Network(_)) || entry.names(&host))
            }
            Policy::Loopback | Policy::CredentialAgents => is_localhost(&host),
        }
    }

    /// Says whether `address`, which `host` resolved to, may be dialled.
    pub(super) fn permits(&self, host: &str, address: IpAddr) -> bool {
        let address = address.to_canonical();
        if !is_one_host(address) {
            return false;
        }
        let host = normalize(host);
        match &self.0 {
            Policy::Unreserved => reserved_range(address).is_none(),
            Policy::Listed(allowed) => allowed.iter().any(|entry| entry.permits(&host, address)),
            Policy::Loopback => address.is_loopback(),
            Policy::CredentialAgents => address.is_loopback() || CREDENTIAL_AGENTS.contains(&address),
        }
    }

    /// Says whether a proxy may be asked for this name. Its addresses are unknown, so no range vouches for it.
    pub(super) fn permits_name(&self, host: &str) -> bool {
        let host = normalize(host);
        match &self.0 {
            _ if is_localhost(&host) => false,
            Policy::Unreserved => true,
            Policy::Listed(allowed) => allowed.iter().any(|entry| entry.names(&host)),
            Policy::Loopback | Policy::CredentialAgents => false,
        }
    }

    /// Says what to do about a refusal.
    pub(super) fn advice(&self) -> &'static str {
        match self.0 {
            Policy::Unreserved => "loopback and link-local addresses need --allow-calls",
            Policy::Listed(_) => "--allow-calls does not list it",
            Policy::Loopback => "only loopback can be reached from here",
            Policy::CredentialAgents => "a credential agent must be on loopback or at its standard address",
        }
    }
}

/// Parses an address that is written out, with or without the brackets of a URL.
pub fn ip_literal(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host).parse().ok()
}

/// Says whether `host` is loopback or node-local, so that its meaning depends on which machine dials it.
pub fn is_local(host: &str) -> bool {
    match ip_literal(host) {
        Some(address) => reserved_range(address.to_canonical()).is_some(),
        None => is_localhost(&normalize(host)),
    }
}

pub fn normalize(host: &str) -> String {
    host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase()
}

fn reserved_range(address: IpAddr) -> Option<IpNet> {
    LOOPBACK.into_iter().chain(NODE_LOCAL).find(|range| range.contains(&address))
}

/// This is false for group addresses, for the unspecified ones, which the kernel takes to mean this
/// machine, and for IPv6 addresses that a gateway would translate into something reserved.
fn is_one_host(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !(matches!(v4.octets(), [0, ..]) || v4.is_multicast() || v4.is_broadcast()),
        IpAddr::V6(Ipv6Addr::LOCALHOST) => true,
        IpAddr::V6(v6) => match v6.segments() {
            // These are the IPv4-compatible, NAT64 and 6to4 forms.
            [0, 0, 0, 0, 0, 0, high, low]
            | [0x64, 0xff9b, _, _, _, _, high, low]
            | [0x2002, high, low, ..] => {
                let inner = IpAddr::V4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
                is_one_host(inner) && reserved_range(inner).is_none()
            }
            _ => !v6.is_multicast(),
        },
    }
}

fn is_localhost(host: &str) -> bool {
    host == "localhost" || host.ends_with(".localhost")
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // Digits and dots alone are a mistyped address.
    name.split('.').all(is_label) && !name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}
