//! The pages of a list.

use serde_json::{Value, json};

use super::call_http;
use super::server::{Server, reply};

fn page(body: &str, link: &str) -> String {
    reply(200, "application/json", body).replacen("\r\n", &format!("\r\nlink: {link}\r\n"), 1)
}

/// Returns the outcome, and the target of each request.
async fn call(mut arguments: Value, replies: &[&str]) -> (Result<Value, String>, Vec<String>) {
    let server = Server::in_turn(replies.iter().map(|reply| (*reply).into()).collect(), None).await;
    arguments["url"] = format!("http://u:p@127.0.0.1:{}/list?a=1", server.port).into();
    let outcome = call_http(arguments).await.map_err(|error| error.code);
    assert!(server.requests().iter().all(|request| request.contains("authorization: Basic")));
    (outcome, server.requests().iter().map(|request| request.split(' ').nth(1).unwrap().into()).collect())
}

#[tokio::test]
async fn pages_are_joined_by_a_link_or_by_a_cursor() {
    let json = |body| reply(200, "application/json", body);
    for (arguments, first, last, joined, second_target) in [
        (
            json!({"allPages": true}),
            page("[1, 2]", r#"</list?p=9>; rel="last", </list?p=2,x>; rel="next""#),
            page("[3]", "</list>; rel=prev"),
            json!([1, 2, 3]),
            "/list?p=2,x",
        ),
        (
            json!({"pages": {"items": "data.all", "cursor": "meta.next", "parameter": "after"}}),
            json(r#"{"data": {"all": [1]}, "meta": {"next": "a b"}}"#),
            json(r#"{"data": {"all": [2]}, "meta": {"next": null}}"#),
            json!({"data": {"all": [1, 2]}, "meta": {"next": "a b"}}),
            "/list?a=1&after=a+b",
        ),
        (
            json!({"pages": {"items": "values", "cursor": "next"}}),
            json(r#"{"values": [], "next": "/more"}"#),
            json(r#"{"values": [1]}"#),
            json!({"values": [1], "next": "/more"}),
            "/more",
        ),
    ] {
        let (outcome, targets) = call(arguments, &[&first, &last, &first]).await;
        assert_eq!(
            (&outcome.unwrap()["body"], targets),
            (&joined, ["/list?a=1", second_target, "/list?a=1"].map(Into::into).into())
        );
    }
}

#[tokio::test]
async fn an_item_that_slips_back_to_a_page_that_has_been_read_is_not_missed() {
    let first = |ids: [u8; 2], note| {
        page(&json!(ids.map(|id| json!({"id": id, "note": note}))).to_string(), "</2>; rel=next")
    };
    let (before, after, edited) = (first([1, 2], "a"), first([2, 3], "a"), first([2, 3], "b"));
    let last = reply(200, "application/json", r#"[{"id": 4}]"#);
    let (outcome, _) =
        call(json!({"allPages": true}), &[&before, &last, &after, &after, &last, &edited]).await;
    let ids: Value =
        outcome.unwrap()["body"].as_array().unwrap().iter().map(|item| item["id"].clone()).collect();
    assert_eq!(ids, json!([2, 3, 4]));
    let (outcome, _) = call(json!({"allPages": true}), &[&*before, &last, &after].repeat(3)).await;
    assert_eq!(outcome, Err("ListChanged".into()));
}

#[tokio::test]
async fn a_list_that_cannot_be_read_whole_is_an_error() {
    let first = page("[1]", "</2>; rel=next");
    for (pages, later, code) in [
        (json!({}), reply(404, "application/json", "[]"), "MissingPage"),
        (json!({}), reply(200, "text/html", "Back soon"), "InvalidReply"),
        (json!({}), first.clone(), "InvalidReply"),
        (json!({}), page("[2]", "<http://localhost:1/3>; rel=next"), "InvalidReply"),
        (json!({}), page("[2]", "next page"), "InvalidReply"),
        (json!({"limit": 1}), String::new(), "ReplyTooLarge"),
        (json!({"items": "all"}), String::new(), "InvalidReply"),
        (json!({"limit": 0}), String::new(), "InvalidArgument"),
        (json!({"parameter": "after"}), String::new(), "InvalidArgument"),
    ] {
        assert_eq!(
            call(json!({"pages": pages}), &[&first, &later]).await.0,
            Err(code.into()),
            "{pages} {later}"
        );
    }
}

#[tokio::test]
async fn a_first_page_says_that_it_is_incomplete_unless_the_rule_wants_no_more() {
    for (arguments, link, expected) in [
        (json!({}), "</2>; rel=next", json!(true)),
        (json!({}), "</next>; rel=prev", json!(null)),
        (json!({"allPages": false}), "</2>; rel=next", json!(null)),
    ] {
        let (outcome, targets) = call(arguments, &[&page("[1]", link)]).await;
        assert_eq!((&outcome.unwrap()["incomplete"], targets.len()), (&expected, 1), "{link}");
    }
}

#[tokio::test]
async fn a_misspelt_cursor_does_not_pass_for_the_end_of_the_list() {
    let body = r#"{"all": [1], "meta": {"next_page": "b", "page": 1}}"#;
    for (cursor, link, is_whole) in [
        ("meta.nextPage", "", false),
        ("mata.next_page", "", false),
        ("meta.nxt_page", "", false),
        ("cursor", "</2>; rel=next", false),
        ("meta.after", "", true),
    ] {
        let pages = json!({"items": "all", "cursor": cursor, "parameter": "after"});
        assert_eq!(call(json!({"pages": pages}), &[&page(body, link)]).await.0.is_ok(), is_whole, "{cursor}");
    }
}
