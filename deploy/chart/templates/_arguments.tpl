{{/* "true" if the engine runs Rule objects, and otherwise nothing. */}}
{{- define "krule.ruleObjects" -}}
{{- if ternary (not .Values.namespaces) .Values.ruleObjects (kindIs "invalid" .Values.ruleObjects) }}true{{ end -}}
{{- end }}

{{/* "true" if the engine serves conversions, and otherwise nothing. No bundled rule needs them. */}}
{{- define "krule.webhook" -}}
{{- $default := and (not .Values.namespaces) (or (include "krule.ruleObjects" .) .Values.rules .Values.ruleConfigMaps) -}}
{{- if ternary $default .Values.webhook.enabled (kindIs "invalid" .Values.webhook.enabled) }}true{{ end -}}
{{- end }}

{{/* The bundled rules to run, as a JSON list in which each set has given way to its rules. */}}
{{- define "krule.bundled" -}}
{{- $rules := list -}}
{{- range .Values.bundled -}}
  {{- $rules = concat $rules (ternary (list "nats" "jetstream" "eventsource" "sensor") (list .) (eq . "argo-events")) -}}
{{- end -}}
{{- uniq $rules | toJson -}}
{{- end }}

{{/* The engine's command line, as a YAML list. */}}
{{- define "krule.arguments" -}}
{{- $name := include "krule.fullname" . -}}
{{- $args := list "run" "--rules=/etc/krule/rules" -}}
{{- range .Values.ruleConfigMaps -}}
  {{- $args = append $args (printf "--rules=/etc/krule/configmaps/%s" .) -}}
{{- end -}}
{{- if include "krule.ruleObjects" . -}}
  {{- $args = append $args "--rule-objects" -}}
{{- end -}}
{{- if include "krule.webhook" . -}}
  {{- $args = append $args (printf "--webhook-listen=%s:%d" .Values.listen.address (int .Values.webhook.port)) -}}
  {{- $args = append $args (printf "--webhook-service=%s-webhook" $name) -}}
{{- end -}}
{{- range $rule, $params := .Values.params -}}
  {{- range $param, $value := $params -}}
    {{- $text := ternary (toString $value) (toJson $value) (kindIs "string" $value) -}}
    {{- /* The kubelet would expand $(NAME) and shorten $$. */ -}}
    {{- $args = append $args (printf "--set=%s.%s=%s" $rule $param (replace "$" "$$" $text)) -}}
  {{- end -}}
{{- end -}}
{{- range .Values.namespaces -}}
  {{- $args = append $args (printf "--namespace=%s" .) -}}
{{- end -}}
{{- range .Values.allowCalls -}}
  {{- $args = append $args (printf "--allow-calls=%s" .) -}}
{{- end -}}
{{- with .Values.shardSelector -}}
  {{- $args = append $args (printf "--shard-selector=%s" .) -}}
{{- end -}}
{{- with .Values.otlpEndpoint -}}
  {{- $args = append $args (printf "--otlp-endpoint=%s" .) -}}
{{- end -}}
{{- $args = concat $args (list
  (printf "--listen=%s:%d" .Values.listen.address (int .Values.listen.port))
  "--leader-elect"
  (printf "--lease-name=%s" $name)
  (printf "--lease-duration=%s" .Values.leaseDuration)
  (printf "--system-namespace=%s" .Release.Namespace)
  (printf "--state=%s-state" $name)
  (printf "--log-level=%s" .Values.logLevel)
  (printf "--log-format=%s" .Values.logFormat)
) .Values.extraArgs -}}
{{- toYaml $args -}}
{{- end }}
