//! Connections and clients that outlive a call.

use std::net::SocketAddr;

use http::Method;
use serde_json::json;

use super::PATIENCE;
use super::server::{KEEP_ALIVE, Server};
use crate::connectors::clients::{MAX_CLIENTS, routable};
use crate::connectors::net::Network;
use crate::connectors::request::Request;
use crate::connectors::{Connectors, Guard};

#[tokio::test]
async fn a_request_that_breaks_a_kept_connection_is_not_sent_again() {
    let server = Server::start(KEEP_ALIVE).await;
    let connectors = Connectors::new(Guard::loopback_only());
    connectors.call("http", &json!({"url": server.url}), PATIENCE).await.unwrap();
    let breaking = json!({"url": server.url, "headers": {"x-hang-up": 1}});
    assert_eq!(connectors.call("http", &breaking, PATIENCE).await.unwrap_err().code, "ConnectionFailed");
    assert_eq!((server.connections(), server.requests().len()), (1, 2));
}

#[tokio::test]
async fn clients_are_made_on_demand_and_their_number_is_bounded() {
    let network = Network::new(Guard::loopback_only());
    assert_eq!(network.kept_clients(), 0);
    for port in 1..=MAX_CLIENTS * 2 {
        let url = format!("http://127.0.0.1:{port}").parse().unwrap();
        network.client(&Request::new(Method::GET, url)).unwrap();
    }
    assert_eq!(network.kept_clients(), MAX_CLIENTS);
}

#[tokio::test]
async fn a_call_cannot_borrow_the_credential_agents_connection() {
    let server = Server::start(KEEP_ALIVE).await;
    let request = Request::new(Method::GET, format!("http://localhost:{}", server.port).parse().unwrap());
    let network = Network::new(Guard::new(Vec::new()));
    let agent = network.for_credential_agent();
    assert_eq!(request.clone().send(&agent).await.unwrap().status, 200);
    assert_eq!(request.send(&network).await.err().unwrap().code, "NotAllowed");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn addresses_with_no_route_are_dialled_only_if_there_is_no_other() {
    let both: Vec<SocketAddr> = vec!["127.0.0.1:0".parse().unwrap(), "[::1]:0".parse().unwrap()];
    assert_eq!(routable(both.clone(), |address| address.is_ipv4()), both[..1]);
    assert_eq!(routable(both.clone(), |_| false), both);
}
