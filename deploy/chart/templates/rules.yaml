{{- if not (or .Values.bundled .Values.rules .Values.ruleConfigMaps (include "krule.ruleObjects" .)) }}
{{- fail "there is no rule to run: set bundled, rules, ruleConfigMaps or ruleObjects" }}
{{- end }}
{{- $known := list }}
{{- range $path, $_ := .Files.Glob "roles/*.yaml" }}
  {{- $known = append $known (base $path | trimSuffix ".yaml") }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "krule.fullname" . }}-rules
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "krule.labels" . | nindent 4 }}
{{- $files := dict }}
{{- range include "krule.bundled" . | fromJsonArray }}
  {{- if not (has . $known) }}
    {{- fail (printf "no bundled rule is named %q; there are: %s, and the set argo-events" . (join ", " $known)) }}
  {{- end }}
  {{- $_ := set $files (printf "%s.yaml" .) ($.Files.Get (printf "rules/%s.yaml" .)) }}
  {{- if has . (list "eventsource" "sensor") }}
    {{- $_ := set $files "argo-events.yaml" ($.Files.Get "rules/argo-events.yaml") }}
  {{- end }}
{{- end }}
{{- range $name, $text := .Values.rules }}
  {{- if hasKey $files (printf "%s.yaml" $name) }}
    {{- fail (printf "%q is in both bundled and rules: remove one" $name) }}
  {{- end }}
  {{- $_ := set $files (printf "%s.yaml" $name) $text }}
{{- end }}
data:
  {{- toYaml $files | nindent 2 }}
