//! Runs the stand-ins on threads of their own.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::request::Parts;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, JoinSet};

pub const LOOPBACK: &str = "127.0.0.1";

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Has ended, and closed its port, by the time that dropping it returns.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
        while !self.0.is_finished() {
            std::thread::yield_now();
        }
    }
}

/// Port 0 picks a free one.
pub fn bind_udp(port: u16) -> (Arc<UdpSocket>, u16) {
    let socket = std::net::UdpSocket::bind((LOOPBACK, port)).unwrap();
    socket.set_nonblocking(true).unwrap();
    let port = socket.local_addr().unwrap().port();
    let _runtime = RUNTIME.enter();
    (Arc::new(UdpSocket::from_std(socket).unwrap()), port)
}

/// Runs `serve` for each connection. Port 0 picks a free one.
pub fn serve_tcp<F>(port: u16, serve: impl Fn(TcpStream) -> F + Send + 'static) -> (Task, u16)
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = std::net::TcpListener::bind((LOOPBACK, port)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let task = Task::spawn(async move {
        let listener = TcpListener::from_std(listener).unwrap();
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            _ = stream.set_nodelay(true);
            connections.spawn(serve(stream));
            while connections.try_join_next().is_some() {}
        }
    });
    (task, port)
}

/// Answers each HTTP request with the status and JSON that `answer` gives.
pub fn serve_json(answer: impl Fn(&Parts, &[u8]) -> (u16, Value) + Send + Sync + 'static) -> (Task, u16) {
    serve_linked_json(move |head, body| {
        let (status, json) = answer(head, body);
        (status, None, json)
    })
}

/// The same, with the target of the next page if there is one.
pub fn serve_linked_json(
    answer: impl Fn(&Parts, &[u8]) -> (u16, Option<String>, Value) + Send + Sync + 'static,
) -> (Task, u16) {
    let answer = Arc::new(answer);
    serve_tcp(0, move |stream| {
        let answer = answer.clone();
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                let (status, next, json) = answer(&head, &body);
                let response =
                    http::Response::builder().status(status).header("content-type", "application/json");
                let response = next.iter().fold(response, |response, next| {
                    response.header("link", format!("<{next}>; rel=\"next\""))
                });
                Ok::<_, Infallible>(response.body(Full::new(Bytes::from(json.to_string()))).unwrap())
            }
        });
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service)
    })
}
