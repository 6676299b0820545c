//! HTTP and SOCKS5 proxies that tunnel to loopback addresses and nowhere else.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::TcpStream;

use super::background::{Task, serve_tcp};
use super::session::expect;
use super::websocket::read_head;

/// Stops when dropped.
pub struct Proxy {
    state: Arc<State>,
    port: u16,
    _task: Task,
}

struct State {
    credentials: Option<(String, String)>,
    targets: Mutex<Vec<SocketAddr>>,
}

impl Proxy {
    /// `scheme` is `http`, `socks5` or `ntlm`, which is an HTTP proxy that only ever asks for NTLM.
    /// With `credentials`, a client must give that user and password.
    pub fn start(scheme: &'static str, credentials: Option<(&str, &str)>) -> Self {
        let credentials = credentials.map(|(user, password)| (user.to_owned(), password.to_owned()));
        let state = Arc::new(State { credentials, targets: Mutex::default() });
        let serving = state.clone();
        let (task, port) = serve_tcp(0, move |client| {
            let state = serving.clone();
            async move {
                let client = BufReader::new(client);
                match scheme {
                    "http" => state.serve_http(client).await,
                    "socks5" => state.serve_socks5(client).await,
                    "ntlm" => ask_for_ntlm(client).await,
                    other => panic!("there is no {other} proxy"),
                }
            }
        });
        Self { state, port, _task: task }
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Where clients have asked to go, once past authentication.
    pub fn targets(&self) -> Vec<SocketAddr> {
        self.state.targets.lock().clone()
    }
}

type Client = BufReader<TcpStream>;

impl State {
    async fn serve_http(&self, mut client: Client) -> io::Result<()> {
        let head = read_head(&mut client).await?;
        if let Some((user, password)) = &self.credentials
            && !head.contains(&format!(
                "Proxy-Authorization: Basic {}",
                STANDARD.encode(format!("{user}:{password}"))
            ))
        {
            return client.write_all(b"HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic\r\n\r\n").await;
        }
        let target = head
            .first()
            .and_then(|line| line.strip_prefix("CONNECT ")?.strip_suffix(" HTTP/1.1")?.parse().ok());
        let target = target.ok_or(io::ErrorKind::InvalidData)?;
        self.tunnel(client, target, b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 502 Bad Gateway\r\n\r\n").await
    }

    async fn serve_socks5(&self, mut client: Client) -> io::Result<()> {
        expect(&mut client, &[5]).await?;
        let method = if self.credentials.is_some() { 2 } else { 0 };
        if !read_counted(&mut client).await?.contains(&method) {
            return client.write_all(&[5, 0xff]).await;
        }
        client.write_all(&[5, method]).await?;
        if let Some((user, password)) = &self.credentials {
            expect(&mut client, &[1]).await?;
            let given = [read_counted(&mut client).await?, read_counted(&mut client).await?];
            if given != [user.as_bytes(), password.as_bytes()] {
                return client.write_all(&[1, 1]).await;
            }
            client.write_all(&[1, 0]).await?;
        }
        // CONNECT, to an IPv4 address.
        expect(&mut client, &[5, 1, 0, 1]).await?;
        let target = (Ipv4Addr::from(client.read_u32().await?), client.read_u16().await?).into();
        self.tunnel(client, target, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0], &[5, 5, 0, 1, 0, 0, 0, 0, 0, 0]).await
    }

    async fn tunnel(&self, mut client: Client, target: SocketAddr, yes: &[u8], no: &[u8]) -> io::Result<()> {
        self.targets.lock().push(target);
        if target.ip().is_loopback()
            && let Ok(mut server) = TcpStream::connect(target).await
        {
            client.write_all(yes).await?;
            return copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
        client.write_all(no).await
    }
}

async fn ask_for_ntlm(mut client: Client) -> io::Result<()> {
    read_head(&mut client).await?;
    client.write_all(b"HTTP/1.1 407 Who\r\nProxy-Authenticate: NTLM\r\n\r\n").await
}

async fn read_counted(client: &mut Client) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
