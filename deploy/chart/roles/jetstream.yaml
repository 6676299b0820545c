# What `krule rbac` derives from rules/jetstream.yaml. To renew it:
# KRULE_UPDATE_CHART=1 cargo test --test e2e chart::roles
unconfined:
  - namespace: ""
    rules:
      - {"apiGroups":[""],"resources":["configmaps","secrets","services"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["delete","get","list","watch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["create","delete","get"]}
      - {"apiGroups":["apps"],"resources":["statefulsets"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources","sensors"],"verbs":["list","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus/status"],"verbs":["patch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus/finalizers"],"verbs":["update"]}
  - namespace: "default"
    rules:
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-jetstream"],"resources":["controllerrevisions"],"verbs":["patch"]}
confined:
  - namespace: "<home>"
    rules:
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["create","delete","get","list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-jetstream"],"resources":["controllerrevisions"],"verbs":["patch"]}
  - namespace: "<watched>"
    rules:
      - {"apiGroups":[""],"resources":["configmaps","secrets","services"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["delete","get","list","watch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["create","delete","get"]}
      - {"apiGroups":["apps"],"resources":["statefulsets"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources","sensors"],"verbs":["list","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus/status"],"verbs":["patch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus/finalizers"],"verbs":["update"]}
