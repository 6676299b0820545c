# The benchmark's EventBus for kro: a token bus with three replicas, and only the two options that it edits.
apiVersion: kro.run/v1alpha1
kind: ResourceGraphDefinition
metadata: {name: eventbus}
spec:
  schema:
    group: argoproj.io
    apiVersion: v1alpha1
    kind: EventBus
    spec:
      nats:
        native: {auth: string, maxAge: string, priorityClassName: string}
    status:
      config:
        nats:
          url: ${'nats://' + statefulSet.spec.serviceName + ':4222'}
          accessSecret:
            name: ${client.metadata.name}
  resources:
    - id: service
      template:
        apiVersion: v1
        kind: Service
        metadata:
          name: eventbus-${schema.metadata.name}-stan-svc
          labels: &labels
            controller: eventbus-controller
            eventbus-name: ${schema.metadata.name}
            owner-name: ${schema.metadata.name}
        spec:
          type: ClusterIP
          clusterIP: None
          selector: *labels
          ports: [{name: tcp-client, port: 4222}, {name: cluster, port: 6222}, {name: monitor, port: 8222}]
    - id: config
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "eventbus-${schema.metadata.name}-stan-configmap", labels: *labels}
        data:
          stan-config: "http: 8222\ninclude ./auth.conf\ncluster {\n  port: 6222\n  routes: [\
            ${['0', '1', '2'].map(n, 'nats://eventbus-' + schema.metadata.name + '-stan-' + n + '.eventbus-' + schema.metadata.name + '-stan-svc.' + schema.metadata.namespace + '.svc:6222').join(',')}\
            ]\n  cluster_advertise: $CLUSTER_ADVERTISE\n  connect_retries: 10\n}\nmax_payload: 1MB\nstreaming {\n  id: eventbus-${schema.metadata.name}\n\
            \  store: file\n  dir: /data/stan/store\n  cluster {\n\tnode_id: $POD_NAME\n\tpeers: [\"eventbus-${schema.metadata.name}-stan-0\",\
            \"eventbus-${schema.metadata.name}-stan-1\",\"eventbus-${schema.metadata.name}-stan-2\"]\n\tlog_path: /data/stan/logs\n\
            \traft_heartbeat_timeout: \"2s\"\n\traft_election_timeout: \"2s\"\n\traft_lease_timeout: \"1s\"\n\traft_commit_timeout: \"100ms\"\n  }\n\
            \  store_limits {\n    max_age: ${schema.spec.nats.native.maxAge}\n\tmax_msgs: 1000000\n\tmax_bytes: 1GB\n\tmax_subs: 1000\n  }\n}"
    - id: server
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "eventbus-${schema.metadata.name}-server", labels: *labels}
        stringData:
          auth: "authorization {\n  token: \"${random.seededString(64, schema.metadata.uid)}\"\n}"
    - id: client
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "eventbus-${schema.metadata.name}-client", labels: *labels}
        stringData:
          client-auth: "token: \"${random.seededString(64, schema.metadata.uid)}\""
    - id: statefulSet
      template:
        apiVersion: apps/v1
        kind: StatefulSet
        metadata: {name: "eventbus-${schema.metadata.name}-stan", labels: *labels}
        spec:
          replicas: 3
          serviceName: ${service.metadata.name}
          selector: {matchLabels: *labels}
          template:
            metadata: {labels: *labels}
            spec:
              priorityClassName: ${schema.spec.nats.native.priorityClassName}
              volumes:
                - name: config-volume
                  projected:
                    sources:
                      - configMap: {name: "${config.metadata.name}", items: [{key: stan-config, path: stan.conf}]}
                      - secret: {name: "${server.metadata.name}", items: [{key: auth, path: auth.conf}]}
                - {name: stan-data, emptyDir: {}}
              containers:
                - name: stan
                  image: nats-streaming:0.22.1
                  command: [/nats-streaming-server, -sc, /etc/stan-config/stan.conf]
                  ports: [{name: client, containerPort: 4222}, {name: cluster, containerPort: 6222}, {name: monitor, containerPort: 8222}]
                  env:
                    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
                    - {name: CLUSTER_ADVERTISE, value: "$(POD_NAME).${service.metadata.name}.$(POD_NAMESPACE).svc"}
                  volumeMounts: [{name: config-volume, mountPath: /etc/stan-config}, {name: stan-data, mountPath: /data/stan}]
                  livenessProbe: {httpGet: {path: /, port: 8222}, initialDelaySeconds: 10, timeoutSeconds: 5}
                  resources: {requests: {cpu: "0"}}
                - name: metrics
                  image: natsio/prometheus-nats-exporter:0.8.0
                  args: [-connz, -routez, -subz, -varz, -channelz, -serverz, "http://localhost:8222"]
                  ports: [{name: metrics, containerPort: 7777}]
