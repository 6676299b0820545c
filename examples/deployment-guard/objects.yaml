apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations: {example.com/max-unavailable: "1"}
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - {name: web, image: "registry.example.com/web:1.0"}
