apiVersion: v1
kind: Service
metadata:
  {{- include "krule.metadata" . | nindent 2 }}
spec:
  # Each replica has its own metrics, so there is nothing to balance.
  clusterIP: None
  selector:
    {{- include "krule.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.listen.port }}, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "krule.metadata" . | fromYaml) (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "krule.selectorLabels" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "krule.metadata" . | fromYaml) (dict "labels" .Values.prometheusRule.labels) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $own := dict "name" (printf "%s-dashboard" (include "krule.fullname" .)) "labels" (deepCopy .Values.grafanaDashboard.labels) }}
  {{- merge $own (include "krule.metadata" . | fromYaml) | toYaml | nindent 2 }}
data:
  krule.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
