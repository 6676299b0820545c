# A bus, a webhook that publishes to it, and a Sensor that logs what arrives.
apiVersion: argoproj.io/v1alpha1
kind: EventBus
metadata: {name: default}
spec:
  jetstream: {version: 2.9.16}
---
apiVersion: argoproj.io/v1alpha1
kind: EventSource
metadata: {name: orders}
spec:
  service:
    ports: [{port: 12000}]
  webhook:
    placed: {endpoint: /placed, method: POST, port: "12000"}
---
apiVersion: argoproj.io/v1alpha1
kind: Sensor
metadata: {name: audit}
spec:
  dependencies:
    - {name: order, eventSourceName: orders, eventName: placed}
  triggers:
    - template: {name: note, log: {}}
