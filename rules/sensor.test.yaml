apiVersion: krule.dev/v1
kind: RuleTest
rules: [sensor.yaml, argo-events.yaml]
given:
  - ../examples/argo-events/objects.yaml # the Sensor `audit`, and a bus that has no status yet
cases:
  - name: a Sensor is deployed once its bus is ready
    expect:
      children: {}
      status:
        conditions:
          DependenciesProvided: {status: "True"}
          TriggersProvided: {status: "True"}
          Deployed: {status: "False", reason: EventBusNotReady}
    steps:
      - patch:
          EventBus/default:
            status:
              conditions: [{type: Deployed, status: "True"}]
              config: {kafka: {url: "kafka:9092", sasl: {mechanism: PLAIN, userSecret: {name: kafka, key: user}}}}
        expect:
          children:
            Deployment/audit-sensor-be22f:
              spec: {template: {spec: {volumes: [{name: secret-kafka}, {name: tmp}]}}}
          status: {conditions: {Deployed: {status: "True"}}}
      - name: a Secret that only a triggered resource names is not mounted
        patch:
          Sensor/audit:
            spec:
              triggers:
                - template:
                    name: run
                    k8s: {source: {resource: {env: [{valueFrom: {secretKeyRef: {name: theirs, key: a}}}]}}}
        expect:
          children:
            Deployment/audit-sensor-be22f:
              spec: {template: {spec: {volumes: [{name: secret-kafka}, {name: tmp}]}}}
      - name: without its bus, nothing is judged and nothing is deleted
        delete: [EventBus/default]
        expect:
          deleted: []
          status:
            conditions:
              DependenciesProvided: {status: Unknown}
              TriggersProvided: {status: Unknown}
              Deployed: {status: "False", reason: EventBusNotFound}
