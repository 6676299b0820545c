apiVersion: v1
kind: ConfigMap
metadata:
  name: scratch
  namespace: default
  annotations: {example.com/ttl: 7d}
