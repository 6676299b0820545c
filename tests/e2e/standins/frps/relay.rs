//! The port that clients dial. It records connections, ends TLS for `wss`, and loses datagrams on request.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;

use super::background::{LOOPBACK, Stream, Task, bind_udp, serve_tcp};
use super::{Config, Listener, pki};

const RECORDED_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub struct Connection {
    pub from: IpAddr,
    /// The start of what the client sent; for `wss`, inside TLS.
    pub first_bytes: Vec<u8>,
    /// Always false over UDP.
    pub is_open: bool,
}

type Connections = Arc<Mutex<Vec<Connection>>>;

pub struct Relay {
    config: Config,
    port: u16,
    server_port: u16,
    connections: Connections,
    task: Option<Task>,
    /// Bound but not listening: while the relay is stopped, nobody else is given its TCP port.
    _reservation: Option<TcpSocket>,
}

impl Relay {
    pub fn start(config: Config, server_port: u16) -> Self {
        let is_tcp = matches!(config.listener, Listener::Tcp | Listener::Wss);
        let reservation = is_tcp.then(reserve_tcp_port);
        let port = reservation.as_ref().map_or(0, |socket| socket.local_addr().unwrap().port());
        let connections = Connections::default();
        let mut relay =
            Self { config, port, server_port, connections, task: None, _reservation: reservation };
        relay.resume();
        relay
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn connections(&self) -> Vec<Connection> {
        self.connections.lock().clone()
    }

    pub fn stop(&mut self) {
        self.task = None;
    }

    pub fn resume(&mut self) {
        self.stop();
        let (connections, server_port) = (self.connections.clone(), self.server_port);
        let (task, port) = match self.config.listener {
            Listener::Kcp | Listener::Quic => {
                let (socket, port) = bind_udp(self.port);
                (Task::spawn(relay_datagrams(socket, server_port, self.config.lose_every, connections)), port)
            }
            listener => {
                let terminator = (listener == Listener::Wss).then(|| pki::acceptor(&self.config));
                serve_tcp(self.port, move |client| {
                    relay_stream(client, terminator.clone(), server_port, connections.clone())
                })
            }
        };
        (self.task, self.port) = (Some(task), port);
    }
}

/// A listener can still bind the port while this socket lives.
pub fn reserve_tcp_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(SocketAddr::new(LOOPBACK.parse().unwrap(), 0)).unwrap();
    socket
}

/// One connection's entry, marked closed on drop.
struct Record {
    connections: Connections,
    index: usize,
}

impl Record {
    fn add(connections: Connections, from: IpAddr) -> Self {
        let mut all = connections.lock();
        all.push(Connection { from, first_bytes: Vec::new(), is_open: true });
        Self { index: all.len() - 1, connections: connections.clone() }
    }

    fn note(&self, bytes: &[u8]) {
        let first_bytes = &mut self.connections.lock()[self.index].first_bytes;
        first_bytes.extend(bytes.iter().take(RECORDED_BYTES - first_bytes.len()));
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.connections.lock()[self.index].is_open = false;
    }
}

async fn relay_stream(
    client: TcpStream,
    terminator: Option<TlsAcceptor>,
    server_port: u16,
    connections: Connections,
) -> io::Result<()> {
    let record = Record::add(connections, client.peer_addr()?.ip());
    let client: Box<dyn Stream> = match terminator {
        Some(terminator) => Box::new(terminator.accept(client).await?),
        None => Box::new(client),
    };
    let mut server = TcpStream::connect((LOOPBACK, server_port)).await?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut InspectReader::new(client, |bytes| record.note(bytes)), &mut server).await?;
    Ok(())
}

async fn relay_datagrams(
    socket: Arc<UdpSocket>,
    server_port: u16,
    lose_every: Option<usize>,
    connections: Connections,
) {
    let is_lost = move |number: usize| lose_every.is_some_and(|period| number.is_multiple_of(period));
    let mut clients = HashMap::new();
    let mut ways_back = JoinSet::new();
    let mut datagram = [0; 2048];
    while let Ok((size, client)) = socket.recv_from(&mut datagram).await {
        let (upstream, count) = clients.entry(client).or_insert_with(|| {
            Record::add(connections.clone(), client.ip()).note(&datagram[..size]);
            let (upstream, _) = bind_udp(0);
            // Weak, so that the port closes with this task.
            let (replies, socket) = (upstream.clone(), Arc::downgrade(&socket));
            ways_back.spawn(async move {
                let mut datagram = [0; 2048];
                for number in 0.. {
                    let (Ok(size), Some(socket)) = (replies.recv(&mut datagram).await, socket.upgrade())
                    else {
                        break;
                    };
                    if !is_lost(number) {
                        _ = socket.send_to(&datagram[..size], client).await;
                    }
                }
            });
            (upstream, 0)
        });
        if !is_lost(*count) {
            _ = upstream.send_to(&datagram[..size], (LOOPBACK, server_port)).await;
        }
        *count += 1;
    }
}
