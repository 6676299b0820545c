# Only the sandbox can use this class. On a cluster, name one of your own that allows expansion.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: expandable}
provisioner: sandbox.krule.dev
allowVolumeExpansion: true
---
apiVersion: example.com/v1
kind: Database
metadata: {name: orders}
spec: {storageClassName: expandable}
---
apiVersion: example.com/v1
kind: Database
metadata: {name: users}
spec: {storageClassName: expandable, instances: 2, backupSchedule: "0 * * * *"}
