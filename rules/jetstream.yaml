# The EventBus controller of argo-events for all but NATS Streaming, as a rule. See docs/rules/argo-events.md.
#
# A `jetstream` bus gets two Secrets, a ConfigMap, a Service and a StatefulSet, in that order.
# A `kafka` or `jetstreamExotic` bus points at servers that exist already, and gets only a status.
apiVersion: krule.dev/v1
kind: Rule
metadata:
  name: jetstream
spec:
  parent:
    apiVersion: argoproj.io/v1alpha1
    kind: EventBus
    # Any other bus is the NATS rule's.
    when: >-
      !$.parent.spec.nats &&
      ($.parent.spec.jetstream || $.parent.spec.jetstreamExotic || $.parent.spec.kafka)
    onUnmatch: delete

  params:
    namespace: argo-events # where argo-events-controller-config is

  children:
    serverSecret:
      after: [checks.streamConfig]
      when: $.vars.js
      # The claims outlive a change of the bus's type, and cannot be read without this Secret's `encryption`.
      keepWhile: $.vars.js || $.lookups.claims
      template:
        apiVersion: v1
        kind: Secret
        metadata:
          name: "{{vars.name}}-server"
          labels: "{{vars.labels}}"
          annotations:
            # The ConfigMap gets its key line back from here, if it has to be made again.
            krule.dev/jetstream-key: {$once: "{{default (regexFind lookups.configMap.data.nats-js vars.keyLine) '$JS_KEY'}}"}
        type: Opaque
        stringData:
          $let:
            # If only this Secret is lost, the clients keep their login. Each drawn word starts with a letter,
            # or the server and the clients might read it as a number.
            client: "{{b64dec lookups.clientSecret.data.client-auth}}"
            user: "{{default (regexFind client 'username: (.+)') (concat 'u' (random 7))}}"
            password: "{{default (regexFind client 'password: (.+)') (concat 'p' (random 23))}}"
            host: "{{vars.name}}-svc.{{parent.metadata.namespace}}.svc"
            request: {organization: io.argoproj, duration: 3650d}
            caRequest: {$merge: "{{request}}", commonName: eventbus-ca, isCA: true}
            serverRequest: {$merge: "{{request}}", hosts: ["{{host}}.cluster.local", "{{host}}"]}
            routeRequest: {$merge: "{{request}}", hosts: ["*.{{host}}.cluster.local", "*.{{host}}"]}
            # The routes have a CA of their own, and neither CA's key is kept.
            caKey: "{{privateKey 'ecdsa'}}"
            ca: "{{certificate caKey caRequest}}"
            key: "{{default (b64dec self.data.private-key) (privateKey 'ecdsa')}}"
            routeCaKey: "{{privateKey 'ecdsa'}}"
            routeCa: "{{certificate routeCaKey caRequest}}"
            routeKey: "{{default (b64dec self.data.cluster-private-key) (privateKey 'ecdsa')}}"
          auth:
            $once: |-
              system_account: sys

              accounts: {
                "js": {
                  "jetstream": true,
                  "users": [
                    {"user": "{{user}}", "pass": "{{password}}"}
                  ]
                },
                "sys": {
                  "users": [
                    {"user": "sys", "pass": "{{random 24}}"}
                  ]
                }
              }

              tls {
                cert_file: "/etc/nats-config/server-cert.pem"
                key_file:  "/etc/nats-config/server-key.pem"
                ca_file:   "/etc/nats-config/ca-cert.pem"
              }
          encryption: {$once: "k{{random 31}}"}
          private-key: {$once: "{{key}}"}
          cert: {$once: "{{certificate key serverRequest ca caKey}}"}
          ca-cert: {$once: "{{ca}}"}
          cluster-private-key: {$once: "{{routeKey}}"}
          cluster-cert: {$once: "{{certificate routeKey routeRequest routeCa routeCaKey}}"}
          cluster-ca-cert: {$once: "{{routeCa}}"}

    # A copy of the login, for EventSources and Sensors.
    clientSecret:
      after: [children.serverSecret]
      when: $.vars.js
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{vars.name}}-client-auth", labels: "{{vars.labels}}"}
        type: Opaque
        stringData:
          $let: {server: "{{b64dec children.serverSecret.data.auth}}"}
          client-auth:
            $once: |-
              username: {{regexFind server '"user": "([^"]+)"'}}
              password: {{regexFind server '"pass": "([^"]+)"'}}

    configMap:
      after: [children.clientSecret]
      when: $.vars.js
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: "{{vars.name}}-config"
          labels: "{{vars.labels}}"
          # argo-events leaves a child alone while its own hash is here, so `$once` keeps what is live.
          annotations: &keepHash
            resource-spec-hash: {$once: "0"}
        data:
          $let:
            # nats-server expands $JS_KEY, but takes "$JS_KEY" in quotes for the key itself. argo-events has written
            # both, and the store can be read only with the one that it was written with.
            key: >-
              {{default (regexFind self.data.nats-js vars.keyLine)
                children.serverSecret.metadata.annotations.[krule.dev/jetstream-key]}}
            # nats-server cannot reload this setting, and a bus that would lose its messages is not restarted for it.
            keepsLongShutdown: "{{and (not vars.js.persistence) (contains self.data.nats-js 'lame_duck_duration: 120s')}}"
            routes:
              $each: "{{range vars.replicas}}"
              $value: nats://{{vars.name}}-{{item}}.{{vars.name}}-svc.{{parent.metadata.namespace}}.svc:6222
          nats-js: |-
            max_payload: {{default vars.js.maxPayload '1MB'}}
            port: 4222
            pid_file: "/var/run/nats/nats.pid"
            http: 8222
            server_name: $POD_NAME
            jetstream {
              key: {{key}}
              store_dir: "/data/jetstream/store"
              {{default vars.js.settings vars.config.settings ''}}
            }
            {{#if (gt vars.replicas 2)}}

            cluster {
              port: 6222
              name: {{parent.metadata.name}}
              routes: [{{join routes ','}}]
              cluster_advertise: $CLUSTER_ADVERTISE
              connect_retries: 120

              tls {
              cert_file: "/etc/nats-config/cluster-server-cert.pem"
              key_file:  "/etc/nats-config/cluster-server-key.pem"
              ca_file:   "/etc/nats-config/cluster-ca-cert.pem"
              }
            }

            {{/if}}
            lame_duck_duration: {{#if keepsLongShutdown}}120s{{else}}30s{{/if}}
            include ./auth.conf

    service:
      after: [children.configMap]
      when: $.vars.js
      template:
        apiVersion: v1
        kind: Service
        metadata: {name: "{{vars.name}}-svc", labels: "{{vars.labels}}", annotations: *keepHash}
        spec:
          type: ClusterIP
          clusterIP: None
          publishNotReadyAddresses: true
          selector: "{{vars.labels}}"
          ports:
            - {name: tcp-client, port: 4222}
            - {name: cluster, port: 6222}
            - {name: metrics, port: 7777}
            - {name: monitor, port: 8222}

    # Any change to the pod template restarts the pods, even one of order.
    statefulSet:
      after: [checks.version]
      when: $.vars.js
      onUnknownField: drop # the CRD keeps whatever a bus says, and argo-events ignores what a pod lacks
      ready: true # the bus's status does not follow its pods
      template:
        apiVersion: apps/v1
        kind: StatefulSet
        metadata:
          name: "{{vars.name}}"
          # Argo CD may track its objects by this label. The engine leaves out the other tools' marks.
          labels: {$merge: ["{{omit parent.metadata.labels 'app.kubernetes.io/instance'}}", "{{vars.labels}}"]}
          annotations: *keepHash
        spec:
          $let:
            dataVolume: {$if: $.vars.js.persistence, $value: "{{vars.name}}-vol", $else: js-data}
            podFields: [nodeSelector, tolerations, affinity, securityContext, priorityClassName, priority, serviceAccountName]
            containerFields: [resources, imagePullPolicy, securityContext]
            reloaderArgs: [-pid, /var/run/nats/nats.pid, -config, /etc/nats-config/nats-js.conf]
            # Pods with no persistence lose their messages in a restart. So those that argo-events v1.9.1 has shaped keep that
            # shape, until a new reloader image restarts them anyway.
            oldReloader:
              $if: "!$.vars.js.persistence"
              $first: $.self.spec.template.spec.containers[?@.command && @.image == $.vars.version.configReloaderImage]
          podManagementPolicy: Parallel
          replicas: "{{vars.replicas}}"
          serviceName: "{{vars.name}}-svc"
          selector: {matchLabels: "{{vars.labels}}"}
          template:
            metadata:
              labels: {$merge: ["{{vars.js.metadata.labels}}", "{{vars.labels}}"]}
              annotations: "{{vars.js.metadata.annotations}}"
            spec:
              $merge: "{{pick vars.js podFields}}"
              imagePullSecrets: # an apply cannot repeat one
                {$each: "{{unique (compact (pluck vars.js.imagePullSecrets 'name'))}}", $if: $.vars.js.imagePullSecrets, $value: {name: "{{item}}"}}
              shareProcessNamespace: true
              terminationGracePeriodSeconds: 60
              volumes:
                - {name: pid, emptyDir: {}}
                - name: config-volume
                  projected:
                    sources:
                      - configMap:
                          name: "{{vars.name}}-config"
                          items: [{key: nats-js, path: nats-js.conf}]
                      - secret:
                          name: "{{vars.name}}-server"
                          items:
                            - {key: auth, path: auth.conf}
                            - {key: private-key, path: server-key.pem}
                            - {key: cert, path: server-cert.pem}
                            - {key: ca-cert, path: ca-cert.pem}
                            - {key: cluster-private-key, path: cluster-server-key.pem}
                            - {key: cluster-cert, path: cluster-server-cert.pem}
                            - {key: cluster-ca-cert, path: cluster-ca-cert.pem}
                - {$if: "!$.vars.js.persistence", name: "{{dataVolume}}", emptyDir: {}}
              containers:
                - name: main
                  image: "{{vars.version.natsImage}}"
                  command: ["{{vars.version.startCommand}}", --config, /etc/nats-config/nats-js.conf]
                  args: "{{vars.js.startArgs}}"
                  ports:
                    - {name: client, containerPort: 4222}
                    - {name: cluster, containerPort: 6222}
                    - {name: monitor, containerPort: 8222}
                  env:
                    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                    - {name: SERVER_NAME, value: $(POD_NAME)}
                    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
                    - {name: CLUSTER_ADVERTISE, value: "$(POD_NAME).{{vars.name}}-svc.$(POD_NAMESPACE).svc"}
                    - {name: JS_KEY, valueFrom: {secretKeyRef: {name: "{{vars.name}}-server", key: encryption}}}
                  volumeMounts:
                    - &configMount {name: config-volume, mountPath: /etc/nats-config}
                    - &pidMount {name: pid, mountPath: /var/run/nats}
                    - {name: "{{dataVolume}}", mountPath: /data/jetstream}
                  startupProbe:
                    httpGet: {path: /healthz, port: 8222}
                    failureThreshold: 30
                    initialDelaySeconds: 10
                    timeoutSeconds: 5
                  livenessProbe:
                    httpGet: {path: /, port: 8222}
                    initialDelaySeconds: 10
                    periodSeconds: 30
                    timeoutSeconds: 5
                  readinessProbe:
                    $if: "!$.oldReloader"
                    httpGet: {path: /healthz, port: 8222}
                    initialDelaySeconds: 10
                    periodSeconds: 5
                    timeoutSeconds: 5
                  lifecycle:
                    preStop: {exec: {command: ["{{vars.version.startCommand}}", -sl=ldm=/var/run/nats/nats.pid]}}
                  $merge: "{{pick vars.js.containerTemplate containerFields}}"
                - name: reloader
                  image: "{{vars.version.configReloaderImage}}"
                  command: {$if: $.oldReloader, $value: "{{concat (list 'nats-server-config-reloader') reloaderArgs}}"}
                  args: {$if: "!$.oldReloader", $value: "{{reloaderArgs}}"}
                  volumeMounts: [*configMount, *pidMount]
                  $merge: "{{pick vars.js.reloaderContainerTemplate containerFields}}"
                - name: metrics
                  image: "{{vars.version.metricsExporterImage}}"
                  args: [-connz, -routez, -subz, -varz, -prefix=nats, -use_internal_server_id, -jsz=all, "http://localhost:8222"]
                  ports: [{name: metrics, containerPort: 7777}]
                  $merge: "{{pick vars.js.metricsContainerTemplate containerFields}}"
          volumeClaimTemplates:
            $if: $.vars.js.persistence
            $value:
              - metadata: {name: "{{dataVolume}}"}
                spec:
                  accessModes: ["{{default vars.js.persistence.accessMode 'ReadWriteOnce'}}"]
                  volumeMode: Filesystem
                  storageClassName: "{{vars.js.persistence.storageClassName}}"
                  resources:
                    requests: {storage: "{{default vars.js.persistence.volumeSize '20Gi'}}"}

  checks:
    # Every child waits for this one, so an invalid bus changes nothing. Its words are the original's.
    spec:
      reason: InvalidSpec
      assert:
        - {require: "!$.vars.decoded.errors", message: "invalid spec: {{first vars.decoded.errors}}"}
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
    # Without the default settings, the servers of a running bus would be given other limits.
    config:
      after: [checks.spec]
      when: $.vars.js
      require: $.vars.config
      reason: JetStreamStatefulSetFailed
      message: 'failed to get jetstream version, err: "eventBus.jetstream" not found in the configuration'
    streamConfig:
      after: [checks.config]
      when: $.vars.js
      require: "!$.vars.streamConfigs[?!isYaml(@) || !match(typeOf(fromYaml(@)), 'map|null')]"
      reason: InvalidStreamConfig
      message: the streamConfig of the bus, or of the controller's configuration, is not a YAML map
    version:
      after: [children.service]
      when: $.vars.js
      require: $.vars.version
      reason: JetStreamStatefulSetFailed
      message: >-
        failed to get jetstream version, err: unsupported version {{quote vars.js.version}},
        supported versions: {{quote (join (pluck (default vars.config.versions []) 'version') ',')}}

  status:
    fields:
      # How EventSources and Sensors connect. A failed pass leaves it as it was.
      config:
        $if: $.ready
        $value: "{{vars.connection}}"
        $else: "{{default parent.status.config (dict)}}"
    conditions: # for each type, the first case that applies wins
      Configured:
        - {when: $.error.step == 'checks.spec', status: "False", reason: InvalidSpec, message: "{{error.message}}"}
        - status: "True"
      Deployed:
        - when: $.error.reason == 'InvalidSpec' || $.error.reason == 'InvalidStreamConfig'
          status: Unknown
        - when: $.error
          status: "False"
          reason: "{{default (lookup vars.failures error.step) error.reason}}"
          message: "{{error.message}}"
        - {when: $.ready && $.vars.js, status: "True", reason: Succeeded, message: JetStream is deployed}
        - {when: $.ready, status: "True", reason: Skipped, message: Skip deployment because of using exotic config.}

  events: # argo-events sends none, and drops such a field in silence
    - when: $.vars.decoded.unknown
      type: Warning
      reason: UnknownField
      message: "argo-events v1.9.11 has no such field, so it has no effect: spec.{{join vars.decoded.unknown ', spec.'}}"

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
    clientSecret: {apiVersion: v1, kind: Secret, name: "{{vars.name}}-client-auth", optional: true}
    configMap: {apiVersion: v1, kind: ConfigMap, name: "{{vars.name}}-config", optional: true}
    claims: {apiVersion: v1, kind: PersistentVolumeClaim, selector: "{{vars.labels}}"}
    eventSources: {apiVersion: argoproj.io/v1alpha1, kind: EventSource, optional: true}
    sensors: {apiVersion: argoproj.io/v1alpha1, kind: Sensor, optional: true}

  vars:
    js: "{{parent.spec.jetstream}}"
    name: eventbus-{{parent.metadata.name}}-js
    replicas: "{{default vars.js.replicas 3}}"
    labels:
      controller: eventbus-controller
      eventbus-name: "{{parent.metadata.name}}"
      owner-name: "{{parent.metadata.name}}"
    config: "{{lookup (fromYaml lookups.config.data.[controller-config.yaml]) 'eventBus' 'jetstream'}}"
    version: {$first: "$.vars.config.versions[?string(@.version) == $.vars.js.version]"}
    keyLine: '(?m)^\s*key: ("?\$JS_KEY"?)\s*$'
    streamConfigs: "{{list vars.config.streamConfig vars.js.streamConfig}}"

    # The CRD keeps any field of any type, and the services could not read a status that repeated them.
    decoded: "{{decode parent.spec vars.types 'spec'}}"
    # The fields that argo-events v1.9.11 knows. Any other is left out, as it would be there, and named in a warning.
    types:
      spec:
        nats: any
        jetstream:
          {version: string, replicas: integer, settings: string, streamConfig: string, maxPayload: string, startArgs: [string],
           containerTemplate: container, reloaderContainerTemplate: container, metricsContainerTemplate: container,
           persistence: {storageClassName: any, accessMode: any, volumeSize: any}, metadata: {annotations: any, labels: any},
           nodeSelector: any, tolerations: any, affinity: any, securityContext: any, imagePullSecrets: [any],
           priorityClassName: any, priority: any, serviceAccountName: any}
        jetstreamExotic: {url: string, accessSecret: secret, streamConfig: string, tls: tls}
        kafka:
          url: string
          topic: string
          version: string
          tls: tls
          sasl: {mechanism: string, userSecret: secret, passwordSecret: secret}
          consumerGroup: {groupName: string, rebalanceStrategy: string, oldest: boolean}
          partitioner: string
      container: {resources: any, imagePullPolicy: any, securityContext: any}
      secret: {name: string, key: string, optional: boolean}
      tls: {caCertSecret: secret, clientCertSecret: secret, clientKeySecret: secret, insecureSkipVerify: boolean, enabled: boolean}

    connection:
      $let:
        # The bus's stream settings lie over the defaults, with all keys in lower case.
        layers:
          $each: "{{vars.streamConfigs}}"
          $as: text
          $value: [{$each: "{{default (fromYaml text) (dict)}}", $value: {"{{lower item.key}}": "{{item.value}}"}}]
        stream: {$merge: "{{layers}}"}
        # As in argo-events, the status leaves out what is "" or false.
        given:
          $each: "{{default vars.decoded.value.kafka vars.decoded.value.jetstreamExotic}}"
          $as: field
          $if: "!not($.field.value)"
          "{{field.key}}":
            $if: typeOf($.field.value) == 'map'
            $value: {$each: "{{field.value}}", $if: "!not($.item.value)", "{{item.key}}": "{{item.value}}"}
            $else: "{{field.value}}"
      $cases:
        - $if: $.vars.js
          jetstream:
            url: nats://{{vars.name}}-svc.{{parent.metadata.namespace}}.svc:4222
            accessSecret: {name: "{{vars.name}}-client-auth", key: client-auth}
            streamConfig: "{{toYaml stream}}"
        - $if: $.parent.spec.kafka
          kafka:
            $merge:
              - topic: "{{parent.metadata.namespace}}-{{parent.metadata.name}}"
              - {$if: $.given.consumerGroup, consumerGroup: {groupName: "", rebalanceStrategy: ""}}
              - "{{given}}"
        - jetstream: "{{given}}"

    # What is connected to this bus, and so keeps it from being deleted.
    sources: {$all: "$.lookups.eventSources[?coalesce(@.spec.eventBusName, 'default') == $.parent.metadata.name].kind"}
    sensors: {$all: "$.lookups.sensors[?coalesce(@.spec.eventBusName, 'default') == $.parent.metadata.name].kind"}

    failures:
      children.serverSecret: JetStreamAuthSecretsFailed
      children.clientSecret: JetStreamAuthSecretsFailed
      children.configMap: JetStreamConfigMapFailed
      children.service: JetStreamServiceFailed
      children.statefulSet: JetStreamStatefulSetFailed
