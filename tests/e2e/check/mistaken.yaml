# Each line that ends in `# !` has one mistake, and no other line has any.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: syntax}
spec:
  parent: {apiVersion: example.com/v1, kind: Site}
  resinc: 1m # !
  vars:
    helper: "{{uper parent.spec.image}}" # !
    step: "{{children.confg.data.a}}" # !
    root: "{{spec.image}}" # !
    label: "{{parent.metadata.labels.example.com/tier}}" # !
    alert: "{{ $value }} pods are down" # !
    directive: {$iff: $.deleting} # !
    field: "{{parent.spec.imag}}" # !
    hen: "{{vars.egg}}" # !
    egg: "{{vars.hen}}"
  checks:
    kubectl: {require: .parent.spec.image} # !
    hyphen: {require: $.parent.spec.extra.a-b} # !
    label: {require: $.parent.metadata.labels.example.com} # !
    after: {require: true, after: [config]} # !
  children:
    config:
      adopt: maybe # !
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: reads}
spec:
  parent:
    apiVersion: example.com/v1
    kind: Site
    sensitive: [spec.tokn] # !
  vars:
    spec: "{{parent.spec}}"
    throughVar: "{{vars.spec.replica}}" # !
    first: {$first: "$.parent.spec.ports[?@.port == 80]"}
    throughFirst: "{{vars.first.nam}}" # !
    table: {small: 1, large: 3}
    inTable: "{{vars.table.smal}}" # !
    skipsSpec: "{{parent.image}}" # !
    intoText: "{{parent.spec.image.tag}}" # !
    intoList: "{{lookups.pods.status}}" # !
    inBlock: "{{#each parent.spec.ports}}{{prot}}{{/each}}" # !
    subject: "{{#each parent.spec.prots}}{{name}}{{port}}{{/each}}" # !
    inFilter: {$all: "$.lookups.pods[?@.status.phaze == 'Running']"} # !
    bare: {$all: "$.parent.spec.ports[?@.public]"} # !
    ofCall: "{{calls.ping.reslt}}" # !
  lookups:
    pods: {apiVersion: v1, kind: Pod}
    misspelt: {apiVersion: v1, kind: Configmap, name: a} # !
    misplaced: {apiVersion: v1, kind: Deployment, name: a} # !
    services:
      apiVersion: v1
      kind: Service
      each: "{{parent.spec.ports}}"
      name: "{{item.nme}}" # !
      ready: $.self.spec.clusterIp # !
  calls:
    ping: {http: {url: "http://example.com"}}
  status:
    fields:
      url: "{{error.mesage}}" # !
    conditions:
      Ready:
        - from: $.lookups.pods[0].status.conditions[?@.type == 'Ready']
          reason: "{{self.raeson}}" # !
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: writes}
spec:
  parent: {apiVersion: example.com/v1, kind: Site}
  children:
    site:
      template: {apiVersion: example.com/v1, kind: Site, metadata: {name: a}, spec: {tier: frnt}} # !
    deployment:
      template:
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: a, lables: {a: b}} # !
        spec:
          replicas: "{{parent.spec.image}}" # !
          minReadySeconds: "{{parent.spec.replicas}}s" # !
          paused: "true" # !
          containers: [] # !
          template:
            spec:
              $merge: [{hostNetwrk: true}] # !
              volumes: {name: data} # !
              containers:
                - name: web
                  image: "{{parent.spec.replicas}}" # !
                  args: [--port, 8080] # !
                  command: "{{parent.spec.ports}}" # !
                  ports:
                    - $each: "{{parent.spec.ports}}"
                      port: "{{item.port}}" # !
                  lifecycle:
                    $if: $.deleting
                    $value: {$raw: {preStart: {}}} # !
                    $else: [] # !
  status:
    fields:
      url: https://example.com # !
      pod: 1 # !
      pods: "{{ready}}" # !
    conditions:
      Ready: # !
        - {status: "True", message: Fine} # !
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: statusless}
spec:
  parent: {apiVersion: v1, kind: ConfigMap}
  status: {fields: {a: 1}} # !
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: define}
spec:
  parent:
    apiVersion: example/v1 # !
    kind: Shop
    define:
      plural: Shops # !
      scope: Global # !
      spec:
        a: strng # !
        b: {host: string} # !
        c: {type: integer, default: 0, minimum: 1} # !
        d: {type: string, minimum: 1} # !
        e: {type: string, enum: [a, 1]} # !
        f: {type: string, requird: true} # !
        g: {type: string, pattern: "("} # !
        size: integer
      columns: [{name: Size}] # !
  vars:
    size: "{{parent.spec.sise}}" # !
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: guarding}
spec:
  parent:
    apiVersion: example.com/v1
    kind: Site
    sensitive: [$.parent.spec.image] # !
  approved: [deletes.old] # !
  retired: [old] # !
  children:
    data: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: data}}}
    key:
      keepWhile: $.children.data # !
      template: {apiVersion: v1, kind: Secret, metadata: {name: key}}
