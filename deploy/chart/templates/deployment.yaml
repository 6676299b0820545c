apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "krule.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # An old pod goes only once a new one has warm caches.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "krule.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "krule.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "krule.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      # A Service named krule would otherwise add KRULE_* variables.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: krule
          image: {{ include "krule.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "krule.arguments" . | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ .Values.listen.port }}}
            {{- if include "krule.webhook" . }}
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $key := list "env" "envFrom" "resources" "securityContext" }}
          {{- with get $.Values $key }}
          {{ $key }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          # Whole volumes: a subPath mount would never see a change.
          volumeMounts:
            - {name: rules, mountPath: /etc/krule/rules, readOnly: true}
            {{- range $index, $name := .Values.ruleConfigMaps }}
            - {name: rules-{{ $index }}, mountPath: /etc/krule/configmaps/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: rules
          configMap: {name: {{ include "krule.fullname" . }}-rules}
        {{- range $index, $name := .Values.ruleConfigMaps }}
        # Optional, so that one missing ConfigMap does not keep every other rule from starting.
        - name: rules-{{ $index }}
          configMap: {name: {{ $name | quote }}, optional: true}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "krule.selectorLabels" . | nindent 20 }}
      {{- end }}
