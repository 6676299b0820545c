apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.com
spec:
  group: example.com
  names: {kind: App, plural: apps}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Image, type: string, jsonPath: .status.image}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image, migrate, configMap]
              properties:
                image: {type: string}
                migrate: {type: array, items: {type: string}, description: The command that migrates the data.}
                configMap: {type: string, description: The ConfigMap that holds the environment.}
                replicas: {type: integer, minimum: 1, default: 1}
                maxReplicas: {type: integer, minimum: 1, description: Scale between replicas and this.}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
