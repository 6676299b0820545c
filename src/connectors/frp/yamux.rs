//! As much of yamux as one short exchange on one stream needs.
//!
//! Both messages fit the initial window, so there is no flow control. Reading the connection
//! directly, not through a session, keeps the cause of a failure: a TLS alert stays a TLS alert.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::message::malformed;
use super::transport::Wire;

const DATA: u8 = 0;
const WINDOW_UPDATE: u8 = 1;
const PING: u8 = 2;
const GO_AWAY: u8 = 3;

const SYN: u16 = 1;
const ACK: u16 = 2;
const FIN: u16 = 4;
const RST: u16 = 8;

/// The first stream that a client opens.
const STREAM: u32 = 1;
const WINDOW: u32 = 256 * 1024;

/// The receiving side of the stream.
#[derive(Default)]
pub struct FrameReader {
    /// This much of the current frame's payload has not been read yet.
    remaining: u32,
    /// The server has sent its last frame.
    finished: bool,
}

/// The frames that open the stream and send `payload` on it.
pub fn open(payload: &[u8]) -> io::Result<Vec<u8>> {
    let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
    Ok([&header(WINDOW_UPDATE, SYN, STREAM, 0), &header(DATA, 0, STREAM, length), payload].concat())
}

/// The frame that ends the stream.
pub fn close() -> Vec<u8> {
    header(WINDOW_UPDATE, FIN, STREAM, 0)
}

fn header(kind: u8, flags: u16, stream: u32, length: u32) -> Vec<u8> {
    [&[0, kind][..], &flags.to_be_bytes(), &stream.to_be_bytes(), &length.to_be_bytes()].concat()
}

impl FrameReader {
    /// Appends the next bytes of the stream to `received` and counts them. Zero means its end.
    pub async fn read(&mut self, wire: &mut impl Wire, received: &mut Vec<u8>) -> io::Result<u32> {
        while self.remaining == 0 {
            if self.finished {
                return Ok(0);
            }
            self.next_frame(wire).await?;
        }
        let count = wire.take(self.remaining.into()).read_buf(received).await?;
        let count = u32::try_from(count).map_err(io::Error::other)?;
        self.remaining = self.remaining.saturating_sub(count);
        Ok(count)
    }

    async fn next_frame(&mut self, wire: &mut impl Wire) -> io::Result<()> {
        if wire.read_u8().await? != 0 {
            return Err(malformed("the server's reply is not yamux"));
        }
        let kind = wire.read_u8().await?;
        let flags = wire.read_u16().await?;
        let stream = wire.read_u32().await?;
        let length = wire.read_u32().await?;
        match kind {
            DATA if length > WINDOW => return Err(malformed("a yamux frame is larger than its window")),
            DATA | WINDOW_UPDATE if stream == STREAM => {
                if flags & RST != 0 {
                    return Err(malformed("the server reset the yamux stream"));
                }
                self.finished = flags & FIN != 0;
                self.remaining = if kind == DATA { length } else { 0 };
            }
            DATA => {
                tokio::io::copy(&mut wire.take(length.into()), &mut tokio::io::sink()).await?;
            }
            PING if flags & SYN != 0 => {
                wire.write_all(&header(PING, ACK, 0, length)).await?;
                wire.flush().await?;
            }
            GO_AWAY if length != 0 => {
                return Err(malformed(format!("the server ended the yamux session with error {length}")));
            }
            // An orderly GoAway only forbids new streams.
            WINDOW_UPDATE | PING | GO_AWAY => {}
            _ => return Err(malformed(format!("unknown yamux frame type {kind}"))),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What the stream yields when the server sends `frames`, and what the client answers.
    fn read_all(frames: &[u8]) -> (io::Result<Vec<u8>>, Vec<u8>) {
        let mut wire = tokio::io::join(frames, Vec::new());
        let stream = futures::executor::block_on(async {
            let (mut reader, mut received) = (FrameReader::default(), Vec::new());
            while reader.read(&mut wire, &mut received).await? > 0 {}
            Ok(received)
        });
        (stream, wire.into_inner().1)
    }

    fn data(flags: u16, stream: u32, payload: &[u8]) -> Vec<u8> {
        [&header(DATA, flags, stream, payload.len() as u32), payload].concat()
    }

    #[test]
    fn the_client_sends_the_documented_frames() {
        assert_eq!(open(b"hi").unwrap(), b"\0\x01\0\x01\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\x02hi");
        assert_eq!(close(), b"\0\x01\0\x04\0\0\0\x01\0\0\0\0");
    }

    #[test]
    fn data_is_joined_and_pings_are_answered() {
        let frames = [
            header(WINDOW_UPDATE, ACK, STREAM, 0x5c_0000),
            data(0, STREAM, b"ab"),
            header(PING, SYN, 0, 7),
            data(SYN, 2, b"not ours"),
            header(GO_AWAY, 0, 0, 0),
            data(0, STREAM, b""),
            data(FIN, STREAM, b"c"),
        ];
        let (stream, answer) = read_all(&frames.concat());
        assert_eq!(stream.unwrap(), b"abc");
        assert_eq!(answer, header(PING, ACK, 0, 7));
    }

    #[test]
    fn bad_frames_are_named() {
        for (frames, text) in [
            (b"HTTP/1.1 400".to_vec(), "the server's reply is not yamux"),
            (header(9, 0, STREAM, 0), "unknown yamux frame type 9"),
            (header(DATA, 0, STREAM, u32::MAX), "a yamux frame is larger than its window"),
            (header(WINDOW_UPDATE, RST, STREAM, 0), "the server reset the yamux stream"),
            (header(GO_AWAY, 0, 0, 1), "the server ended the yamux session with error 1"),
        ] {
            assert_eq!(read_all(&frames).0.unwrap_err().to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(crate::connectors::frp::tests::seeded())]

        #[test]
        fn any_frames_yield_no_more_than_was_sent(
            frames in prop::collection::vec((0u8..5, 0u16..16, 0u32..3, 0u32..9, ".{0,4}"), 0..8),
        ) {
            let bytes: Vec<u8> = frames
                .into_iter()
                .flat_map(|(kind, flags, id, length, body)| [header(kind, flags, id, length), body.into()].concat())
                .collect();
            prop_assert!(read_all(&bytes).0.map_or(0, |stream| stream.len()) <= bytes.len());
        }
    }
}
