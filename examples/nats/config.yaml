# The images that rules/nats.yaml deploys. An argo-events installation has this ConfigMap already.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argo-events-controller-config
  namespace: argo-events
data:
  controller-config.yaml: |
    eventBus:
      nats:
        versions:
          - {version: 0.22.1, natsStreamingImage: "nats-streaming:0.22.1", metricsExporterImage: "natsio/prometheus-nats-exporter:0.8.0"}
