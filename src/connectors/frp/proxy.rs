//! TCP tunnels through an HTTP or SOCKS5 proxy.
//!
//! The proxy is given an address that the guard has passed and never a name, which it might resolve
//! to something else.

use std::io;
use std::net::SocketAddr;

use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_socks::tcp::Socks5Stream;
use url::Url;

use super::transport::explain;
use super::upgrade;
use crate::connectors::CallError;
use crate::connectors::arguments::Argument;
use crate::connectors::net::{Network, TcpOptions, host_port};
use crate::connectors::request::basic_auth;

pub struct Proxy {
    kind: Kind,
    host: String,
    port: u16,
    /// These are the user name and the password.
    credentials: Option<[String; 2]>,
}

enum Kind {
    Http,
    Socks5,
}

impl Proxy {
    pub fn read(argument: &Argument) -> Result<Option<Self>, CallError> {
        let Some(text) = argument.nonempty_text()? else { return Ok(None) };
        let invalid = || argument.invalid("is not a URL of the form scheme://[user:password@]host[:port]");
        let url = Url::parse(&text).map_err(|_| invalid())?;
        // After an unescaped `/`, `?` or `#` in a password, its start passes for the host and port.
        let has_tail = !matches!(url.path(), "" | "/") || url.query().or(url.fragment()).is_some();
        let host = url.host_str().filter(|_| !has_tail).ok_or_else(invalid)?.to_owned();
        let (kind, usual_port) = match url.scheme() {
            "http" => (Kind::Http, 80),
            "socks5" => (Kind::Socks5, 1080),
            other => {
                let message = format!("{other} proxies are not supported: use http or socks5");
                return Err(CallError::new("Unsupported", message));
            }
        };
        let credentials = [url.username(), url.password().unwrap_or_default()]
            .map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let credentials = credentials.iter().any(|text| !text.is_empty()).then_some(credentials);
        Ok(Some(Self { kind, host, port: url.port().unwrap_or(usual_port), credentials }))
    }

    /// This takes no slot at the proxy, because silent servers behind it would hold up all the others.
    pub async fn tunnel(
        &self,
        network: &Network,
        host: &str,
        port: u16,
        options: TcpOptions,
    ) -> Result<TcpStream, CallError> {
        let mut targets = network.resolve(host, port).await?;
        targets.sort_by_key(SocketAddr::is_ipv6);
        let mut failure = None;
        for target in targets {
            let stream = network.dial(&self.host, self.port, options).await;
            let stream =
                stream.map_err(|error| CallError::new(error.code, format!("proxy: {}", error.message)))?;
            match self.ask_for(target, stream).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let doing =
            format!("proxy {} gave no tunnel to {}", host_port(&self.host, self.port), host_port(host, port));
        let failure = failure.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into());
        Err(CallError::new("ProxyFailed", explain(&doing, &failure).message))
    }

    async fn ask_for(&self, target: SocketAddr, stream: TcpStream) -> io::Result<TcpStream> {
        match self.kind {
            Kind::Http => self.ask_by_http(target, stream).await,
            Kind::Socks5 => self.ask_by_socks5(target, stream).await,
        }
    }

    async fn ask_by_http(&self, target: SocketAddr, mut stream: TcpStream) -> io::Result<TcpStream> {
        let authorization = match &self.credentials {
            Some([user, password]) => format!("Proxy-Authorization: {}\r\n", basic_auth(user, password)),
            None => String::new(),
        };
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n");
        let response = upgrade::request(&mut stream, &request).await?;
        if response.status().is_success() {
            return Ok(stream);
        }
        let offers = |scheme: &str| {
            let challenges = response.headers().get_all(http::header::PROXY_AUTHENTICATE);
            challenges
                .iter()
                .any(|offer| offer.as_bytes().to_ascii_lowercase().starts_with(scheme.as_bytes()))
        };
        let lacking = ["ntlm", "negotiate", "digest"].into_iter().find(|scheme| offers(scheme));
        Err(io::Error::other(match lacking {
            Some(scheme) if !offers("basic") => {
                format!("it wants {scheme} authentication, which is not supported")
            }
            _ => format!("it answered {}", response.status()),
        }))
    }

    async fn ask_by_socks5(&self, target: SocketAddr, stream: TcpStream) -> io::Result<TcpStream> {
        let tunnel = match &self.credentials {
            Some([user, password]) => {
                Socks5Stream::connect_with_password_and_socket(stream, target, user, password).await
            }
            None => Socks5Stream::connect_with_socket(stream, target).await,
        };
        tunnel.map(Socks5Stream::into_inner).map_err(|error| match error {
            tokio_socks::Error::Io(error) => error,
            refusal => io::Error::other(refusal),
        })
    }
}
