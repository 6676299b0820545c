//! Verdicts, as argo-events v1.9.11 gives them. They rest on the spec alone, so `krule render` shows them.

use super::*;

/// The least that each type of source needs. `REF` is a Secret's key, and `HOOK` a webhook.
const SOURCES: &str = "
amqp: {url: a, routingKey: a, exchangeType: a}
azureEventsHub: {fqdn: a, hubName: a}
azureQueueStorage: {storageAccountName: a, queueName: a}
azureServiceBus: {connectionString: REF, queueName: a}
bitbucket: {webhook: HOOK, auth: {}, owner: a, repositorySlug: a}
bitbucketserver: {webhook: HOOK, bitbucketserverBaseURL: a}
calendar: {interval: 10s}
emitter: {broker: a, channelName: a, channelKey: a}
file: {eventType: a, watchPathConfig: {directory: /a, path: a}}
generic: {url: a, config: a}
gerrit: {webhook: HOOK, projects: [a], events: [], gerritBaseURL: a, auth: {}}
github: {webhook: HOOK, owner: a, repository: a}
gitlab: {webhook: HOOK, events: [], gitlabBaseURL: a, accessToken: REF}
hdfs: {type: CREATE, directory: /a, path: a, addresses: [a], hdfsUser: a}
kafka: {url: a, topic: a, partition: '0'}
minio: {accessKey: REF, secretKey: REF, endpoint: a}
mns: {queue: a, endpoint: a}
mqtt: {url: a, topic: a, clientId: a}
nats: {url: a, subject: a}
nsq: {hostAddress: a, topic: a, channel: a}
pubSub: {subscriptionID: a}
pulsar: {topics: [a], url: a, type: shared}
redis: {hostAddress: a, channels: [a]}
redisStream: {hostAddress: a, streams: [a]}
resource: {version: a, resource: a, eventTypes: [ADD]}
sftp: {eventType: a, watchPathConfig: {directory: /a, pathRegexp: a.*}}
slack: {webhook: HOOK, token: REF, signingSecret: REF}
sns: {webhook: HOOK, topicArn: a, region: a}
sqs: {region: a, queue: a}
storageGrid: {webhook: HOOK, topicArn: a, apiURL: a, authToken: REF, bucket: a, events: [a]}
stripe: {webhook: HOOK}
webhook: HOOK
";

