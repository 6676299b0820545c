apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
cases:
  - name: the copies follow the Secret, and go when it opts out
    expect:
      children:
        Secret/team-blue/licence: {stringData: {key: not-a-real-key}}
        Secret/team-red/licence: {stringData: {key: not-a-real-key}}
    steps:
      - patch: {Secret/vault/licence: {stringData: {key: renewed}}}
        expect: {updated: [Secret/team-blue/licence, Secret/team-red/licence]}
      - patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: null}}}}
        expect:
          deleted: [Secret/team-blue/licence, Secret/team-red/licence]
          objects: {Secret/vault/licence: {metadata: {finalizers: null}}}

  - name: a selector narrows the namespaces, and one may withdraw its consent
    patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to-labels: "{tier: web}"}}}}
    expect: {created: [Secret/team-red/licence]}
    steps:
      - patch: {Namespace/team-red: {metadata: {annotations: {example.com/accept-from: vault-2}}}}
        expect: {deleted: [Secret/team-red/licence]}

  - name: names may be listed as people type them, and one that fits nothing is named
    patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: team-red}}}}
    expect: {created: [Secret/team-red/licence], errors: []}
    steps:
      - patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: "team-red,team-blue"}}}}
        expect: {created: [Secret/team-blue/licence], deleted: [], errors: []}
      - patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: "Team-Red team-blue\n"}}}}
        expect: {deleted: [], errors: []}
      - patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: "team-*"}}}}
        expect: {deleted: [], errors: []}
      - patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: "team-[a-z]*, tema-green"}}}}
        expect: {deleted: [], errors: [{reason: NoSuchNamespace, message: {$contains: tema-green}}]}

  - name: a mistyped pattern or selector loses no copy
    expect: {errors: []}
    steps:
      - patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: "team-["}}}}
        expect: {deleted: [], errors: [{reason: RenderFailed}]}
      - patch: {Secret/vault/licence: {metadata: {annotations: {example.com/copy-to: null, example.com/copy-to-labels: tier=web}}}}
        expect: {deleted: [], errors: [{message: a selector must be a map}]}

  - name: a Secret of the same name is left alone
    given:
      - {apiVersion: v1, kind: Secret, metadata: {name: licence, namespace: team-red}, stringData: {key: theirs}}
    expect:
      created: [Secret/team-blue/licence]
      errors: [{reason: NotOwned}]
