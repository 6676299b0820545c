apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rules.krule.dev
spec:
  group: krule.dev
  scope: Cluster
  names: {kind: Rule, plural: rules}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Running, type: string, jsonPath: .status.runningVersion}
        - {name: Offered, type: string, jsonPath: .status.offeredVersion}
        - {name: Parents, type: integer, jsonPath: .status.parents.total}
        - {name: Failed, type: integer, jsonPath: .status.parents.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: One controller, which krule runs with all of its own rights.
          required: [spec]
          properties:
            # A typed schema would prune a misspelt key, which the loader must see in order to refuse it.
            spec:
              type: object
              description: What the controller does, as in a rule file.
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              # This makes a GitOps tool wait for the first status.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
