# The children of a token bus named `a`, as argo-events shapes them, less owners and the servers' configuration.
apiVersion: v1
kind: Service
metadata:
  name: eventbus-a-stan-svc
  labels: {controller: eventbus-controller, eventbus-name: a, owner-name: a, stan: "yes"}
spec:
  type: ClusterIP
  clusterIP: None
  selector: {controller: eventbus-controller, eventbus-name: a, owner-name: a}
  ports: [{name: tcp-client, port: 4222}, {name: cluster, port: 6222}, {name: monitor, port: 8222}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: eventbus-a-stan-configmap
  labels: {controller: eventbus-controller, eventbus-name: a, owner-name: a}
---
apiVersion: v1
kind: Secret
metadata:
  name: eventbus-a-server
  labels: {controller: eventbus-controller, eventbus-name: a, owner-name: a, server-auth-secret: "yes"}
  annotations: {strategy: token}
type: Opaque
---
apiVersion: v1
kind: Secret
metadata:
  name: eventbus-a-client
  labels: {controller: eventbus-controller, eventbus-name: a, owner-name: a, client-auth-secret: "yes"}
  annotations: {strategy: token}
type: Opaque
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: eventbus-a-stan
  labels: &labels {controller: eventbus-controller, eventbus-name: a, owner-name: a}
spec:
  replicas: 3
  serviceName: eventbus-a-stan-svc
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      volumes:
        - name: config-volume
          projected:
            sources:
              - configMap: {name: eventbus-a-stan-configmap, items: [{key: stan-config, path: stan.conf}]}
              - secret: {name: eventbus-a-server, items: [{key: auth, path: auth.conf}]}
        - {name: stan-data, emptyDir: {}}
      containers:
        - name: stan
          image: nats-streaming:0.22.1
          command: [/nats-streaming-server, -sc, /etc/stan-config/stan.conf]
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: CLUSTER_ADVERTISE, value: $(POD_NAME).eventbus-a-stan-svc.$(POD_NAMESPACE).svc}
          volumeMounts:
            - {name: config-volume, mountPath: /etc/stan-config}
            - {name: stan-data, mountPath: /data/stan}
          livenessProbe: {httpGet: {path: /, port: 8222}, initialDelaySeconds: 10, timeoutSeconds: 5}
          resources: {requests: {cpu: "0"}}
        - name: metrics
          image: natsio/prometheus-nats-exporter:0.8.0
          args: [-connz, -routez, -subz, -varz, -channelz, -serverz, "http://localhost:8222"]
          ports: [{name: metrics, containerPort: 7777}]
