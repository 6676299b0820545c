{{- if .Values.rbac.create }}
{{- $name := include "krule.fullname" . }}
{{- $lease := $name }}
{{- with .Values.shardSelector }}{{ $lease = printf "%s-%s" $name (sha256sum . | trunc 8) }}{{ end }}
{{- $verbs := list "create" "get" "patch" }}
{{- $events := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create" "patch") }}
{{- $engine := list (dict "namespace" .Release.Namespace "rules" (list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" $verbs "resourceNames" (list $lease))
  (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" $verbs "resourceNames" (list (printf "%s-state" $name)))
  $events
)) }}
{{- if .Values.shardSelector }}
  {{- $rule := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" $verbs "resourceNames" (list "krule-shards") }}
  {{- $engine = append $engine (dict "namespace" .Release.Namespace "rules" (list $rule)) }}
{{- end }}
{{- /* A text that the state has no room for gets a ConfigMap of its own, and these rules may be of any size. */}}
{{- if or (include "krule.ruleObjects" .) .Values.rules .Values.ruleConfigMaps }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (append $verbs "delete") }}
  {{- $engine = append $engine (dict "namespace" .Release.Namespace "rules" (list $rule)) }}
{{- end }}
{{- if include "krule.ruleObjects" . }}
  {{- $engine = append $engine (dict "namespace" "default" "rules" (list $events)) }}
  {{- $engine = append $engine (dict "namespace" "" "rules" (list
    (dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "verbs" $verbs "resourceNames" (list "libraries.krule.dev"))
    (dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "verbs" $verbs "resourceNames" (list "rules.krule.dev"))
    (dict "apiGroups" (list "krule.dev") "resources" (list "libraries") "verbs" (list "list" "watch"))
    (dict "apiGroups" (list "krule.dev") "resources" (list "rules") "verbs" (list "list" "patch" "watch"))
    (dict "apiGroups" (list "krule.dev") "resources" (list "rules/status") "verbs" (list "patch"))
  )) }}
{{- end }}
{{- if include "krule.webhook" . }}
  {{- $secret := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" $verbs "resourceNames" (list (printf "%s-webhook" $name)) }}
  {{- $crds := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "verbs" (list "get") }}
  {{- $engine = concat $engine (list (dict "namespace" .Release.Namespace "rules" (list $secret)) (dict "namespace" "" "rules" (list $crds))) }}
{{- end }}
{{- range .Values.rbac.impersonate }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "resourceNames" (list (base .)) "verbs" (list "impersonate") }}
  {{- $engine = append $engine (dict "namespace" (dir .) "rules" (list $rule)) }}
{{- end }}
{{- include "krule.roles" (dict "root" . "suffix" "engine" "entries" $engine) }}

{{- range include "krule.bundled" . | fromJsonArray }}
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
{{- /* Each rule keeps a record, and one with params from here may keep a key. The chart cannot know all the rules' names. */}}
{{- if or .Values.rbac.clusterRules .Values.rbac.rules .Values.rbac.namespaceRules }}
  {{- $rules := list (dict "apiGroups" (list "apps") "resources" (list "controllerrevisions") "verbs" (concat $verbs (list "list" "watch"))) }}
  {{- range $rule, $_ := .Values.params }}
    {{- if not (has $rule (include "krule.bundled" $ | fromJsonArray)) }}
      {{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" $verbs "resourceNames" (list (printf "krule-key-%s" $rule))) }}
    {{- end }}
  {{- end }}
  {{- $own = append $own (dict "namespace" (.Values.namespaces | default (list "default") | sortAlpha | first) "rules" $rules) }}
  {{- if .Values.rbac.parentRecords }}
    {{- $rule := dict "apiGroups" (list "apps") "resources" (list "controllerrevisions") "verbs" (concat $verbs (list "delete" "list" "watch")) }}
    {{- range .Values.namespaces | default (list "") }}
      {{- $own = append $own (dict "namespace" . "rules" (list $rule)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- include "krule.roles" (dict "root" . "suffix" "custom" "entries" $own) }}
{{- end }}
