# The child of rules/drainer.yaml: a request to drain one node, answered in its conditions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drainerconfigs.core.giantswarm.io
spec:
  group: core.giantswarm.io
  names: {kind: DrainerConfig, plural: drainerconfigs}
  scope: Namespaced
  versions:
    - name: v1alpha1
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
              required: [guest, versionBundle]
              properties:
                guest:
                  type: object
                  required: [cluster, node]
                  properties:
                    cluster:
                      type: object
                      required: [id, api]
                      properties:
                        id: {type: string}
                        api: {type: object, required: [endpoint], properties: {endpoint: {type: string}}}
                    node: {type: object, required: [name], properties: {name: {type: string}}}
                versionBundle: {type: object, required: [version], properties: {version: {type: string}}}
            status:
              type: object
              required: [conditions]
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, lastHeartbeatTime, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastHeartbeatTime: {type: string, format: date-time}
                      lastTransitionTime: {type: string, format: date-time}
