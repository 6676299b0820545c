//! A byte stream over KCP, framed as frp's Go library frames it.
//!
//! Each datagram has a forward-error-correction header. Parity is neither sent nor used, since KCP
//! resends what is lost. There is no task: the session runs while it is read or written.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use kcp::Kcp;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UdpSocket;
use tokio::time::{Instant, Interval};

use super::transport::random;

const FEC_DATA: u16 = 0xf1;
const DATA_SHARDS: u32 = 10;
const PARITY_SHARDS: u32 = 3;

const MTU: usize = 1350;
const MAX_DATAGRAM: usize = 1500;
const TICK_MILLIS: u8 = 20;

pub struct KcpStream {
    socket: Arc<UdpSocket>,
    session: Kcp<Datagrams>,
    started: Instant,
    tick: Interval,
    /// The reader has not taken this payload yet.
    payload: BytesMut,
}

/// Sends each KCP packet as one datagram.
struct Datagrams {
    socket: Arc<UdpSocket>,
    sequence: u32,
}

/// Starts a session. KCP has no handshake, so nothing is sent yet.
pub async fn connect(socket: std::net::UdpSocket, server: SocketAddr) -> io::Result<KcpStream> {
    socket.connect(server)?;
    socket.set_nonblocking(true)?;
    let socket = Arc::new(UdpSocket::from_std(socket)?);
    socket.writable().await?;
    let conversation = u32::from_le_bytes(random()?);
    let mut session = Kcp::new_stream(conversation, Datagrams { socket: socket.clone(), sequence: 0 });
    session.set_nodelay(true, TICK_MILLIS.into(), 2, true);
    session.set_wndsize(128, 512);
    session.set_mtu(MTU)?;
    session.update(0)?;
    let tick = tokio::time::interval(Duration::from_millis(TICK_MILLIS.into()));
    Ok(KcpStream { socket, session, started: Instant::now(), tick, payload: BytesMut::new() })
}

