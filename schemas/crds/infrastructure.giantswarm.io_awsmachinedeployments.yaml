# The parent of rules/drainer.yaml, which reads only its metadata. Its status has no conditions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: awsmachinedeployments.infrastructure.giantswarm.io
spec:
  group: infrastructure.giantswarm.io
  names: {kind: AWSMachineDeployment, plural: awsmachinedeployments}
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
              required: [nodePool, provider]
              properties:
                nodePool:
                  type: object
                  required: [description, machine, scaling]
                  properties:
                    description: {type: string}
                    machine:
                      type: object
                      required: [dockerVolumeSizeGB, kubeletVolumeSizeGB]
                      properties: {dockerVolumeSizeGB: {type: integer}, kubeletVolumeSizeGB: {type: integer}}
                    scaling:
                      type: object
                      required: [min, max]
                      properties: {min: {type: integer}, max: {type: integer}}
                provider:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  required: [worker]
                  properties:
                    worker:
                      type: object
                      required: [instanceType, useAlikeInstanceTypes]
                      properties: {instanceType: {type: string}, useAlikeInstanceTypes: {type: boolean}}
            status:
              type: object
              properties:
                provider: {type: object, x-kubernetes-preserve-unknown-fields: true}
