apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
now: "2030-03-29T19:29:00Z" # 20:29 in Berlin, on the Friday before the clocks go forward
anchors:
  asleep: &asleep {objects: {Deployment/staging: {spec: {replicas: 0}}}}
  awake: &awake {objects: {Deployment/staging: {spec: {replicas: 5}}}}
cases:
  - name: it sleeps through the weekend, and wakes by summer time
    expect: {<<: *awake, updated: []}
    steps:
      - wait: 1m
        expect: *asleep
      - name: Monday, 07:29
        wait: 2d9h59m
        expect: {<<: *asleep, updated: []}
      - wait: 1m
        expect: *awake

  - name: it wakes with the replicas that were last asked for
    wait: 1h
    expect: *asleep
    steps:
      - patch: {Deployment/staging: {spec: {replicas: 7}}}
        expect: *asleep
      - patch: {Deployment/staging: {metadata: {annotations: {example.com/uptime: null}}}}
        expect:
          objects: {Deployment/staging: {metadata: {annotations: null}, spec: {replicas: 7}}}

  - name: mistyped hours change nothing
    patch: {Deployment/staging: {metadata: {annotations: {example.com/uptime: Mon-Fri 07:30-20:30 Europe/Berln}}}}
    wait: 1h
    expect: {<<: *awake, errors: [{message: {$contains: time zone}}]}
