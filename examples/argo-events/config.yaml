# The images and defaults that rules/nats.yaml and rules/jetstream.yaml deploy. An argo-events installation has this
# ConfigMap already.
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
      jetstream:
        settings: "max_file_store: 1GB"
        streamConfig: "{maxMsgs: 50000, maxAge: 72h, maxBytes: -1, replicas: 3, duplicates: 300s}"
        versions:
          - version: 2.9.16
            natsImage: nats:2.9.16
            startCommand: /nats-server
            configReloaderImage: natsio/nats-server-config-reloader:0.7.0
            metricsExporterImage: natsio/prometheus-nats-exporter:0.9.1
