//! Reads any bytes as what a server sent.

use futures::executor::block_on;

use super::login::send_and_receive;
use super::websocket::WebSocket;
use super::{kcp, upgrade};

/// The first byte chooses the framing.
pub fn read(bytes: &[u8]) {
    let Some((framing, sent)) = bytes.split_first() else { return };
    let (mut wire, mux) =
        (tokio::io::join(std::io::Cursor::new(sent.to_vec()), tokio::io::sink()), framing & 4 != 0);
    match framing & 3 {
        0 => drop(block_on(send_and_receive(&mut wire, Vec::new(), mux))),
        1 => drop(block_on(send_and_receive(&mut WebSocket::over(wire), Vec::new(), mux))),
        2 => drop(block_on(upgrade::request(&mut wire, ""))),
        _ => {
            let mut session = ::kcp::Kcp::new_stream(0, std::io::sink());
            _ = (session.send(&[0; 4000]), session.update(100));
            for packet in sent.chunks(64).filter_map(|datagram| kcp::packet_in(datagram, 100)) {
                _ = (session.input(packet), session.recv(&mut [0; 64]), session.flush());
            }
        }
    }
}
