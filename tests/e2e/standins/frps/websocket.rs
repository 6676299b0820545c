//! The server's side of frp's WebSocket.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream,
};

use super::background::Stream;

/// The lines of an HTTP request up to the empty one.
pub async fn read_head(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<String>> {
    let (mut lines, mut head) = (stream.lines(), Vec::new());
    while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        head.push(line);
    }
    Ok(head)
}

/// Accepts the upgrade, then moves bytes between the client's frames and `payload`.
pub async fn serve(mut stream: impl Stream + AsyncBufRead, payload: DuplexStream) -> io::Result<()> {
    let head = read_head(&mut stream).await?;
    let value = |prefix| head.iter().find_map(|line| line.strip_prefix(prefix));
    let (Some("HTTP/1.1"), Some(_), Some("13"), Some(key)) = (
        value("GET /~!frp "),
        value("Origin: "),
        value("Sec-WebSocket-Version: "),
        value("Sec-WebSocket-Key: "),
    ) else {
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
    };
    let accept =
        digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11").as_bytes());
    let response = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {}\r\n\r\n",
        STANDARD.encode(accept)
    );
    // With a ping close behind, as a load balancer might send.
    stream.write_all(&[response.as_bytes(), b"\x89\x02hi"].concat()).await?;

    let ((from_client, to_client), (from_server, to_server)) =
        (tokio::io::split(stream), tokio::io::split(payload));
    tokio::select! {
        biased;
        ended = frame(from_server, to_client) => ended,
        ended = unframe(from_client, to_server) => ended,
    }
}

/// Takes turns between text frames, which older servers use for any bytes, and binary ones.
async fn frame(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut bytes = [0; 200];
    for first in [0x81, 0x82].into_iter().cycle() {
        let header = match from.read(&mut bytes).await? {
            0 => break,
            size @ ..126 => vec![first, size as u8],
            size => vec![first, 126, 0, size as u8],
        };
        let size = usize::from(header[header.len() - 1]);
        to.write_all(&[&header, &bytes[..size]].concat()).await?;
    }
    to.write_all(b"\x88\x02\x03\xe8").await
}

async fn unframe(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    loop {
        let opcode = from.read_u8().await? & 0x0f;
        let size = match from.read_u8().await?.checked_sub(0x80) {
            Some(short @ ..126) => short.into(),
            Some(126) => from.read_u16().await?,
            _ => return Err(io::Error::other("an unmasked or huge frame")),
        };
        let mask = from.read_u32().await?.to_be_bytes();
        let mut bytes = vec![0; size.into()];
        from.read_exact(&mut bytes).await?;
        bytes.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        match opcode {
            1 | 2 => to.write_all(&bytes).await?,
            10 if bytes == b"hi" => {}
            _ => return Err(io::Error::other("an unexpected frame")),
        }
    }
}