impl io::Write for Datagrams {
    fn write(&mut self, packet: &[u8]) -> io::Result<usize> {
        let size = u16::try_from(packet.len() + 2).map_err(io::Error::other)?;
        let datagram =
            [&self.sequence.to_le_bytes()[..], &FEC_DATA.to_le_bytes(), &size.to_le_bytes(), packet];
        self.sequence = next_sequence(self.sequence);
        match self.socket.try_send(&datagram.concat()) {
            // A full buffer is one more way to lose a datagram.
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(packet.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Skips the numbers of parity shards: the server would take data sent under them for parity.
fn next_sequence(sequence: u32) -> u32 {
    let last_of_group = sequence % (DATA_SHARDS + PARITY_SHARDS) == DATA_SHARDS - 1;
    sequence.wrapping_add(if last_of_group { 1 + PARITY_SHARDS } else { 1 })
}

/// The KCP packet in a datagram, unless it is parity or cannot belong to a session `now` ms old.
///
/// The `kcp` crate does unchecked arithmetic on a segment's fields, so they are bounded here.
pub(super) fn packet_in(mut datagram: &[u8], now: u32) -> Option<&[u8]> {
    const ACK: u8 = 82;
    const MAX_SEGMENTS: u32 = 1 << 24;

    let _sequence = datagram.try_get_u32_le().ok()?;
    if datagram.try_get_u16_le().ok()? != FEC_DATA {
        return None;
    }
    let size = datagram.try_get_u16_le().ok()?.checked_sub(2)?;
    let packet = datagram.get(..size.into())?;
    let mut rest = packet;
    while !rest.is_empty() {
        let (mut header, body) = rest.split_at_checked(kcp::KCP_OVERHEAD)?;
        let (_conversation, command, fragment) = (header.get_u32_le(), header.get_u8(), header.get_u8());
        let (_window, sent_at) = (header.get_u16_le(), header.get_u32_le());
        let (number, unacknowledged) = (header.get_u32_le(), header.get_u32_le());
        if fragment != 0 || number.max(unacknowledged) > MAX_SEGMENTS || (command == ACK && sent_at > now) {
            return None;
        }
        rest = body.get(usize::try_from(header.get_u32_le()).ok()?..)?;
    }
    Some(packet)
}

impl KcpStream {
    /// Brings the session's clock up to date, which also resends what is overdue.
    fn update(&mut self) -> io::Result<u32> {
        let now = i32::try_from(self.started.elapsed().as_millis()).map_err(io::Error::other)?.unsigned_abs();
        self.session.update(now)?;
        Ok(now)
    }

    /// Keeps the session going until one more datagram has come in.
    fn poll_datagram(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.tick.poll_tick(cx).is_ready() {
            self.update()?;
        }
        let mut space = [0; MAX_DATAGRAM];
        let mut datagram = ReadBuf::new(&mut space);
        ready!(self.socket.poll_recv(cx, &mut datagram))?;
        if let Some(packet) = packet_in(datagram.filled(), self.update()?) {
            // A stray or damaged packet counts as lost.
            _ = self.session.input(packet);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for KcpStream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.payload.is_empty() {
            match this.session.peeksize() {
                Ok(size) => {
                    this.payload.resize(size, 0);
                    this.session.recv(&mut this.payload)?;
                }
                Err(_) => ready!(this.poll_datagram(cx))?,
            }
        }
        let count = this.payload.len().min(buf.remaining());
        buf.put_slice(&this.payload.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for KcpStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        while self.session.wait_snd() >= self.session.snd_wnd().into() {
            ready!(self.poll_datagram(cx))?;
        }
        let part = buf.get(..self.session.mss()).unwrap_or(buf);
        self.session.send(part)?;
        Poll::Ready(Ok(part.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.update()?;
        Poll::Ready(Ok(self.session.flush()?))
    }

    /// Sends what is left once, and never again. A goodbye makes the server drop the session. It takes
    /// any later datagram for a new client, and accepts no other for the ten seconds that it waits for it.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn datagram(kind: u16, packet: &[u8]) -> Vec<u8> {
        [&[0; 4][..], &kind.to_le_bytes(), &(packet.len() as u16 + 2).to_le_bytes(), packet].concat()
    }

    fn segment(command: u8, fragment: u8, [sent_at, number, unacknowledged]: [u32; 3]) -> Vec<u8> {
        let fields = [sent_at, number, unacknowledged, 1].map(u32::to_le_bytes).concat();
        [&[1, 0, 0, 0, command, fragment, 128, 0][..], &fields, b"x"].concat()
    }

    #[test]
    fn sequence_numbers_leave_room_for_parity() {
        let numbers: Vec<_> = std::iter::successors(Some(0), |n| Some(next_sequence(*n))).take(21).collect();
        assert_eq!(numbers, (0..10).chain(13..23).chain([26]).collect::<Vec<_>>());
    }

    #[test]
    fn only_whole_data_packets_are_used() {
        let packet = segment(81, 0, [u32::MAX, 0, 0]);
        let whole = datagram(FEC_DATA, &packet);
        assert_eq!(packet_in(&whole, 0), Some(&packet[..]));
        assert_eq!(packet_in(&datagram(0xf2, &packet), 0), None);
        for end in 0..whole.len() {
            assert_eq!(packet_in(&whole[..end], 0), None);
        }
    }

    proptest! {
        #![proptest_config(crate::connectors::frp::tests::seeded())]

        #[test]
        fn no_datagram_overflows_the_session(segments in prop::collection::vec(
            (
                80u8..86,
                prop::sample::select(vec![0, 0, 0, 1, 255]),
                prop::array::uniform3(prop::sample::select(vec![0, 0, 1, 2, 1 << 24, (1 << 31) - 1, 1 << 31, u32::MAX])),
            ),
            1..40,
        )) {
            let mut session = Kcp::new_stream(1, io::sink());
            session.send(&[0; 4000]).unwrap();
            session.update(100).unwrap();
            for (command, fragment, fields) in segments {
                if let Some(packet) = packet_in(&datagram(FEC_DATA, &segment(command, fragment, fields)), 100) {
                    _ = session.input(packet);
                }
                prop_assert!(session.recv(&mut [0; 8]).unwrap_or(1) == 1);
                session.flush().unwrap();
            }
        }
    }
}
