//! Where the controller's own credentials come from.

use serde_json::json;
use tempfile::TempDir;

use super::process::{ALLOW_CALLS, Process};
use super::standin::{FakeAws, Fault, KEY_ID, REGION, SECRET, WEB_IDENTITY_TOKEN};
use super::{ROLE, as_role, environment, instances, with};
use crate::connectors::aws::source::Source;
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

/// Lists the role behind each request. It is empty for the operator's keys, and for an unsigned request.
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
        let error = Process::start(keyless(&aws, &variables)).call(instances()).await.unwrap_err();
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
        format!("[profile circle]\nregion = {REGION}\nrole_arn = {ROLE}\nsource_profile = back"),
        format!("[profile back]\nrole_arn = {ROLE}\nsource_profile = circle"),
        format!("[profile own]\nregion = {REGION}\nrole_arn = {ROLE}\nsource_profile = own"),
        format!("[profile sso]\nregion = {REGION}\nsso_session = work"),
    ];
    write(&home, ".aws/config", &config.join("\n"));
    let mut client = Process::start(vec![
        ("AWS_ENDPOINT_URL", aws.endpoint()),
        ("HOME", home.path().display().to_string()),
    ]);

    client.call(instances()).await.unwrap();
    client.call(with(instances(), "profile", "admin")).await.unwrap();
    assert_eq!(roles(&aws), ["", "", ROLE]);
    for (profile, expected) in [
        ("circle", "infinite loop"),
        ("own", "`own`: it leads to no credentials"),
        ("sso", "`sso_session`, which is not supported"),
    ] {
        let error = client.call(with(instances(), "profile", profile)).await.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_web_identity_is_exchanged_once_and_can_assume_a_role() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let token = write(&folder, "token", "an-outdated-token");
    let mut client = Process::start(keyless(
        &aws,
        &[("AWS_WEB_IDENTITY_TOKEN_FILE", token), ("AWS_ROLE_ARN", POD_ROLE.into())],
    ));
    assert!(client.call(instances()).await.unwrap_err().message.contains("InvalidIdentityToken"));

    write(&folder, "token", &format!("{WEB_IDENTITY_TOKEN}\r\n"));
    client.call(instances()).await.unwrap();
    client.call(as_role(instances())).await.unwrap();
    assert_eq!(roles(&aws), ["", "", POD_ROLE, POD_ROLE, ROLE]);
}

#[tokio::test]
async fn the_web_identity_token_does_not_go_to_a_rules_endpoint() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let elsewhere = Server::start(reply(200, "text/xml", "<DescribeInstancesResponse/>")).await;
    let token = write(&folder, "token", WEB_IDENTITY_TOKEN);
    let mut client = Process::start(keyless(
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
    // aws-config requires the `Token` field, and the stand-in knows this key without a token.
    let session = json!({
        "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET, "Token": "", "Expiration": "2999-01-01T00:00:00Z",
    });
    let agent = Server::start(reply(200, "application/json", &session.to_string())).await;
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/v1/credentials", agent.url)),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", write(&folder, "token", "pod-token")),
    ];
    let mut client = Process::start(keyless(&aws, &variables));
    client.call(instances()).await.unwrap();
    client.call(instances()).await.unwrap();
    let [request] = &agent.requests()[..] else { panic!("{:?}", agent.requests()) };
    assert!(request.starts_with("GET /v1/credentials ") && request.contains("authorization: pod-token\r\n"));

    // This guard forbids the servers' address: the agent is still asked, but the action itself is not sent.
    let mut client =
        Process::start([keyless(&aws, &variables), vec![(ALLOW_CALLS, "127.0.0.2".into())]].concat());
    assert_eq!(client.call(instances()).await.unwrap_err().code, "NotAllowed");
    assert_eq!((agent.requests().len(), aws.calls().len()), (2, 2));
}

