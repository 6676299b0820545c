apiVersion: apps/v1
kind: Deployment
metadata:
  name: staging
  namespace: default
  annotations: {example.com/uptime: Mon-Fri 07:30-20:30 Europe/Berlin}
spec:
  replicas: 5
  selector: {matchLabels: {app: staging}}
  template:
    metadata: {labels: {app: staging}}
    spec:
      containers: [{name: web, image: registry.example.com/web:1.0}]
