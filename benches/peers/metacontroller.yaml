# The benchmark's EventBus for Metacontroller. The benchmark serves the hook.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata: {name: eventbus}
spec:
  generateSelector: true
  parentResource: {apiVersion: argoproj.io/v1alpha1, resource: eventbus}
  childResources:
    - {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: secrets, updateStrategy: {method: InPlace}}
    - {apiVersion: apps/v1, resource: statefulsets, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook: {url: $WEBHOOK}
