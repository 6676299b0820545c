apiVersion: v1
kind: Secret
metadata:
  name: login
  namespace: default
  annotations:
    example.com/passwords: token, pin
    example.com/basic-auth: admin
    example.com/tls: localhost, 127.0.0.1
stringData: {pin: "1234"}
