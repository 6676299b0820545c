# A plain Prometheus rule file; `prometheusRule.enabled` wraps it for the Prometheus Operator.
# docs/operations.md says what to do about each alert.
groups:
  - name: krule
    rules:
      - alert: KruleAbsent
        expr: absent(krule_leader)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus reaches no krule process.

      - alert: KruleNoLeader
        expr: max by (namespace, job) (krule_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} holds the Lease, so nothing is reconciled.

      - alert: KruleRuleNotRunning
        # A standby that sees well must not hide a leader that is blind.
        expr: min by (namespace, job, rule) (krule_rule_running) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The rule {{ $labels.rule }} does not run.

      - alert: KruleWatchFailing
        expr: max by (namespace, job, rule, kind, reason) (krule_rule_state{state=~"waiting|degraded"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} cannot follow the kind {{ $labels.kind }}. The reason is {{ $labels.reason }}.

      - alert: KruleRuleNotCurrent
        expr: min by (namespace, job, rule) (krule_rule_current) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The latest edit of the rule {{ $labels.rule }} is broken or was refused, and is not what runs.

      - alert: KruleRolloutHalted
        expr: max by (namespace, job, rule) (krule_rollout_halted) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An edit of the rule {{ $labels.rule }} has harmed a parent, and goes no further.

      - alert: KruleStepFailing
        expr: sum by (namespace, job, rule, step, verb) (rate(krule_step_errors_total{verb!="check"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The step {{ $labels.step }} of the rule {{ $labels.rule }} keeps failing to {{ $labels.verb }}.

      - alert: KruleBacklog
        expr: min_over_time(krule_queue_depth[15m]) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 100 parents of the rule {{ $labels.rule }} keep waiting for a pass.

      - alert: KruleSlowPasses
        expr: histogram_quantile(0.9, sum by (namespace, job, rule, le) (rate(krule_pass_duration_seconds_bucket[10m]))) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the passes of the rule {{ $labels.rule }} take more than 10 seconds.

      - alert: KruleChildrenHeld
        expr: max by (namespace, job, rule) (krule_held_children) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} would destroy children that nobody asked to destroy, and holds them.

      - alert: KruleFight
        expr: sum by (namespace, job, rule) (increase(krule_fights_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Another writer keeps undoing what the rule {{ $labels.rule }} sets.
