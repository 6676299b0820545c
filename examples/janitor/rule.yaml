# An object with an annotation such as `example.com/ttl: 7d` is deleted once it is that old. `forever` keeps it.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: janitor}
spec:
  params: {apiVersion: v1, kind: ConfigMap} # a rule has one kind of parent, so copy it for each further kind

  parent:
    apiVersion: "{{params.apiVersion}}"
    kind: "{{params.kind}}"
    when: $.parent.metadata.annotations['example.com/ttl']

  vars:
    ttl: "{{parent.metadata.annotations.[example.com/ttl]}}"

  checks:
    ttl:
      require: match($.vars.ttl, 'forever|([0-9]+[dhms])+')
      reason: InvalidTTL
      message: example.com/ttl must be `forever`, or a duration such as `7d` or `1h30m`

  deletes:
    expired:
      when: $.vars.ttl != 'forever' && $.now >= addDuration($.parent.metadata.creationTimestamp, $.vars.ttl)
      target: parent
