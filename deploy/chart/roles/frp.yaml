# What `krule rbac` derives from rules/frp.yaml. To renew it:
# KRULE_UPDATE_CHART=1 cargo test --test e2e chart::roles
unconfined:
  - namespace: ""
    rules:
      - {"apiGroups":[""],"resources":["secrets"],"verbs":["list","watch"]}
      - {"apiGroups":["frp.gofrp.io"],"resources":["frpservers"],"verbs":["get","list","watch"]}
      - {"apiGroups":["frp.gofrp.io"],"resources":["frpservers/status"],"verbs":["patch"]}
  - namespace: "<params.secretNamespace>"
    rules:
      - {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
  - namespace: "default"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-frp"],"resources":["secrets"],"verbs":["create","get","patch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-frp"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
confined:
  - namespace: ""
    rules:
      - {"apiGroups":["frp.gofrp.io"],"resources":["frpservers"],"verbs":["get","list","watch"]}
      - {"apiGroups":["frp.gofrp.io"],"resources":["frpservers/status"],"verbs":["patch"]}
  - namespace: "<home>"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-frp"],"resources":["secrets"],"verbs":["create","get","patch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-frp"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
  - namespace: "<params.secretNamespace>"
    onlyIfWatched: true
    rules:
      - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","list","watch"]}
