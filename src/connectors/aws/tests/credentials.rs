//! Where the controller's own credentials come from.

use serde_json::json;
use tempfile::TempDir;

use super::standin::{FakeAws, KEY_ID, REGION, SECRET, WEB_IDENTITY_TOKEN};
use super::{Client, ROLE, as_role, instances, with};
use crate::connectors::Guard;
use crate::connectors::tests::server::{Server, reply};

const POD_ROLE: &str = "arn:aws:iam::111122223333:role/pod";

fn write(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    path.display().to_string()
}

fn keyless(aws: &FakeAws, variables: &[(&'static str, String)]) -> Vec<(&'static str, String)> {
    [&[("AWS_ENDPOINT_URL", aws.endpoint()), ("AWS_REGION", REGION.into())], variables].concat()
}

/// The role behind each request, in order; empty for the operator's keys or none.
fn roles(aws: &FakeAws) -> Vec<String> {
    aws.calls().into_iter().map(|call| call.role.unwrap_or_default()).collect()
}

#[tokio::test]
async fn without_a_source_nothing_is_sent() {
    let aws = FakeAws::start();
    for (variables, expected) in [
        (vec![], "no AWS credentials"),
        (vec![("AWS_ACCESS_KEY_ID", KEY_ID.into())], "only one of an access key's ID and secret"),
        (vec![("AWS_PROFILE", "absent".into())], "there is no AWS profile `absent`"),
        (vec![("AWS_WEB_IDENTITY_TOKEN_FILE", "token".into())], "AWS_ROLE_ARN is not"),
    ] {
        let error = Client::new(keyless(&aws, &variables)).call(instances()).await.unwrap_err();
        assert!(error.code == "NoCredentials" && error.message.contains(expected), "{error}");
    }
    assert!(aws.calls().is_empty());
}

#[tokio::test]
async fn profiles_give_keys_regions_and_roles() {
    let (aws, home) = (FakeAws::start(), TempDir::new().unwrap());
    let keys = format!("aws_access_key_id = {KEY_ID} # ours\r\naws_secret_access_key={SECRET}\r\n");
    write(&home, ".aws/credentials", &format!("[default]\r\n; aws_session_token = old\r\n{keys}"));
    let config = [
        format!("[default]\nregion = {REGION}\ns3 =\n  region = nested"),
        format!("[profile admin]\nregion = {REGION}\nrole_arn = {ROLE}\nsource_profile = default"),
        format!("[profile circle]\nregion = {REGION}\nrole_arn = {ROLE}\nsource_profile = circle"),
        format!("[profile sso]\nregion = {REGION}\nsso_session = work"),
    ];
    write(&home, ".aws/config", &config.join("\n"));
    let client =
        Client::new(vec![("AWS_ENDPOINT_URL", aws.endpoint()), ("HOME", home.path().display().to_string())]);

    client.call(instances()).await.unwrap();
    client.call(with(instances(), "profile", "admin")).await.unwrap();
    assert_eq!(roles(&aws), ["", "", ROLE]);
    for (profile, expected) in [("circle", "in a circle"), ("sso", "`sso_session`, which is not supported")] {
        let error = client.call(with(instances(), "profile", profile)).await.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_web_identity_is_exchanged_once_and_can_assume_a_role() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let token = write(&folder, "token", "an-outdated-token");
    let client = Client::new(keyless(
        &aws,
        &[("AWS_WEB_IDENTITY_TOKEN_FILE", token), ("AWS_ROLE_ARN", POD_ROLE.into())],
    ));
    assert!(client.call(instances()).await.unwrap_err().message.contains("InvalidIdentityToken"));

    write(&folder, "token", &format!("{WEB_IDENTITY_TOKEN}\n"));
    client.call(instances()).await.unwrap();
    client.call(as_role(instances())).await.unwrap();
    assert_eq!(roles(&aws), ["", "", POD_ROLE, POD_ROLE, ROLE]);
}

#[tokio::test]
async fn the_web_identity_token_does_not_go_to_a_rules_endpoint() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let elsewhere = Server::start(reply(200, "text/xml", "<DescribeInstancesResponse/>")).await;
    let token = write(&folder, "token", WEB_IDENTITY_TOKEN);
    let client = Client::new(keyless(
        &aws,
        &[("AWS_WEB_IDENTITY_TOKEN_FILE", token), ("AWS_ROLE_ARN", POD_ROLE.into())],
    ));
    client.call(with(instances(), "endpoint", elsewhere.url.as_str())).await.unwrap();
    assert_eq!(aws.calls_of("AssumeRoleWithWebIdentity").len(), 1);
    assert!(!elsewhere.requests().concat().contains(WEB_IDENTITY_TOKEN));
}

#[tokio::test]
async fn the_pod_identity_agent_is_asked_once_and_is_exempt_from_the_guard() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let session =
        json!({"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET, "Expiration": "2999-01-01T00:00:00Z"});
    let agent = Server::start(reply(200, "application/json", &session.to_string())).await;
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/v1/credentials", agent.url)),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", write(&folder, "token", "pod-token")),
    ];
    let client = Client::new(keyless(&aws, &variables));
    client.call(instances()).await.unwrap();
    client.call(instances()).await.unwrap();
    let [request] = &agent.requests()[..] else { panic!("{:?}", agent.requests()) };
    assert!(request.starts_with("GET /v1/credentials ") && request.contains("authorization: pod-token\r\n"));

    // The default guard forbids loopback: the agent is still asked, but the action itself is not sent.
    let client = Client::guarded(Guard::new(Vec::new()), keyless(&aws, &variables));
    assert_eq!(client.call(instances()).await.unwrap_err().code, "NotAllowed");
    assert_eq!((agent.requests().len(), aws.calls().len()), (2, 2));
}
