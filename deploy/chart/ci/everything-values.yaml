# Turns on every template, for `helm lint`.
image: {repository: registry.example.com/krule}
bundled: [argo-events]
ruleConfigMaps: [team-rules]
params:
  nats: {namespace: events}
allowCalls: [10.0.0.0/8]
shardSelector: shard=a
otlpEndpoint: http://collector.example.com:4318
rbac:
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]
  impersonate: [team/deployer]
serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
grafanaDashboard: {enabled: true}
