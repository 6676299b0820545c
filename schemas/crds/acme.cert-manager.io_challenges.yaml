# Read by rules/cert-manager.yaml, for the name and token of an HTTP-01 challenge.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: challenges.acme.cert-manager.io
spec:
  group: acme.cert-manager.io
  names: {kind: Challenge, plural: challenges}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [metadata, spec]
          properties:
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [type, dnsName, token, key, url, authorizationURL, solver, issuerRef]
              properties:
                type: {type: string, enum: [HTTP-01, DNS-01]}
                dnsName: {type: string}
                token: {type: string}
                key: {type: string}
                url: {type: string}
                authorizationURL: {type: string}
                solver: {type: object, x-kubernetes-preserve-unknown-fields: true}
                issuerRef:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    kind: {type: string}
                    group: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
