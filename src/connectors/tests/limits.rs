//! Deadlines, and the limit on calls to one destination.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::PATIENCE;
use super::server::{Server, reply};
use crate::connectors::net::{CALLS_PER_DESTINATION, Network};
use crate::connectors::{Connectors, Guard};

#[tokio::test]
async fn a_deadline_ends_the_call_and_closes_its_connection() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let arguments = json!({"url": format!("http://{}", silent.local_addr().unwrap())});
    let connectors = Connectors::new(Guard::loopback_only());
    let error = connectors.call("http", &arguments, Duration::from_millis(100)).await.unwrap_err();
    assert_eq!((error.code.as_str(), error.message.as_str()), ("Timeout", "no answer within 100ms"));

    let closed = async { silent.accept().await.unwrap().0.read_to_end(&mut Vec::new()).await };
    tokio::time::timeout(PATIENCE, closed).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_full_destination_queues_its_own_calls_and_is_then_forgotten() {
    let network = Network::new(Guard::loopback_only());
    let mut slots = join_all((0..CALLS_PER_DESTINATION).map(|_| network.slot("localhost", 1))).await;
    assert!(network.slot("LOCALHOST.", 1).now_or_never().is_none());
    assert!(network.slot("localhost", 2).now_or_never().is_some());
    slots.pop();
    assert!(network.slot("localhost", 1).now_or_never().is_some());
    assert_eq!(network.busy_destinations(), 1);
    drop(slots);
    assert_eq!(network.busy_destinations(), 0);
}

#[tokio::test]
async fn calls_to_silent_servers_delay_no_other() {
    let silent = join_all((0..200).map(|_| async { TcpListener::bind("127.0.0.1:0").await.unwrap() })).await;
    let healthy = Server::start(reply(200, "text/plain", "ok")).await;
    let connectors = Connectors::new(Guard::loopback_only());
    let get = async |url: String| connectors.call("http", &json!({"url": url}), PATIENCE).await;

    let stuck = join_all(silent.iter().map(|server| get(format!("http://{}", server.local_addr().unwrap()))));
    let other = async {
        let _connections = join_all(silent.iter().map(TcpListener::accept)).await;
        get(healthy.url.clone()).await
    };
    tokio::select! {
        _ = stuck => panic!("the silent servers' calls ended first"),
        result = other => assert_eq!(result.unwrap()["body"], "ok"),
    }
}
