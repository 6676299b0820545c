# Each scene is some rules, and what their users do.
#
#   files, rules   the rules, from the repository or written out
#   around         the objects that the rules look up
#   parent         what a user creates, with NAME for its name. The first object is the parent
#   edits          merge patches of that parent
#   generated      the keys of Secrets that hold generated values
- name: janitor
  files: [examples/janitor/rule.yaml]
  parent:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: NAME, labels: {precious: x}, annotations: {example.com/ttl: 100d}}}
  edits:
    - metadata: {annotations: {example.com/ttl: forever}}
    - metadata: {annotations: {example.com/ttl: 1h}}
    - metadata: {annotations: {example.com/ttl: null}}

- name: secret generator
  files: [examples/secret-generator/rule.yaml]
  generated: [token, pin, tls.key]
  parent:
    - {apiVersion: v1, kind: Secret, metadata: {name: NAME, annotations: {example.com/passwords: token, example.com/rotate-after: 90d}}}
  edits:
    - metadata: {annotations: {example.com/passwords: "token,pin"}}
    - metadata: {annotations: {example.com/rotate-after: null}}
    - metadata: {annotations: {example.com/rotate-after: 30d}}
    - metadata: {annotations: {example.com/tls: web.example.com}}

- name: nats
  files: [rules/nats.yaml]
  generated: [auth]
  aroundFiles: [examples/nats/config.yaml]
  parent:
    - {apiVersion: argoproj.io/v1alpha1, kind: EventBus, metadata: {name: NAME}, spec: {nats: {native: {auth: token}}}}
    - &claim
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: NAME-0, labels: {controller: eventbus-controller, eventbus-name: NAME, owner-name: NAME}}
  edits:
    - spec: {nats: {native: {replicas: 5}}}
    - spec: {nats: {native: {auth: none}}}
    - spec: {nats: {native: null, exotic: {url: "nats://far:4222"}}}
    - spec: {nats: null, kafka: {url: "kafka:9092"}}

- name: jetstream
  files: [rules/jetstream.yaml]
  generated: [encryption, private-key]
  aroundFiles: [examples/argo-events/config.yaml]
  parent:
    - {apiVersion: argoproj.io/v1alpha1, kind: EventBus, metadata: {name: NAME}, spec: {jetstream: {version: 2.9.16}}}
    - *claim
  edits:
    - spec: {jetstream: {replicas: 5}}
    - spec: {nats: {}}
    - spec: {nats: null}
    - spec: {jetstream: null, kafka: {url: "kafka:9092"}}

- name: a nightly sweep
  rules:
    - metadata: {name: sweep}
      spec:
        parent: {apiVersion: v1, kind: PersistentVolumeClaim, selector: {swept: x}}
        params: {state: done}
        deletes:
          done:
            when: $.parent.metadata.labels.state == $.params.state && inWindow('Mon-Sun 01:00-13:00 UTC')
            target: parent
  parent:
    - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: NAME, labels: {swept: x, state: busy}}}
  edits:
    - metadata: {labels: {state: done}}
    - metadata: {labels: {state: idle}}
    - metadata: {labels: {swept: null}}

- name: a stack of three rules
  generated: [password]
  rules:
    - metadata: {name: shop}
      spec:
        parent: {apiVersion: example.com/v1, kind: Shop}
        lookups: {plan: {apiVersion: v1, kind: ConfigMap, name: plan, optional: true}}
        children:
          order:
            when: "!$.parent.spec.closed"
            template:
              apiVersion: v1
              kind: ConfigMap
              metadata: {name: "{{parent.metadata.name}}-order", labels: {order: db}}
              data:
                disks: "{{default parent.spec.disks 'a'}},{{default lookups.plan.data.disks 'none'}}"
                login: {$if: "$.parent.spec.login != 'no'", $value: "yes", $else: "no"}
                note: "{{default parent.spec.note 'plain'}}"
    - metadata: {name: order}
      spec:
        parent: {apiVersion: v1, kind: ConfigMap, selector: {order: db}, onUnmatch: delete}
        children:
          database:
            ready: true
            template:
              apiVersion: example.com/v1
              kind: Database
              metadata: {name: "{{parent.metadata.name}}-db"}
              spec:
                disks: "{{split parent.data.disks ','}}"
                login: {$if: "$.parent.data.login == 'yes'", $value: true}
    - &database
      metadata: {name: database}
      spec:
        parent: {apiVersion: example.com/v1, kind: Database}
        children:
          disk:
            each: "{{default parent.spec.disks []}}"
            ready: true
            template: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: "{{parent.metadata.name}}-{{item}}"}}
          login:
            template:
              apiVersion: v1
              kind: Secret
              metadata: {name: "{{parent.metadata.name}}-login"}
              stringData: {user: admin, password: {$if: $.parent.spec.login, $value: {$once: "{{random 16}}"}}}
  around:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: plan}, data: {disks: "log,tmp"}}
  parent:
    - {apiVersion: example.com/v1, kind: Shop, metadata: {name: NAME}, spec: {disks: "a,b"}}
  edits:
    - spec: {disks: a}
    - spec: {disks: "a,b,c"}
    - spec: {login: "no"}
    - spec: {login: null}
    - spec: {note: urgent}
    - spec: {closed: true}
    - spec: {closed: null}

