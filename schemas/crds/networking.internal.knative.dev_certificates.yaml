# The parent of rules/cert-manager.yaml. As in Knative, a condition has no observedGeneration.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certificates.networking.internal.knative.dev
spec:
  group: networking.internal.knative.dev
  names: {kind: Certificate, plural: certificates, shortNames: [kcert]}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [dnsNames, secretName]
              properties:
                dnsNames: {type: array, items: {type: string}}
                domain: {type: string}
                secretName: {type: string}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                notAfter: {type: string, format: date-time}
                annotations: {type: object, additionalProperties: {type: string}}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      severity: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string}
                http01Challenges:
                  type: array
                  items:
                    type: object
                    properties:
                      url: {type: string}
                      serviceName: {type: string}
                      serviceNamespace: {type: string}
                      servicePort: {x-kubernetes-int-or-string: true}
