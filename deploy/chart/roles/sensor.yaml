# What `krule rbac` derives from rules/sensor.yaml. To renew it:
# KRULE_UPDATE_CHART=1 cargo test --test e2e chart::roles
unconfined:
  - namespace: ""
    rules:
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["sensors"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus"],"verbs":["get","list","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["sensors/status"],"verbs":["patch"]}
      - {"apiGroups":["argoproj.io"],"resources":["sensors/finalizers"],"verbs":["update"]}
  - namespace: "default"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-sensor"],"resources":["secrets"],"verbs":["create","get","patch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-sensor"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
confined:
  - namespace: "<home>"
    rules:
      - {"apiGroups":[""],"resourceNames":["krule-key-sensor"],"resources":["secrets"],"verbs":["create","get","patch"]}
      - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list","watch"]}
      - {"apiGroups":["apps"],"resourceNames":["krule-rule-sensor"],"resources":["controllerrevisions"],"verbs":["create","get","patch"]}
  - namespace: "<watched>"
    rules:
      - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
      - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["create","delete","get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["sensors"],"verbs":["get","list","patch","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["eventbus"],"verbs":["get","list","watch"]}
      - {"apiGroups":["argoproj.io"],"resources":["sensors/status"],"verbs":["patch"]}
      - {"apiGroups":["argoproj.io"],"resources":["sensors/finalizers"],"verbs":["update"]}
