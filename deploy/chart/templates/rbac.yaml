{{- if .Values.rbac.create }}
{{- $name := include "krule.fullname" . }}
{{- /* A shard's Lease is named by a hash of its selector's normal form, which only KEY=VALUE is sure to be in. */}}
{{- $lease := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "patch") }}
{{- if not .Values.shardSelector }}
  {{- $_ := set $lease "resourceNames" (list $name) }}
{{- else if regexMatch "^[\\w./-]+=[\\w.-]+$" .Values.shardSelector }}
  {{- $_ := set $lease "resourceNames" (list (printf "%s-%s" $name (sha256sum .Values.shardSelector | trunc 8))) }}
{{- end }}
{{- $engine := list (dict "namespace" .Release.Namespace "rules" (list
  $lease
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create"))
  (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "get" "patch") "resourceNames" (list (printf "%s-state" $name)))
  (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "create"))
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
