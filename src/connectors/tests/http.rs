//! The `http` connector against a loopback server.

use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::server::{Server, reply};
use super::{PATIENCE, call_http};
use crate::connectors::request::REPLY_LIMIT;
use crate::connectors::{Connectors, Guard};

async fn sent(mut arguments: Value) -> String {
    let server = Server::start(reply(200, "text/plain", "")).await;
    arguments["url"] = format!("{}/path?a=1#fragment", server.url).into();
    call_http(arguments).await.unwrap();
    server.requests().remove(0)
}

#[tokio::test]
async fn arguments_shape_the_request() {
    for (arguments, expected) in [
        (json!({}), vec!["GET /path?a=1 HTTP/1.1\r\n", "host: 127.0.0.1:", "user-agent: krule/"]),
        (json!({"query": {"b": ["x y", 2], "c": null, "d": "&"}}), vec!["GET /path?a=1&b=x+y&b=2&d=%26 "]),
        (json!({"json": {"n": 1}}), vec!["POST ", "content-type: application/json\r\n", "\r\n\r\n{\"n\":1}"]),
        (
            json!({"method": "PUT", "form": {"k": "a&b"}}),
            vec!["PUT ", "x-www-form-urlencoded", "\r\n\r\nk=a%26b"],
        ),
        (
            json!({"text": "<a/>", "headers": {"Content-Type": "text/xml"}}),
            vec!["type: text/xml\r\n", "\r\n<a/>"],
        ),
        (json!({"method": "POST"}), vec!["POST ", "content-length: 0\r\n"]),
        (json!({"basicAuth": {"username": "u", "password": "p"}}), vec!["authorization: Basic dTpw\r\n"]),
        (json!({"bearerToken": "t\n"}), vec!["authorization: Bearer t\r\n"]),
        (json!({"secretHeaders": {"X-Key": 7}}), vec!["x-key: 7\r\n"]),
    ] {
        let request = sent(arguments).await;
        for part in expected {
            assert!(request.contains(part), "{part:?} is not in {request:?}");
        }
    }
}

#[tokio::test]
async fn a_password_in_the_url_becomes_basic_auth() {
    let server = Server::start(reply(200, "text/plain", "")).await;
    call_http(json!({"url": format!("http://u:p%40@localhost:{}", server.port)})).await.unwrap();
    let request = server.requests().remove(0);
    assert!(request.contains("authorization: Basic dTpwQA==\r\n"), "{request}");
    assert!(request.contains("host: localhost:"), "{request}");
}

