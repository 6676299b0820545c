# A Deployment annotated `example.com/max-unavailable` gets a disruption budget, and an alert for when more
# pods than that are down. The rule has no `status`, so it never writes to the Deployment.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: deployment-guard}
spec:
  parent: {apiVersion: apps/v1, kind: Deployment}

  vars:
    limit: "{{parent.metadata.annotations.[example.com/max-unavailable]}}"
    series: namespace="{{parent.metadata.namespace}}",deployment="{{parent.metadata.name}}"

  checks:
    limit:
      when: $.vars.limit
      require: match($.vars.limit, '[0-9]{1,6}')
      reason: InvalidAnnotation
      message: example.com/max-unavailable must be a number of pods, not "{{vars.limit}}"

  children:
    budget:
      when: $.vars.limit
      template:
        apiVersion: policy/v1
        kind: PodDisruptionBudget
        metadata: {name: "{{parent.metadata.name}}"}
        spec:
          maxUnavailable: "{{int vars.limit}}"
          selector: "{{parent.spec.selector}}"

    alerts:
      when: $.vars.limit
      template:
        apiVersion: monitoring.coreos.com/v1
        kind: PrometheusRule
        metadata: {name: "{{parent.metadata.name}}"}
        spec:
          groups:
            - name: availability
              rules:
                - alert: TooManyPodsUnavailable
                  expr: kube_deployment_status_replicas_unavailable{ {{~vars.series~}} } > {{vars.limit}}
                  for: 10m
                  # Two ways to leave braces for Prometheus: `$raw` for a whole value, `\{{` inside a template.
                  annotations:
                    summary: {$raw: "{{ $labels.deployment }} is short of pods"}
                    description: '\{{ $value }} pods are unavailable; the limit is {{vars.limit}}.'
