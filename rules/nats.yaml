# The NATS Streaming EventBus controller of argo-events, as a rule. See docs/rules/nats.md.
#
# A `native` bus gets a Service, a ConfigMap, auth Secrets and a StatefulSet, in that order.
# An `exotic` bus points at servers that exist already, and gets only a status.
#
# Strings with {{ }} are Handlebars, and tests that start with $ are JSONPath. The `vars` that
# they read are at the end: `vars.native` is the bus's spec, and `vars.bus` is "eventbus-NAME".
apiVersion: krule.dev/v1
kind: Rule
metadata:
  name: nats
spec:
  parent:
    apiVersion: argoproj.io/v1alpha1
    kind: EventBus
    # JetStream and Kafka buses are the JetStream rule's, or another controller's.
    when: >-
      $.parent.spec.nats ||
      !($.parent.spec.jetstream || $.parent.spec.jetstreamExotic || $.parent.spec.kafka)
    onUnmatch: delete # a bus that changes its type leaves no servers running

  params:
    namespace: argo-events # where argo-events-controller-config is
    version: 0.22.1 # the entry in it that names the images

  children:
    service:
      when: $.vars.native # a child whose `when` turns false is deleted
      template:
        apiVersion: v1
        kind: Service
        metadata:
          name: "{{vars.bus}}-stan-svc"
          labels: {$merge: ["{{vars.busLabels}}", {stan: "yes"}, "{{vars.labels}}"]}
          # argo-events leaves a child alone while its own hash is here, so `$once` keeps what is live.
          annotations: &keepHash
            resource-spec-hash: {$once: "0"}
        spec:
          type: ClusterIP
          clusterIP: None
          selector: "{{vars.labels}}"
          ports:
            - {name: tcp-client, port: 4222}
            - {name: cluster, port: 6222}
            - {name: monitor, port: 8222}

    configMap:
      after: [checks.durations]
      when: $.vars.native
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: "{{vars.bus}}-stan-configmap"
          labels: {$merge: ["{{vars.busLabels}}", "{{vars.labels}}"]}
          annotations: *keepHash
        data:
          $let:
            pods: {$each: "{{range vars.replicas}}", $value: "{{vars.bus}}-stan-{{item}}"}
            routes:
              $each: "{{pods}}"
              $value: nats://{{item}}.{{vars.bus}}-stan-svc.{{parent.metadata.namespace}}.svc:6222
          # Byte for byte what argo-events writes, its tabs included.
          stan-config: |-
            http: 8222
            include ./auth.conf
            cluster {
              port: 6222
              routes: [{{join routes ','}}]
              cluster_advertise: $CLUSTER_ADVERTISE
              connect_retries: 10
            }
            max_payload: {{default vars.native.maxPayload '1MB'}}
            streaming {
              id: {{vars.bus}}
              store: file
              dir: /data/stan/store
              cluster {
            	node_id: $POD_NAME
            	peers: ["{{join pods '","'}}"]
            	log_path: /data/stan/logs
            	raft_heartbeat_timeout: "{{vars.durations.heartbeat}}"
            	raft_election_timeout: "{{vars.durations.election}}"
            	raft_lease_timeout: "{{vars.durations.lease}}"
            	raft_commit_timeout: "{{vars.durations.commit}}"
              }
              store_limits {
                max_age: {{vars.durations.maxAge}}
            	max_msgs: {{default vars.native.maxMsgs 1000000}}
            	max_bytes: {{default vars.native.maxBytes '1GB'}}
            	max_subs: {{default vars.native.maxSubs 1000}}
              }
            }

    # The token lives here. It is drawn once, and only if the client's Secret has none either.
    serverSecret:
      after: [checks.auth]
      when: $.vars.native
      template:
        apiVersion: v1
        kind: Secret
        metadata:
          name: "{{vars.bus}}-server"
          labels: {$merge: "{{vars.labels}}", server-auth-secret: "yes"}
          annotations: {<<: *keepHash, strategy: "{{vars.auth}}"}
        type: Opaque
        stringData:
          auth:
            $if: $.vars.auth == 'token'
            $value:
              $once: |-
                authorization {
                  token: "{{default vars.survivingToken (random 64)}}"
                }
            $else: ""

    # A copy of the server's token, for EventSources and Sensors.
    clientSecret:
      after: [children.serverSecret]
      when: $.vars.native && $.vars.auth == 'token'
      template:
        apiVersion: v1
        kind: Secret
        metadata:
          name: "{{vars.bus}}-client"
          labels: {$merge: "{{vars.labels}}", client-auth-secret: "yes"}
          annotations: {<<: *keepHash, strategy: token}
        type: Opaque
        stringData:
          client-auth: |-
            token: "{{regexFind (b64dec children.serverSecret.data.auth) '"(.+)"'}}"

    # Any change to the pod template restarts the pods, even one of order.
    statefulSet:
      after: [checks.images]
      when: $.vars.native
      onUnknownField: drop # the CRD keeps whatever a bus says, and argo-events ignores what a pod lacks
      ready: true # the bus's status does not follow its pods
      template:
        apiVersion: apps/v1
        kind: StatefulSet
        metadata:
          name: "{{vars.bus}}-stan"
          labels: {$merge: ["{{vars.busLabels}}", "{{vars.labels}}"]}
          annotations: *keepHash
        spec:
          $let:
            dataVolume: {$if: $.vars.native.persistence, $value: "stan-{{parent.metadata.name}}-vol", $else: stan-data}
            containerFields: [resources, imagePullPolicy, securityContext]
          replicas: "{{vars.replicas}}"
          serviceName: "{{vars.bus}}-stan-svc"
          selector: {matchLabels: "{{vars.labels}}"}
          template:
            metadata:
              labels: {$merge: ["{{vars.native.metadata.labels}}", "{{vars.labels}}"]}
              annotations: "{{vars.native.metadata.annotations}}"
            spec:
              # A field whose value is missing is left out.
              nodeSelector: "{{vars.native.nodeSelector}}"
              tolerations: "{{vars.native.tolerations}}"
              affinity: "{{vars.native.affinity}}"
              securityContext: "{{vars.native.securityContext}}"
              imagePullSecrets: # an apply cannot repeat one
                {$each: "{{unique (compact (pluck vars.native.imagePullSecrets 'name'))}}", $if: $.vars.native.imagePullSecrets, $value: {name: "{{item}}"}}
              priorityClassName: "{{vars.native.priorityClassName}}"
              priority: "{{vars.native.priority}}"
              serviceAccountName: "{{vars.native.serviceAccountName}}"
              volumes:
                - name: config-volume
                  projected:
                    sources:
                      - configMap:
                          name: "{{vars.bus}}-stan-configmap"
                          items: [{key: stan-config, path: stan.conf}]
                      - secret:
                          name: "{{vars.bus}}-server"
                          items: [{key: auth, path: auth.conf}]
                - {$if: "!$.vars.native.persistence", name: "{{dataVolume}}", emptyDir: {}}
              containers:
                - name: stan
                  image: "{{vars.images.natsStreamingImage}}"
                  command: [/nats-streaming-server, -sc, /etc/stan-config/stan.conf]
                  ports:
                    - {name: client, containerPort: 4222}
                    - {name: cluster, containerPort: 6222}
                    - {name: monitor, containerPort: 8222}
                  env:
                    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
                    - name: CLUSTER_ADVERTISE
                      value: $(POD_NAME).{{vars.bus}}-stan-svc.$(POD_NAMESPACE).svc
                  volumeMounts:
                    - {name: config-volume, mountPath: /etc/stan-config}
                    - {name: "{{dataVolume}}", mountPath: /data/stan}
                  livenessProbe:
                    httpGet: {path: /, port: 8222}
                    initialDelaySeconds: 10
                    timeoutSeconds: 5
                  $merge:
                    $if: $.vars.native.containerTemplate
                    $value: "{{pick vars.native.containerTemplate containerFields}}"
                    $else: {resources: {requests: {cpu: "0"}}}
                - name: metrics
                  image: "{{vars.images.metricsExporterImage}}"
                  args: [-connz, -routez, -subz, -varz, -channelz, -serverz, "http://localhost:8222"]
                  ports: [{name: metrics, containerPort: 7777}]
                  $merge: "{{pick vars.native.metricsContainerTemplate containerFields}}"
          volumeClaimTemplates:
            $if: $.vars.native.persistence
            $value:
              - metadata: {name: "{{dataVolume}}"}
                spec:
                  accessModes: ["{{default vars.native.persistence.accessMode 'ReadWriteOnce'}}"]
                  volumeMode: Filesystem
                  storageClassName: "{{vars.native.persistence.storageClassName}}"
                  resources:
                    requests: {storage: "{{default vars.native.persistence.volumeSize '10Gi'}}"}

  checks:
    # No `after` names this one, so it guards every child: an invalid bus changes nothing. Its words are the original's.
    spec:
      reason: InvalidSpec
      assert:
        - require: $.parent.spec.nats
          message: 'invalid spec: either "nats", "jetstream", "jetstreamExotic", or "kafka" needs to be specified'
        - require: "!$.vars.native || !$.vars.exotic"
          message: '"spec.nats.native" and "spec.nats.exotic" can not be defined together'
        - {require: $.vars.native || $.vars.exotic, message: either "native" or "exotic" must be defined}
        - when: $.vars.exotic
          assert:
            - {require: $.vars.exotic.clusterID, message: '"spec.nats.exotic.clusterID" is missing'}
            - {require: length($.vars.exotic.url) > 0, message: '"spec.nats.exotic.url" is missing'}
        # Another type beside `nats` is not used, but it must be valid.
        - when: $.parent.spec.jetstream
          assert:
            - require: length($.parent.spec.jetstream.version) > 0
              message: "invalid spec: a version for jetstream needs to be specified"
            - require: "!($.parent.spec.jetstream.replicas == 2 || $.parent.spec.jetstream.replicas <= 0)"
              message: "invalid spec: a jetstream eventbus requires 1 replica or >= 3 replicas"
        - {when: $.parent.spec.kafka, require: length($.parent.spec.kafka.url) > 0, message: '"spec.kafka.url" is missing'}
        - when: $.parent.spec.jetstreamExotic
          require: length($.parent.spec.jetstreamExotic.url) > 0
          message: '"spec.jetstreamExotic.url" is missing'

    # Each of these stands between two children, so the ones before it are still made.
    durations:
      after: [children.service]
      when: $.vars.native
      require: "!$.vars.durations[?!isDuration(@)]"
      reason: BuildConfigMapFailed
      message: Failed to build a configmap spec
    auth:
      after: [children.configMap]
      when: $.vars.native
      require: $.vars.auth == 'none' || $.vars.auth == 'token'
      reason: UnsupportedAuthStrategy
      message: Unsupported auth strategy
    images:
      after: [children.serverSecret, children.clientSecret]
      when: $.vars.native
      require: $.vars.images
      reason: BuildStatefulSetFailed
      message: Failed to build a statefulset spec

  status:
    fields:
      # How EventSources and Sensors connect. A failed pass leaves it as it was.
      config:
        $if: $.ready
        $value: {nats: "{{vars.connection}}"}
        $else: "{{default parent.status.config (dict)}}"
    conditions: # for each type, the first case that applies wins
      Configured:
        - when: $.error.reason == 'InvalidSpec'
          status: "False"
          reason: InvalidSpec
          message: "{{error.message}}"
        - status: "True"
      Deployed:
        - when: $.error.reason == 'InvalidSpec'
          status: Unknown
        - when: $.error
          status: "False"
          reason: "{{default (lookup vars.failures error.step error.verb 'reason') error.reason}}"
          message: "{{default (lookup vars.failures error.step error.verb 'message') error.message}}"
        - when: $.ready && $.vars.native
          status: "True"
          reason: Succeeded
          message: NATS is deployed
        - when: $.ready
          status: "True"
          reason: Skipped
          message: Skip deployment because of using exotic config.

  events: # argo-events sends none, and drops such a field in silence
    - when: $.vars.unknown
      type: Warning
      reason: UnknownField
      message: "argo-events v1.9.11 has no such field, so it has no effect: spec.{{join vars.unknown ', spec.'}}"

  finalizer:
    name: eventbus-controller # the original's, so that its buses can still be deleted
    holdWhile: $.vars.sources || $.vars.sensors
    message: >-
      can not delete an EventBus with
      {{#if vars.sources}}{{len vars.sources}} EventSources{{else}}{{len vars.sensors}} Sensors{{/if}} connected
    # The StatefulSet's claims have no owner, so garbage collection would leave them.
    delete:
      - {apiVersion: v1, kind: PersistentVolumeClaim, selector: "{{vars.labels}}"}

  lookups:
    config:
      apiVersion: v1
      kind: ConfigMap
      namespace: "{{params.namespace}}"
      name: argo-events-controller-config
      optional: true
    clientSecret: {apiVersion: v1, kind: Secret, name: "{{vars.bus}}-client", optional: true}
    eventSources: {apiVersion: argoproj.io/v1alpha1, kind: EventSource, optional: true}
    sensors: {apiVersion: argoproj.io/v1alpha1, kind: Sensor, optional: true}

  # Each is worked out only when something reads it, and so is each lookup.
  vars:
    native: "{{parent.spec.nats.native}}"
    exotic: "{{parent.spec.nats.exotic}}"
    bus: eventbus-{{parent.metadata.name}}
    auth: "{{default vars.native.auth 'none'}}"
    replicas: "{{max 3 (default vars.native.replicas 3)}}"
    # Argo CD may track its objects by this label. The engine leaves out the other tools' marks.
    busLabels: "{{omit parent.metadata.labels 'app.kubernetes.io/instance'}}"
    labels:
      controller: eventbus-controller
      eventbus-name: "{{parent.metadata.name}}"
      owner-name: "{{parent.metadata.name}}"

    durations:
      maxAge: "{{default vars.native.maxAge '72h'}}"
      heartbeat: "{{default vars.native.raftHeartbeatTimeout '2s'}}"
      election: "{{default vars.native.raftElectionTimeout '2s'}}"
      lease: "{{default vars.native.raftLeaseTimeout '1s'}}"
      commit: "{{default vars.native.raftCommitTimeout '100ms'}}"
    images:
      $let: {config: "{{fromYaml lookups.config.data.[controller-config.yaml]}}"}
      $first: $.config.eventBus.nats.versions[?@.version == $.params.version]

    # The token that clients hold, for when the server's Secret has been lost.
    survivingToken: |-
      {{regexFind (b64dec lookups.clientSecret.data.client-auth) '"(.+)"'}}

    connection:
      $if: $.vars.native
      $value:
        url: nats://{{vars.bus}}-stan-svc:4222
        clusterID: "{{vars.bus}}"
        auth: "{{vars.auth}}"
        accessSecret: {$if: $.vars.auth == 'token', name: "{{vars.bus}}-client", key: client-auth}
      $else: "{{pick vars.exotic 'url' 'clusterID' 'auth' 'accessSecret'}}"

    # What is connected to this bus, and so keeps it from being deleted.
    sources: {$all: "$.lookups.eventSources[?coalesce(@.spec.eventBusName, 'default') == $.parent.metadata.name].kind"}
    sensors: {$all: "$.lookups.sensors[?coalesce(@.spec.eventBusName, 'default') == $.parent.metadata.name].kind"}

    # How argo-events words each failure, by step and verb.
    failures:
      children.service:
        get: {reason: GetServiceFailed, message: Get existing service failed}
        create: {reason: CreateServiceFailed, message: Failed to create a service}
        update: {reason: UpdateServiceFailed, message: Failed to update existing service}
      children.configMap:
        get: {reason: GetConfigMapFailed, message: Failed to get existing configmap}
        create: {reason: CreateConfigMapFailed, message: Failed to create configmap}
        update: {reason: UpdateConfigMapFailed, message: Failed to update existing configmap}
        render: {reason: BuildConfigMapFailed, message: Failed to build a configmap spec}
      children.serverSecret:
        get: {reason: GetServerAuthSecretFailed, message: Failed to get existing server auth secret}
        create: {reason: CreateServerAuthSecretFailed, message: Failed to create a server auth secret}
        update: {reason: UpdateServerAuthSecretFailed, message: Failed to update the server auth secret}
      children.clientSecret:
        get: {reason: GetClientAuthSecretFailed, message: Failed to get existing client auth secret}
        create: {reason: CreateClientAuthSecretFailed, message: Failed to create a client auth secret}
        update: {reason: UpdateClientAuthSecretFailed, message: Failed to update the client auth secret}
        delete: {reason: DeleteClientAuthSecretFailed, message: Failed to delete the client auth secret}
      children.statefulSet:
        get: {reason: GetStatefulSetFailed, message: Failed to get existing statefulset}
        create: {reason: CreateStatefulSetFailed, message: Failed to create a statefulset}
        update: {reason: UpdateStatefulSetFailed, message: Failed to update a statefulset}
        render: &unbuilt {reason: BuildStatefulSetFailed, message: Failed to build a statefulset spec}
      checks.images: {render: *unbuilt} # the controller's configuration is not YAML

    # The fields that argo-events v1.9.11 knows. Any other is left out, as it would be there, and named in a warning.
    unknown: "{{lookup (decode parent.spec vars.types 'spec') 'unknown'}}"
    types:
      spec: {nats: {native: native, exotic: exotic}, jetstream: any, jetstreamExotic: any, kafka: any}
      native:
        {replicas: any, auth: any, persistence: {storageClassName: any, accessMode: any, volumeSize: any},
         containerTemplate: container, metricsContainerTemplate: container, metadata: {annotations: any, labels: any},
         nodeSelector: any, tolerations: any, affinity: any, securityContext: any, imagePullSecrets: any,
         priorityClassName: any, priority: any, serviceAccountName: any, maxAge: any, maxMsgs: any, maxBytes: any, maxSubs: any,
         maxPayload: any, raftHeartbeatTimeout: any, raftElectionTimeout: any, raftLeaseTimeout: any, raftCommitTimeout: any}
      exotic: {url: any, clusterID: any, auth: any, accessSecret: secret}
      container: {resources: any, imagePullPolicy: any, securityContext: any}
      secret: {name: any, key: any, optional: any}
