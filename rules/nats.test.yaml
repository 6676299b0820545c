apiVersion: krule.dev/v1
kind: RuleTest
given:
  - ../schemas/crds/argoproj.io_eventbus.yaml
  - ../examples/nats # the EventBus `default`, with token auth, and the ConfigMap of images
cases:
  - name: a native bus gets three servers and a token
    expect:
      children:
        Service/eventbus-default-stan-svc:
          spec: {clusterIP: None, ports: [{port: 4222}, {port: 6222}, {port: 8222}]}
        ConfigMap/eventbus-default-stan-configmap:
          data:
            stan-config: {$contains: "max_age: 24h"}
        Secret/eventbus-default-server:
          stringData:
            auth: {$matches: 'token: "[A-Za-z0-9]{64}"'}
        Secret/eventbus-default-client:
          stringData:
            client-auth: {$matches: '^token: "[A-Za-z0-9]{64}"$'}
        StatefulSet/eventbus-default-stan:
          spec:
            replicas: 3
            template:
              spec:
                containers:
                  stan: {image: "nats-streaming:0.22.1"}
                  metrics: {image: "natsio/prometheus-nats-exporter:0.8.0"}
            volumeClaimTemplates: null
      status:
        config:
          nats:
            url: nats://eventbus-default-stan-svc:4222
            clusterID: eventbus-default
            auth: token
            accessSecret: {name: eventbus-default-client, key: client-auth}
        conditions:
          Configured: {status: "True"}
          Deployed: {status: "True", reason: Succeeded}
      events: []
    steps:
      - name: nothing is written once all is as it should be
        wait: 1h
        expect: {created: [], updated: [], deleted: []}
      - name: an edit is undone
        patch:
          StatefulSet/eventbus-default-stan: {spec: {replicas: 1}}
        expect:
          updated: [StatefulSet/eventbus-default-stan]
          objects:
            StatefulSet/eventbus-default-stan: {spec: {replicas: 3}}
      - name: without auth, clients need no Secret
        patch:
          EventBus/default: {spec: {nats: {native: {auth: none}}}}
        expect:
          deleted: [Secret/eventbus-default-client]
          objects:
            Secret/eventbus-default-server: {stringData: {auth: ""}}
          status:
            config: {nats: {auth: none, accessSecret: null}}

  - name: the token outlives either Secret
    given:
      - apiVersion: v1
        kind: Secret
        metadata:
          name: eventbus-default-client
          ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: EventBus, name: default, controller: true}]
        stringData: {client-auth: 'token: "from-before"'}
    expect:
      objects: &sameToken
        Secret/eventbus-default-server: {stringData: {auth: {$contains: '"from-before"'}}}
        Secret/eventbus-default-client: {stringData: {client-auth: 'token: "from-before"'}}
    steps:
      - delete: [Secret/eventbus-default-client]
        expect: {created: [Secret/eventbus-default-client], updated: [], objects: *sameToken}
      - delete: [Secret/eventbus-default-server]
        expect: {created: [Secret/eventbus-default-server], updated: [], objects: *sameToken}

  - name: persistence gives each server a claim, and there are never fewer than three
    patch:
      EventBus/default: {spec: {nats: {native: {replicas: 2, persistence: {volumeSize: 1Gi}}}}}
    expect:
      objects:
        StatefulSet/eventbus-default-stan:
          spec:
            replicas: 3
            template: {spec: {volumes: {stan-data: null}}}
            volumeClaimTemplates:
              - metadata: {name: stan-default-vol}
                spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}

  - name: an exotic bus gets only a status
    patch:
      EventBus/default: {spec: {nats: {native: null, exotic: {url: "nats://elsewhere:4222", clusterID: theirs}}}}
    expect:
      children: {}
      status:
        config: {$exactly: {nats: {url: "nats://elsewhere:4222", clusterID: theirs}}}
        conditions:
          Deployed: {status: "True", reason: Skipped}

  - name: a JetStream bus is left to another controller
    patch:
      EventBus/default: {spec: {nats: null, jetstream: {version: latest}}}
    expect:
      children: {}
      objects:
        EventBus/default: {metadata: {finalizers: null}, status: null}

  - name: an invalid edit is reported and deletes nothing
    expect: {errors: []}
    steps:
      - patch:
          EventBus/default: {spec: {nats: {native: null}}}
        expect:
          deleted: []
          status:
            conditions:
              Configured: {status: "False", reason: InvalidSpec}
              Deployed: {status: Unknown}

  - name: an unknown version stops short of the StatefulSet
    set: [nats.version=9.9.9]
    expect:
      states: {children.clientSecret: ready, checks.images: failed, children.statefulSet: held}
      status:
        conditions:
          Deployed: {status: "False", reason: BuildStatefulSetFailed}

  - name: a refused write is reported, and made once it is allowed
    refuse: [{kind: Service, verb: create}]
    expect:
      children: {}
      status:
        conditions:
          Deployed: {status: "False", reason: CreateServiceFailed, message: Failed to create a service}
    steps:
      - refuse: []
        expect:
          status: {conditions: {Deployed: {status: "True"}}}

  - name: deletion waits for Sensors, then removes the claims
    given:
      - {apiVersion: argoproj.io/v1alpha1, kind: Sensor, metadata: {name: listener}, spec: {}}
      - apiVersion: v1
        kind: PersistentVolumeClaim
        metadata:
          name: data
          labels: {controller: eventbus-controller, eventbus-name: default, owner-name: default}
      - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: unrelated}}
    expect:
      objects:
        EventBus/default: {metadata: {finalizers: [eventbus-controller]}}
    steps:
      - delete: [EventBus/default]
        expect:
          held: can not delete an EventBus with 1 Sensors connected
          deleted: []
      - delete: [Sensor/listener]
        expect:
          deleted: [PersistentVolumeClaim/data]
          children: {}
          objects: {EventBus/default: null}
