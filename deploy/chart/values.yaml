image:
  # Required: where you pushed the image that deploy/build-image or deploy/Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # sha256:…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The bundled rules to run: any of argo-events, cert-manager, drainer and frp. Each brings its own roles.
# argo-events stands for the rules nats, jetstream, eventsource and sensor, which can also be named singly.
bundled: []

# Your own rules, as text by name: --set-file rules.webapp=webapp.yaml. A change reloads without a restart.
rules: {}

# ConfigMaps in the release's namespace whose *.yaml keys are rules. They reload in the same way.
ruleConfigMaps: []

# Install the kind Rule and run its objects. Whoever can write one has all of this release's rights, and only one
# release or one set of shards in a cluster may have it on. Default: on, unless `namespaces` is set.
ruleObjects: null

# Params by rule, bundled or your own. A change restarts the pods, and is then rolled out to the parents in batches.
#   nats: {namespace: events}
params: {}

# Read and write only in these namespaces, with Roles in place of ClusterRoles. Empty means all.
namespaces: []

# The only hosts and networks that calls may reach. Empty means all but loopback and link-local.
allowCalls: []

# Handle only the parents with these labels. Install one release for each shard.
shardSelector: ""

# One replica leads; the others keep warm caches.
replicas: 2
leaseDuration: 15s

logLevel: info
logFormat: json
# Send traces to this OTLP/HTTP collector.
otlpEndpoint: ""
extraArgs: []

listen:
  # "[::]" on a cluster whose pods have only IPv6 addresses.
  address: 0.0.0.0
  port: 8080

# Converts objects between the versions of a kind that one of your rules defines. The API server must be able to reach this port.
webhook:
  # Default: on if the release can run rules of your own, unless `namespaces` is set.
  enabled: null
  port: 9443

serviceAccount:
  create: true
  # Default: the release's full name.
  name: ""
  annotations: {}

rbac:
  # With false, the chart makes no role at all: apply the output of `krule rbac` yourself.
  create: true
  # Permissions for your own rules, as `krule rbac` prints them. They hold in each of `namespaces`, or cluster-wide.
  rules: []
  # The same, always cluster-wide.
  clusterRules: []
  # The same, by namespace.
  namespaceRules: {}
  # With any of those, also allow the ControllerRevisions in which patches and calls are recorded. Turn this off if your
  # rules have neither, or if the lists above already hold what `krule rbac` prints for them.
  parentRecords: true
  # ServiceAccounts that rules act as, each as NAMESPACE/NAME.
  impersonate: []

podDisruptionBudget:
  # Left out when there is one replica.
  enabled: true

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# The alerts in alerts.yaml. They cover every release that Prometheus scrapes, so one release is enough.
prometheusRule:
  enabled: false
  labels: {}
# dashboard.json, in a ConfigMap with the label that Grafana's sidecar looks for. One release is enough.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: 50m, memory: 64Mi}

# The image names a user. None is fixed here, so that OpenShift can choose its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

env: []
envFrom: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Default: prefer a node of its own for each replica.
affinity: {}
topologySpreadConstraints: []

# Default: the release's name, followed by "-krule" unless it contains that word.
fullnameOverride: ""
