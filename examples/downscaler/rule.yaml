# A Deployment is at zero outside the hours in its annotation, and gets its own replicas back:
#
#   example.com/uptime: Mon-Fri 07:30-20:30 Europe/Berlin
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: downscaler}
spec:
  # Every Deployment is a parent, so that one which loses the annotation at night still gets its replicas back.
  parent: {apiVersion: apps/v1, kind: Deployment}

  vars:
    uptime: "{{parent.metadata.annotations.[example.com/uptime]}}"

  patches:
    asleep:
      when: $.vars.uptime && !inWindow($.vars.uptime)
      target: parent
      force: true # the replicas that this displaces are given back when the patch is removed
      fields:
        spec: {replicas: 0}
