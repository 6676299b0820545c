apiVersion: v1
kind: ConfigMap
metadata:
  name: world
  namespace: default
  labels: {greet: me}
data:
  name: world
