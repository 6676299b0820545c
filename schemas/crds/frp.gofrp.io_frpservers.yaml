# The parent of rules/frp.yaml. The spec has types only: its defaults and checks are the rule's.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: frpservers.frp.gofrp.io
spec:
  group: frp.gofrp.io
  names: {kind: FrpServer, plural: frpservers}
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                serverAddr: {type: string}
                serverPort: {type: integer}
                externalIPs: {type: array, items: {type: string}}
                user: {type: string}
                metadatas: {type: object, additionalProperties: {type: string}}
                dnsServer: {type: string}
                natHoleStunServer: {type: string}
                loginFailExit: {type: boolean}
                udpPacketSize: {type: integer}
                auth:
                  type: object
                  properties:
                    method: {type: string}
                    token: {type: string}
                    additionalScopes: {type: array, items: {type: string}}
                    oidc:
                      type: object
                      properties:
                        tokenEndpointURL: {type: string}
                        clientID: {type: string}
                        clientSecret: {type: string}
                        audience: {type: string}
                        scope: {type: string}
                        additionalEndpointParams: {type: object, additionalProperties: {type: string}}
                transport:
                  type: object
                  properties:
                    protocol: {type: string}
                    proxyURL: {type: string}
                    connectServerLocalIP: {type: string}
                    dialServerTimeout: {type: integer}
                    dialServerKeepalive: {type: integer}
                    heartbeatInterval: {type: integer}
                    heartbeatTimeout: {type: integer}
                    poolCount: {type: integer}
                    tcpMux: {type: boolean}
                    tcpMuxKeepaliveInterval: {type: integer}
                    quic:
                      type: object
                      properties:
                        keepalivePeriod: {type: integer}
                        maxIdleTimeout: {type: integer}
                        maxIncomingStreams: {type: integer}
                    tls:
                      type: object
                      properties:
                        serverName: {type: string}
                        disableCustomTLSFirstByte: {type: boolean}
                        secretRef:
                          type: object
                          x-kubernetes-map-type: atomic
                          properties: {name: {type: string}, namespace: {type: string}}
            status:
              type: object
              required: [phase]
              properties:
                phase: {type: string}
                reason: {type: string}
                serviceReferences:
                  type: array
                  items:
                    type: object
                    properties: {name: {type: string}, namespace: {type: string}}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, maxLength: 1024, pattern: '^[A-Za-z]([\w,:]*\w)?$'}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                      lastTransitionTime: {type: string, format: date-time}
