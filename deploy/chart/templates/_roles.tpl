{{/*
Roles of one name, with their bindings. Takes `root`, `suffix` and `entries`, a list of {namespace, rules}
in which an empty namespace is the whole cluster. Entries for one namespace are joined.
*/}}
{{- define "krule.roles" -}}
{{- $root := .root -}}
{{- /* Releases in different namespaces may share a name, and must not share a role. */ -}}
{{- $name := printf "%s:%s:%s" $root.Release.Namespace (include "krule.fullname" $root) .suffix -}}
{{- $joined := dict -}}
{{- range .entries -}}
  {{- if .rules -}}
    {{- $_ := set $joined .namespace (concat (get $joined .namespace | default list) .rules | uniq) -}}
  {{- end -}}
{{- end -}}
{{- range $namespace, $rules := $joined -}}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) -}}
{{- $metadata := dict "name" $name "labels" (include "krule.labels" $root | fromYaml) -}}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    namespace: {{ $root.Release.Namespace | quote }}
    name: {{ include "krule.serviceAccount" $root | quote }}
{{- end -}}
{{- end }}

{{/* The entries of roles/RULE.yaml with their placeholders filled in, as a JSON list. Takes `root` and `rule`. */}}
{{- define "krule.bundledEntries" -}}
{{- $values := .root.Values -}}
{{- $defaults := (.root.Files.Get (printf "rules/%s.yaml" .rule) | fromYaml).spec.params | default dict -}}
{{- $given := get $values.params .rule | default dict -}}
{{- $text := .root.Files.Get (printf "roles/%s.yaml" .rule) | fromYaml | toRawJson -}}
{{- range $param, $default := $defaults -}}
  {{- $value := ternary (get $given $param) $default (hasKey $given $param) | toString | toRawJson -}}
  {{- /* An empty namespace would stand for the whole cluster. */ -}}
  {{- $text = replace (printf "<params.%s>" $param) ($value | trimPrefix "\"" | trimSuffix "\"" | default "<none>") $text -}}
{{- end -}}
{{- $roles := fromJson $text -}}
{{- $entries := list -}}
{{- if $values.namespaces -}}
  {{- range $entry := $roles.confined -}}
    {{- if has $entry.namespace (list "<watched>" "*") -}}
      {{- range $values.namespaces -}}
        {{- $entries = append $entries (dict "namespace" . "rules" $entry.rules) -}}
      {{- end -}}
    {{- else if eq $entry.namespace "<home>" -}}
      {{- $entries = append $entries (dict "namespace" (sortAlpha $values.namespaces | first) "rules" $entry.rules) -}}
    {{- else if or (not $entry.onlyIfWatched) (has $entry.namespace $values.namespaces) -}}
      {{- $entries = append $entries $entry -}}
    {{- end -}}
  {{- end -}}
{{- else -}}
  {{- range $roles.unconfined -}}
    {{- $entries = append $entries (dict "namespace" (ternary "" .namespace (eq .namespace "*")) "rules" .rules) -}}
  {{- end -}}
{{- end -}}
{{- $kept := list -}}
{{- range $entries }}{{ if ne .namespace "<none>" }}{{ $kept = append $kept . }}{{ end }}{{ end -}}
{{- toJson $kept -}}
{{- end }}
