{{/* Short enough for the suffixes that a shard's Lease and the ConfigMaps add. */}}
{{- define "krule.fullname" -}}
{{- $default := ternary .Release.Name (printf "%s-krule" .Release.Name) (contains "krule" .Release.Name) -}}
{{- .Values.fullnameOverride | default $default | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "krule.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "krule.fullname" .) -}}
{{- else -}}
{{- required "set serviceAccount.name, or serviceAccount.create" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "krule.selectorLabels" -}}
app.kubernetes.io/name: krule
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "krule.labels" -}}
{{ include "krule.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "krule.metadata" -}}
name: {{ include "krule.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "krule.labels" . | nindent 2 }}
{{- end }}

{{- define "krule.image" -}}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}
