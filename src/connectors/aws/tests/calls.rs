//! Whole calls against the stateful stand-in.

use futures::future::join_all;
use serde_json::{Value, json};

use super::standin::{FakeAws, Fault, Instance, KEY_ID, Moment};
use super::{Client, ROLE, action, as_role, column, instances, with};

const COMPLETE: &str = "CompleteLifecycleAction";

fn fleet() -> (FakeAws, Client) {
    let aws = FakeAws::start();
    for (id, group, pool) in [("i-1", "g1", "a"), ("i-2", "g2", "a"), ("i-3", "g3", "b")] {
        aws.add(Instance::new(id, group, &format!("{id}.internal")).tag("pool", pool));
    }
    let client = Client::new(aws.environment());
    (aws, client)
}

fn complete() -> Value {
    let parameters = json!({
        "AutoScalingGroupName": "g1", "InstanceId": "i-1",
        "LifecycleHookName": "Hook", "LifecycleActionResult": "CONTINUE",
    });
    action("autoscaling", COMPLETE, parameters)
}

#[tokio::test]
async fn all_pages_are_merged() {
    let (aws, client) = fleet();
    aws.set_page_size(1);
    let filter = json!({"Filter": [{"Name": "tag:pool", "Value": ["a"]}]});
    let result = client.call(action("ec2", "DescribeInstances", filter)).await.unwrap();
    assert_eq!(column(&result["reservationSet"], "/instancesSet/0/instanceId"), ["i-1", "i-2"]);
    assert_eq!(result.as_object().unwrap().len(), 1, "{result}");

    aws.remove("i-2");
    let names = json!({"AutoScalingGroupNames": ["g1", "g2"]});
    let result = client.call(action("autoscaling", "DescribeAutoScalingGroups", names)).await.unwrap();
    let expected = json!({"AutoScalingGroups": [
        {"AutoScalingGroupName": "g1", "Instances": [{"InstanceId": "i-1", "LifecycleState": "InService"}]},
        {"AutoScalingGroupName": "g2", "Instances": null},
    ]});
    assert_eq!(result, expected);

    let first = client.call(with(instances(), "allPages", false)).await.unwrap();
    assert_eq!(
        (column(&first["reservationSet"], "/instancesSet/0/instanceId"), &first["nextToken"]),
        (vec!["i-1"], &json!("from/1"))
    );
}

#[tokio::test]
async fn a_failing_later_page_fails_the_call() {
    let (aws, client) = fleet();
    aws.set_page_size(1);
    aws.fail("DescribeInstances", Fault::new(403, "UnauthorizedOperation", "No").only("NextToken"));
    let error = client.call(instances()).await.unwrap_err();
    assert_eq!((error.code.as_str(), error.result), ("UnauthorizedOperation", None));
    assert_eq!(aws.calls().iter().map(|call| call.status).collect::<Vec<_>>(), [Some(200), Some(403)]);
}

#[tokio::test]
async fn errors_carry_the_services_code_and_message() {
    let (aws, client) = fleet();
    let error = client.call(complete()).await.unwrap_err();
    assert_eq!(error.code, "ValidationError");
    assert_eq!(error.message, "No active Lifecycle Action found with instance ID i-1");

    aws.update("i-1", |instance| instance.state = None);
    let error =
        client.call(action("ec2", "DescribeInstances", json!({"InstanceId": ["i-1"]}))).await.unwrap_err();
    assert_eq!(error.code, "InvalidInstanceID.NotFound");

    let wrong = json!({"accessKeyId": KEY_ID, "secretAccessKey": "wrong"});
    let error = client.call(with(instances(), "credentials", wrong)).await.unwrap_err();
    assert_eq!(error.code, "SignatureDoesNotMatch");
}

#[tokio::test]
async fn only_throttling_and_server_errors_are_resent() {
    let cases = [
        (Fault::new(400, "Throttling", "Slow down").times(2), true, 3),
        (Fault::new(500, "InternalError", "Oops"), false, 4),
        (Fault::new(403, "AccessDenied", "No"), false, 1),
    ];
    join_all(cases.map(async |(fault, succeeds, sent)| {
        let (aws, client) = fleet();
        aws.fail("DescribeInstances", fault);
        assert_eq!((client.call(instances()).await.is_ok(), aws.calls().len()), (succeeds, sent));
    }))
    .await;
}

#[tokio::test]
async fn concurrent_calls_assume_a_role_once() {
    let (aws, client) = fleet();
    for result in join_all((0..8).map(|_| client.call(as_role(instances())))).await {
        result.unwrap();
    }
    let [assume] = &aws.calls_of("AssumeRole")[..] else { panic!("{:?}", aws.calls()) };
    assert_eq!(
        (assume.key_id.as_str(), assume.get("RoleArn"), assume.get("DurationSeconds")),
        (KEY_ID, ROLE, "900")
    );
    assert!(aws.calls_of("DescribeInstances").iter().all(|call| call.role.as_deref() == Some(ROLE)));

    // A session is never lent to a call that could not have obtained it.
    let other = json!({"roleArn": ROLE, "externalId": "other"});
    client.call(with(instances(), "assumeRole", other)).await.unwrap();
    assert_eq!(aws.calls_of("AssumeRole")[1].get("ExternalId"), "other");
    let wrong = json!({"accessKeyId": KEY_ID, "secretAccessKey": "wrong"});
    client.call(as_role(with(instances(), "credentials", wrong))).await.unwrap_err();
}

#[tokio::test]
async fn a_session_is_renewed_near_its_end_or_once_rejected() {
    let (aws, client) = fleet();
    let sessions_after_a_call = async || {
        client.call(as_role(instances())).await.unwrap();
        aws.calls_of("AssumeRole").len()
    };
    aws.set_session_seconds(60);
    assert_eq!(sessions_after_a_call().await, 1);
    aws.set_session_seconds(900);
    assert_eq!(sessions_after_a_call().await, 2);
    assert_eq!(sessions_after_a_call().await, 2);

    aws.fail("DescribeInstances", Fault::new(400, "ExpiredToken", "Token dummy-session-token-2 is old"));
    assert_eq!(client.call(as_role(instances())).await.unwrap_err().message, "Token [redacted] is old");
    aws.clear_faults();
    assert_eq!(sessions_after_a_call().await, 3);
}

#[tokio::test]
async fn a_refused_role_does_not_pass_for_an_error_of_the_action() {
    let (aws, client) = fleet();
    let error =
        client.call(with(complete(), "assumeRole", json!({"roleArn": "nonsense"}))).await.unwrap_err();
    assert_eq!(error.code, "NoCredentials");
    assert!(error.message.contains("ValidationError: Invalid role ARN"), "{error}");
    assert!(aws.calls_of(COMPLETE).is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_stand_in_holds_a_request_on_either_side_of_its_effect() {
    let (aws, client) = fleet();
    aws.set_lifecycle("i-1", "Terminating:Wait");
    let [before, after] =
        [Moment::BeforeEffect, Moment::BeforeReply].map(|moment| aws.hold(COMPLETE, moment));
    let call = tokio::spawn(async move { client.call(complete()).await });
    before.wait_until_reached();
    assert_eq!(aws.lifecycle("i-1"), "Terminating:Wait");
    drop(before);
    after.wait_until_reached();
    assert_eq!((aws.lifecycle("i-1").as_str(), call.is_finished()), ("Terminating:Proceed", false));
    drop(after);
    assert_eq!(call.await.unwrap().unwrap(), json!({}));
}
