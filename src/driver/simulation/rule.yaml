apiVersion: krule.dev/v1
kind: Rule
metadata: {name: sim}
spec:
  parent:
    apiVersion: example.com/v1
    kind: Widget
    define:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties: {durable: {type: boolean, default: true}}
  params: {edition: one, suffix: "", class: slow}
  # LIMIT
  vars:
    name: "{{parent.metadata.name}}"
    data: {text: "{{params.edition}} {{parent.spec.text}}"}
    disks: "{{default lookups.pool.spec.disks []}}"
  lookups:
    config: {apiVersion: v1, kind: ConfigMap, name: config}
    copy: {apiVersion: v1, kind: Secret, name: "{{vars.name}}-copy", optional: true}
    pool: {apiVersion: example.com/v1, kind: Pool, name: pool, optional: true}
  checks:
    valid: {require: "!$.parent.spec.invalid"}
  patches:
    dim:
      when: $.parent.spec.dim
      target: {apiVersion: example.com/v1, kind: Lamp, name: lamp}
      force: true
      fields:
        spec: {"{{vars.name}}": "{{vars.data.text}}", level: {$if: $.vars.name == 'a', $value: 0}, tags: [{by: "{{vars.name}}"}]}
  # CALLS
  deletes:
    bin:
      when: $.parent.spec.bin
      target: {apiVersion: example.com/v1, kind: Bin, name: "{{vars.name}}-bin"}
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
      template:
        {apiVersion: example.com/v1, kind: Worker, metadata: {name: "{{vars.name}}-worker{{params.suffix}}"}, spec: {replicas: {$once: 1}}}
    item:
      after: [children.worker]
      each: "{{parent.spec.items}}"
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{vars.name}}-{{item}}{{params.suffix}}"}
        data: {$merge: "{{vars.data}}", broken: {$if: $.parent.spec.broken, $value: "{{fail 'broken'}}"}}
    # These are one more than an edit may destroy by default.
    many:
      when: $.parent.spec.many
      each: "{{range 11}}"
      template: {apiVersion: v1, kind: ServiceAccount, metadata: {name: "{{vars.name}}-many{{item}}{{params.suffix}}"}}
    gated:
      when: $.lookups.config.data.open == 'yes' && $.parent.spec.gated
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{vars.name}}-gated"}, data: "{{vars.data}}"}
    far:
      when: $.parent.spec.far
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{vars.name}}-far", namespace: far}, data: "{{vars.data}}"}
    claim:
      after: [children.worker]
      when: $.parent.spec.claim && $.parent.spec.durable
      ready: true
      onImmutable: recreate
      onDelete: delete
      update: true
      template:
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata: {name: "{{vars.name}}-claim", annotations: "{{vars.data}}"}
        spec: {storageClassName: "{{params.class}}-{{parent.spec.class}}", resources: {requests: {storage: 1Gi}}}
    disk:
      when: $.parent.spec.disk
      each: "{{vars.disks}}"
      ready: true
      template: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: "{{vars.name}}-disk-{{item}}{{params.suffix}}"}}
    mount:
      when: $.parent.spec.disk
      each: "{{vars.disks}}"
      template: {apiVersion: example.com/v1, kind: Worker, metadata: {name: "{{vars.name}}-mount-{{item}}"}}
    # The last steps are those that a file which is cut short loses.
    key:
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{vars.name}}-key"}
        stringData:
          user: admin
          password: {$if: $.parent.spec.key, $value: {$once: "{{random 16}}"}}
    # Both parents may want this one.
    shared:
      when: $.parent.spec.shared
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: shared}, data: "{{vars.data}}"}
