# A rule that makes what the chart of `helm create web` makes, with the same options but for its HTTPRoute.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: web}
spec:
  parent: {apiVersion: example.com/v1, kind: Web}
  vars:
    name: "{{parent.metadata.name}}-web"
    tag: {$if: length($.parent.spec.image.tag) > 0, $value: "{{parent.spec.image.tag}}", $else: 1.16.0}
    selector: {app.kubernetes.io/name: web, app.kubernetes.io/instance: "{{parent.metadata.name}}"}
    labels:
      $merge:
        - "{{vars.selector}}"
        - {helm.sh/chart: web-0.1.0, app.kubernetes.io/version: 1.16.0, app.kubernetes.io/managed-by: Helm}
  labels: "{{vars.labels}}"
  children:
    account:
      when: $.parent.spec.serviceAccount.create
      template:
        apiVersion: v1
        kind: ServiceAccount
        metadata: {name: "{{vars.name}}", annotations: "{{parent.spec.serviceAccount.annotations}}"}
        automountServiceAccountToken: "{{parent.spec.serviceAccount.automount}}"
    service:
      template:
        apiVersion: v1
        kind: Service
        metadata: {name: "{{vars.name}}"}
        spec:
          type: "{{parent.spec.service.type}}"
          selector: "{{vars.selector}}"
          ports: [{name: http, protocol: TCP, port: "{{parent.spec.service.port}}", targetPort: http}]
    deployment:
      template:
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: "{{vars.name}}"}
        spec:
          replicas: {$if: "!$.parent.spec.autoscaling.enabled", $value: "{{parent.spec.replicaCount}}"}
          selector: {matchLabels: "{{vars.selector}}"}
          template:
            metadata:
              annotations: "{{parent.spec.podAnnotations}}"
              labels: {$merge: ["{{vars.labels}}", "{{parent.spec.podLabels}}"]}
            spec:
              serviceAccountName: {$if: $.parent.spec.serviceAccount.create, $value: "{{vars.name}}", $else: default}
              imagePullSecrets: "{{parent.spec.imagePullSecrets}}"
              securityContext: "{{parent.spec.podSecurityContext}}"
              volumes: "{{parent.spec.volumes}}"
              nodeSelector: "{{parent.spec.nodeSelector}}"
              affinity: "{{parent.spec.affinity}}"
              tolerations: "{{parent.spec.tolerations}}"
              containers:
                - name: web
                  image: "{{parent.spec.image.repository}}:{{vars.tag}}"
                  imagePullPolicy: "{{parent.spec.image.pullPolicy}}"
                  ports: [{name: http, protocol: TCP, containerPort: "{{parent.spec.service.port}}"}]
                  securityContext: "{{parent.spec.securityContext}}"
                  livenessProbe: "{{parent.spec.livenessProbe}}"
                  readinessProbe: "{{parent.spec.readinessProbe}}"
                  resources: "{{parent.spec.resources}}"
                  volumeMounts: "{{parent.spec.volumeMounts}}"
    autoscaler:
      when: $.parent.spec.autoscaling.enabled
      template:
        apiVersion: autoscaling/v2
        kind: HorizontalPodAutoscaler
        metadata: {name: "{{vars.name}}"}
        spec:
          scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: "{{vars.name}}"}
          minReplicas: "{{parent.spec.autoscaling.minReplicas}}"
          maxReplicas: "{{parent.spec.autoscaling.maxReplicas}}"
          metrics:
            - $if: $.parent.spec.autoscaling.targetCPUUtilizationPercentage
              type: Resource
              resource:
                name: cpu
                target: {type: Utilization, averageUtilization: "{{parent.spec.autoscaling.targetCPUUtilizationPercentage}}"}
            - $if: $.parent.spec.autoscaling.targetMemoryUtilizationPercentage
              type: Resource
              resource:
                name: memory
                target: {type: Utilization, averageUtilization: "{{parent.spec.autoscaling.targetMemoryUtilizationPercentage}}"}
    ingress:
      when: $.parent.spec.ingress.enabled
      template:
        apiVersion: networking.k8s.io/v1
        kind: Ingress
        metadata: {name: "{{vars.name}}", annotations: "{{parent.spec.ingress.annotations}}"}
        spec:
          ingressClassName: {$if: length($.parent.spec.ingress.className) > 0, $value: "{{parent.spec.ingress.className}}"}
          tls: "{{parent.spec.ingress.tls}}"
          rules:
            $each: "{{parent.spec.ingress.hosts}}"
            $as: site
            $value:
              host: "{{site.host}}"
              http:
                paths:
                  $each: "{{site.paths}}"
                  $value:
                    path: "{{item.path}}"
                    pathType: "{{item.pathType}}"
                    backend: {service: {name: "{{vars.name}}", port: {number: "{{parent.spec.service.port}}"}}}
