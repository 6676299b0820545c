apiVersion: krule.dev/v1
kind: Rule
metadata: {name: sim}
spec:
  parent: {apiVersion: example.com/v1, kind: Widget}
  params: {edition: one, suffix: ""}
  vars:
    name: "{{parent.metadata.name}}"
    data: {text: "{{params.edition}} {{parent.spec.text}}"}
  lookups:
    config: {apiVersion: v1, kind: ConfigMap, name: config}
    copy: {apiVersion: v1, kind: Secret, name: "{{vars.name}}-copy", optional: true}
  checks:
    valid: {require: "!$.parent.spec.invalid"}
  children:
    token:
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{vars.name}}-token"}
        stringData:
          token: {$once: "{{default (b64dec lookups.copy.data.token) (random 16)}}"}
          text: "{{vars.data.text}}"
    copy:
      when: $.parent.spec.copy
      template:
        {apiVersion: v1, kind: Secret, metadata: {name: "{{vars.name}}-copy"}, data: {token: "{{children.token.data.token}}"}}
    worker:
      when: $.parent.spec.worker
      ready: "!$.self.status.busy"
      template: {apiVersion: example.com/v1, kind: Worker, metadata: {name: "{{vars.name}}-worker"}, spec: {replicas: {$once: 1}}}
    item:
      after: [children.worker]
      each: "{{parent.spec.items}}"
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{vars.name}}-{{item}}{{params.suffix}}"}
        data: {$merge: "{{vars.data}}", broken: {$if: $.parent.spec.broken, $value: "{{fail 'broken'}}"}}
    gated:
      when: $.lookups.config.data.open == 'yes' && $.parent.spec.gated
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{vars.name}}-gated"}, data: "{{vars.data}}"}
    far:
      when: $.parent.spec.far
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{vars.name}}-far", namespace: far}, data: "{{vars.data}}"}
    # Both parents may want this one. It is last, so that a version of the rule can cut it off.
    shared:
      when: $.parent.spec.shared
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: shared}, data: "{{vars.data}}"}
