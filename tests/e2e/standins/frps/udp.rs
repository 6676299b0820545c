//! The stand-in server's KCP and QUIC listeners.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kcp::Kcp;
use quinn::crypto::rustls::QuicServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::UdpSocket;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;

use super::background::{LOOPBACK, RUNTIME, Task, bind_udp};
use super::session::StandIn;
use super::{Behaviour, pki};

/// KCP never says that a client has gone.
const KCP_SESSION_LIFE: Duration = Duration::from_secs(30);

pub fn serve_quic(server: Arc<StandIn>) -> (Task, u16) {
    let mut tls = pki::server_config(&server.config);
    tls.alpn_protocols = vec![b"frp".to_vec()];
    let config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).unwrap()));
    let _runtime = RUNTIME.enter();
    let endpoint = quinn::Endpoint::server(config, SocketAddr::new(LOOPBACK.parse().unwrap(), 0)).unwrap();
    let port = endpoint.local_addr().unwrap().port();
    let task = Task::spawn(async move {
        let mut connections = JoinSet::<io::Result<()>>::new();
        while let Some(incoming) = endpoint.accept().await {
            if server.config.behaviour == Behaviour::Silent {
                incoming.ignore();
                continue;
            }
            let server = server.clone();
            connections.spawn(async move {
                let (send, receive) = incoming.await?.accept_bi().await?;
                server.answer(&mut tokio::io::join(receive, send), false).await
            });
        }
    });
    (task, port)
}

pub fn serve_kcp(server: Arc<StandIn>) -> (Task, u16) {
    let (socket, port) = bind_udp(0);
    let task = Task::spawn(async move {
        let (mut clients, mut tasks) = (HashMap::new(), JoinSet::new());
        let mut datagram = [0; 2048];
        while let Ok((size, client)) = socket.recv_from(&mut datagram).await {
            let Some(packet) = data_packet(&datagram[..size]) else { continue };
            let conversation = kcp::get_conv(packet);
            let packets = clients.entry((client, conversation)).or_insert_with(|| {
                let (packets, received) = unbounded_channel();
                let (near, far) = tokio::io::duplex(1 << 16);
                let output = Datagrams { socket: socket.clone(), client, sequence: 0 };
                tasks.spawn(run_kcp(Kcp::new_stream(conversation, output), received, near));
                tasks.spawn(server.clone().serve(far));
                packets
            });
            _ = packets.send(packet.to_vec());
        }
    });
    (task, port)
}

/// Anything without a correct error-correction header is ignored.
fn data_packet(datagram: &[u8]) -> Option<&[u8]> {
    let (&[a, b, c, d, 0xf1, 0, low, high], packet) = datagram.split_first_chunk()? else { return None };
    let is_data_number = u32::from_le_bytes([a, b, c, d]) % 13 < 10;
    let has_its_size = usize::from(u16::from_le_bytes([low, high])) == packet.len() + 2;
    (is_data_number && has_its_size && packet.len() >= kcp::KCP_OVERHEAD).then_some(packet)
}

async fn run_kcp(
    mut session: Kcp<Datagrams>,
    mut packets: UnboundedReceiver<Vec<u8>>,
    mut stream: DuplexStream,
) -> io::Result<()> {
    session.set_nodelay(true, 10, 2, true);
    session.set_mtu(1350)?;
    let (started, mut bytes, mut is_serving) = (Instant::now(), [0; 4096], true);
    while started.elapsed() < KCP_SESSION_LIFE {
        session.update(started.elapsed().as_millis() as u32)?;
        tokio::select! {
            Some(packet) = packets.recv() => drop(session.input(&packet)),
            read = stream.read(&mut bytes), if is_serving => match read? {
                0 => is_serving = false,
                size => _ = session.send(&bytes[..size])?,
            },
            () = tokio::time::sleep(Duration::from_millis(10)) => {}
        }
        while let Ok(size) = session.recv(&mut bytes) {
            _ = stream.write_all(&bytes[..size]).await;
        }
    }
    Ok(())
}

struct Datagrams {
    socket: Arc<UdpSocket>,
    client: SocketAddr,
    sequence: u32,
}

impl Datagrams {
    fn send(&mut self, kind: u16, body: &[u8]) {
        let datagram = [&self.sequence.to_le_bytes()[..], &kind.to_le_bytes(), body].concat();
        self.sequence += 1;
        _ = self.socket.try_send_to(&datagram, self.client);
    }
}

impl io::Write for Datagrams {
    fn write(&mut self, packet: &[u8]) -> io::Result<usize> {
        self.send(0xf1, &[&(packet.len() as u16 + 2).to_le_bytes(), packet].concat());
        // Noise in place of parity, which a client must pass over.
        while self.sequence % 13 >= 10 {
            self.send(0xf2, &[0x5a; 40]);
        }
        Ok(packet.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
