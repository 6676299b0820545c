//! What a login says, and where its key comes from.

use super::frps::{Behaviour, Issuer, TokenRequest};
use super::*;

const NO_TOKEN: &str = "couldn't generate OIDC token for login";

fn by_oidc(issuer: &Issuer, secret: &str) -> Value {
    json!({"token": null, "oidc": {"tokenURL": issuer.token_url(), "clientID": "id", "clientSecret": secret}})
}

fn trusting(issuer: &Issuer) -> Frps {
    Frps::start(Config { issuer: Some(issuer.clone()), ..Config::default() })
}

#[tokio::test]
async fn the_login_carries_user_and_metadata_but_no_run_id() {
    let server = Frps::start(Config { token: "12345".into(), ..Config::default() });
    logs_in(&server, json!({"token": 12_345, "user": "ops", "metas": {"tier": 1}, "poolCount": 2})).await;
    let login = &server.logins()[0];
    assert_eq!(
        json!([login["version"], login["user"], login["metas"], login["pool_count"], login["run_id"]]),
        json!(["0.53.2", "ops", {"tier": "1"}, 2, null])
    );
}

#[tokio::test]
async fn one_post_gives_the_key() {
    let issuer = Issuer::start("id", "s e");
    let server = trusting(&issuer);
    let mut arguments = by_oidc(&issuer, "s e");
    arguments["oidc"]["audience"] = "frps".into();
    arguments["oidc"]["params"] = json!({"audience": "loses", "resource": "r"});
    logs_in(&server, arguments).await;

    let [request] = &issuer.requests()[..] else { panic!("{:?}", issuer.requests()) };
    assert_eq!(request.authorization.as_deref(), Some("Basic aWQ6cytl"));
    assert_eq!(
        json!(request.form),
        json!({"grant_type": "client_credentials", "scope": "", "audience": "frps", "resource": "r"})
    );
    assert_eq!(server.logins()[0]["privilege_key"], issuer.tokens()[0]);
}

#[tokio::test]
async fn refused_basic_auth_is_tried_again_in_the_form() {
    let issuer = Issuer::start_without_basic_auth("id", "s e");
    let mut arguments = by_oidc(&issuer, "s e");
    arguments["oidc"]["params"] = json!({"grant_type": "password"});
    logs_in(&trusting(&issuer), arguments).await;

    let [_, TokenRequest { authorization, form }] = &issuer.requests()[..] else {
        panic!("{:?}", issuer.requests())
    };
    assert_eq!(*authorization, None);
    assert_eq!(form["grant_type"], "password");
}

#[tokio::test]
async fn a_missing_token_is_explained_without_the_secret() {
    let issuer = Issuer::start("id", "right");
    let mut server = trusting(&issuer);
    assert_eq!(
        failure(&server, by_oidc(&issuer, "hunter2")).await,
        format!("TokenRefused: {NO_TOKEN}: the token endpoint answered 401 Unauthorized (invalid_client)")
    );

    let mut with_scope = by_oidc(&issuer, "right");
    with_scope["oidc"]["params"] = json!({"scope": "x"});
    let expected = format!("InvalidArgument: {NO_TOKEN}: `oidc.params` cannot set `scope`");
    assert_eq!(failure(&server, with_scope).await, expected);
    assert_eq!(issuer.requests().len(), 2);
    assert!(server.logins().is_empty());

    server.stop();
    assert!(failure(&server, by_oidc(&issuer, "hunter2")).await.starts_with("Refused: cannot connect"));
}

#[tokio::test]
async fn another_issuers_token_is_refused() {
    let (trusted, other) = (Issuer::start("id", "s"), Issuer::start("id", "s"));
    let failure = failure(&trusting(&trusted), by_oidc(&other, "s")).await;
    assert!(failure.starts_with("LoginRefused: invalid OIDC token in login: "), "{failure}");
}

#[tokio::test]
async fn the_guard_covers_the_token_url() {
    let issuer = Issuer::start("id", "s");
    let mut arguments = by_oidc(&issuer, "s");
    arguments["host"] = "localhost".into();
    let guard = Guard::new(vec!["localhost".parse().unwrap()]);
    let error = call_under(guard, &trusting(&issuer), arguments).await.unwrap_err();
    assert_eq!(error.code, "NotAllowed");
    assert!(error.message.starts_with(NO_TOKEN), "{error}");
    assert!(issuer.requests().is_empty());
}

#[tokio::test]
async fn a_refusal_is_passed_on_without_the_key() {
    let server = Frps::start(Config { behaviour: Behaviour::QuoteKey, ..Config::default() });
    assert_eq!(failure(&server, json!({})).await, "LoginRefused: 100% sure that *** is wrong");
}
