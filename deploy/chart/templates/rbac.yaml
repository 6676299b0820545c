{{- if .Values.rbac.create }}
{{- $name := include "krule.fullname" . }}
{{- $lease := $name }}
{{- with .Values.shardSelector }}{{ $lease = printf "%s-%s" $name (sha256sum . | trunc 8) }}{{ end }}
{{- $verbs := list "create" "get" "patch" }}
{{- $engine := list (dict "namespace" .Release.Namespace "rules" (list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" $verbs "resourceNames" (list $lease))
  (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" $verbs "resourceNames" (list (printf "%s-state" $name)))
)) }}
{{- range .Values.rbac.impersonate }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "resourceNames" (list (base .)) "verbs" (list "impersonate") }}
  {{- $engine = append $engine (dict "namespace" (dir .) "rules" (list $rule)) }}
{{- end }}
{{- include "krule.roles" (dict "root" . "suffix" "engine" "entries" $engine) }}

{{- range .Values.bundled }}
{{- $entries := include "krule.bundledEntries" (dict "root" $ "rule" .) | fromJsonArray }}
{{- include "krule.roles" (dict "root" $ "suffix" (printf "rule:%s" .) "entries" $entries) }}
{{- end }}

{{- $own := list (dict "namespace" "" "rules" .Values.rbac.clusterRules) }}
{{- range .Values.namespaces | default (list "") }}
  {{- $own = append $own (dict "namespace" . "rules" $.Values.rbac.rules) }}
{{- end }}
{{- range $namespace, $rules := .Values.rbac.namespaceRules }}
  {{- $own = append $own (dict "namespace" $namespace "rules" $rules) }}
{{- end }}
{{- include "krule.roles" (dict "root" . "suffix" "custom" "entries" $own) }}
{{- end }}
