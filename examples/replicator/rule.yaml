# A Secret is copied to the namespaces that its annotations name, if those accept it:
#
#   on the Secret     example.com/copy-to: team-*, shop         names, with `*` for any text, or regular expressions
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
    asked:
      $each: "{{words (default parent.metadata.annotations.[example.com/copy-to] '*')}}"
      $value: "(?i)^(?:{{regexReplace item '(^|[^.)\\\\]])[*]' '${1}.*'}})$"
    pattern: "^(?:{{join vars.asked '|'}})$"

  checks:
    # A mistyped name would otherwise get no copy, in silence. It waits for the copies, and so holds none of them up.
    named:
      after: [children.copy]
      each: "{{vars.asked}}"
      when: $.parent.metadata.annotations['example.com/copy-to']
      require: $.lookups.namespaces[?matches(@.metadata.name, $.item)]
      reason: NoSuchNamespace
      message: "`{{lookup (words parent.metadata.annotations.[example.com/copy-to]) index}}` in example.com/copy-to fits no namespace"

  children:
    copy:
      each: "{{lookups.namespaces}}"
      # Unlike `match`, `matches` fails on a mistyped pattern, so that no copy is lost to one.
      when: >-
        $.item.metadata.name != $.parent.metadata.namespace && !$.item.metadata.deletionTimestamp &&
        matches($.item.metadata.name, $.vars.pattern) &&
        contains(words(lower($.item.metadata.annotations['example.com/accept-from'])), $.parent.metadata.namespace)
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
