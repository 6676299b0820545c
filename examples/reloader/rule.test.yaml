apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
anchors:
  restarted: &restarted
    updated: [Deployment/api]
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

  - name: any spelling of yes opts in, and a value that is neither yes nor no is named
    patch: {Deployment/api: {metadata: {annotations: {example.com/reload: "True\n"}}}}
    expect: {errors: [], updated: [Deployment/api]}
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
