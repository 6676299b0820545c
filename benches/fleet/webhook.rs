//! A sync hook for Metacontroller. It runs in the benchmark's process, so its cost is not the peer's.

use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{Result, bus};

/// Returns the hook's URL.
pub async fn serve() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/sync", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(sync)));
        }
    });
    Ok(url)
}

async fn sync(request: Request<Incoming>) -> Result<Response<String>> {
    let request: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let reply =
        json!({"status": bus::status(&request["parent"]), "children": bus::children(&request["parent"])});
    Ok(Response::builder().header(header::CONTENT_TYPE, "application/json").body(reply.to_string())?)
}
