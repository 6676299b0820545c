apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: libraries.krule.dev
spec:
  group: krule.dev
  scope: Cluster
  names: {kind: Library, plural: libraries}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Templates that Rule objects share. An edit to it is an edit to each rule that uses it.
          required: [spec]
          properties:
            spec:
              type: object
              description: The templates, as in a library's file.
              x-kubernetes-preserve-unknown-fields: true
