apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
cases:
  - name: it goes when its time has run out
    expect: {deleted: []}
    steps:
      - wait: 6d23h59m59s
        expect: {deleted: [], updated: []}
      - wait: 1s
        expect: {deleted: [ConfigMap/scratch]}

  - name: one that is older than the rule waits for an approval
    given:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: old, creationTimestamp: "2020-01-01T00:00:00Z", annotations: {example.com/ttl: 7d}}
    expect: {deleted: [], errors: [{reason: Held}]}

  - name: neither `forever` nor a mistyped value deletes anything
    patch: {ConfigMap/scratch: {metadata: {annotations: {example.com/ttl: forever}}}}
    wait: 1000d
    expect: {deleted: [], errors: []}
    steps:
      - patch: {ConfigMap/scratch: {metadata: {annotations: {example.com/ttl: 7 days}}}}
        expect: &mistyped {deleted: [], errors: [{reason: InvalidTTL}]}
      - patch: {ConfigMap/scratch: {metadata: {annotations: {example.com/ttl: "7"}}}}
        expect: *mistyped
      - patch: {ConfigMap/scratch: {metadata: {annotations: {example.com/ttl: -7d}}}}
        expect: *mistyped
      - patch: {ConfigMap/scratch: {metadata: {annotations: {example.com/ttl: ""}}}}
        expect: *mistyped
