//! Tests of the `aws` connector. Each gets an environment of its own, never the process's.

mod calls;
mod credentials;
mod moto;
mod process;
mod protocol;
#[path = "../../../../tests/e2e/standins/aws.rs"]
mod standin;

use serde_json::{Value, json};

use super::Aws;
use super::environment::Environment;
use crate::connectors::tests::PATIENCE;
use crate::connectors::{CallError, Connectors, Guard};

const ROLE: &str = "arn:aws:iam::111122223333:role/drainer";

struct Client(Connectors);

impl Client {
    fn new(variables: Vec<(&str, String)>) -> Self {
        let aws = Aws::with(environment(variables));
        Self(Connectors { aws, ..Connectors::new(Guard::loopback_only()) })
    }

    async fn call(&self, arguments: Value) -> Result<Value, CallError> {
        self.0.call("aws", &arguments, PATIENCE).await
    }
}

fn environment(variables: Vec<(&str, String)>) -> Environment {
    Environment(variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn action(service: &str, action: &str, parameters: Value) -> Value {
    json!({"service": service, "action": action, "parameters": parameters})
}

fn instances() -> Value {
    action("ec2", "DescribeInstances", json!({}))
}

fn with(mut arguments: Value, key: &str, value: impl Into<Value>) -> Value {
    arguments[key] = value.into();
    arguments
}

fn as_role(arguments: Value) -> Value {
    with(arguments, "assumeRole", json!({"roleArn": ROLE}))
}

/// The text at `pointer` in each element of a list.
fn column<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|element| element.pointer(pointer).unwrap().as_str().unwrap())
        .collect()
}
