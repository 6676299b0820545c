//! The stand-in server's side of one connection: it works out the layers, then answers one login.

use std::io;
use std::sync::Arc;

use md5::{Digest, Md5};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::TlsAcceptor;

use super::background::{Stream, Task, serve_tcp};
use super::{Behaviour, Config, Listener, Logins, pki, udp, websocket};

// The first eight bytes of yamux headers: version, type, flags and stream.
const OPEN: [u8; 8] = [0, 1, 0, 1, 0, 0, 0, 1];
const OPENED: [u8; 8] = [0, 1, 0, 2, 0, 0, 0, 1];
const DATA: [u8; 8] = [0, 0, 0, 0, 0, 0, 0, 1];
const FIN: [u8; 8] = [0, 1, 0, 4, 0, 0, 0, 1];
const PING: [u8; 8] = [0, 2, 0, 1, 0, 0, 0, 0];
const PONG: [u8; 8] = [0, 2, 0, 2, 0, 0, 0, 0];

pub struct StandIn {
    pub config: Config,
    tls: TlsAcceptor,
    logins: Logins,
}

pub fn start(config: Config, logins: Logins) -> (Task, u16) {
    let server = Arc::new(StandIn { tls: pki::acceptor(&config), config, logins });
    match server.config.listener {
        Listener::Tcp | Listener::Wss => serve_tcp(0, move |stream| server.clone().serve(stream)),
        Listener::Kcp => udp::serve_kcp(server),
        Listener::Quic => udp::serve_quic(server),
    }
}

impl StandIn {
    pub async fn serve(self: Arc<Self>, stream: impl Stream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        match self.config.behaviour {
            Behaviour::Silent => drain(stream).await,
            Behaviour::Echo => {
                let (mut from, mut to) = tokio::io::split(stream);
                tokio::io::copy(&mut from, &mut to).await.map(drop)
            }
            _ if stream.fill_buf().await?.starts_with(b"G") => {
                let (inner, frames) = tokio::io::duplex(1 << 16);
                let (served, _) =
                    tokio::join!(self.serve_tls_or_plain(inner), websocket::serve(stream, frames));
                served
            }
            _ => self.serve_tls_or_plain(stream).await,
        }
    }

    async fn serve_tls_or_plain(&self, stream: impl Stream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        match stream.fill_buf().await?.first() {
            Some(0x17) => stream.consume(1),
            Some(0x16) => {}
            _ if self.config.clients_of.is_some() => return Err(io::Error::other("TLS is required")),
            _ => return self.answer(&mut stream, self.config.mux).await,
        }
        self.answer(&mut self.tls.accept(stream).await?, self.config.mux).await
    }

    /// Hangs up with no reply on anything unexpected, as the real server does.
    pub async fn answer(&self, stream: &mut dyn Stream, mux: bool) -> io::Result<()> {
        if mux {
            expect(stream, &OPEN).await?;
            let _window = stream.read_u32().await?;
            expect(stream, &DATA).await?;
            let _length = stream.read_u32().await?;
        }
        expect(stream, b"o\0\0\0\0\0\0").await?;
        let mut login = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut login).await?;
        let login: Value = serde_json::from_slice(&login)?;
        let refusal = self.refusal(&login);
        self.logins.lock().push(login);

        if mux {
            send(stream, &OPENED, 0x5c_0000, b"").await?;
        }
        if self.config.behaviour == Behaviour::PingFirst {
            send(stream, &PING, 7, b"").await?;
            expect(stream, &[&PONG[..], &[0, 0, 0, 7]].concat()).await?;
        }
        let reply = self.reply(refusal.as_deref());
        let frame_size = if self.config.behaviour == Behaviour::SplitReply { 5 } else { reply.len() };
        for part in reply.chunks(frame_size) {
            if mux {
                send(stream, &DATA, part.len() as u32, part).await?;
            } else {
                stream.write_all(part).await?;
                stream.flush().await?;
            }
        }
        if mux && refusal.is_some() {
            send(stream, &FIN, 0, b"").await?;
        }
        drain(stream).await
    }

    fn refusal(&self, login: &Value) -> Option<String> {
        let key = login["privilege_key"].as_str().unwrap_or_default();
        if self.config.behaviour == Behaviour::QuoteKey {
            return Some(format!("100% sure that {key} is wrong"));
        }
        if let Some(issuer) = &self.config.issuer {
            let is_known = issuer.tokens().iter().any(|token| token == key);
            return (!is_known).then(|| "invalid OIDC token in login: unknown token".into());
        }
        let digest = Md5::digest(format!("{}{}", self.config.token, login["timestamp"]));
        let expected = format!("{:032x}", u128::from_be_bytes(digest.into()));
        (key != expected).then(|| "token in login doesn't match token from configuration".into())
    }

    fn reply(&self, refusal: Option<&str>) -> Vec<u8> {
        let (json, encrypted) = match refusal {
            Some(error) => (json!({"version": "0.53.2", "error": error}), &[][..]),
            None => (json!({"version": "0.53.2", "run_id": "3f86caa8e1232fed"}), &[0xfe; 27][..]),
        };
        let json = json.to_string();
        let (kind, length) = match self.config.behaviour {
            Behaviour::OversizeReply => (b'1', 10_241),
            Behaviour::WrongReplyType => (b'o', json.len() as u64),
            _ => (b'1', json.len() as u64),
        };
        [&[kind][..], &length.to_be_bytes(), json.as_bytes(), encrypted].concat()
    }
}

pub async fn expect(stream: &mut dyn Stream, bytes: &[u8]) -> io::Result<()> {
    let mut received = vec![0; bytes.len()];
    stream.read_exact(&mut received).await?;
    if received == bytes { Ok(()) } else { Err(io::Error::other("unexpected bytes")) }
}

async fn send(stream: &mut dyn Stream, header: &[u8], length: u32, body: &[u8]) -> io::Result<()> {
    stream.write_all(&[header, &length.to_be_bytes(), body].concat()).await?;
    stream.flush().await
}

/// Leaves it to the client to hang up.
async fn drain(mut stream: impl Stream) -> io::Result<()> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}
