apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
anchors:
  gpu: &gpu {key: example.com/gpu, effect: NoSchedule}
  draining: &draining {key: example.com/draining, effect: NoExecute}
  ours: &ours {key: example.com/reserved, value: research, effect: NoSchedule}
cases:
  - name: the taint comes and goes with the label, and follows its value
    expect:
      objects: {Node/gpu-1: {spec: {taints: [*gpu, *ours]}}}
    steps:
      - patch: {Node/gpu-1: {metadata: {labels: {example.com/reserved: video}}}}
        expect:
          objects: {Node/gpu-1: {spec: {taints: [*gpu, {<<: *ours, value: video}]}}}
      - patch: {Node/gpu-1: {metadata: {labels: null}}}
        expect:
          objects: {Node/gpu-1: {metadata: {annotations: null}, spec: {taints: [*gpu]}}}

  - name: another writer's taints are left alone
    expect: {errors: []}
    steps:
      - patch: {Node/gpu-1: {spec: {taints: [*ours, *draining]}}}
        expect: {updated: []}
      - name: a taint that is taken off by hand comes back
        patch: {Node/gpu-1: {spec: {taints: [*draining]}}}
        expect:
          objects: {Node/gpu-1: {spec: {taints: [*draining, *ours]}}}
      - patch: {Node/gpu-1: {metadata: {labels: null}}}
        expect:
          objects: {Node/gpu-1: {spec: {taints: [*draining]}}}

  - name: the same taint, set by somebody else beforehand, stays
    patch: {Node/gpu-1: {spec: {taints: [*ours]}}}
    expect: {errors: []}
    steps:
      - patch: {Node/gpu-1: {metadata: {labels: null}}}
        expect:
          objects: {Node/gpu-1: {spec: {taints: [*ours]}}}
