{{- if include "krule.webhook" . }}
# The API server sends the conversions of defined kinds here, and any ready replica answers.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "krule.fullname" . }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "krule.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "krule.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: {{ .Values.webhook.port }}, targetPort: webhook}
{{- end }}
