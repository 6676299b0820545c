//! A byte stream over WebSocket (RFC 6455).
//!
//! Older frp servers put arbitrary bytes in text frames, which a conforming library must reject.
//! Here every data frame is just bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::{Buf, BufMut, BytesMut};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use super::message::malformed;
use super::transport::{Wire, random};
use super::upgrade;

const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

const MAX_FRAME: usize = 256 * 1024;

pub struct WebSocket<W> {
    wire: W,
    /// These are the frames as they arrived. The last one may be incomplete.
    incoming: BytesMut,
    /// The reader has not taken this payload yet.
    payload: BytesMut,
    outgoing: BytesMut,
}

/// Asks for frp's WebSocket, with `host` as the `Host` header.
pub async fn connect<W: Wire>(mut wire: W, host: &str) -> io::Result<WebSocket<W>> {
    let key = BASE64.encode(random::<16>()?);
    // The server recognises the request by these very bytes, so the path must stay unescaped.
    let request = format!(
        "GET /~!frp HTTP/1.1\r\nHost: {host}\r\nOrigin: http://{host}\r\nUpgrade: websocket\r\n\
         Connection: Upgrade\r\nSec-WebSocket-Key: {key}\r\nSec-WebSocket-Version: 13\r\n\r\n"
    );
    let response = upgrade::request(&mut wire, &request).await?;
    if response.status() != http::StatusCode::SWITCHING_PROTOCOLS {
        return Err(malformed(format!("the server answered {}", response.status())));
    }
    if response.headers().get("sec-websocket-accept").is_none_or(|accept| *accept != accept_for(&key)) {
        return Err(malformed("the server's Sec-WebSocket-Accept is wrong"));
    }
    Ok(WebSocket::over(wire))
}

impl<W> WebSocket<W> {
    /// The wire must be past the handshake.
    pub(super) fn over(wire: W) -> Self {
        Self { wire, incoming: BytesMut::new(), payload: BytesMut::new(), outgoing: BytesMut::new() }
    }
}

fn accept_for(key: &str) -> String {
    let text = format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    BASE64.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()))
}

/// Takes one whole frame off the front, as its opcode and payload.
fn take_frame(incoming: &mut BytesMut) -> io::Result<Option<(u8, BytesMut)>> {
    let Some((&[first, second], mut rest)) = incoming.split_first_chunk() else { return Ok(None) };
    if first & 0x70 != 0 || second & 0x80 != 0 {
        return Err(malformed("the server sent a masked or extended WebSocket frame"));
    }
    let length = match second {
        126 => rest.try_get_u16().map(u64::from),
        127 => rest.try_get_u64(),
        short => Ok(short.into()),
    };
    let Ok(length) = length else { return Ok(None) };
    let Some(length) = usize::try_from(length).ok().filter(|length| *length <= MAX_FRAME) else {
        return Err(malformed(format!("a WebSocket frame is longer than {MAX_FRAME} bytes")));
    };
    if rest.len() < length {
        return Ok(None);
    }
    let header = incoming.len() - rest.len();
    incoming.advance(header);
    Ok(Some((first & 0x0f, incoming.split_to(length))))
}

/// Appends a frame with as much of `payload` as a 16-bit length allows, and says how much that was.
fn put_frame(outgoing: &mut BytesMut, opcode: u8, payload: &[u8], mask: [u8; 4]) -> usize {
    let length = u16::try_from(payload.len()).unwrap_or(u16::MAX);
    outgoing.put_u8(0x80 | opcode);
    match length.to_be_bytes() {
        [0, short @ ..126] => outgoing.put_u8(0x80 | short),
        [high, low] => outgoing.put_slice(&[0x80 | 126, high, low]),
    }
    outgoing.put_slice(&mask);
    outgoing
        .extend(payload.iter().take(length.into()).zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    length.into()
}

impl<W: Wire> AsyncRead for WebSocket<W> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.payload.is_empty() {
            // Sends a waiting pong before reading on, so that pings cannot pile them up.
            ready!(self.as_mut().poll_flush(cx))?;
            let this = &mut *self;
            match take_frame(&mut this.incoming)? {
                Some((CONTINUATION | TEXT | BINARY, payload)) => this.payload = payload,
                Some((PING, payload)) => _ = put_frame(&mut this.outgoing, PONG, &payload, random()?),
                Some((PONG, _)) => {}
                Some((CLOSE, _)) => return Poll::Ready(Ok(())),
                Some((other, _)) => {
                    return Poll::Ready(Err(malformed(format!("unknown WebSocket opcode {other}"))));
                }
                None => {
                    this.incoming.reserve(4096);
                    if ready!(poll_read_buf(Pin::new(&mut this.wire), cx, &mut this.incoming))? == 0 {
                        return Poll::Ready(Ok(()));
                    }
                }
            }
        }
        let count = self.payload.len().min(buf.remaining());
        buf.put_slice(&self.payload.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<W: Wire> AsyncWrite for WebSocket<W> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Poll::Ready(Ok(put_frame(&mut self.outgoing, BINARY, buf, random()?)))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while !this.outgoing.is_empty() {
            if ready!(poll_write_buf(Pin::new(&mut this.wire), cx, &mut this.outgoing))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Pin::new(&mut this.wire).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(&mut self.wire).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_examples_of_rfc_6455_hold() {
        assert_eq!(accept_for("dGhlIHNhbXBsZSBub25jZQ=="), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");

        let mut frame = BytesMut::new();
        put_frame(&mut frame, TEXT, b"Hello", [0x37, 0xfa, 0x21, 0x3d]);
        assert_eq!(&frame[..], b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58");

        for (header, length) in
            [(&b"\x82\x05"[..], 5), (b"\x82\x7e\x01\0", 256), (b"\x82\x7f\0\0\0\0\0\x01\0\0", 65_536)]
        {
            let mut incoming = BytesMut::from(header);
            assert_eq!(take_frame(&mut incoming).unwrap(), None);
            incoming.put_bytes(0xff, length + 1);
            assert_eq!(take_frame(&mut incoming).unwrap().unwrap().1.len(), length);
            assert_eq!(incoming.len(), 1);
        }
    }

    #[test]
    fn a_huge_frame_is_refused_before_it_is_read() {
        let error =
            take_frame(&mut BytesMut::from(&b"\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"[..])).unwrap_err();
        assert_eq!(error.to_string(), "a WebSocket frame is longer than 262144 bytes");
    }

    proptest! {
        #![proptest_config(crate::connectors::frp::tests::seeded())]

        #[test]
        fn bytes_are_consumed_only_with_a_frame(first in 0u8..16, rest in prop::collection::vec(0u8..130, 0..140)) {
            let mut incoming = BytesMut::from(&[&[first][..], &rest].concat()[..]);
            let taken = matches!(take_frame(&mut incoming), Ok(Some(_)));
            prop_assert_eq!(taken, incoming.len() <= rest.len());
        }
    }
}
