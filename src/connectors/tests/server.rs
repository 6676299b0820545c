//! A loopback HTTP server that gives one canned reply and records what it was sent.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub struct Server {
    pub port: u16,
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

pub fn reply(status: u16, content_type: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} \r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

impl Server {
    pub async fn start(reply: impl Into<String>) -> Self {
        Self::start_with(reply.into(), None).await
    }

    pub async fn start_with(reply: String, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                // Clients that fail a handshake or hang up early are part of the tests.
                let _ = match &tls {
                    Some(tls) => async { answer(tls.accept(stream).await?, &reply, &log).await }.await,
                    None => answer(stream, &reply, &log).await,
                };
            }
        });
        Self { port, url, requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    reply: &str,
    log: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut request = String::new();
    while stream.read_line(&mut request).await? > 2 {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).await?;
    log.lock().push(request);
    stream.write_all(reply.as_bytes()).await?;
    stream.shutdown().await
}
