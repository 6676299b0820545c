//! The HTTP exchange after which a connection carries something else: a tunnel or a WebSocket.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::message::malformed;
use super::transport::Wire;

const MAX_HEAD: usize = 16 * 1024;

/// Sends `request` and reads the head of the response, and not one byte more.
pub async fn request(wire: &mut impl Wire, request: &str) -> io::Result<http::Response<()>> {
    wire.write_all(request.as_bytes()).await?;
    wire.flush().await?;
    let mut head = Vec::new();
    while head.len() < MAX_HEAD {
        let byte = wire.read_u8().await?;
        head.push(byte);
        // Parsing the first byte too spares a wait for the newline of a server that is not HTTP.
        if (byte == b'\n' || head.len() == 1)
            && let Some(response) = parse(&head)?
        {
            return Ok(response);
        }
    }
    Err(malformed(format!("the HTTP response has more than {MAX_HEAD} bytes of headers")))
}

fn parse(head: &[u8]) -> io::Result<Option<http::Response<()>>> {
    let not_http = || malformed("the response is not HTTP");
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Response::new(&mut headers);
    if parsed.parse(head).map_err(|_| not_http())?.is_partial() {
        return Ok(None);
    }
    let mut response = http::Response::builder().status(parsed.code.ok_or_else(not_http)?);
    for header in parsed.headers {
        response = response.header(header.name, header.value);
    }
    response.body(()).map(Some).map_err(|_| not_http())
}
