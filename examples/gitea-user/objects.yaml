apiVersion: v1
kind: Namespace
metadata: {name: gitea}
---
apiVersion: v1
kind: Secret
metadata: {name: gitea-admin, namespace: gitea}
stringData: {username: boss, password: not-a-real-password}
---
apiVersion: example.com/v1
kind: GiteaUser
metadata: {name: ci, namespace: default}
spec: {fullName: Build robot}
