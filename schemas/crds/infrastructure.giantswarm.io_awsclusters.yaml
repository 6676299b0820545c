# Read by rules/drainer.yaml, for the cluster's domain and the Secret with its AWS role.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: awsclusters.infrastructure.giantswarm.io
spec:
  group: infrastructure.giantswarm.io
  names: {kind: AWSCluster, plural: awsclusters}
  scope: Namespaced
  versions:
    - name: v1alpha3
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
              required: [cluster, provider]
              properties:
                cluster:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  required: [description, dns]
                  properties:
                    description: {type: string}
                    dns: {type: object, required: [domain], properties: {domain: {type: string}}}
                provider:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  required: [region]
                  properties:
                    region: {type: string}
                    credentialSecret:
                      type: object
                      required: [name, namespace]
                      properties:
                        name: {type: string}
                        namespace: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
