apiVersion: krule.dev/v1
kind: RuleTest
given:
  - ../schemas/crds/argoproj.io_eventbus.yaml
  - ../examples/argo-events # the JetStream bus `default`, its two clients, and the controller's configuration
cases:
  - name: a JetStream bus gets three servers, a login and certificates
    expect:
      children:
        Secret/eventbus-default-js-server:
          stringData:
            cert: {$contains: BEGIN CERTIFICATE}
            cluster-private-key: {$contains: BEGIN PRIVATE KEY}
        Secret/eventbus-default-js-client-auth:
          stringData:
            client-auth: {$matches: '^username: u\w{7}\npassword: p\w{23}$'}
        ConfigMap/eventbus-default-js-config:
          data:
            nats-js: {$contains: "nats://eventbus-default-js-2.eventbus-default-js-svc.default.svc:6222]"}
        Service/eventbus-default-js-svc: {spec: {clusterIP: None}}
        StatefulSet/eventbus-default-js:
          spec: {replicas: 3, template: {spec: {containers: {main: {image: "nats:2.9.16"}}}}}
      status:
        config: {jetstream: {url: "nats://eventbus-default-js-svc.default.svc:4222"}}
        conditions:
          Deployed: {status: "True", reason: Succeeded}
    steps:
      - name: its stream settings lie over the defaults, in whatever case they are written
        patch:
          EventBus/default: {spec: {jetstream: {streamConfig: "MaxAge: 1h"}}}
        expect:
          updated: []
          status:
            config:
              jetstream: {streamConfig: "duplicates: 300s\nmaxage: 1h\nmaxbytes: -1\nmaxmsgs: 50000\nreplicas: 3\n"}
      - name: stream settings that are not YAML change nothing
        patch:
          EventBus/default: {spec: {jetstream: {streamConfig: "maxAge: [", replicas: 5}}}
        expect:
          updated: []
          errors: [{reason: InvalidStreamConfig}]
          status: {conditions: {Deployed: {status: Unknown}}}

  - name: an unknown version is named beside the known ones
    patch:
      EventBus/default: {spec: {jetstream: {version: "9.9"}}}
    expect:
      objects: {StatefulSet/eventbus-default-js: null}
      status:
        conditions:
          Deployed:
            reason: JetStreamStatefulSetFailed
            message: 'failed to get jetstream version, err: unsupported version "9.9", supported versions: "2.9.16"'

  - name: a Kafka bus gets a topic, and its status has no unknown or empty field
    patch:
      EventBus/default:
        spec:
          jetstream: null
          kafka: {url: "kafka:9092", version: "", colour: red, tls: {insecureSkipVerify: false}}
    expect:
      children: {}
      status:
        config: {$exactly: {kafka: {url: "kafka:9092", topic: default-default, tls: {}}}}
        conditions:
          Deployed: {status: "True", reason: Skipped}
