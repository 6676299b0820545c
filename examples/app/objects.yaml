apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data: {LOG_LEVEL: info}
---
apiVersion: example.com/v1
kind: App
metadata: {name: shop}
spec:
  image: registry.example.com/shop:1.0
  migrate: [shop, migrate]
  configMap: shop
  replicas: 2
  maxReplicas: 10
