# A Deployment with the annotation `example.com/reload: "true"` restarts when a ConfigMap or Secret that it uses changes.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: reloader}
spec:
  parent:
    apiVersion: apps/v1
    kind: Deployment
    when: $.parent.metadata.annotations['example.com/reload'] && !match($.parent.metadata.annotations['example.com/reload'], '(?i)\\s*(false|no|off|0)\\s*')

  checks:
    answer:
      require: match($.parent.metadata.annotations['example.com/reload'], '(?i)\\s*(true|yes|on|1)\\s*')
      reason: InvalidAnnotation
      message: example.com/reload must be `true` or `false`

  patches:
    restart:
      target: parent
      onDelete: keep # to take the annotation off the pods would restart them
      force: true # `kubectl rollout undo` brings an older digest back
      fields:
        $let:
          baseline: "{{default self.metadata.annotations.[example.com/first-config] vars.digest}}"
        metadata:
          annotations: {example.com/first-config: "{{baseline}}"}
        spec:
          # Until the first change, the pods are left alone, so that opting in restarts nothing.
          $if: $.baseline != $.vars.digest || $.self.spec.template.metadata.annotations['example.com/config']
          template:
            metadata:
              annotations: {example.com/config: "{{vars.digest}}"}

  lookups:
    configMaps:
      each: "{{sort (unique vars.configMapNames)}}"
      apiVersion: v1
      kind: ConfigMap
      name: "{{item}}"
      optional: true
    secrets:
      each: "{{sort (unique vars.secretNames)}}"
      apiVersion: v1
      kind: Secret
      name: "{{item}}"
      optional: true

  vars:
    configMapNames: {$all: "$.parent.spec.template.spec..['configMap', 'configMapRef', 'configMapKeyRef'].name"}
    secretNames: {$all: "$.parent.spec.template.spec..['secret', 'secretRef', 'secretKeyRef']['name', 'secretName']"}
    contents:
      - {$all: "$.lookups.configMaps[*]['data', 'binaryData']"}
      - {$all: "$.lookups.secrets[*].data"}
      # Whoever can read only the Deployment lacks these, and so cannot test a guess at a secret against the digest.
      - {$all: "$.lookups.secrets[*].metadata.uid"}
    digest: "{{sha256 vars.contents}}"