/// A type, the fields that change in its least source, and whether that is valid.
#[rustfmt::skip]
const VARIANTS: &[(&str, &str, bool)] = &[
    ("amqp", "urlSecret: REF", false), ("amqp", "{url: '', urlSecret: REF}", true),
    ("amqp", "auth: {username: REF}", false), ("amqp", "{auth: {}, tls: {caCertSecret: REF}}", true),
    ("nats", "tls: {}", false), ("nats", "tls: {insecureSkipVerify: true}", true),
    ("nats", "tls: {caCertSecret: REF, clientKeySecret: REF}", false), ("pulsar", "tls: {}", true),
    ("azureServiceBus", "subscriptionName: a", false), ("azureServiceBus", "{queueName: '', topicName: a}", false),
    ("azureServiceBus", "{queueName: '', topicName: a, subscriptionName: a}", true),
    ("bitbucket", "{auth: {oauthToken: REF}, webhook: {endpoint: /, port: '1', url: a}}", false),
    ("github", "organizations: [a]", false), ("github", "{owner: '', organizations: [a]}", true),
    ("github", "contentType: xml", false), ("github", "githubBaseURL: a", false),
    ("calendar", "interval: 1d", false), ("calendar", "{interval: x, schedule: '*/5 0-23 1,15 JAN-mar mon-fri'}", true),
    ("calendar", "schedule: 'TZ=Europe/Berlin 5/10 * ? * *'", true), ("calendar", "schedule: 'TZ=Mars/Olympus * * * * *'", false),
    ("calendar", "schedule: '@daily'", false), ("calendar", "schedule: '0 0 * * 7'", false), ("calendar", "schedule: '5-1 * * * *'", false),
    ("calendar", "schedule: '*/0 * * * *'", false), ("calendar", "schedule: '0 0 0 * * *'", false),
    ("hdfs", "type: 'x|WRITE'", true), ("hdfs", "type: create", false), ("hdfs", "checkInterval: soon", false),
    ("hdfs", "directory: a", false), ("hdfs", "path: /a", false), ("hdfs", "pathRegexp: a", false),
    ("hdfs", "{path: '', pathRegexp: '('}", false), ("hdfs", "krbCCacheSecret: REF", false),
    ("hdfs", "{krbCCacheSecret: REF, krbServicePrincipalName: a, krbConfigConfigMap: REF}", true),
    ("hdfs", "{krbKeytabSecret: REF, krbServicePrincipalName: a, krbConfigConfigMap: REF}", false),
    ("kafka", "sasl: {userSecret: REF, passwordSecret: REF}", true), ("kafka", "sasl: {userSecret: REF}", false),
    ("kafka", "sasl: {userSecret: REF, passwordSecret: REF, mechanism: plain}", false),
    ("minio", "bucket: {key: a}", false), ("minio", "events: ['']", false),
    ("pubSub", "topicProjectID: a", false), ("pulsar", "type: failover", false), ("redis", "password: REF", false),
    ("resource", "filter: {labels: [{value: a}]}", false), ("stripe", "createWebhook: true", false),
    ("azureEventsHub", "sharedAccessKey: REF", false), ("azureEventsHub", "{sharedAccessKey: REF, sharedAccessKeyName: REF}", true),
    ("nats", "tls: {enabled: true}", true), ("nats", "tls: {enabled: true, clientKeySecret: REF}", false),
    ("nats", "queue: a", true), ("nats", "queue: ''", false), ("nats", "{queue: '', tls: {enabled: true}}", true), ("sqs", "queue: b", true),
    ("kafka", "awsMskIamAuth: {}", false), ("kafka", "awsMskIamAuth: {region: a}", true), ("kafka", "{awsMskIamAuth: {}, tls: {enabled: true}}", true),
    ("bitbucketserver", "checkInterval: soon", false), ("bitbucketserver", "{accessToken: REF, webhook: {endpoint: /, port: '1', url: a}}", true),
    ("bitbucketserver", "{accessToken: REF, projects: [a], webhook: {endpoint: /, port: '1', url: a}}", false),
    ("webhook", "port: http", false), ("webhook", "port: ''", false),
];

/// A Sensor's one dependency is given these fields, and is then refused in these words.
#[rustfmt::skip]
const DEPENDENCIES: &[(&str, &str)] = &[
    ("name: ''", "event dependency must define a name"),
    ("eventSourceName: null", "event dependency must define the EventSourceName"),
    ("eventName: null", "event dependency must define the EventName"),
    ("filtersLogicalOperator: xor", "logical operator xor not supported"),
    ("filters: {dataLogicalOperator: AND, exprs: [{}]}", "logical operator AND not supported"),
    ("filters: {exprs: [{expr: a}]}", "one of expr filters is not valid (expr and fields must be not empty)"),
    ("filters: {exprs: [{expr: a, fields: [{name: a}]}]}", "one of expr filters is not valid (path and name in a field must be not empty)"),
    ("filters: {data: [{comparator: '=='}]}", "comparator == not supported"),
    ("filters: {data: [{path: a, type: string}]}", "one of data filters is not valid (type, path and value must be not empty)"),
    ("filters: {data: [{path: a, type: string, value: ['']}]}", "one of data filters is not valid (value must be not empty)"),
    ("filters: {context: {id: a}}", "no fields specified in ctx filter (aka all events will be discarded)"),
    ("filters: {time: {start: '08:00:00', stop: '8:00:00'}}", "invalid event time filter: stop '8:00:00' is equal to start '08:00:00"),
    ("filters: {time: {start: '08:00:00', stop: '25:00:00'}}", "invalid event time filter: '25:00:00' is not of the form 15:04:05"),
    ("filters: {time: {start: x, timezone: Mars/Olympus}}", "invalid timezone 'Mars/Olympus': unknown time zone Mars/Olympus"),
    ("eventName: 5", "dependencies[0].eventName must be text, not a number"),
];

