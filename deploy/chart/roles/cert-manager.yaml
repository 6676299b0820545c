# What `krule rbac` derives from rules/cert-manager.yaml. To renew it:
# KRULE_UPDATE_CHART=1 cargo test --test e2e chart::roles
unconfined:
  - namespace: ""
    rules:
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":[""],"resources":["services"],"verbs":["list","watch"]}
      - {"apiGroups":["acme.cert-manager.io"],"resources":["challenges"],"verbs":["get","list","watch"]}
      - {"apiGroups":["cert-manager.io"],"resources":["certificates"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["cert-manager.io"],"resources":["clusterissuers","issuers"],"verbs":["get","list","watch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates"],"verbs":["get","list","watch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates/status"],"verbs":["patch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates/finalizers"],"verbs":["update"]}
  - namespace: "<params.namespace>"
    rules:
      - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch"]}
  - namespace: "default"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-cert-manager"],"resources":["secrets"],"verbs":["create","get","patch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-cert-manager"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
confined:
  - namespace: ""
    rules:
      - {"apiGroups":["cert-manager.io"],"resources":["clusterissuers"],"verbs":["get","list","watch"]}
  - namespace: "<home>"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-cert-manager"],"resources":["secrets"],"verbs":["create","get","patch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-cert-manager"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
  - namespace: "<watched>"
    rules:
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":[""],"resources":["services"],"verbs":["list","watch"]}
      - {"apiGroups":["acme.cert-manager.io"],"resources":["challenges"],"verbs":["get","list","watch"]}
      - {"apiGroups":["cert-manager.io"],"resources":["certificates"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["cert-manager.io"],"resources":["issuers"],"verbs":["get","list","watch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates"],"verbs":["get","list","watch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates/status"],"verbs":["patch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates/finalizers"],"verbs":["update"]}
  - namespace: "<params.namespace>"
    onlyIfWatched: true
    rules:
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch"]}
      - {"apiGroups":[""],"resources":["services"],"verbs":["list","watch"]}
      - {"apiGroups":["acme.cert-manager.io"],"resources":["challenges"],"verbs":["get","list","watch"]}
      - {"apiGroups":["cert-manager.io"],"resources":["certificates"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["cert-manager.io"],"resources":["issuers"],"verbs":["get","list","watch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates"],"verbs":["get","list","watch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates/status"],"verbs":["patch"]}
      - {"apiGroups":["networking.internal.knative.dev"],"resources":["certificates/finalizers"],"verbs":["update"]}
