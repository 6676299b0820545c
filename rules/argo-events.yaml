# What the EventSource and Sensor rules share. See docs/rules/argo-events.md.
#
# A `role` is "eventsource" or "sensor". The templates read these names of the rule that uses them:
# `vars.spec`, `vars.decoded`, `vars.labels`, `lookups.bus`, `lookups.deployments` and the params.
apiVersion: krule.dev/v1
kind: Library
metadata:
  name: argo-events
spec:
  templates:
    # argo-events lets the server pick the end of the name, so one that it made is found by its owner.
    deploymentName:
      args: [role]
      template:
        $let:
          existing:
            $first: $.lookups.deployments[?@.metadata.ownerReferences[?@.uid == $.parent.metadata.uid && @.controller == true]].metadata.name
          prefix: "{{parent.metadata.name}}-{{role}}-"
        $value: "{{default existing (concat (truncate prefix 58) (slice (sha256 prefix) 0 5))}}"

    # Argo CD may track its objects by this label. The engine leaves out the other tools' marks.
    childLabels:
      template: {$merge: ["{{omit parent.metadata.labels 'app.kubernetes.io/instance'}}", "{{vars.labels}}"]}

    deploymentSpec:
      args: [role]
      template:
        $let:
          pod: "{{vars.spec.template}}"
          bus: "{{lookups.bus.status.config}}"
          login: "{{default bus.nats.accessSecret bus.jetstream.accessSecret}}"
          busCertificates: {$all: "$.bus.jetstream.tls['caCertSecret','clientCertSecret','clientKeySecret']"}
          kafkaSecrets: {$all: "$.bus.kafka['tls','sasl'][?@.name]"}
          object: {metadata: "{{pick parent.metadata 'name' 'namespace'}}", spec: "{{vars.spec}}"}
          env:
            - {$each: "{{default pod.container.env []}}", $merge: "{{item}}", name: "{{default item.name ''}}"}
            - {name: "{{upper role}}_OBJECT", value: "{{b64enc (toJson object)}}"}
            - {name: EVENTBUS_SUBJECT, value: "eventbus-{{parent.metadata.namespace}}"}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: LEADER_ELECTION, value: "{{parent.metadata.annotations.[events.argoproj.io/leader-election]}}"}
            - {name: EVENTBUS_CONFIG, value: "{{b64enc (toJson bus)}}"}
          lastByName: "{{indexBy env 'name'}}"
          # An apply cannot repeat a name. As in a pod that does, it counts from its first place, with its last value. But a value
          # that refers to other variables must stay behind them.
          envNames:
            $each: "{{env}}"
            $let: {winner: "{{lookup lastByName item.name}}"}
            $if: $.item == $.winner || !contains($.winner.value, '$(')
            $value: "{{item.name}}"
          # The services read each Secret and ConfigMap that the spec refers to from a folder of its name.
          wanted:
            - {name: tmp, mount: {mountPath: /tmp}, source: {emptyDir: {}}}
            - $if: $.login
              name: auth-volume
              mount: {mountPath: /etc/eventbus/auth}
              source: {secret: {secretName: "{{login.name}}", items: [{key: "{{login.key}}", path: auth.yaml}]}}
            - $each: "{{groupBy busCertificates 'name'}}"
              $as: secret
              name: "{{truncate (regexReplace (regexReplace (lower secret.key) '[^a-z0-9-]' '-') '^-+|-+$' '') 63}}"
              mount: {mountPath: "/argo-events/secrets/{{secret.key}}"}
              source:
                secret:
                  secretName: "{{secret.key}}"
                  optional: false
                  items: [{$each: "{{secret.value}}", key: "{{item.key}}", path: "{{item.key}}"}]
            - $each: "{{concat vars.decoded.found.secret kafkaSecrets}}"
              $let: {name: "{{default item.name ''}}"}
              name: secret-{{replace name '_' '-'}}
              mount: {mountPath: "/argo-events/secrets/{{name}}", readOnly: true}
              source: {secret: {secretName: "{{name}}"}}
            - $each: "{{vars.decoded.found.configMap}}"
              $let: {name: "{{default item.name ''}}"}
              name: cm-{{replace name '_' '-'}}
              mount: {mountPath: "/argo-events/config/{{name}}", readOnly: true}
              source: {configMap: {name: "{{name}}"}}
          volumes: "{{values (indexBy wanted 'name')}}"
        replicas: "{{max 1 (default vars.spec.replicas 1)}}"
        selector: {matchLabels: "{{vars.labels}}"}
        template:
          metadata:
            labels: {$merge: ["{{pod.metadata.labels}}", "{{vars.labels}}"]}
            annotations: "{{pod.metadata.annotations}}"
          spec:
            $merge: "{{omit pod 'metadata' 'container' 'volumes' 'imagePullSecrets'}}"
            imagePullSecrets: # an apply cannot repeat one
              {$each: "{{unique (compact (pluck pod.imagePullSecrets 'name'))}}", $if: $.pod.imagePullSecrets, $value: {name: "{{item}}"}}
            volumes:
              - {$each: "{{default pod.volumes []}}", $value: "{{item}}"}
              - {$each: "{{volumes}}", $merge: "{{item.source}}", name: "{{item.name}}"}
            containers:
              # A tenant chooses neither the image, nor how it is pulled, nor the command.
              - $merge: {$use: argo-events.withoutZeros, $with: {map: "{{pick pod.container 'resources' 'securityContext' 'envFrom'}}"}}
                name: main
                image: "{{params.image}}"
                imagePullPolicy: "{{params.imagePullPolicy}}"
                args: ["{{role}}-service"]
                ports: [{name: metrics, containerPort: 7777}]
                env: {$each: "{{unique envNames}}", $value: "{{lookup lastByName item}}"}
                volumeMounts:
                  - {$each: "{{default pod.container.volumeMounts []}}", $value: "{{item}}"}
                  - {$each: "{{volumes}}", $merge: "{{item.mount}}", name: "{{item.name}}"}

    # argo-events takes "", 0, false and [] for unset, and writes some of them into the specs that it has seen.
    withoutZeros:
      args: [map]
      template:
        $each: "{{default map (dict)}}"
        $if: "!not($.item.value)"
        "{{item.key}}": "{{item.value}}"

    isBusReady:
      template:
        $if: $.lookups.bus.status.conditions && !$.lookups.bus.status.conditions[?@.status != 'True']
        $value: true

    # How argo-events words a failure.
    failure:
      args: [failed]
      template:
        $let:
          words:
            lookups.bus:
              get: {reason: GetEventBusFailed, message: Failed to get EventBus.}
            lookups.deployments:
              get: &unread {reason: GetDeploymentFailed, message: Get existing deployment failed}
            children.deployment:
              get: *unread
              render: {reason: BuildDeploymentSpecFailed, message: Failed to build Deployment spec.}
              create: {reason: CreateDeploymentFailed, message: Failed to create a deployment}
              update: {reason: UpdateDeploymentFailed, message: Failed to update existing deployment}
            children.service:
              get: {reason: GetServiceFailed, message: Failed to get existing service}
              render: {reason: BuildServiceFailed, message: Failed to build service spec}
              create: {reason: CreateServiceFailed, message: Failed to create a service}
              update: {reason: RecreateServiceFailed, message: Failed to re-create existing service}
              delete: {reason: DeleteServiceFailed, message: Failed to delete existing service}
        $value: "{{default (lookup words failed.source failed.verb) (pick failed 'reason' 'message')}}"

    # The assertions on a list of a trigger's parameters. Each message starts with `label`.
    parameters:
      args: [parameters, label]
      defaults: {needsDest: true}
      template:
        - each: "{{default parameters []}}"
          let: {wrong: "{{label}} index: {{index}}. err: parameter"}
          assert:
            - {require: $.item.src, message: "{{wrong}} source can't be empty"}
            - {require: length($.item.src.dependencyName) > 0, message: "{{wrong}} dependency name can't be empty"}
            - {when: $.needsDest, require: length($.item.dest) > 0, message: "{{wrong}} destination can't be empty"}
            - when: $.item.operation
              require: match($.item.operation, '(append|overwrite|prepend)?')
              message: "{{wrong}} operation {{item.operation}} is invalid"

    # The CRDs keep any field of any type, so the rules `decode` a spec as the services will.
    types:
      template:
        texts: {"*": string}
        secret: &reference {name: string, key: string, optional: boolean}
        configMap: *reference
        valueFrom: {"*": any, secretKeyRef: secret, configMapKeyRef: configMap}
        login: {username: secret, password: secret}
        tls: {caCertSecret: secret, clientCertSecret: secret, clientKeySecret: secret, insecureSkipVerify: boolean, enabled: boolean}
        sasl: {mechanism: string, userSecret: secret, passwordSecret: secret}
        natsAuth: {basic: login, token: secret, nkey: secret, credential: secret}
        githubApp: {privateKey: secret, appID: integer, installationID: integer}
        schemaRegistry: {url: string, schemaId: integer, auth: login}
        metadata: {annotations: texts, labels: texts}
        backoff: {duration: any, factor: any, jitter: any, steps: integer}
        s3:
          {endpoint: string, bucket: {key: string, name: string}, region: string, insecure: boolean, accessKey: secret,
           secretKey: secret, caCertificate: secret, events: [string], filter: {prefix: string, suffix: string}, metadata: texts}
        pod:
          {metadata: metadata, serviceAccountName: string, volumes: [any], securityContext: any,
           affinity: any, tolerations: [any], nodeSelector: texts, imagePullSecrets: [any], priorityClassName: string,
           priority: integer, container: container}
        container:
          {env: [{name: string, value: string, valueFrom: valueFrom}], envFrom: [any], volumeMounts: [any],
           imagePullPolicy: string, securityContext: any,
           resources: {"*": any, limits: {"*": quantity}, requests: {"*": quantity}}}