#[tokio::test]
async fn a_profile_that_fails_is_named_and_no_other_identity_steps_in() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let file = write(&folder, "config", "");
    let variables = [
        ("AWS_CONFIG_FILE", file.clone()),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", write(&folder, "token", WEB_IDENTITY_TOKEN)),
        ("AWS_ROLE_ARN", POD_ROLE.into()),
    ];
    let mut client = Process::start(keyless(&aws, &variables));
    let role = format!("[default]\nrole_arn = {ROLE}\n");
    let chained = |setting| format!("{role}source_profile = b\n[profile b]\n{setting}").into_bytes();
    for (content, expected) in [
        (b"[default]\n# caf\xe9".to_vec(), "is not valid UTF-8 on line 2"),
        (b"[default]\nhunter2".to_vec(), "on line 2"),
        (b"[default]\naws_secret_access_key = hunter2".to_vec(), "missing aws_access_key_id"),
        (format!("{role}source_profile = absent").into_bytes(), "`absent` was not defined"),
        (format!("{role}mfa_serial = x").into_bytes(), "`default` uses `mfa_serial`"),
        (chained("credential_source = Environment"), "`b` uses `credential_source`"),
        (chained("credential_process = hunter2"), "`b` uses `credential_process`"),
    ] {
        std::fs::write(&file, content).unwrap();
        let error = client.call(instances()).await.unwrap_err();
        assert_eq!(error.code, "NoCredentials");
        assert!(error.message.contains(expected) && !error.message.contains("hunter2"), "{error}");
    }
    assert!(aws.calls().is_empty());

    // A profile that says nothing of credentials is not a source.
    std::fs::write(&file, "[default]\noutput = json").unwrap();
    client.call(instances()).await.unwrap();
    assert_eq!(aws.calls_of("AssumeRoleWithWebIdentity")[0].get("RoleSessionName"), "krule");
}

#[tokio::test]
async fn an_edited_profile_takes_effect_at_once_and_may_hold_a_web_identity() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let keys = format!("[default]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}");
    let variables = [("AWS_CONFIG_FILE", write(&folder, "config", &keys)), ("AWS_PROFILE", String::new())];
    let mut client = Process::start(keyless(&aws, &variables));
    client.call(instances()).await.unwrap();
    let token = write(&folder, "token", WEB_IDENTITY_TOKEN);
    write(&folder, "config", &format!("[default]\nrole_arn = {POD_ROLE}\nweb_identity_token_file = {token}"));
    client.call(instances()).await.unwrap();
    client.call(instances()).await.unwrap();
    assert_eq!(roles(&aws), ["", "", POD_ROLE, POD_ROLE]);
}

#[tokio::test]
async fn sts_is_guarded_and_its_errors_hide_the_token() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let token = write(&folder, "token", WEB_IDENTITY_TOKEN);
    let variables =
        keyless(&aws, &[("AWS_WEB_IDENTITY_TOKEN_FILE", token), ("AWS_ROLE_ARN", POD_ROLE.into())]);
    let mut confined = Process::start([variables.clone(), vec![(ALLOW_CALLS, "127.0.0.2".into())]].concat());
    let given = with(instances(), "credentials", json!({"accessKeyId": KEY_ID, "secretAccessKey": SECRET}));
    for arguments in [instances(), as_role(given)] {
        let error = confined.call(arguments).await.unwrap_err();
        assert!(error.code == "NoCredentials" && error.message.contains("NotAllowed"), "{error}");
    }
    assert!(aws.calls().is_empty());

    aws.fail(
        "AssumeRoleWithWebIdentity",
        Fault::new(500, "InternalError", &format!("Bad {WEB_IDENTITY_TOKEN}")),
    );
    let error = Process::start(variables).call(instances()).await.unwrap_err();
    assert_eq!(error.message, "cannot obtain AWS credentials: InternalError: Bad [redacted]");
    assert_eq!(aws.calls().len(), 4);
}

/// The choice of a source takes no network, so nothing can be sent whatever it decides.
#[tokio::test]
async fn no_profile_can_choose_the_instance_metadata_service() {
    let folder = TempDir::new().unwrap();
    let node = format!("role_arn = {ROLE}\ncredential_source = Ec2InstanceMetadata");
    let chained = format!("role_arn = {ROLE}\nsource_profile = node\n[profile node]\n{node}");
    let past_half_a_key =
        format!("role_arn = {ROLE}\nsource_profile = half\n[profile half]\naws_access_key_id = a\n{chained}");
    for settings in [node, chained, past_half_a_key] {
        let file = write(&folder, "config", &format!("[default]\n{settings}"));
        let error = Source::find(&environment(vec![("AWS_CONFIG_FILE", file)]), None, REGION).await.err();
        assert!(error.unwrap().message.contains("uses `credential_source`, which is not supported"));
    }
}

#[tokio::test]
async fn an_agent_token_that_cannot_be_sent_is_not_quoted() {
    let (aws, folder) = (FakeAws::start(), TempDir::new().unwrap());
    let agent = Server::start(reply(200, "application/json", "{}")).await;
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.url.clone()),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", write(&folder, "token", "hunter2\nhunter2")),
    ];
    let error = Process::start(keyless(&aws, &variables)).call(instances()).await.unwrap_err();
    assert!(error.code == "NoCredentials" && !error.message.contains("hunter2"), "{error}");
    assert!(agent.requests().is_empty());
}
