# A Secret is copied to the namespaces that its annotations name, if those accept it:
#
#   on the Secret     example.com/copy-to: team-.*              a regular expression for their names
#                     example.com/copy-to-labels: "{tier: web}"  a selector; with both, a namespace must fit both
#   on a Namespace    example.com/accept-from: platform,shared   the namespaces whose Secrets may come in
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: replicator}
spec:
  parent:
    apiVersion: v1
    kind: Secret
    when: >-
      $.parent.metadata.annotations['example.com/copy-to'] ||
      $.parent.metadata.annotations['example.com/copy-to-labels']
    onUnmatch: delete

  lookups:
    namespaces:
      apiVersion: v1
      kind: Namespace
      selector: "{{fromYaml (default parent.metadata.annotations.[example.com/copy-to-labels] '{}')}}"

  vars:
    pattern: "^(?:{{default parent.metadata.annotations.[example.com/copy-to] '.*'}})$"

  children:
    copy:
      each: "{{lookups.namespaces}}"
      # Unlike `match`, `matches` fails on a mistyped pattern, so that no copy is lost to one.
      when: >-
        $.item.metadata.name != $.parent.metadata.namespace && !$.item.metadata.deletionTimestamp &&
        matches($.item.metadata.name, $.vars.pattern) &&
        contains(split(replace($.item.metadata.annotations['example.com/accept-from'], ' ', ''), ','), $.parent.metadata.namespace)
      namespaces: ["*"]
      onImmutable: recreate
      template:
        apiVersion: v1
        kind: Secret
        metadata:
          name: "{{parent.metadata.name}}"
          namespace: "{{item.metadata.name}}"
        type: "{{parent.type}}"
        data: "{{parent.data}}"
