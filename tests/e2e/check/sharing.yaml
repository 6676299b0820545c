apiVersion: krule.dev/v1
kind: Library
metadata: {name: common}
spec:
  templates:
    port:
      args: [number]
      template: {port: "{{number}}", protocl: TCP, name: "{{item}}"}
    loop:
      template: {$use: common.loop}
    odd:
      args: [of]
      template: "{{of.nmae}}"
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: sharing}
spec:
  parent: {apiVersion: apps/v1, kind: Deployment, onUnmatch: delete, when: "inWindow('Mon 08:00-09:00')"}
  finalizer: {name: theirs}
  vars:
    a: {$use: comon.port}
    b: {$use: common.prot}
    c: {$use: common.port}
    d: {$use: common.port, $with: {numbr: 1}}
    e: {$use: common.loop}
    f: {$use: common.odd, $with: {of: "{{parent.metadata}}"}}
  children:
    service:
      each: [1]
      template:
        apiVersion: v1
        kind: Service
        metadata: {name: "{{self.metadata.name}}"}
        spec: {ports: [{$use: common.port, $with: {number: 80}}]}
  patches:
    own:
      target: parent
      each: [1]
      fields:
        $let: {password: "{{random 8}}"}
        metadata: {name: other, annotations: {password: "{{password}}"}}
        spec: {replics: 1}
        status: {}
    far:
      target: {apiVersion: v1, kind: Secret, name: a, namespace: "{{parent.metadata.name}}"}
      fields: {stringData: {a: "{{patches.onw.kind}}"}}
  deletes:
    odd: {target: parnet}