/// A Sensor's triggers, and the words in which they are refused.
#[rustfmt::skip]
const TRIGGERS: &[(&str, &str)] = &[
    ("[]", "no triggers found"),
    ("[{}]", "trigger template can't be nil"),
    ("[{template: {}}]", "trigger must define a name"),
    ("[{template: {name: a}}, {template: {name: a}}]", "duplicate trigger name: a"),
    ("[{template: {name: a, conditionsReset: [{}]}}]", "invalid conditionsReset"),
    ("[{template: {name: a, conditionsReset: [{byTime: {cron: '60 * * * *'}}]}}]", "invalid cron expression \"60 * * * *\""),
    ("[{template: {name: a, conditionsReset: [{byTime: {cron: '0 * * * *', timezone: berlin}}]}}]", "invalid timezone \"berlin\""),
    ("[{template: {name: a, k8s: {}}}]", "trigger for template a is invalid, k8s trigger does not contain an absolute action"),
    ("[{template: {name: a, argoWorkflow: {source: {}}}}]", "template a is invalid, unknown operation type "),
    ("[{template: {name: a, http: {url: a, method: get}}}]", "template a is invalid, only GET, DELETE, PATCH, POST and PUT methods are supported"),
    ("[{template: {name: a, http: {url: a, payload: [{src: {dependencyName: a}, dest: a}, {src: {}}]}}}]",
     "template a is invalid, payload index: 1. err: parameter dependency name can't be empty"),
    ("[{template: {name: a, http: {url: a, payload: [{src: {dependencyName: a}, operation: x}]}}}]",
     "template a is invalid, payload index: 0. err: parameter operation x is invalid"),
    ("[{template: {name: a}, dlqTrigger: {}}]", "to use dlqTrigger, trigger.atLeastOnce must be set to true"),
    ("[{template: {name: a}, atLeastOnce: true, dlqTrigger: {}}]", "atLeastOnce must be set to true within the dlqTrigger"),
    ("[{template: {name: a}, atLeastOnce: true, dlqTrigger: {atLeastOnce: true, template: {name: a}, dlqTrigger: {atLeastOnce: true}}}]",
     "trigger template can't be nil"),
    ("[{template: {name: a}}, {template: {name: a}, policy: {}, parameters: [{}]}]", "template parameter index: 0. err: parameter source can't be empty"),
    ("[{template: {name: a, kafka: {url: a, payload: []}}}]", "template a is invalid, topic must not be empty"),
    ("[{template: {name: a, openWhisk: {actionName: a, host: a, authToken: {name: a}}}}]", "template a is invalid, auth token key and name must be specified"),
    ("[{template: {name: a, custom: {serverURL: a, spec: {}, secure: true}}}]",
     "template a is invalid, certSecret can't be nil when the trigger server connection is secure"),
    ("[{template: {name: a, email: {host: a, port: 70000}}}]", "template a is invalid, port: 70000, port should be between 0-65535"),
    ("[{template: {name: a, k8s: {source: {}}}, policy: {k8s: {}}}]", "resource labels are not specified"),
    ("[{template: {name: a, http: {url: a}}, policy: {status: {}}}]", "list of allowed response status is not specified"),
    ("[{template: {name: a}, parameters: [{src: {dependencyName: a}, dest: a, operation: add}]}]",
     "template parameter index: 0. err: parameter operation add is invalid"),
];

fn fields(text: &str) -> Value {
    yaml(text.replace("REF", "{name: a, key: a}").replace("HOOK", "{endpoint: /a, port: '80'}"))
}

fn with(mut base: Value, over: &str) -> Value {
    base.as_object_mut().unwrap().append(fields(over).as_object_mut().unwrap());
    base
}

