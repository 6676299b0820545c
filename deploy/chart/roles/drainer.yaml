# What `krule rbac` derives from rules/drainer.yaml. To renew it:
# KRULE_UPDATE_CHART=1 cargo test --test e2e chart::roles
unconfined:
  - namespace: ""
    rules:
      - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","list","watch"]}
      - {"apiGroups":["cluster.x-k8s.io"],"resources":["clusters"],"verbs":["get","list","watch"]}
      - {"apiGroups":["core.giantswarm.io"],"resources":["drainerconfigs"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["infrastructure.giantswarm.io"],"resources":["awsmachinedeployments"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["infrastructure.giantswarm.io"],"resources":["awsclusters"],"verbs":["get","list","watch"]}
  - namespace: "default"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-drainer"],"resources":["secrets"],"verbs":["create","patch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-drainer"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
confined:
  - namespace: "<home>"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-drainer"],"resources":["secrets"],"verbs":["create","patch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-drainer"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
  - namespace: "<watched>"
    rules:
      - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","list","watch"]}
      - {"apiGroups":["cluster.x-k8s.io"],"resources":["clusters"],"verbs":["get","list","watch"]}
      - {"apiGroups":["core.giantswarm.io"],"resources":["drainerconfigs"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["infrastructure.giantswarm.io"],"resources":["awsmachinedeployments"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["infrastructure.giantswarm.io"],"resources":["awsclusters"],"verbs":["get","list","watch"]}