- name: a patch on another rule's parent
  generated: [password]
  rules:
    - metadata: {name: sizing}
      spec:
        parent: {apiVersion: example.com/v1, kind: Sizing}
        patches:
          disks:
            target: {apiVersion: example.com/v1, kind: Database, name: "{{parent.metadata.name}}"}
            fields: {spec: {disks: "{{split (concat 'log,' parent.spec.disks) ','}}"}}
    - *database
  parent:
    - {apiVersion: example.com/v1, kind: Sizing, metadata: {name: NAME}, spec: {disks: "a,b"}}
    - {apiVersion: example.com/v1, kind: Database, metadata: {name: NAME}, spec: {login: true}}
  edits:
    - spec: {disks: a}
    - spec: {disks: "b,c"}
    - spec: {note: urgent}

- name: a stack under the janitor and the secret generator
  files: [examples/janitor/rule.yaml, examples/secret-generator/rule.yaml]
  generated: [token]
  rules:
    - metadata: {name: preview}
      spec:
        parent: {apiVersion: example.com/v1, kind: Preview}
        params: {ttl: 3000d, age: 90d}
        children:
          notes:
            protect: true
            template:
              apiVersion: v1
              kind: ConfigMap
              metadata: {name: "{{parent.metadata.name}}", labels: {precious: x}, annotations: {example.com/ttl: "{{params.ttl}}"}}
          login:
            template:
              apiVersion: v1
              kind: Secret
              metadata:
                name: "{{parent.metadata.name}}"
                annotations: {example.com/passwords: token, example.com/rotate-after: "{{default parent.spec.age params.age}}"}
  parent:
    - {apiVersion: example.com/v1, kind: Preview, metadata: {name: NAME}, spec: {}}
  edits:
    - spec: {age: 30d}
    - spec: {age: null}

- name: lookups, the clock and replacements
  generated: [password]
  rules:
    - metadata: {name: pool}
      spec:
        parent: {apiVersion: example.com/v1, kind: Pool, when: quantity($.parent.spec.size) > 0, onUnmatch: delete}
        params: {keep: 60d}
        lookups:
          features: {apiVersion: v1, kind: ConfigMap, name: features, optional: true}
          zones: {each: "{{parent.spec.zones}}", apiVersion: v1, kind: ConfigMap, name: "zone-{{item}}", optional: true}
        children:
          cache:
            when: $.lookups.features.data.cache == 'on' && $.parent.spec.cache != false
            ready: true
            template: {apiVersion: example.com/v1, kind: Cache, metadata: {name: "{{parent.metadata.name}}"}}
          disk:
            each: {$all: "$.lookups.zones[*].data.disk"}
            ready: true
            template: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: "{{parent.metadata.name}}-{{item}}"}}
          trial:
            when: $.now < addDuration($.parent.metadata.creationTimestamp, $.params.keep)
            ready: true
            template: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: "{{parent.metadata.name}}-trial"}}
          login:
            replaceWhen: $.self.metadata.annotations.round != $.parent.spec.round
            template:
              apiVersion: v1
              kind: Secret
              metadata: {name: "{{parent.metadata.name}}", annotations: {round: "{{parent.spec.round}}"}}
              stringData: {password: {$once: "{{random 16}}"}}
  around:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: features}, data: {cache: "on"}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: zone-a}, data: {disk: east}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: zone-b}, data: {disk: west}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: zone-c}, data: {disk: north}}
  parent:
    - {apiVersion: example.com/v1, kind: Pool, metadata: {name: NAME}, spec: {size: 1Gi, zones: [a, b], round: one}}
  edits:
    - spec: {zones: [a]}
    - spec: {zones: [a, b, c]}
    - spec: {cache: false}
    - spec: {cache: null}
    - spec: {round: two}
    - spec: {size: "0"}
    - spec: {size: 20GB}
    - spec: {size: 2Gi}