/// Asserts the message of each spec's false condition of this type, where `None` stands for a true one. Each parent
/// is named `it`, in a namespace of its own.
fn assert_verdicts(kind: &str, condition_type: &str, cases: &[(Value, Option<&str>)]) {
    let objects = cases.iter().enumerate().flat_map(|(at, (spec, _))| {
        [(kind, "it", spec.clone()), ("EventBus", "default", yaml("nats: {}"))].map(|(kind, name, spec)| {
            let metadata = json!({"name": name, "namespace": format!("n{at}")});
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
        })
    });
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("objects.json");
    std::fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Value>()}).to_string(),
    )
    .unwrap();
    let rule = format!("rules/{}.yaml", kind.to_lowercase());
    let ended = output(
        krule().args(["render", "-o=json", "--rules=rules/argo-events.yaml", "--rules", &rule]).arg(file),
    );
    let rendered: Value = serde_json::from_str(&ended.stdout).expect(&ended.stderr);
    for (at, (spec, message)) in cases.iter().enumerate() {
        let is_case = |object: &&Value| object["metadata"]["namespace"] == format!("n{at}");
        let found =
            condition(rendered["items"].as_array().unwrap().iter().find(is_case).unwrap(), condition_type);
        let status = if message.is_some() { "False" } else { "True" };
        assert_eq!((found["status"].as_str(), found["message"].as_str()), (Some(status), *message), "{spec}");
    }
}

#[test]
fn each_type_of_source_needs_its_fields_and_no_others() {
    let sources = fields(SOURCES);
    let case = |kind: &str, source: Value, is_valid: bool| {
        (json!({kind: {"event": source}}), (!is_valid).then_some("Invalid spec: it - event"))
    };
    let mut cases = Vec::new();
    for (kind, least) in sources.as_object().unwrap() {
        cases.push(case(kind, least.clone(), true));
        let fields = least.as_object().unwrap().keys();
        cases.extend(fields.map(|field| case(kind, with(least.clone(), &format!("{field}: null")), false)));
    }
    cases.extend(
        VARIANTS
            .iter()
            .map(|(kind, over, is_valid)| case(kind, with(sources[kind].clone(), over), *is_valid)),
    );
    let two = |first: &str, second: &str, name: &str| json!({first: {"a": sources[first]}, second: {name: sources[second]}});
    cases.extend([
        (json!({}), None),
        (two("webhook", "slack", "b"), None),
        (two("webhook", "mns", "b"), None),
        (two("webhook", "slack", "a"), Some("more than one \"a\" found")),
        (two("webhook", "calendar", "b"), Some("Some types of event sources can not be put in one spec")),
        (yaml("webhook: {event: null}"), Some("Invalid spec: it - event")),
        (
            yaml("webhook: {a: {endpoint: /a, port: 80}}"),
            Some("Invalid spec: it - webhook.a.port must be text, not a number"),
        ),
    ]);
    assert_verdicts("EventSource", "SourcesProvided", &cases);
}

#[test]
fn a_sensor_is_refused_for_the_first_thing_that_is_wrong() {
    let dependency = yaml(LOGGER)["dependencies"][0].take();
    let case = |dependencies: Value, message| (json!({"dependencies": dependencies}), message);
    let mut cases: Vec<_> = DEPENDENCIES
        .iter()
        .map(|(over, message)| case(json!([with(dependency.clone(), over)]), Some(*message)))
        .collect();
    let twice =
        "event 'a' from EventSource 'a' is referenced for more than one dependency in this Sensor object";
    cases.extend([
        case(json!([dependency]), None),
        case(json!([]), Some("no event dependencies found")),
        case(json!([dependency, dependency]), Some(twice)),
    ]);
    assert_verdicts("Sensor", "DependenciesProvided", &cases);

    let case = |(triggers, message): &(&str, &'static str)| {
        (with(yaml(LOGGER), &format!("triggers: {triggers}")), Some(*message))
    };
    assert_verdicts("Sensor", "TriggersProvided", &TRIGGERS.iter().map(case).collect::<Vec<_>>());
}
