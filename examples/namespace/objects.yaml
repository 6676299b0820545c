apiVersion: v1
kind: Namespace
metadata: {name: platform}
---
apiVersion: v1
kind: Secret
metadata: {name: registry, namespace: platform}
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "example", "password": "example"}}}'
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {example.com/team: checkout}
