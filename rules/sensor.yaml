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
    image: quay.io/argoproj/argo-events:v1.9.1
    imagePullPolicy: Always

  checks: # While one fails, the Deployment is left as it is.
    bus:
      require: $.lookups.bus
      reason: EventBusNotFound
      message: EventBus not found.
    spec:
      after: [checks.bus]
      require: "!$.vars.dependencyMistake && !$.vars.triggerMistake"
      reason: InvalidSensor
      message: "{{default vars.dependencyMistake vars.triggerMistake}}"
    busReady:
      after: [checks.spec]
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
        - {when: "!$.lookups.bus", status: Unknown}
        - {when: $.vars.dependencyMistake, status: "False", reason: InvalidDependencies, message: "{{vars.dependencyMistake}}"}
        - {when: "!$.vars.dependencyMistake", status: "True"}
      TriggersProvided:
        - {when: "!$.lookups.bus || $.vars.dependencyMistake", status: Unknown}
        - {when: $.vars.triggerMistake, status: "False", reason: InvalidTriggers, message: "{{vars.triggerMistake}}"}
        - {when: "!$.vars.triggerMistake", status: "True"}
      Deployed:
        - {when: $.error.reason == 'InvalidSensor', status: Unknown}
        - when: $.error
          status: "False"
          reason: {$let: &failure {words: {$use: argo-events.failure, $with: {failed: "{{error}}"}}}, $value: "{{words.reason}}"}
          message: {$let: *failure, $value: "{{words.message}}"}
        - {when: $.ready, status: "True"}

  events: [] # argo-events sends none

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

    # Each of these two is the first thing that is wrong, in the original's words and order. `not` also holds for "".
    dependencyMistake:
      $let:
        all: "{{default vars.spec.dependencies []}}"
        mistakes:
          - {$first: "$.vars.decoded.errors[?!startsWith(@, 'triggers')]"}
          - {$if: "!$.all", $value: no event dependencies found}
          - $each: "{{all}}"
            $let:
              filters: "{{item.filters}}"
              twins: "{{where (where (slice all 0 index) 'eventName' item.eventName) 'eventSourceName' item.eventSourceName}}"
              times: {$each: [start, stop], $as: end, $value: "{{default (lookup filters.time end) ''}}"}
              badTime: {$first: "$.times[?!match(@, ' *([01]?[0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.,][0-9]+)?')]"}
            $value:
              $cases:
                - {$if: not($.item.name), $value: event dependency must define a name}
                - {$if: not($.item.eventSourceName), $value: event dependency must define the EventSourceName}
                - {$if: not($.item.eventName), $value: event dependency must define the EventName}
                - $if: $.lookups.bus.spec.nats && $.twins
                  $value: >-
                    event '{{item.eventName}}' from EventSource '{{item.eventSourceName}}' is referenced for more than
                    one dependency in this Sensor object
                - - $each: "{{list filters.exprLogicalOperator filters.dataLogicalOperator}}"
                    $as: operator
                    $if: "!match($.operator, '(and|or)?')"
                    $value: logical operator {{operator}} not supported
                  - $each: "{{default filters.exprs []}}"
                    $as: filter
                    $cases:
                      - $if: not($.filter.expr) || !$.filter.fields
                        $value: one of expr filters is not valid (expr and fields must be not empty)
                      - $if: $.filter.fields[?not(@.path) || not(@.name)]
                        $value: one of expr filters is not valid (path and name in a field must be not empty)
                  - $each: "{{default filters.data []}}"
                    $as: filter
                    $cases:
                      - $if: $.filter.comparator && !match($.filter.comparator, '([<>]=?|!?=)?')
                        $value: comparator {{filter.comparator}} not supported
                      - $if: not($.filter.path) || not($.filter.type) || !$.filter.value
                        $value: one of data filters is not valid (type, path and value must be not empty)
                      - $if: $.filter.value[?not(@)]
                        $value: one of data filters is not valid (value must be not empty)
                  - $if: $.filters.context && !or($.filters.context.type, $.filters.context.subject, $.filters.context.source, $.filters.context.datacontenttype)
                    $value: no fields specified in ctx filter (aka all events will be discarded)
                  - $if: $.filters.time
                    $cases:
                      - {$if: $.badTime, $value: "invalid event time filter: '{{badTime}}' is not of the form 15:04:05"}
                      - $if: trimPrefix($.times[0], '0') == trimPrefix($.times[1], '0')
                        $value: "invalid event time filter: stop '{{times.[1]}}' is equal to start '{{times.[0]}}"
                  - $if: $.item.filtersLogicalOperator && !match($.item.filtersLogicalOperator, '(and|or)?')
                    $value: logical operator {{item.filtersLogicalOperator}} not supported
      $value: "{{first (flatten mistakes)}}"

    triggerMistake:
      $let:
        all: "{{default vars.spec.triggers []}}"
        mistakes:
          - "{{first vars.decoded.errors}}"
          - {$if: "!$.all", $value: no triggers found}
          - $each: "{{all}}"
            $as: trigger
            $let:
              template: "{{trigger.template}}"
              twins: "{{where (slice all 0 index) 'template.name' template.name}}"
              isResource: "{{or template.k8s template.argoWorkflow}}"
            $value:
              $cases:
                - {$if: "!$.template", $value: trigger template can't be nil}
                - {$if: not($.template.name), $value: trigger must define a name}
                - - $each: "{{default template.conditionsReset []}}"
                    $let:
                      cron: "{{default item.byTime.cron ''}}"
                      isCron: {$use: argo-events.isCron, $with: {text: "{{cron}}"}}
                      zone: "{{coalesce item.byTime.timezone 'UTC'}}"
                    $cases:
                      - {$if: "!$.item.byTime", $value: invalid conditionsReset}
                      - {$if: "!$.isCron", $value: "invalid cron expression {{quote cron}}"}
                      - {$if: $.zone != 'Local' && !isTimeZone($.zone), $value: "invalid timezone {{quote zone}}"}
                  - $each: "{{vars.triggerChecks}}"
                    $as: group
                    $let:
                      it: "{{list (lookup template group.type)}}"
                      causes:
                        $each: "{{group.checks}}"
                        $as: check
                        $let: {value: "{{default (first (pluck it check.field)) ''}}"}
                        $if: "!$.check.if || !not(first(pluck($.it, $.check.if)))"
                        $cases:
                          - $if: $.check.label
                            $use: argo-events.parameterMistakes
                            $with: {parameters: "{{coalesce value []}}", label: "{{check.label}}"}
                          - $if: >-
                              $.check.allowed && !contains($.check.allowed, $.value) ||
                              $.check.most && ($.value < 0 || $.value > $.check.most)
                            $value: "{{replace check.message '%s' value}}"
                          - {$if: "!$.check.allowed && !$.check.most && $.value == ''", $value: "{{check.message}}"}
                      cause: "{{first (flatten causes)}}"
                    $if: $.it && $.cause
                    $value: "{{#if (eq group.type 'k8s')}}trigger for {{/if}}template {{template.name}} is invalid, {{cause}}"
                  - {$if: $.twins, $value: "duplicate trigger name: {{template.name}}"}
                  - $if: $.isResource && $.trigger.policy.k8s && !(length($.trigger.policy.k8s.labels) > 0)
                    $value: resource labels are not specified
                  - $if: "!$.isResource && ($.template.http || $.template.awsLambda) && $.trigger.policy.status && !hasKey($.trigger.policy.status, 'allow')"
                    $value: list of allowed response status is not specified
                  - $use: argo-events.parameterMistakes
                    $with: {parameters: "{{trigger.parameters}}", label: template parameter}
      $value: "{{first (flatten mistakes)}}"

    # A field is required, unless its check has `allowed` values, a `most`, or the `label` of a list of parameters.
    # A check with `if` is made only if that other field is set.
    triggerChecks:
      - type: k8s
        checks:
          - {field: source, message: k8s trigger does not contain an absolute action}
          - {field: operation, allowed: ["", create, patch, update, delete], message: unknown operation type %s}
          - &parameters {field: parameters, label: resource parameter}
      - type: argoWorkflow
        checks:
          - {field: source, message: argoWorkflow trigger does not contain an absolute action}
          - field: operation
            allowed: [submit, submit-from, suspend, retry, resume, resubmit, terminate, stop]
            message: unknown operation type %s
          - *parameters
      - type: http
        checks:
          - {field: url, message: server URL is not specified}
          - field: method
            allowed: ["", GET, DELETE, PATCH, POST, PUT]
            message: only GET, DELETE, PATCH, POST and PUT methods are supported
          - *parameters
          - &payload {field: payload, label: payload}
      - type: awsLambda
        checks:
          - {field: functionName, message: function name is not specified}
          - {field: region, message: region in not specified}
          - {field: payload, message: payload parameters are not specified}
          - *parameters
          - *payload
      - type: kafka
        checks:
          - {field: url, message: broker url must not be empty}
          - {field: payload, message: payload must not be empty}
          - {field: topic, message: topic must not be empty}
          - *payload
      - type: nats
        checks:
          - {field: url, message: nats server url can't be empty}
          - {field: subject, message: nats subject can't be empty}
          - {field: payload, message: payload can't be nil}
          - *payload
      - type: slack
        checks:
          - {field: slackToken, message: slack token can't be empty}
          - *parameters
      - type: openWhisk
        checks:
          - {field: actionName, message: action name is not specified}
          - {field: host, message: host URL is not specified}
          - {field: authToken.name, if: authToken, message: auth token key and name must be specified}
          - {field: authToken.key, if: authToken, message: auth token key and name must be specified}
          - *parameters
          - {field: payload, message: payload parameters are not specified}
          - {field: payload, label: resource parameter}
      - type: custom
        checks:
          - {field: serverURL, message: custom trigger gRPC server url is not defined}
          - {field: spec, message: trigger body can't be empty}
          - {field: certSecret, if: secure, message: certSecret can't be nil when the trigger server connection is secure}
          - *parameters
      - type: email
        checks:
          - {field: host, message: host can't be empty}
          - {field: port, most: 65535, message: "port: %s, port should be between 0-65535"}
          - *parameters

    # The fields that argo-events v1.9.1 knows. Any other is left out, as it would be there.
    types:
      $merge: {$use: argo-events.types}
      spec:
        {eventBusName: string, replicas: integer, revisionHistoryLimit: integer, template: pod, errorOnFailedRound: boolean,
         loggingFields: texts, dependencies: [dependency], triggers: [trigger]}
      trigger:
        {template: triggerTemplate, parameters: parameters, policy: policy, retryStrategy: backoff,
         rateLimit: {unit: string, requestsPerUnit: integer}, atLeastOnce: boolean}
      triggerTemplate:
        name: string
        conditions: string
        k8s: {source: artifact, operation: string, parameters: parameters, patchStrategy: string, liveObject: boolean}
        argoWorkflow: {source: artifact, operation: string, parameters: parameters, args: [string]}
        http:
          {url: string, payload: parameters, tls: tls, method: string, parameters: parameters, timeout: integer,
           basicAuth: login, headers: texts, secureHeaders: [{name: string, valueFrom: valueFrom}]}
        awsLambda:
          {functionName: string, accessKey: secret, secretKey: secret, region: string, payload: parameters,
           parameters: parameters, invocationType: string, roleARN: string}
        custom:
          {serverURL: string, secure: boolean, certSecret: secret, serverNameOverride: string, spec: texts,
           parameters: parameters, payload: parameters}
        kafka:
          {url: string, topic: string, partition: integer, parameters: parameters, requiredAcks: integer, compress: boolean,
           flushFrequency: integer, tls: tls, payload: parameters, partitioningKey: string, version: string, sasl: sasl,
           schemaRegistry: {url: string, schemaId: integer, auth: login}}
        nats: {url: string, subject: string, payload: parameters, parameters: parameters, tls: tls}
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
      dependency:
        {name: string, eventSourceName: string, eventName: string, filters: {time: {start: string, stop: string},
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
         tag: string, ref: string, remote: {name: string, urls: [string]}, insecureIgnoreHostKey: boolean}, resource: any}
