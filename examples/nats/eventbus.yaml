# Three NATS Streaming servers that clients reach with a generated token.
apiVersion: argoproj.io/v1alpha1
kind: EventBus
metadata: {name: default, namespace: default}
spec:
  nats:
    native: {auth: token, maxAge: 24h}
