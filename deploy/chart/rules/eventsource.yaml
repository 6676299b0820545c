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
    image: quay.io/argoproj/argo-events:v1.9.11
    imagePullPolicy: Always

  checks: # While one fails, the children are left as they are.
    spec:
      reason: InvalidEventSource
      assert:
        - {require: "!$.vars.decoded.errors", message: "Invalid spec: {{parent.metadata.name}} - {{first vars.decoded.errors}}"}
        - each: "{{vars.events}}"
          as: event
          let:
            type: "{{event.type}}"
            it: "{{event.fields}}"
            hook: "{{ternary (eq type 'webhook') it it.webhook}}"
            watch: "{{ternary (eq type 'hdfs') it it.watchPathConfig}}"
            # The status has only these words, as the original's does. The cause after them goes to a Warning event.
            invalid: "Invalid spec: {{parent.metadata.name}} - {{event.name}}"
          assert:
            - each: "{{lookup vars.required type}}"
              require: length(pick($.it, split($.item, '|'))) > 0
              message: "{{invalid}} ({{replace item '|' ' or '}} is required)"
            - when: $.hook
              require: length($.hook.endpoint) > 0 && match($.hook.port, '[+-]?[0-9]{1,18}')
              message: "{{invalid}} (a webhook needs an endpoint, and a number as its port)"
            - when: $.watch
              assert:
                - {require: "match($.watch.directory, '/.*')", message: "{{invalid}} (directory must be an absolute path)"}
                - require: not($.watch.path) != not($.watch.pathRegexp) && !match($.watch.path, '/.*')
                  message: "{{invalid}} (it needs either a relative path or a pathRegexp)"
                - {when: $.watch.pathRegexp, require: isRegex($.watch.pathRegexp), message: "{{invalid}} (pathRegexp is not valid)"}
            - when: $.it.tls && !$.it.tls.insecureSkipVerify && match($.type, 'amqp|emitter|kafka|mqtt|nats|nsq|redis|redisStream')
              assert:
                - require: $.it.tls.enabled || $.it.tls.caCertSecret || $.it.tls.clientCertSecret || $.it.tls.clientKeySecret
                  message: "{{invalid}} (tls needs `enabled`, or a certificate)"
                - require: not($.it.tls.clientCertSecret) == not($.it.tls.clientKeySecret)
                  message: "{{invalid}} (clientCertSecret and clientKeySecret go together)"
            # With `tls`, the original checks none of these.
            - when: "!$.it.tls"
              assert:
                - when: match($.type, 'amqp|mqtt') && $.it.auth
                  require: $.it.auth.username && $.it.auth.password
                  message: "{{invalid}} (auth needs a username and a password)"
                - when: $.it.sasl
                  require: >-
                    $.it.sasl.userSecret && $.it.sasl.passwordSecret &&
                    match(default($.it.sasl.mechanism, ''), '(PLAIN|OAUTHBEARER|SCRAM-SHA-256|SCRAM-SHA-512|GSSAPI)?')
                  message: "{{invalid}} (sasl needs userSecret, passwordSecret and a known mechanism)"
                - when: $.it.awsMskIamAuth && !$.it.sasl
                  require: length($.it.awsMskIamAuth.region) > 0
                  message: "{{invalid}} (awsMskIamAuth needs a region)"
                - {when: $.type == 'nats', require: $.event.given.queue != '', message: "{{invalid}} (queue cannot be empty)"}
            - {require: "!$.it.url || !$.it.urlSecret", message: "{{invalid}} (url and urlSecret exclude each other)"}
            - when: $.type == 'azureEventsHub'
              require: not($.it.sharedAccessKey) == not($.it.sharedAccessKeyName)
              message: "{{invalid}} (sharedAccessKey and sharedAccessKeyName go together)"
            - when: $.type == 'azureServiceBus'
              require: "!($.it.queueName && $.it.topicName) && not($.it.topicName) == not($.it.subscriptionName)"
              message: "{{invalid}} (it needs either a queueName, or a topicName with a subscriptionName)"
            - when: $.type == 'bitbucket'
              assert:
                - {require: $.it.repositories || $.it.repositorySlug && $.it.owner, message: "{{invalid}} (it needs a repository)"}
                - when: length($.hook.url) > 0 && ($.it.auth.oauthToken || $.it.auth.basic.username && $.it.auth.basic.password)
                  <<: &needsEvents {require: $.it.events, message: "{{invalid}} (it needs events, to make a webhook for them)"}
            - when: >-
                $.type == 'bitbucketserver' && length($.hook.url) > 0 && $.it.accessToken &&
                ($.it.projects || $.it.repositories || $.it.repositorySlug && $.it.projectKey)
              <<: *needsEvents
            - when: $.type == 'github'
              assert:
                - require: or($.it.repositories, and($.it.owner, $.it.repository)) == not($.it.organizations)
                  message: "{{invalid}} (it needs either repositories or organizations)"
                - {when: length($.hook.url) > 0 && ($.it.apiToken || $.it.githubApp.privateKey), <<: *needsEvents}
                - when: $.it.contentType
                  require: match($.it.contentType, 'json|form')
                  message: "{{invalid}} (contentType must be json or form)"
                - require: not($.it.githubBaseURL) == not($.it.githubUploadURL)
                  message: "{{invalid}} (githubBaseURL and githubUploadURL go together)"
            - {when: $.type == 'gerrit', require: $.it.projects, message: "{{invalid}} (it needs a project)"}
            - when: $.it.schedule
              require: isCron($.it.schedule) && !contains($.it.schedule, '@')
              message: "{{invalid}} (schedule must be the five fields of cron)"
            - each: "{{list (ternary it.schedule null it.interval) it.checkInterval}}"
              require: isDuration($.item)
              message: "{{invalid}} (its interval must be a duration such as 90s)"
            - when: $.type == 'hdfs'
              assert:
                - require: $.it.addresses && search($.it.type, '(^|[|])(CREATE|REMOVE|WRITE|RENAME|CHMOD)([|]|$)')
                  message: "{{invalid}} (it needs addresses, and a type such as CREATE)"
                - when: $.it.krbKeytabSecret || $.it.krbCCacheSecret
                  require: $.it.krbServicePrincipalName && $.it.krbConfigConfigMap
                  message: "{{invalid}} (Kerberos needs krbServicePrincipalName and krbConfigConfigMap)"
                - when: $.it.krbKeytabSecret
                  require: $.it.krbUsername && $.it.krbRealm
                  message: "{{invalid}} (a keytab needs krbUsername and krbRealm)"
            - when: $.type == 'minio'
              require: (!$.it.bucket || length($.it.bucket.name) > 0) && !$.it.events[?not(@)]
              message: "{{invalid}} (its bucket and its events need names)"
            - {when: $.it.topicProjectID, require: $.it.topic, message: "{{invalid}} (topicProjectID needs a topic)"}
            - when: $.type == 'pulsar'
              require: match($.it.type, 'exclusive|shared')
              message: "{{invalid}} (type must be exclusive or shared)"
            - {when: $.type == 'redis' && $.it.password, require: $.it.namespace, message: "{{invalid}} (a password needs a namespace)"}
            - {require: "!$.it.filter['labels','fields'][?not(@.key)]", message: "{{invalid}} (each selector needs a key)"}
            - {when: $.it.createWebhook, require: $.it.apiKey, message: "{{invalid}} (createWebhook needs an apiKey)"}
        - each: "{{groupBy vars.events 'name'}}"
          require: length($.item.value) == 1
          message: more than one "{{item.key}}" found
        - let:
            # The pods of these types can run side by side during an update, and those of the others cannot.
            rolling: [azureQueueStorage, bitbucket, bitbucketserver, gerrit, github, gitlab, mns, slack, sns, sqs, storageGrid, stripe, webhook]
          require: "!$.vars.events[?contains($.rolling, @.type)] || !$.vars.events[?!contains($.rolling, @.type)]"
          message: Some types of event sources can not be put in one spec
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
          labels: {$merge: ["{{vars.spec.service.metadata.labels}}", {$use: argo-events.childLabels}]}
          annotations: {$merge: "{{vars.spec.service.metadata.annotations}}", <<: *keepHash}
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
        - when: $.error.step == 'checks.spec'
          status: "False"
          reason: InvalidEventSource
          message: "{{regexReplace error.message ' [(][^()]*[)]$' ''}}"
        - status: "True"
      Deployed:
        - {when: $.error.step == 'checks.spec', status: Unknown}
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
    - {when: "$.error && ($.error.verb != 'check' || $.error.step == 'checks.spec')", type: Warning, reason: "{{error.reason}}", message: "{{error.message}}"}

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

    # The fields that each type of source requires. Of `a|b`, one will do.
    required:
      amqp: [url|urlSecret, routingKey, exchangeType]
      azureEventsHub: [fqdn, hubName]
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
      mns: [queue, endpoint]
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

    # Every event of every type. Its `fields` lack those that are "".
    events:
      - $each: "{{pick vars.spec (keys vars.required)}}"
        $as: group
        $value:
          - $each: "{{group.value}}"
            $as: event
            type: "{{group.key}}"
            name: "{{event.key}}"
            given: "{{event.value}}"
            fields: {$each: "{{default event.value (dict)}}", $if: $.item.value != '', "{{item.key}}": "{{item.value}}"}

    # The fields that argo-events v1.9.11 knows. Any other is left out, as it would be there, and named in a warning.
    types:
      $merge: {$use: argo-events.types}
      spec:
        eventBusName: string
        replicas: integer
        template: pod
        service: {ports: [{"*": any}], clusterIP: string, metadata: metadata}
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
           jsonBody: boolean, metadata: texts, filter: filter, fullyQualifiedNamespace: string, deferDelete: boolean}}
        bitbucket:
          {"*": {deleteHookOnFinish: boolean, metadata: texts, webhook: webhook, auth: {basic: login, oauthToken: secret},
           events: [string], owner: string, projectKey: string, repositorySlug: string, repositories: [{owner: string,
           repositorySlug: string}], filter: filter}}
        bitbucketserver:
          {"*": {webhook: webhook, projectKey: string, repositorySlug: string, repositories: [{projectKey: string,
           repositorySlug: string}], events: [string], accessToken: secret, webhookSecret: secret,
           bitbucketserverBaseURL: string, deleteHookOnFinish: boolean, metadata: texts, filter: filter, tls: tls,
           projects: [string], checkInterval: string, oneEventPerChange: boolean, skipBranchRefsChangedOnOpenPR: boolean}}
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
           deleteHookOnFinish: boolean, metadata: texts, projects: [string], sslVerify: boolean, filter: filter,
           maxTries: integer}}
        github:
          {"*": {id: integer, webhook: webhook, owner: string, repository: string, events: [string], apiToken: secret,
           webhookSecret: secret, insecure: boolean, active: boolean, contentType: string, githubBaseURL: string,
           githubUploadURL: string, deleteHookOnFinish: boolean, metadata: texts, repositories: [{owner: string,
           names: [string]}], organizations: [string], githubApp: githubApp, filter: filter}}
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
           limitEventsPerSecond: integer, version: string, sasl: sasl, filter: filter, config: string,
           schemaRegistry: schemaRegistry, awsMskIamAuth: {region: string}}}
        minio: {"*": s3}
        mns: {"*": {accessKey: secret, secretKey: secret, queue: string, jsonBody: boolean, endpoint: string, filter: filter}}
        mqtt:
          {"*": {url: string, topic: string, clientId: string, connectionBackoff: backoff, jsonBody: boolean, tls: tls,
           metadata: texts, filter: filter, auth: login}}
        nats:
          {"*": {url: string, subject: string, connectionBackoff: backoff, jsonBody: boolean, tls: tls, metadata: texts,
           auth: natsAuth, filter: filter, queue: string}}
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
           bucket: string, region: string, authToken: secret, apiURL: string, metadata: texts, tls: tls}}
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
