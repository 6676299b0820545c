apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
cases:
  - name: the children follow the annotation
    expect:
      children:
        PodDisruptionBudget/web:
          spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
        PrometheusRule/web:
          spec:
            groups:
              - rules:
                  - expr: kube_deployment_status_replicas_unavailable{namespace="default",deployment="web"} > 1
                    annotations:
                      summary: "{{ $labels.deployment }} is short of pods"
                      description: "{{ $value }} pods are unavailable; the limit is 1."
    steps:
      - patch:
          Deployment/web: {metadata: {annotations: {example.com/max-unavailable: some}}}
        expect:
          errors: [{reason: InvalidAnnotation}]
          deleted: []
      - patch:
          Deployment/web: {metadata: {annotations: null}}
        expect:
          children: {}
