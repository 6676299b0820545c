apiVersion: v1
kind: Namespace
metadata:
  name: team-red
  labels: {tier: web}
  annotations: {example.com/accept-from: "shared, vault"}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-blue
  annotations: {example.com/accept-from: vault}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-closed}
---
apiVersion: v1
kind: Namespace
metadata: {name: vault}
---
apiVersion: v1
kind: Secret
metadata:
  name: licence
  namespace: vault
  annotations: {example.com/copy-to: team-.*}
stringData: {key: not-a-real-key}
