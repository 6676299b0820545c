apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
cases:
  - name: each image is migrated before it is deployed
    expect:
      children:
        Job/shop-migrate-3a4489e7: {}
      states: {children.deployment: held}
    steps:
      - patch:
          Job/shop-migrate-3a4489e7: {status: {conditions: [{type: Complete, status: "True"}]}}
        expect:
          created: [Deployment/shop, HorizontalPodAutoscaler/shop]
      - name: the autoscaler's count is kept
        patch:
          Deployment/shop: {spec: {replicas: 7}}
        expect:
          updated: []
      - name: a change to the ConfigMap restarts the pods
        patch:
          ConfigMap/shop: {data: {LOG_LEVEL: debug}}
        expect:
          updated: [Deployment/shop]
          objects:
            Deployment/shop: {spec: {replicas: 7}}
      - patch:
          App/shop: {spec: {image: "registry.example.com/shop:2.0"}}
        expect:
          created: [Job/shop-migrate-40998c64]
          deleted: [Job/shop-migrate-3a4489e7]
      - name: a failed migration leaves the old image running
        patch:
          Job/shop-migrate-40998c64: {status: {conditions: [{type: Failed, status: "True"}]}}
        expect:
          status:
            image: registry.example.com/shop:1.0
            conditions: {Ready: {status: "False", reason: JobFailed}}

  - name: nothing starts without the ConfigMap
    delete: [ConfigMap/shop]
    expect:
      children: {}
      status:
        conditions: {Ready: {status: "False", reason: NotFound}}
