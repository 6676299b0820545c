# Read by rules/cert-manager.yaml, to learn whether a certificate is proved over HTTP-01.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: issuers.cert-manager.io
spec:
  group: cert-manager.io
  names: {kind: Issuer, plural: issuers, shortNames: [iss]}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                acme:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  required: [server, privateKeySecretRef]
                  properties:
                    server: {type: string}
                    privateKeySecretRef: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    solvers:
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
