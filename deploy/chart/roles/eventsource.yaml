# What `krule rbac` derives from rules/eventsource.yaml. To renew it:
# KRULE_UPDATE_CHART=1 cargo test --test e2e chart::roles
unconfined:
  - namespace: ""
    rules:
      - {"apiGroups":[""],"resources":["services"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":[""],"resources":["secrets"],"verbs":["create","delete","get","patch"]}
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus"],"verbs":["get","list","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources/status"],"verbs":["patch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources/finalizers"],"verbs":["update"]}
  - namespace: "default"
    rules:
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-eventsource"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
confined:
  - namespace: "<home>"
    rules:
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-eventsource"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
  - namespace: "<watched>"
    rules:
      - {"apiGroups":[""],"resources":["services"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":[""],"resources":["secrets"],"verbs":["create","delete","get","patch"]}
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus"],"verbs":["get","list","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources/status"],"verbs":["patch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventsources/finalizers"],"verbs":["update"]}