#[tokio::test]
async fn the_body_is_parsed_by_its_content_type() {
    for (canned, body) in [
        (reply(200, "application/json; charset=utf-8", r#"{"a":[1]}"#), json!({"a": [1]})),
        (reply(200, "application/problem+json", "true"), json!(true)),
        (reply(200, "text/plain", "123"), json!("123")),
        (reply(200, "application/json", ""), json!(null)),
        (
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n".into(),
            json!("ab"),
        ),
    ] {
        let server = Server::start(canned).await;
        assert_eq!(call_http(json!({"url": server.url})).await.unwrap()["body"], body);
    }
    let server = Server::start("HTTP/1.0 201 Created\r\nX-A: 1\r\nX-A: 2\r\n\r\nuntil close").await;
    let expected = json!({"status": 201, "headers": {"x-a": "1, 2"}, "body": "until close"});
    assert_eq!(call_http(json!({"url": server.url})).await.unwrap(), expected);
}

#[tokio::test]
async fn a_failing_status_is_an_error_that_keeps_the_reply() {
    let server = Server::start(reply(404, "application/json", r#"{"why":"gone"}"#)).await;
    let error = call_http(json!({"url": server.url})).await.unwrap_err();
    assert_eq!(
        (error.code.as_str(), error.message.as_str()),
        ("Http404", "the server answered 404 Not Found")
    );
    assert_eq!(error.result.unwrap()["body"]["why"], "gone");
}

#[tokio::test]
async fn redirects_are_not_followed() {
    let target = Server::start(reply(200, "text/plain", "")).await;
    let server = Server::start(format!("HTTP/1.1 302 Found\r\nlocation: {}\r\n\r\n", target.url)).await;
    assert_eq!(call_http(json!({"url": server.url})).await.unwrap_err().code, "Http302");
    assert!(target.requests().is_empty());
}

#[tokio::test]
async fn bad_replies_fail_by_name_without_quoting_the_url() {
    for (canned, code) in [
        (reply(200, "application/json", "{"), "InvalidReply"),
        (reply(200, "application/json", &"[".repeat(100_000)), "InvalidReply"),
        ("SSH-2.0-banner\r\n\r\n".into(), "InvalidReply"),
        (String::new(), "ConnectionFailed"),
        ("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\ncut".into(), "ConnectionFailed"),
        (reply(200, "text/plain", &"x".repeat(REPLY_LIMIT + 1)), "ReplyTooLarge"),
    ] {
        let server = Server::start(canned).await;
        let url = format!("http://u:hunter2@127.0.0.1:{}/hunter2?k=hunter2", server.port);
        let error = call_http(json!({"url": url})).await.unwrap_err();
        assert_eq!(error.code, code, "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_closed_port_is_refused() {
    // The socket is bound but does not listen, so that no other test can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let error = call_http(json!({"url": format!("http://{address}")})).await.unwrap_err();
    assert_eq!(error.code, "Refused");
    assert!(error.message.starts_with(&format!("cannot connect to {address}: ")), "{error}");
}

#[tokio::test]
async fn bad_arguments_are_named_and_not_quoted() {
    let server = Server::start(reply(200, "text/plain", "")).await;
    for (mut arguments, expected) in [
        (json!({"url": ""}), "`url` is missing"),
        (json!({"url": "ftp://u:hunter2@localhost"}), "`url` must start with http"),
        (json!({"url": "http://u:hunter2@localhost:port"}), "`url` is not a URL"),
        (json!({"query": {"k": "hunter2".repeat(10_000)}}), "the URL cannot be sent"),
        (json!({"method": "GET /"}), "`method` is not an HTTP method"),
        (json!({"headers": {"a": "hunter2\r\nb: c"}}), "the a header holds a line break"),
        (json!({"headers": "hunter2"}), "`headers` must be a map"),
        (
            json!({"basicAuth": {"username": "u", "password": ["hunter2"]}}),
            "`basicAuth.password` must be text",
        ),
        (json!({"json": 1, "form": {}}), "only one of `json`"),
        (json!({"bearerToken": "hunter2", "basicAuth": {}}), "only one of `basicAuth`"),
        (json!({"tls": {"key": "hunter2"}}), "`tls` needs both"),
        (json!({"tls": {"ca": "x"}}), "`tls` needs an https"),
    ] {
        arguments.as_object_mut().unwrap().entry("url").or_insert(server.url.clone().into());
        let error = call_http(arguments).await.unwrap_err();
        assert_eq!(error.code, "InvalidArgument");
        assert!(error.message.contains(expected) && !error.message.contains("hunter2"), "{error}");
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn the_default_guard_keeps_every_spelling_of_loopback_from_the_server() {
    let server = Server::start(reply(200, "text/plain", "")).await;
    let connectors = Connectors::new(Guard::new(Vec::new()));
    for host in
        ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]", "0.0.0.0"]
    {
        let arguments = json!({"url": format!("http://{host}:{}", server.port)});
        assert_eq!(
            connectors.call("http", &arguments, PATIENCE).await.unwrap_err().code,
            "NotAllowed",
            "{host}"
        );
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn an_argument_outranks_the_password_in_the_url() {
    let server = Server::start(reply(200, "text/plain", "")).await;
    call_http(json!({"url": server.url.replace("://", "://u:p@"), "bearerToken": "t"})).await.unwrap();
    let request = server.requests().concat();
    assert!(request.contains("authorization: Bearer t\r\n") && !request.contains("Basic"), "{request}");
}

#[tokio::test]
async fn a_byte_order_mark_is_read_and_only_json_must_be_text() {
    let outcome = async |rest: &[u8]| {
        let server = Server::start([b"HTTP/1.0 200 OK\r\n", rest].concat()).await;
        call_http(json!({"url": server.url})).await
    };
    let marked = outcome(b"content-type: application/json\r\n\r\n\xff\xfe[\0]\0").await;
    assert_eq!(marked.unwrap()["body"], json!([]));

    let latin = outcome(b"x-name: caf\xe9\r\n\r\ncaf\xe9").await.unwrap();
    assert_eq!(latin, json!({"status": 200, "headers": {"x-name": "caf\u{fffd}"}, "body": "caf\u{fffd}"}));

    let error = outcome(b"content-type: application/json\r\n\r\n\"caf\xe9\"").await.unwrap_err();
    assert_eq!(error.code, "InvalidReply");
    assert_eq!(error.message, "the reply is not the JSON it claims: it is not valid UTF-8 on line 1");
}
