{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "krule.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # Pods that cannot start must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "krule.selectorLabels" . | nindent 6 }}
{{- end }}
