# Everything here is right, however it may look to a checker.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: sound}
spec:
  parent: {apiVersion: example.com/v1, kind: Site, selector: {team: a}}
  params: {sizes: {small: 1}}
  vars:
    open: "{{parent.spec.extra.any.thing}}"
    unlisted: "{{default params.sizes.large 3}}"
    either: {$if: $.deleting, a: 1, $else: {b: 2}}
    fromEither: "{{vars.either.b}}"
    merged: {$merge: "{{parent.spec.extra}}", a: 1}
    fromMerged: "{{vars.merged.b}}"
    parsed: "{{fromJson parent.spec.image}}"
    fromParsed: "{{vars.parsed.a.b}}"
    named: {$all: "$.parent.spec.ports[?@.name && @.public == true]"}
    deep: {$all: $.parent..whatever}
    digits: "{{parent.metadata.labels.[0]}}"
    unknownKind: "{{lookups.thing.spec.any}}"
    items: {$all: "$.calls.pings[?@.error.code == 'Timeout'].item.port"}
  lookups:
    thing: {apiVersion: other.example.com/v1, kind: Thing, name: a}
    limits: {apiVersion: v1, kind: Secret, each: "{{parent.spec.limits}}", name: "{{item.key}}-{{item.value}}"}
  calls:
    pings: {each: "{{parent.spec.ports}}", as: error, http: {url: "http://example.com:{{error.port}}"}}
  children:
    config:
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{parent.spec.replicas}}", labels: {count: 3}}
        data: {$each: "{{parent.spec.limits}}", "{{item.key}}": "{{item.value}}"}
        binaryData: {$each: "{{parent.spec.ports}}", $value: {"{{item.name}}": "{{b64enc item.port}}"}}
    pod:
      template:
        apiVersion: v1
        kind: Pod
        metadata: {name: a, annotations: {$raw: {alert: "{{ $value }}"}}, creationTimestamp: null}
        spec:
          $merge: ["{{parent.spec.extra}}", {$all: "$.parent.spec.ports[*]"}]
          nodeSelector: {ssd: true}
          containers:
            - name: &name "{{parent.spec.tier}}"
              image: *name
              args: [a, {$each: "{{parent.spec.ports}}", $value: "--port={{item.port}}"}]
              command: {$each: "{{range 2}}", $value: "step-{{item}}"}
              env: [{name: COUNT, value: "{{parent.spec.replicas}}"}]
              resources: {limits: {cpu: 0.5, memory: 1Gi}}
              livenessProbe: {httpGet: {port: http}, periodSeconds: "{{int parent.spec.image}}"}
              readinessProbe: {tcpSocket: {port: 80}, periodSeconds: {$once: 5}}
  status:
    fields: {url: a}
    conditions:
      Ready: [{status: "{{ready}}"}]
---
# The same fields, but of other parents.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: by-selector}
spec:
  parent: {apiVersion: example.com/v1, kind: Site, selector: {team: b}}
  status: {fields: {url: b}}
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: by-test}
spec:
  parent: {apiVersion: example.com/v1, kind: Site, selector: {team: b}, when: $.parent.spec.tier == 'back'}
  status: {fields: {url: c}}
