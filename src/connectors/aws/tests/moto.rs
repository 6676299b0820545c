//! Request and reply shapes against moto, an independent implementation of AWS. `.ci/moto` runs these.

use serde_json::{Value, json};

use super::{Client, action, column, with};
use crate::connectors::CallError;

/// An account of its own, which assuming a role switches to.
struct Account {
    client: Client,
    role: Value,
}

impl Account {
    fn new(id: &str) -> Self {
        let client = Client::new(vec![
            ("AWS_ENDPOINT_URL", std::env::var("MOTO_ENDPOINT").expect("MOTO_ENDPOINT is not set")),
            ("AWS_REGION", "eu-central-1".into()),
            ("AWS_ACCESS_KEY_ID", "dummy".into()),
            ("AWS_SECRET_ACCESS_KEY", "dummy".into()),
        ]);
        Self { client, role: json!({"roleArn": format!("arn:aws:iam::{id}:role/test")}) }
    }

    async fn call(&self, service: &str, name: &str, parameters: Value) -> Result<Value, CallError> {
        self.client.call(with(action(service, name, parameters), "assumeRole", self.role.clone())).await
    }

    async fn create_groups(&self, groups: &[(&str, u32)]) {
        let template =
            json!({"LaunchConfigurationName": "l", "ImageId": "ami-12c6146b", "InstanceType": "t3.micro"});
        self.call("autoscaling", "CreateLaunchConfiguration", template).await.unwrap();
        for (name, size) in groups {
            let group = json!({
                "AutoScalingGroupName": name, "LaunchConfigurationName": "l", "MinSize": size, "MaxSize": size,
                "AvailabilityZones": ["eu-central-1a"],
                "Tags": [{"Key": "example.com/pool", "Value": name, "PropagateAtLaunch": true}],
            });
            assert_eq!(self.call("autoscaling", "CreateAutoScalingGroup", group).await.unwrap(), json!({}));
        }
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn an_assumed_role_acts_in_its_own_account() {
    let account = Account::new("100000000001");
    assert_eq!(account.call("sts", "GetCallerIdentity", json!({})).await.unwrap()["Account"], "100000000001");
    let operator = account.client.call(action("sts", "GetCallerIdentity", json!({}))).await.unwrap();
    assert_eq!(operator["Account"], "123456789012");
}

#[tokio::test]
#[ignore = "needs moto"]
async fn instances_are_found_by_tag_and_by_id() {
    let account = Account::new("100000000002");
    account.create_groups(&[("a", 1), ("b", 1)]).await;
    let tagged = |pool| {
        json!({"Filter": [
            {"Name": "tag:example.com/pool", "Value": [pool]},
            {"Name": "instance-state-name", "Value": ["pending", "running"]},
        ]})
    };
    let found = account.call("ec2", "DescribeInstances", tagged("a")).await.unwrap();
    let ids = column(&found["reservationSet"], "/instancesSet/0/instanceId");
    let tags = found["reservationSet"][0]["instancesSet"][0]["tagSet"].as_array().unwrap();
    assert!(tags.contains(&json!({"key": "aws:autoscaling:groupName", "value": "a"})), "{tags:?}");

    let names = json!({"AutoScalingGroupNames": ["a"]});
    let groups = account.call("autoscaling", "DescribeAutoScalingGroups", names).await.unwrap();
    assert_eq!(column(&groups["AutoScalingGroups"], "/Instances/0/InstanceId"), ids);
    assert_eq!(column(&groups["AutoScalingGroups"], "/Instances/0/LifecycleState"), ["InService"]);

    let one = account.call("ec2", "DescribeInstances", json!({"InstanceId": ids})).await.unwrap();
    let dns = column(&one["reservationSet"], "/instancesSet/0/privateDnsName");
    assert!(matches!(dns[..], [name] if name.starts_with("ip-") && name.ends_with(".internal")), "{dns:?}");
    let none = account.call("ec2", "DescribeInstances", tagged("c")).await.unwrap();
    assert_eq!(none, json!({"reservationSet": null}));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn pages_are_followed() {
    let account = Account::new("100000000003");
    account.create_groups(&[("a", 1), ("b", 1), ("c", 1), ("d", 1), ("e", 1), ("f", 1)]).await;
    for (service, name, parameters, list) in [
        ("autoscaling", "DescribeAutoScalingGroups", json!({"MaxRecords": 5}), "AutoScalingGroups"),
        ("ec2", "DescribeInstances", json!({"MaxResults": 5}), "reservationSet"),
    ] {
        for (all_pages, expected) in [(false, 5), (true, 6)] {
            let arguments =
                with(action(service, name, parameters.clone()), "assumeRole", account.role.clone());
            let result = account.client.call(with(arguments, "allPages", all_pages)).await.unwrap();
            assert_eq!(result[list].as_array().unwrap().len(), expected, "{name}");
        }
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn both_error_formats_are_read() {
    let account = Account::new("100000000004");
    let error =
        account.call("ec2", "DescribeInstances", json!({"InstanceId": ["i-0123"]})).await.unwrap_err();
    assert!(error.code == "InvalidInstanceID.NotFound" && error.message.contains("i-0123"), "{error:?}");
    let error = account.call("iam", "GetRole", json!({"RoleName": "absent"})).await.unwrap_err();
    assert!(error.code == "NoSuchEntity" && error.message.contains("absent"), "{error:?}");
}
