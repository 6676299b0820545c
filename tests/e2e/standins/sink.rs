//! An HTTP server on loopback that keeps every request, and answers each with `{"ok": true}`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

const REPLY: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\nx-request-id: ID\r\ncontent-type: application/json\r\ncontent-length: 12\r\n\r\n{\"ok\": true}";

#[derive(Clone, Debug)]
pub struct Received {
    /// The request line and the headers.
    pub head: String,
    /// Null unless it is JSON.
    pub body: Value,
}

pub struct Sink {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Sink {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sink =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = sink.received.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                if let Some(request) = read(&stream) {
                    received.lock().push(request);
                    _ = stream.write_all(REPLY.replace("ID", &received.lock().len().to_string()).as_bytes());
                }
            }
        });
        sink
    }

    /// The requests whose head contains `text`.
    pub fn received(&self, text: &str) -> Vec<Received> {
        self.received.lock().iter().filter(|request| request.head.contains(text)).cloned().collect()
    }
}

fn read(stream: &TcpStream) -> Option<Received> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|&count| count > 0)?;
    }
    let length =
        head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some(Received { head, body: serde_json::from_slice(&body).unwrap_or_default() })
}
