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
    # New pods could not start without it, so nothing is restarted or noted until it is back.
    present:
      each: "{{vars.needed}}"
      require: hasKey($.vars.contents, $.item)
      reason: MissingReference
      message: "{{item}} does not exist"

  lookups:
    configMaps: {each: "{{unique vars.configMaps}}", apiVersion: v1, kind: ConfigMap, name: "{{item}}", optional: true}
    secrets: {each: "{{unique vars.secrets}}", apiVersion: v1, kind: Secret, name: "{{item}}", optional: true}
    seen: {apiVersion: v1, kind: Secret, name: "{{vars.seenName}}", optional: true}

  vars:
    seenName: "{{shorten parent.metadata.name 200}}-reloader"
    mapRefs: {$all: "$.parent.spec.template.spec..['configMap', 'configMapRef', 'configMapKeyRef']"}
    secretRefs: {$all: "$.parent.spec.template.spec..['secret', 'secretRef', 'secretKeyRef']"}
    configMaps: {$all: "$.vars.mapRefs[*].name"}
    secrets: {$all: "$.vars.secretRefs[*]['name', 'secretName']"}
    needed:
      - {$each: {$all: "$.vars.mapRefs[?@.optional != true].name"}, $value: "ConfigMap.{{item}}"}
      - {$each: {$all: "$.vars.secretRefs[?@.optional != true]['name', 'secretName']"}, $value: "Secret.{{item}}"}
    found: "{{compact (concat lookups.configMaps lookups.secrets)}}"
    contents:
      $each: "{{vars.found}}"
      "{{item.kind}}.{{item.metadata.name}}": "{{sha256 (pick item 'data' 'binaryData')}}"
    digests:
      $merge:
        - {$each: "{{unique vars.configMaps}}", "ConfigMap.{{item}}": absent}
        - {$each: "{{unique vars.secrets}}", "Secret.{{item}}": absent}
        - "{{vars.contents}}"
    # A reference that the Deployment has just gained is no change: that deploy has restarted the pods already.
    changed:
      - $each: "{{default lookups.seen.data (dict)}}"
        $if: hasKey($.vars.digests, $.item.key) && lookup($.vars.digests, $.item.key) != b64dec($.item.value)
        $value: "{{item.key}}"
    # This differs for each change, and tells nothing of the contents.
    change: "{{sha256 (list lookups.seen.metadata.resourceVersion (pluck vars.found 'metadata.resourceVersion'))}}"

  patches:
    restart:
      when: $.vars.changed[0]
      target: parent
      onDelete: keep # to take the annotation off the pods would restart them
      force: true # `kubectl rollout undo` brings an older one back
      ready: $.self.spec.template.metadata.annotations['example.com/config'] == $.vars.change
      fields:
        spec: {template: {metadata: {annotations: {example.com/config: "{{vars.change}}"}}}}

  children:
    # The digests are in a Secret, since they would let a reader test a guess, and since a rollback replaces annotations.
    seen:
      after: [patches.restart]
      template: {apiVersion: v1, kind: Secret, metadata: {name: "{{vars.seenName}}"}, stringData: "{{vars.digests}}"}
