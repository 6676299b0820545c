//! The arguments of the `aws` connector.

use crate::rule::keys::{Key, Shape};

pub const KEYS: &[Key] = &[
    Key::required("service", Shape::Text, "A Query-protocol service, such as ec2, autoscaling or sts."),
    Key::required("action", Shape::Text, "The API action, such as DescribeInstances."),
    Key::optional("version", Shape::Text, "The API version. Common services have a default."),
    Key::optional("parameters", Shape::Map(&Shape::Any), "The action's parameters, as a tree."),
    Key::optional("region", Shape::Text, "By default AWS_REGION, or the profile's region."),
    Key::optional("endpoint", Shape::Text, "A URL to use in place of the service's own."),
    Key::optional("allPages", Shape::Boolean, "Follow page tokens and merge the pages. True by default."),
    Key::optional("assumeRole", Shape::Fields(ASSUME_ROLE), "Make the call as this role."),
    Key::optional("credentials", Shape::Fields(CREDENTIALS), "Keys to use in place of the controller's own."),
    Key::optional("profile", Shape::Text, "A profile of the shared AWS files to take credentials from."),
];

const ASSUME_ROLE: &[Key] = &[
    Key::required("roleArn", Shape::Text, "The role's ARN."),
    Key::optional("sessionName", Shape::Text, "The session's name in CloudTrail. By default krule."),
    Key::optional("externalId", Shape::Text, "The external ID that the role's trust policy asks for.")
        .secret(),
    Key::optional("durationSeconds", Shape::Integer, "How long a session lasts. By default 900."),
    Key::optional("endpoint", Shape::Text, "The URL of STS. By default the call's endpoint, if it has one."),
];

const CREDENTIALS: &[Key] = &[
    Key::required("accessKeyId", Shape::Text, "The access key's ID.").secret(),
    Key::required("secretAccessKey", Shape::Text, "The access key's secret.").secret(),
    Key::optional("sessionToken", Shape::Text, "The token that goes with temporary keys.").secret(),
];
