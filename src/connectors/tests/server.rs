//! A loopback HTTP server that gives canned replies and records what it was sent. A request with
//! the header `x-hang-up` gets no reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub struct Server {
    pub port: u16,
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    connections: Arc<AtomicUsize>,
}

pub fn reply(status: u16, content_type: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// A reply after which the server keeps the connection, and reads another request.
pub const KEEP_ALIVE: &str = "HTTP/1.1 200 OK\r\nconnection: keep-alive\r\ncontent-length: 2\r\n\r\nok";

impl Server {
    pub async fn start(reply: impl Into<Vec<u8>>) -> Self {
        Self::start_with(reply.into(), None).await
    }

    pub async fn start_with(reply: Vec<u8>, tls: Option<TlsAcceptor>) -> Self {
        Self::in_turn(vec![reply], tls).await
    }

    /// Gives each connection the next reply, and the last one from then on.
    pub async fn in_turn(replies: Vec<Vec<u8>>, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let connections = Arc::<AtomicUsize>::default();
        let (log, count) = (requests.clone(), connections.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let reply = &replies[count.fetch_add(1, Ordering::Relaxed).min(replies.len() - 1)];
                let (tls, reply, log) = (tls.clone(), reply.clone(), log.clone());
                // Clients that fail a handshake or hang up early are part of the tests.
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => answer(tls.accept(stream).await?, &reply, &log).await,
                        None => answer(stream, &reply, &log).await,
                    }
                });
            }
        });
        Self { port, url, requests, connections }
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    reply: &[u8],
    log: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    while !stream.fill_buf().await?.is_empty() {
        let mut request = String::new();
        while stream.read_line(&mut request).await? > 2 {}
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).await?;
        let hangs_up = request.contains("x-hang-up: ");
        log.lock().push(request);
        if hangs_up {
            break;
        }
        stream.write_all(reply).await?;
        if reply != KEEP_ALIVE.as_bytes() {
            break;
        }
    }
    stream.shutdown().await
}
