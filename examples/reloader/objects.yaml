apiVersion: v1
kind: ConfigMap
metadata: {name: api, namespace: default}
data: {LOG_LEVEL: info}
---
apiVersion: v1
kind: Secret
metadata: {name: api, namespace: default}
stringData: {token: not-a-real-token}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: default
  annotations: {example.com/reload: "true"}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
        - name: api
          image: registry.example.com/api:1.0
          envFrom: [{configMapRef: {name: api}}]
          volumeMounts: [{name: token, mountPath: /token}]
      volumes: [{name: token, secret: {secretName: api}}]
