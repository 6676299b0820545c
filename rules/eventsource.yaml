# The EventSource controller of argo-events, as a rule. It needs argo-events.yaml. See docs/rules/argo-events.md.
#
# A valid EventSource whose bus is ready gets a Deployment, and a Service if it names ports.
apiVersion: krule.dev/v1
kind: Rule
metadata:
  name: eventsource
spec:
  parent: {apiVersion: argoproj.io/v1alpha1, kind: EventSource}

  params:
    image: quay.io/argoproj/argo-events:v1.9.1
    imagePullPolicy: Always

  checks: # While one fails, the children are left as they are.
    spec:
      require: "!$.vars.mistake"
      reason: InvalidEventSource
      # The status has the original's words, which leave out the cause. This goes to the log and to `krule explain`.
      message: "{{vars.mistake}}{{#with vars.invalid}} ({{type}} {{name}}: {{mistake}}){{/with}}"
    bus:
      after: [checks.spec]
      require: $.lookups.bus
      reason: EventBusNotFound
      message: EventBus not found.
    busReady:
      after: [checks.bus]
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
          generateName: "{{parent.metadata.name}}-eventsource-"
          labels: {$use: argo-events.childLabels}
          # argo-events leaves a child alone while its own hash is here, so `$once` keeps what is live.
          annotations: &keepHash
            resource-spec-hash: {$once: "0"}
        spec: {$use: argo-events.deploymentSpec, $with: {role: eventsource}}

    service:
      after: [children.deployment]
      when: $.parent.spec.service.ports
      onUnknownField: drop
      onImmutable: recreate
      template:
        apiVersion: v1
        kind: Service
        metadata:
          name: "{{parent.metadata.name}}-eventsource-svc"
          labels: {$use: argo-events.childLabels}
          annotations: *keepHash
        spec:
          type: ClusterIP
          clusterIP: "{{coalesce parent.spec.service.clusterIP null}}"
          selector: "{{vars.labels}}"
          ports:
            - $each: "{{parent.spec.service.ports}}"
              $merge: {$use: argo-events.withoutZeros, $with: {map: "{{item}}"}}

  status:
    conditions: # for each type, the first case that applies wins
      SourcesProvided:
        - {when: $.vars.mistake, status: "False", reason: InvalidEventSource, message: "{{vars.mistake}}"}
        - {when: "!$.vars.mistake", status: "True"}
      Deployed:
        - {when: $.error.reason == 'InvalidEventSource', status: Unknown}
        - when: $.error
          status: "False"
          reason: {$let: &failure {words: {$use: argo-events.failure, $with: {failed: "{{error}}"}}}, $value: "{{words.reason}}"}
          message: {$let: *failure, $value: "{{words.message}}"}
        - {when: $.ready, status: "True"}

  events: [] # argo-events sends none

  finalizer:
    name: eventsource-controller # the original's, so that its objects can still be deleted

  lookups:
    bus:
      apiVersion: argoproj.io/v1alpha1
      kind: EventBus
      name: "{{coalesce parent.spec.eventBusName 'default'}}"
      optional: true
    deployments: {apiVersion: apps/v1, kind: Deployment, selector: "{{vars.labels}}"}

  vars:
    labels:
      controller: eventsource-controller
      eventsource-name: "{{parent.metadata.name}}"
      owner-name: "{{parent.metadata.name}}"
    deploymentName: {$use: argo-events.deploymentName, $with: {role: eventsource}}
    isBusReady: {$use: argo-events.isBusReady}
    decoded: "{{decode parent.spec vars.types 'spec' 'secret' 'configMap'}}"
    spec: "{{vars.decoded.value}}"

    invalid: {$first: "$.vars.events[?@.mistake]"}

    # The first thing that is wrong with the spec, in the original's words.
    mistake:
      $let:
        repeated: {$let: {byName: "{{groupBy vars.events 'name'}}"}, $first: "$.byName[*][1].name"}
        types: "{{unique (pluck vars.events 'type')}}"
        # The pods of these types can run side by side during an update, and those of the others cannot.
        rolling: [azureQueueStorage, bitbucket, bitbucketserver, gerrit, github, gitlab, slack, sns, sqs, storageGrid, stripe, webhook]
      $cases:
        - {$if: $.vars.decoded.errors, $value: "Invalid spec: {{parent.metadata.name}} - {{first vars.decoded.errors}}"}
        - {$if: $.vars.invalid, $value: "Invalid spec: {{parent.metadata.name}} - {{vars.invalid.name}}"}
        - {$if: $.repeated, $value: 'more than one "{{repeated}}" found'}
        - $if: $.types[?contains($.rolling, @)] && $.types[?!contains($.rolling, @)]
          $value: Some types of event sources can not be put in one spec

    # The fields that each type of source requires. Of `a|b`, one will do.
    required:
      amqp: [url|urlSecret, routingKey, exchangeType]
      azureEventsHub: [fqdn, hubName, sharedAccessKey, sharedAccessKeyName]
      azureQueueStorage: [connectionString|storageAccountName, queueName]
      azureServiceBus: [connectionString|fullyQualifiedNamespace, queueName|topicName]
      bitbucket: [webhook, auth]
      bitbucketserver: [webhook, bitbucketserverBaseURL]
      calendar: [schedule|interval]
      emitter: [broker, channelName, channelKey]
      file: [eventType, watchPathConfig]
      generic: [url, config]
      gerrit: [webhook, events, gerritBaseURL, auth]
      github: [webhook]
      gitlab: [webhook, events, gitlabBaseURL, accessToken]
      hdfs: [type, hdfsUser|krbCCacheSecret|krbKeytabSecret]
      kafka: [url, topic, partition|consumerGroup]
      minio: [accessKey, secretKey, endpoint]
      mqtt: [url, topic, clientId]
      nats: [url, subject]
      nsq: [hostAddress, topic, channel]
      pubSub: [topic|subscriptionID]
      pulsar: [topics, url, type]
      redis: [hostAddress, channels]
      redisStream: [hostAddress, streams]
      resource: [version, resource, eventTypes]
      sftp: [eventType, watchPathConfig]
      slack: [webhook, token, signingSecret]
      sns: [webhook, topicArn, region]
      sqs: [region, queue]
      storageGrid: [webhook, topicArn, apiURL, authToken, bucket, events]
      stripe: [webhook]
      webhook: [endpoint, port]

    # Every event of every type, with what is wrong with it.
    events:
      - $each: "{{pick vars.spec (keys vars.required)}}"
        $as: group
        $value:
          - $each: "{{group.value}}"
            $as: event
            $let:
              type: "{{group.key}}"
              # The source, without the fields that are "".
              it: {$each: "{{default event.value (dict)}}", $if: $.item.value != '', "{{item.key}}": "{{item.value}}"}
              missing:
                $each: "{{lookup vars.required type}}"
                $if: length(pick($.it, split($.item, '|'))) == 0
                $value: "{{item}}"
              hook: "{{ternary (eq type 'webhook') it it.webhook}}"
              watch: "{{ternary (eq type 'hdfs') it it.watchPathConfig}}"
              isCron: {$use: argo-events.isCron, $with: {text: "{{it.schedule}}"}}
            type: "{{type}}"
            name: "{{event.key}}"
            mistake: # `not` also holds for ""
              $cases:
                - {$if: $.missing, $value: "{{first missing}} is required"}
                - $if: $.hook && (not($.hook.endpoint) || !match($.hook.port, '[+-]?[0-9]{1,18}'))
                  $value: a webhook needs an endpoint, and a number as its port
                - $if: $.watch && !match($.watch.directory, '/.*')
                  $value: directory must be an absolute path
                - $if: $.watch && (not($.watch.path) == not($.watch.pathRegexp) || match($.watch.path, '/.*') || $.watch.pathRegexp && !isRegex($.watch.pathRegexp))
                  $value: it needs either a relative path or a valid pathRegexp
                - $if: >-
                    $.it.tls && !$.it.tls.insecureSkipVerify && match($.type, 'amqp|emitter|kafka|mqtt|nats|nsq|redis|redisStream') &&
                    (not($.it.tls.clientCertSecret) != not($.it.tls.clientKeySecret) || !$.it.tls.caCertSecret && !$.it.tls.clientCertSecret)
                  $value: tls needs caCertSecret, or clientCertSecret with clientKeySecret, or all three
                - $if: match($.type, 'amqp|mqtt') && !$.it.tls && $.it.auth && !($.it.auth.username && $.it.auth.password)
                  $value: auth needs a username and a password
                - $if: $.it.url && $.it.urlSecret
                  $value: url and urlSecret exclude each other
                - $if: $.it.queueName && $.it.topicName || not($.it.topicName) != not($.it.subscriptionName)
                  $value: it needs either a queueName, or a topicName with a subscriptionName
                - $if: >-
                    $.type == 'bitbucket' && !$.it.repositories && !($.it.repositorySlug && $.it.owner) ||
                    $.type == 'bitbucketserver' && !$.it.repositories && !($.it.repositorySlug && $.it.projectKey)
                  $value: it needs a repository
                - $if: $.type == 'github' && or($.it.repositories, and($.it.owner, $.it.repository)) != not($.it.organizations)
                  $value: it needs either repositories or organizations
                - $if: $.type == 'gerrit' && !$.it.projects || $.type == 'gitlab' && !$.it.projects && !$.it.projectID && !$.it.groups
                  $value: it needs a project
                - $if: >-
                    match($.type, 'bitbucket|bitbucketserver|github') && !$.it.events && !not($.hook.url) &&
                    ($.it.accessToken || $.it.apiToken || $.it.githubApp.privateKey || $.it.auth.oauthToken ||
                    $.it.auth.basic.username && $.it.auth.basic.password)
                  $value: it needs events, to make a webhook for them
                - $if: $.it.contentType && !match($.it.contentType, 'json|form')
                  $value: contentType must be json or form
                - $if: not($.it.githubBaseURL) != not($.it.githubUploadURL)
                  $value: githubBaseURL and githubUploadURL go together
                - $if: $.it.schedule && !$.isCron
                  $value: schedule must be the five fields of cron
                - $if: $.it.interval && !$.it.schedule && !isDuration($.it.interval) || $.it.checkInterval && !isDuration($.it.checkInterval)
                  $value: its interval must be a duration such as 90s
                - $if: $.type == 'hdfs' && (!$.it.addresses || !search($.it.type, '(^|[|])(CREATE|REMOVE|WRITE|RENAME|CHMOD)([|]|$)'))
                  $value: it needs addresses, and a type such as CREATE
                - $if: ($.it.krbKeytabSecret || $.it.krbCCacheSecret) && !($.it.krbServicePrincipalName && $.it.krbConfigConfigMap)
                  $value: Kerberos needs krbServicePrincipalName and krbConfigConfigMap
                - $if: $.it.krbKeytabSecret && !($.it.krbUsername && $.it.krbRealm)
                  $value: a keytab needs krbUsername and krbRealm
                - $if: >-
                    $.it.sasl && !$.it.tls && (!$.it.sasl.userSecret || !$.it.sasl.passwordSecret ||
                    $.it.sasl.mechanism && !match($.it.sasl.mechanism, '(PLAIN|OAUTHBEARER|SCRAM-SHA-256|SCRAM-SHA-512|GSSAPI)?'))
                  $value: sasl needs userSecret, passwordSecret and a known mechanism
                - $if: $.type == 'minio' && ($.it.bucket && not($.it.bucket.name) || $.it.events[?not(@)])
                  $value: its bucket and its events need names
                - {$if: $.it.topicProjectID && !$.it.topic, $value: topicProjectID needs a topic}
                - $if: $.type == 'pulsar' && !match($.it.type, 'exclusive|shared')
                  $value: type must be exclusive or shared
                - {$if: $.type == 'redis' && $.it.password && !$.it.namespace, $value: a password needs a namespace}
                - {$if: "$.it.filter['labels','fields'][?not(@.key)]", $value: each selector needs a key}
                - {$if: $.it.createWebhook && !$.it.apiKey, $value: createWebhook needs an apiKey}

    # The fields that argo-events v1.9.1 knows. Any other is left out, as it would be there.
    types:
      $merge: {$use: argo-events.types}
      spec:
        eventBusName: string
        replicas: integer
        template: pod
        service: {ports: [{"*": any}], clusterIP: string}
        amqp:
          {"*": {url: string, exchangeName: string, exchangeType: string, routingKey: string, connectionBackoff: backoff,
           jsonBody: boolean, tls: tls, metadata: texts, exchangeDeclare: {durable: boolean, autoDelete: boolean,
           internal: boolean, noWait: boolean}, queueDeclare: {name: string, durable: boolean, autoDelete: boolean,
           exclusive: boolean, noWait: boolean, arguments: string}, queueBind: {noWait: boolean},
           consume: {consumerTag: string, autoAck: boolean, exclusive: boolean, noLocal: boolean, noWait: boolean},
           auth: login, urlSecret: secret, filter: filter}}
        azureEventsHub:
          {"*": {fqdn: string, sharedAccessKeyName: secret, sharedAccessKey: secret, hubName: string, metadata: texts,
           filter: filter}}
        azureQueueStorage:
          {"*": {storageAccountName: string, connectionString: secret, queueName: string, jsonBody: boolean, dlq: boolean,
           metadata: texts, filter: filter, decodeMessage: boolean, waitTimeInSeconds: integer}}
        azureServiceBus:
          {"*": {connectionString: secret, queueName: string, topicName: string, subscriptionName: string, tls: tls,
           jsonBody: boolean, metadata: texts, filter: filter, fullyQualifiedNamespace: string}}
        bitbucket:
          {"*": {deleteHookOnFinish: boolean, metadata: texts, webhook: webhook, auth: {basic: login, oauthToken: secret},
           events: [string], owner: string, projectKey: string, repositorySlug: string, repositories: [{owner: string,
           repositorySlug: string}], filter: filter}}
        bitbucketserver:
          {"*": {webhook: webhook, projectKey: string, repositorySlug: string, repositories: [{projectKey: string,
           repositorySlug: string}], events: [string], accessToken: secret, webhookSecret: secret,
           bitbucketserverBaseURL: string, deleteHookOnFinish: boolean, metadata: texts, filter: filter, tls: tls}}
        calendar:
          {"*": {schedule: string, interval: string, exclusionDates: [string], timezone: string, metadata: texts,
           persistence: {catchup: {enabled: boolean, maxDuration: string}, configMap: {name: string,
           createIfNotExist: boolean}}, filter: filter}}
        emitter:
          {"*": {broker: string, channelKey: string, channelName: string, username: secret, password: secret,
           connectionBackoff: backoff, jsonBody: boolean, tls: tls, metadata: texts, filter: filter}}
        file: {"*": {eventType: string, watchPathConfig: watchPath, polling: boolean, metadata: texts, filter: filter}}
        generic:
          {"*": {url: string, config: string, insecure: boolean, jsonBody: boolean, metadata: texts, authSecret: secret,
           filter: filter}}
        gerrit:
          {"*": {webhook: webhook, hookName: string, events: [string], auth: login, gerritBaseURL: string,
           deleteHookOnFinish: boolean, metadata: texts, projects: [string], sslVerify: boolean, filter: filter}}
        github:
          {"*": {id: integer, webhook: webhook, owner: string, repository: string, events: [string], apiToken: secret,
           webhookSecret: secret, insecure: boolean, active: boolean, contentType: string, githubBaseURL: string,
           githubUploadURL: string, deleteHookOnFinish: boolean, metadata: texts, repositories: [{owner: string,
           names: [string]}], organizations: [string], githubApp: {privateKey: secret, appID: integer,
           installationID: integer}, filter: filter}}
        gitlab:
          {"*": {webhook: webhook, projectID: string, events: [string], accessToken: secret, enableSSLVerification: boolean,
           gitlabBaseURL: string, deleteHookOnFinish: boolean, metadata: texts, projects: [string], secretToken: secret,
           filter: filter, groups: [string]}}
        hdfs:
          {"*": {directory: string, path: string, pathRegexp: string, type: string, checkInterval: string,
           addresses: [string], hdfsUser: string, krbCCacheSecret: secret, krbKeytabSecret: secret, krbUsername: string,
           krbRealm: string, krbConfigConfigMap: configMap, krbServicePrincipalName: string, metadata: texts,
           filter: filter}}
        kafka:
          {"*": {url: string, partition: string, topic: string, connectionBackoff: backoff, tls: tls, jsonBody: boolean,
           metadata: texts, consumerGroup: {groupName: string, oldest: boolean, rebalanceStrategy: string},
           limitEventsPerSecond: integer, version: string, sasl: sasl, filter: filter, config: string}}
        minio: {"*": s3}
        mqtt:
          {"*": {url: string, topic: string, clientId: string, connectionBackoff: backoff, jsonBody: boolean, tls: tls,
           metadata: texts, filter: filter, auth: login}}
        nats:
          {"*": {url: string, subject: string, connectionBackoff: backoff, jsonBody: boolean, tls: tls, metadata: texts,
           auth: {basic: login, token: secret, nkey: secret, credential: secret}, filter: filter}}
        nsq:
          {"*": {hostAddress: string, topic: string, channel: string, connectionBackoff: backoff, jsonBody: boolean,
           tls: tls, metadata: texts, filter: filter}}
        pubSub:
          {"*": {projectID: string, topicProjectID: string, topic: string, subscriptionID: string, credentialSecret: secret,
           deleteSubscriptionOnFinish: boolean, jsonBody: boolean, metadata: texts, filter: filter}}
        pulsar:
          {"*": {topics: [string], type: string, url: string, tlsTrustCertsSecret: secret,
           tlsAllowInsecureConnection: boolean, tlsValidateHostname: boolean, tls: tls, connectionBackoff: backoff,
           jsonBody: boolean, metadata: texts, authTokenSecret: secret, filter: filter, authAthenzParams: texts,
           authAthenzSecret: secret}}
        redis:
          {"*": {hostAddress: string, password: secret, namespace: string, db: integer, channels: [string], tls: tls,
           metadata: texts, filter: filter, jsonBody: boolean, username: string}}
        redisStream:
          {"*": {hostAddress: string, password: secret, db: integer, streams: [string], maxMsgCountPerRead: integer,
           consumerGroup: string, tls: tls, metadata: texts, filter: filter, username: string}}
        resource:
          {"*": {namespace: string, filter: {prefix: string, labels: [selector], fields: [selector], createdBy: string,
           afterStart: boolean}, group: string, version: string, resource: string, eventTypes: [string], metadata: texts}}
        sftp:
          {"*": {eventType: string, watchPathConfig: watchPath, username: secret, password: secret, sshKeySecret: secret,
           address: secret, metadata: texts, filter: filter, pollIntervalDuration: string}}
        slack: {"*": {signingSecret: secret, token: secret, webhook: webhook, metadata: texts, filter: filter}}
        sns:
          {"*": {webhook: webhook, topicArn: string, accessKey: secret, secretKey: secret, region: string, roleARN: string,
           metadata: texts, validateSignature: boolean, filter: filter, endpoint: string}}
        sqs:
          {"*": {accessKey: secret, secretKey: secret, region: string, queue: string, waitTimeSeconds: integer,
           roleARN: string, jsonBody: boolean, queueAccountId: string, metadata: texts, dlq: boolean, filter: filter,
           endpoint: string, sessionToken: secret}}
        storageGrid:
          {"*": {webhook: webhook, events: [string], filter: {prefix: string, suffix: string}, topicArn: string,
           bucket: string, region: string, authToken: secret, apiURL: string, metadata: texts}}
        stripe: {"*": {webhook: webhook, createWebhook: boolean, apiKey: secret, eventFilter: [string], metadata: texts}}
        webhook:
          {"*": {endpoint: string, method: string, port: string, url: string, serverCertSecret: secret,
           serverKeySecret: secret, metadata: texts, authSecret: secret, maxPayloadSize: integer, filter: filter}}
      webhook:
        {endpoint: string, method: string, port: string, url: string, serverCertSecret: secret, serverKeySecret: secret,
         metadata: texts, authSecret: secret, maxPayloadSize: integer}
      watchPath: {directory: string, path: string, pathRegexp: string}
      filter: {expression: string}
      selector: {key: string, operation: string, value: string}
