apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sites.example.com}
spec:
  group: example.com
  names: {kind: Site, plural: sites}
  scope: Namespaced
  versions:
    - name: v1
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
                image: {type: string}
                token: {type: string}
                replicas: {type: integer}
                tier: {type: string, enum: [front, back]}
                extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
                limits: {type: object, additionalProperties: {type: integer}}
                ports:
                  type: array
                  items:
                    type: object
                    properties: {name: {type: string}, port: {type: integer}, public: {type: boolean}}
            status:
              type: object
              properties:
                url: {type: string}
                pods: {type: integer}
                conditions:
                  type: array
                  items:
                    type: object
                    properties: {type: {type: string}, status: {type: string}, reason: {type: string}}
