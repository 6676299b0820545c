# A Namespace labelled `example.com/team` gets the registry's pull Secret, a quota, and roles for that team.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: namespace}
spec:
  # No selector here: a parent that stops matching keeps its children. A false `when` deletes them.
  parent: {apiVersion: v1, kind: Namespace}

  params:
    secretNamespace: platform
    secretName: registry
    cpu: "8"
    memory: 16Gi

  vars:
    team: "{{parent.metadata.labels.[example.com/team]}}"
    groups: {admin: leads, edit: developers, view: guests} # by ClusterRole

  lookups:
    original: {apiVersion: v1, kind: Secret, namespace: "{{params.secretNamespace}}", name: "{{params.secretName}}"}

  # The children of a Namespace are made in it.
  children:
    pullSecret:
      when: $.vars.team && $.parent.metadata.name != $.params.secretNamespace
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{params.secretName}}"}
        type: "{{lookups.original.type}}"
        data: "{{lookups.original.data}}"

    quota:
      when: $.vars.team
      template:
        apiVersion: v1
        kind: ResourceQuota
        metadata: {name: team}
        spec:
          hard: {requests.cpu: "{{params.cpu}}", requests.memory: "{{params.memory}}"}

    bindings:
      each: "{{vars.groups}}"
      when: $.vars.team
      template:
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {name: "team-{{item.key}}"}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{item.key}}"}
        subjects:
          - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "{{vars.team}}-{{item.value}}"}
