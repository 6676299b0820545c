# Put a public repository of your own here.
apiVersion: example.com/v1
kind: Repository
metadata: {name: shop}
spec: {path: example/shop}
