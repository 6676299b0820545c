# A Node with the label `example.com/reserved=TEAM` is tainted for that team, for as long as it has the label.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: node-tainter}
spec:
  # Every Node is a parent, so that one which loses the label loses the taint too.
  parent: {apiVersion: v1, kind: Node}

  vars:
    team: "{{parent.metadata.labels.[example.com/reserved]}}"

  patches:
    reserved:
      when: $.vars.team
      target: parent
      fields:
        spec:
          # The patch owns this one item. Kubernetes and other controllers go on changing the rest of the list.
          taints:
            - {key: example.com/reserved, value: "{{vars.team}}", effect: NoSchedule}
