apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
anchors:
  restarted: &restarted
    updated: [Deployment/api, Secret/api-reloader]
    objects:
      Deployment/api: {spec: {template: {metadata: {annotations: {example.com/config: {$matches: "^[0-9a-f]{64}$"}}}}}}
cases:
  - name: opting in restarts nothing, and each change of content does
    expect:
      objects:
        Deployment/api: {spec: {template: {metadata: {annotations: null}}}}
    steps:
      - patch: {ConfigMap/api: {data: {LOG_LEVEL: debug}}}
        expect: *restarted
      - name: going back is a change too
        patch: {ConfigMap/api: {data: {LOG_LEVEL: info}}}
        expect: *restarted
      - patch: {Secret/api: {stringData: {token: another}}}
        expect: *restarted
      - name: a label is no content
        patch: {ConfigMap/api: {metadata: {labels: {team: a}}}}
        expect: {updated: []}

  - name: a reference that is missing restarts nothing until it is back with other content
    steps:
      - expect: {errors: []}
      - delete: [Secret/api]
        expect: {updated: [], errors: [{reason: MissingReference, message: Secret.api does not exist}]}
      - apply: [{apiVersion: v1, kind: Secret, metadata: {name: api}, stringData: {token: not-a-real-token}}]
        expect: {updated: [], errors: []}
      - delete: [Secret/api]
      - apply: [{apiVersion: v1, kind: Secret, metadata: {name: api}, stringData: {token: another}}]
        expect: *restarted

  - name: a new reference restarts nothing, and an optional one restarts when it comes or goes
    steps:
      - expect: {errors: []}
      - patch:
          Deployment/api: {spec: {template: {spec: {volumes: [{name: token, configMap: {name: extra, optional: true}}]}}}}
        expect: {updated: [Secret/api-reloader], errors: []}
      - apply: [{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}, data: {a: b}}]
        expect: *restarted
      - delete: [ConfigMap/extra]
        expect: *restarted

  - name: any spelling of yes opts in, and a value that is neither yes nor no is named
    patch: {Deployment/api: {metadata: {annotations: {example.com/reload: "True\n"}}}}
    expect: {errors: [], created: [Secret/api-reloader]}
    steps:
      - patch: {Deployment/api: {metadata: {annotations: {example.com/reload: ture}}}}
        expect: {errors: [{reason: InvalidAnnotation}]}
      - patch:
          Deployment/api: {metadata: {annotations: {example.com/reload: "No"}}}
          ConfigMap/api: {data: {LOG_LEVEL: debug}}
        expect: {errors: [], updated: []}

  - name: opting out restarts nothing, then or later
    steps:
      - expect: {errors: []}
      - patch: {ConfigMap/api: {data: {LOG_LEVEL: debug}}}
        expect: *restarted
      - patch:
          Deployment/api: {metadata: {annotations: {example.com/reload: null}}}
          ConfigMap/api: {data: {LOG_LEVEL: warn}}
        expect: {<<: *restarted, updated: []}
