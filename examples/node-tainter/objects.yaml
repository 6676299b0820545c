apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {example.com/reserved: research}
spec:
  taints:
    - {key: example.com/gpu, effect: NoSchedule}
