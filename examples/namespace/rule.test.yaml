apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
cases:
  - name: the children come and go with the label
    expect:
      children:
        Secret/shop/registry:
          type: kubernetes.io/dockerconfigjson
          stringData: {.dockerconfigjson: {$contains: registry.example.com}}
        ResourceQuota/team: {spec: {hard: {requests.cpu: "8"}}}
        RoleBinding/team-admin: {subjects: [{name: checkout-leads}]}
        RoleBinding/team-edit: {subjects: [{name: checkout-developers}]}
        RoleBinding/team-view: {subjects: [{name: checkout-guests}]}
    steps:
      - patch:
          Namespace/shop: {metadata: {labels: null}}
        expect:
          children: {}

  - name: losing the original Secret costs no copy
    expect:
      errors: []
    steps:
      - delete: [Secret/platform/registry]
        expect:
          deleted: []
          errors: [{step: children.pullSecret, reason: NotFound}]
