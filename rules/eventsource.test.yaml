apiVersion: krule.dev/v1
kind: RuleTest
rules: [eventsource.yaml, argo-events.yaml]
given:
  - ../examples/argo-events/objects.yaml # the EventSource `orders`
  - apiVersion: argoproj.io/v1alpha1
    kind: EventBus
    metadata: {name: default}
    status:
      conditions: [{type: Deployed, status: "True"}]
      config: {jetstream: {url: "nats://bus:4222", accessSecret: {name: login, key: auth}}}
cases:
  - name: a webhook gets a Deployment and a Service
    set: [eventsource.image=example.com/argo-events:1]
    expect:
      children:
        Deployment/orders-eventsource-e19d1:
          spec:
            replicas: 1
            template:
              spec:
                containers: [{name: main, image: "example.com/argo-events:1", args: [eventsource-service]}]
                volumes: [{name: auth-volume, secret: {secretName: login}}, {name: tmp}]
        Service/orders-eventsource-svc: {spec: {ports: [{port: 12000}]}}
      status:
        conditions: {SourcesProvided: {status: "True"}, Deployed: {status: "True"}}
    steps:
      - name: a mistake leaves both as they are, and the log has its cause
        patch:
          EventSource/orders: {spec: {service: null, webhook: {placed: {endpoint: null}}}}
        expect:
          updated: []
          deleted: []
          errors: [{message: {$contains: "placed (endpoint is required)"}}]
          status:
            conditions:
              SourcesProvided: {status: "False", message: "Invalid spec: orders - placed"}
              Deployed: {status: Unknown}

  - name: each Secret is mounted once, and a bucket or metadata with a name and a key is none
    patch:
      EventSource/orders:
        spec:
          webhook: null
          minio:
            upload:
              endpoint: minio:9000
              bucket: {name: photos, key: new}
              metadata: {name: a, key: b}
              accessKey: {name: minio, key: user}
              secretKey: {name: minio, key: password}
          template:
            container:
              env: [{name: REGION, valueFrom: {configMapKeyRef: {name: site, key: region}}}]
    expect:
      objects:
        Deployment/orders-eventsource-e19d1:
          spec:
            template:
              spec:
                volumes: [{name: auth-volume}, {name: cm-site}, {name: secret-minio}, {name: tmp}]
