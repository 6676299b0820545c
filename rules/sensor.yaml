# The Sensor controller of argo-events, as a rule. It needs argo-events.yaml. See docs/rules/argo-events.md.
#
# A valid Sensor whose bus is ready gets a Deployment.
apiVersion: krule.dev/v1
kind: Rule
metadata:
  name: sensor
spec:
  parent: {apiVersion: argoproj.io/v1alpha1, kind: Sensor}

  params:
    image: quay.io/argoproj/argo-events:v1.9.11
    imagePullPolicy: Always

  # While one of these fails, the Deployment is left as it is. Their words and their order are the original's.
  checks:
    bus:
      require: $.lookups.bus
      reason: EventBusNotFound
      message: EventBus not found.

    dependencies:
      after: [checks.bus]
      reason: InvalidDependencies
      assert:
        - {each: "{{vars.decoded.errors}}", require: "startsWith($.item, 'triggers')", message: "{{item}}"}
        - {require: $.vars.spec.dependencies, message: no event dependencies found}
        - each: "{{vars.spec.dependencies}}"
          as: dependency
          let:
            filters: "{{dependency.filters}}"
            earlier: "{{slice vars.spec.dependencies 0 index}}"
          assert:
            - {require: length($.dependency.name) > 0, message: event dependency must define a name}
            - {require: length($.dependency.eventSourceName) > 0, message: event dependency must define the EventSourceName}
            - {require: length($.dependency.eventName) > 0, message: event dependency must define the EventName}
            - when: $.lookups.bus.spec.nats
              require: "!$.earlier[?@.eventName == $.dependency.eventName && @.eventSourceName == $.dependency.eventSourceName]"
              message: >-
                event '{{dependency.eventName}}' from EventSource '{{dependency.eventSourceName}}' is referenced for more than
                one dependency in this Sensor object
            - each: "{{list filters.exprLogicalOperator filters.dataLogicalOperator}}"
              <<: &isOperator {require: "match($.item, '(and|or)?')", message: "logical operator {{item}} not supported"}
            - each: "{{default filters.exprs []}}"
              assert:
                - require: length($.item.expr) > 0 && $.item.fields
                  message: one of expr filters is not valid (expr and fields must be not empty)
                - each: "{{item.fields}}"
                  require: length($.item.path) > 0 && length($.item.name) > 0
                  message: one of expr filters is not valid (path and name in a field must be not empty)
            - each: "{{default filters.data []}}"
              assert:
                - when: $.item.comparator
                  require: match($.item.comparator, '([<>]=?|!?=)?')
                  message: comparator {{item.comparator}} not supported
                - require: length($.item.path) > 0 && length($.item.type) > 0 && $.item.value
                  message: one of data filters is not valid (type, path and value must be not empty)
                - each: "{{item.value}}"
                  require: length($.item) > 0
                  message: one of data filters is not valid (value must be not empty)
            - when: $.filters.context
              require: $.filters.context['type','subject','source','datacontenttype'] && or($.filters.context.type, $.filters.context.subject, $.filters.context.source, $.filters.context.datacontenttype)
              message: no fields specified in ctx filter (aka all events will be discarded)
            - when: $.filters.time
              let:
                start: "{{default filters.time.start ''}}"
                stop: "{{default filters.time.stop ''}}"
                zone: "{{coalesce filters.time.timezone 'UTC'}}"
              assert:
                - require: &isZone $.zone == 'Local' || isTimeZone($.zone)
                  message: "invalid timezone '{{zone}}': unknown time zone {{zone}}"
                - each: ["{{start}}", "{{stop}}"]
                  require: match($.item, ' *([01]?[0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.,][0-9]+)?')
                  message: "invalid event time filter: '{{item}}' is not of the form 15:04:05"
                - require: trimPrefix($.start, '0') != trimPrefix($.stop, '0')
                  message: "invalid event time filter: stop '{{stop}}' is equal to start '{{start}}"
            - {each: "{{list dependency.filtersLogicalOperator}}", <<: *isOperator}

    triggers:
      after: [checks.dependencies]
      reason: InvalidTriggers
      assert:
        - {require: "!$.vars.decoded.errors", message: "{{first vars.decoded.errors}}"}
        - {require: $.vars.spec.triggers, message: no triggers found}
        - each: "{{vars.spec.triggers}}"
          as: outer
          let: {earlier: "{{slice vars.spec.triggers 0 index}}"}
          assert:
            # The trigger, then its dead-letter trigger, then that one's, and so on.
            - each: "{{reverse (lookup (decode (default outer (dict)) vars.types 'trigger' 'trigger') 'found' 'trigger')}}"
              as: trigger
              let:
                template: "{{trigger.template}}"
                invalid: template {{template.name}} is invalid,
              assert:
                - {require: $.template, message: trigger template can't be nil}
                - {require: length($.template.name) > 0, message: trigger must define a name}
                - each: "{{default template.conditionsReset []}}"
                  let: {cron: "{{default item.byTime.cron ''}}", zone: "{{coalesce item.byTime.timezone 'UTC'}}"}
                  assert:
                    - {require: $.item.byTime, message: invalid conditionsReset}
                    - {require: "isCron($.cron) && !contains($.cron, '@')", message: "invalid cron expression {{quote cron}}"}
                    - {require: *isZone, message: "invalid timezone {{quote zone}}"}
                - when: $.template.k8s
                  let: {it: "{{template.k8s}}", invalid: "trigger for {{invalid}}"}
                  assert:
                    - {require: $.it.source, message: "{{invalid}} k8s trigger does not contain an absolute action"}
                    - when: $.it.operation
                      require: match($.it.operation, '(create|patch|update|delete)?')
                      message: "{{invalid}} unknown operation type {{it.operation}}"
                    - &parameters {$use: argo-events.parameters, $with: {parameters: "{{it.parameters}}", label: "{{invalid}} resource parameter"}}
                - when: $.template.argoWorkflow
                  let: {it: "{{template.argoWorkflow}}"}
                  assert:
                    - {require: $.it.source, message: "{{invalid}} argoWorkflow trigger does not contain an absolute action"}
                    - require: match($.it.operation, 'submit|submit-from|suspend|retry|resume|resubmit|terminate|stop')
                      message: "{{invalid}} unknown operation type {{default it.operation ''}}"
                    - *parameters
                - when: $.template.http
                  let: {it: "{{template.http}}"}
                  assert:
                    - {require: length($.it.url) > 0, message: "{{invalid}} server URL is not specified"}
                    - when: $.it.method
                      require: match($.it.method, '(GET|DELETE|PATCH|POST|PUT)?')
                      message: "{{invalid}} only GET, DELETE, PATCH, POST and PUT methods are supported"
                    - *parameters
                    - {$use: argo-events.parameters, $with: {parameters: "{{it.payload}}", label: "{{invalid}} payload", needsDest: false}}
                - when: $.template.awsLambda
                  let: {it: "{{template.awsLambda}}"}
                  assert:
                    - {require: length($.it.functionName) > 0, message: "{{invalid}} function name is not specified"}
                    - {require: length($.it.region) > 0, message: "{{invalid}} region in not specified"}
                    - {require: &hasPayload "hasKey($.it, 'payload')", message: "{{invalid}} payload parameters are not specified"}
                    - *parameters
                    - &payload {$use: argo-events.parameters, $with: {parameters: "{{it.payload}}", label: "{{invalid}} payload"}}
                - when: $.template.kafka
                  let: {it: "{{template.kafka}}"}
                  assert:
                    - {require: length($.it.url) > 0, message: "{{invalid}} broker url must not be empty"}
                    - {require: *hasPayload, message: "{{invalid}} payload must not be empty"}
                    - {require: length($.it.topic) > 0, message: "{{invalid}} topic must not be empty"}
                    - *payload
                - when: $.template.nats
                  let: {it: "{{template.nats}}"}
                  assert:
                    - {require: length($.it.url) > 0, message: "{{invalid}} nats server url can't be empty"}
                    - {require: length($.it.subject) > 0, message: "{{invalid}} nats subject can't be empty"}
                    - {require: *hasPayload, message: "{{invalid}} payload can't be nil"}
                    - *payload
                - when: $.template.slack
                  let: {it: "{{template.slack}}"}
                  assert:
                    - {require: $.it.slackToken, message: "{{invalid}} slack token can't be empty"}
                    - *parameters
                - when: $.template.openWhisk
                  let: {it: "{{template.openWhisk}}"}
                  assert:
                    - {require: length($.it.actionName) > 0, message: "{{invalid}} action name is not specified"}
                    - {require: length($.it.host) > 0, message: "{{invalid}} host URL is not specified"}
                    - when: $.it.authToken
                      require: length($.it.authToken.name) > 0 && length($.it.authToken.key) > 0
                      message: "{{invalid}} auth token key and name must be specified"
                    - *parameters
                    - {require: *hasPayload, message: "{{invalid}} payload parameters are not specified"}
                    - {$use: argo-events.parameters, $with: {parameters: "{{it.payload}}", label: "{{invalid}} resource parameter"}}
                - when: $.template.custom
                  let: {it: "{{template.custom}}"}
                  assert:
                    - {require: length($.it.serverURL) > 0, message: "{{invalid}} custom trigger gRPC server url is not defined"}
                    - {require: $.it.spec, message: "{{invalid}} trigger body can't be empty"}
                    - when: $.it.secure
                      require: $.it.certSecret
                      message: "{{invalid}} certSecret can't be nil when the trigger server connection is secure"
                    - *parameters
                - when: $.template.email
                  let: {it: "{{template.email}}"}
                  assert:
                    - {require: length($.it.host) > 0, message: "{{invalid}} host can't be empty"}
                    - when: $.it.port
                      require: $.it.port >= 0 && $.it.port <= 65535
                      message: "{{invalid}} port: {{it.port}}, port should be between 0-65535"
                    - *parameters
                - when: ($.template.k8s || $.template.argoWorkflow) && $.trigger.policy.k8s
                  require: length($.trigger.policy.k8s.labels) > 0
                  message: resource labels are not specified
                - when: "!$.template.k8s && !$.template.argoWorkflow && ($.template.http || $.template.awsLambda) && $.trigger.policy.status"
                  require: hasKey($.trigger.policy.status, 'allow')
                  message: list of allowed response status is not specified
                - {$use: argo-events.parameters, $with: {parameters: "{{trigger.parameters}}", label: template parameter}}
                - when: $.trigger.dlqTrigger
                  assert:
                    - {require: $.trigger.atLeastOnce, message: "to use dlqTrigger, trigger.atLeastOnce must be set to true"}
                    - {require: $.trigger.dlqTrigger.atLeastOnce, message: atLeastOnce must be set to true within the dlqTrigger}
            - require: "!$.earlier[?@.template.name == $.outer.template.name]"
              message: "duplicate trigger name: {{outer.template.name}}"

    busReady:
      after: [checks.triggers]
      require: $.vars.isBusReady
      reason: EventBusNotReady
      message: EventBus not ready.

  children:
    deployment:
      onUnknownField: drop # the CRD keeps whatever a spec says, and argo-events ignores what a pod lacks
      ready: true # the status does not follow the pods
      template:
        apiVersion: apps/v1
        kind: Deployment
        metadata:
          name: "{{vars.deploymentName}}"
          generateName: "{{parent.metadata.name}}-sensor-"
          labels: {$use: argo-events.childLabels}
          # argo-events leaves a child alone while its own hash is here, so `$once` keeps what is live.
          annotations:
            resource-spec-hash: {$once: "0"}
        spec:
          $merge: {$use: argo-events.deploymentSpec, $with: {role: sensor}}
          revisionHistoryLimit: "{{vars.spec.revisionHistoryLimit}}"

  status:
    conditions: # for each type, the first case that applies wins
      DependenciesProvided:
        - {when: $.error.step == 'checks.bus', status: Unknown}
        - {when: $.error.step == 'checks.dependencies', status: "False", reason: InvalidDependencies, message: "{{error.message}}"}
        - status: "True"
      TriggersProvided:
        - {when: $.error.step == 'checks.bus' || $.error.step == 'checks.dependencies', status: Unknown}
        - {when: $.error.step == 'checks.triggers', status: "False", reason: InvalidTriggers, message: "{{error.message}}"}
        - status: "True"
      Deployed:
        - {when: $.error.step == 'checks.dependencies' || $.error.step == 'checks.triggers', status: Unknown}
        - when: $.error
          status: "False"
          reason: {$let: &failure {words: {$use: argo-events.failure, $with: {failed: "{{error}}"}}}, $value: "{{words.reason}}"}
          message: {$let: *failure, $value: "{{words.message}}"}
        - {when: $.ready, status: "True"}

  events: # argo-events sends none, and drops such a field in silence
    - when: $.vars.decoded.unknown
      type: Warning
      reason: UnknownField
      message: "argo-events v1.9.11 has no such field, so it has no effect: spec.{{join vars.decoded.unknown ', spec.'}}"
    # The status has the original's words, which leave out the cause.
    - {when: "$.error && $.error.verb != 'check'", type: Warning, reason: "{{error.reason}}", message: "{{error.message}}"}

  finalizer:
    name: sensor-controller # the original's, so that its objects can still be deleted

  lookups:
    bus:
      apiVersion: argoproj.io/v1alpha1
      kind: EventBus
      name: "{{coalesce parent.spec.eventBusName 'default'}}"
      optional: true
    deployments: {apiVersion: apps/v1, kind: Deployment, selector: "{{vars.labels}}"}

  vars:
    labels:
      controller: sensor-controller
      sensor-name: "{{parent.metadata.name}}"
      owner-name: "{{parent.metadata.name}}"
    deploymentName: {$use: argo-events.deploymentName, $with: {role: sensor}}
    isBusReady: {$use: argo-events.isBusReady}
    decoded: "{{decode parent.spec vars.types 'spec' 'secret' 'configMap'}}"
    spec: "{{vars.decoded.value}}"

    # The fields that argo-events v1.9.11 knows. Any other is left out, as it would be there, and named in a warning.
    types:
      $merge: {$use: argo-events.types}
      spec:
        {eventBusName: string, replicas: integer, revisionHistoryLimit: integer, template: pod, errorOnFailedRound: boolean,
         loggingFields: texts, dependencies: [dependency], triggers: [trigger]}
      trigger:
        {template: triggerTemplate, parameters: parameters, policy: policy, retryStrategy: backoff,
         rateLimit: {unit: string, requestsPerUnit: integer}, atLeastOnce: boolean, dlqTrigger: trigger}
      triggerTemplate:
        name: string
        conditions: string
        k8s: {source: artifact, operation: string, parameters: parameters, patchStrategy: string, liveObject: boolean}
        argoWorkflow: {source: artifact, operation: string, parameters: parameters, args: [string]}
        http:
          {url: string, payload: parameters, tls: tls, method: string, parameters: parameters, timeout: integer,
           basicAuth: login, headers: texts, secureHeaders: secureHeaders, dynamicHeaders: parameters, host: string}
        awsLambda:
          {functionName: string, accessKey: secret, secretKey: secret, region: string, payload: parameters,
           parameters: parameters, invocationType: string, roleARN: string}
        custom:
          {serverURL: string, secure: boolean, certSecret: secret, serverNameOverride: string, spec: texts,
           parameters: parameters, payload: parameters}
        kafka:
          {url: string, topic: string, partition: integer, parameters: parameters, requiredAcks: integer, compress: boolean,
           flushFrequency: integer, tls: tls, payload: parameters, partitioningKey: string, version: string, sasl: sasl,
           schemaRegistry: schemaRegistry, headers: texts, secureHeaders: secureHeaders}
        nats: {url: string, subject: string, payload: parameters, parameters: parameters, tls: tls, auth: natsAuth}
        slack:
          {parameters: parameters, slackToken: secret, channel: string, message: string, attachments: string, blocks: string,
           thread: {messageAggregationKey: string, broadcastMessageToChannel: boolean}, sender: {username: string,
           icon: string}}
        openWhisk:
          {host: string, version: string, namespace: string, authToken: secret, actionName: string, payload: parameters,
           parameters: parameters}
        log: {intervalSeconds: integer}
        azureEventHubs:
          {fqdn: string, hubName: string, sharedAccessKeyName: secret, sharedAccessKey: secret, payload: parameters,
           parameters: parameters}
        pulsar:
          {url: string, topic: string, parameters: parameters, payload: parameters, tlsTrustCertsSecret: secret,
           tlsAllowInsecureConnection: boolean, tlsValidateHostname: boolean, tls: tls, authTokenSecret: secret,
           connectionBackoff: backoff, authAthenzParams: texts, authAthenzSecret: secret}
        conditionsReset: [{byTime: {cron: string, timezone: string}}]
        azureServiceBus:
          {connectionString: secret, queueName: string, topicName: string, subscriptionName: string, tls: tls,
           payload: parameters, parameters: parameters}
        email:
          {parameters: parameters, username: string, smtpPassword: secret, host: string, port: integer, to: [string],
           from: string, subject: string, body: string}
      parameters: [parameter]
      secureHeaders: [{name: string, valueFrom: valueFrom}]
      dependency:
        {name: string, eventSourceName: string, eventName: string, filters: {time: {start: string, stop: string, timezone: string},
         context: {id: string, source: string, specversion: string, type: string, datacontenttype: string, subject: string,
         time: string}, data: [{path: string, type: string, value: [string], comparator: string, template: string}],
         exprs: [{expr: string, fields: [{path: string, name: string}]}], dataLogicalOperator: string,
         exprLogicalOperator: string, script: string}, transform: {jq: string, script: string},
         filtersLogicalOperator: string}
      policy: {k8s: {labels: texts, backoff: backoff, errorOnBackoffTimeout: boolean}, status: {allow: [integer]}}
      parameter:
        {src: {dependencyName: string, contextKey: string, contextTemplate: string, dataKey: string, dataTemplate: string,
         value: string, useRawData: boolean}, dest: string, operation: string}
      artifact:
        {s3: s3, inline: string, file: {path: string}, url: {path: string, verifyCert: boolean}, configmap: configMap,
         git: {url: string, cloneDirectory: string, creds: login, sshKeySecret: secret, filePath: string, branch: string,
         tag: string, ref: string, remote: {name: string, urls: [string]}, insecureIgnoreHostKey: boolean,
         githubApp: githubApp}, resource: any}
