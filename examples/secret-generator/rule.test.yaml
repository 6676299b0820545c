apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
anchors:
  filled: &filled
    token: {$matches: "^[A-Za-z0-9]{32}$"}
    pin: "1234"
    password: {$matches: "^[A-Za-z0-9]{32}$"}
    auth: {$matches: '^admin:\$2y\$10\$.{53}$'}
    tls.key: {$contains: BEGIN PRIVATE KEY}
    tls.crt: {$contains: BEGIN CERTIFICATE}
cases:
  - name: the missing keys are filled once, and stay when the Secret opts out
    expect:
      objects: {Secret/login: {stringData: *filled}}
    steps:
      - wait: 400d
        expect: {updated: []}
      - patch: {Secret/login: {metadata: {annotations: {example.com/passwords: pin, example.com/basic-auth: null, example.com/tls: null}}}}
        expect:
          objects: {Secret/login: {stringData: *filled}}

  - name: rotation replaces only what was generated
    patch: {Secret/login: {metadata: {annotations: {example.com/rotate-after: 90d}}}}
    expect: {errors: []}
    steps:
      - wait: 89d
        expect: {updated: []}
      - wait: 1d
        expect:
          updated: [Secret/login]
          objects:
            Secret/login:
              metadata: {annotations: {example.com/passwords-at: "2030-04-01T00:00:00Z", example.com/tls-at: "2030-04-01T00:00:00Z"}}
              stringData: *filled

  - name: a certificate of somebody else's gets no key that would not fit it
    patch: {Secret/login: {stringData: {tls.crt: theirs}}}
    expect:
      objects: {Secret/login: {stringData: {tls.crt: theirs, tls.key: null}}}

  - name: the htpasswd line follows a password that is changed by hand
    expect: {errors: []}
    steps:
      - patch: {Secret/login: {stringData: {password: my-own-password}}}
        expect:
          errors: []
          updated: [Secret/login]
          objects: {Secret/login: {stringData: {password: my-own-password}}}

  - name: empty keys count as missing
    patch: {Secret/login: {stringData: {token: "", tls.crt: "", tls.key: ""}}}
    expect:
      objects: {Secret/login: {stringData: *filled}}

  - name: a list may be separated by spaces, commas or lines
    patch: {Secret/login: {metadata: {annotations: {example.com/passwords: "token  second,\nthird\n", example.com/basic-auth: "admin\n"}}}}
    expect:
      objects:
        Secret/login:
          stringData: {<<: *filled, second: {$matches: "^.{32}$"}, third: {$matches: "^.{32}$"}}
