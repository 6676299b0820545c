# Every ConfigMap labelled `greet: me` gets a second one that greets its `name`.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: hello}
spec:
  parent: {apiVersion: v1, kind: ConfigMap, selector: {greet: me}}
  children:
    greeting:
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: "{{parent.metadata.name}}-greeting"
        data:
          text: Hello, {{parent.data.name}}!
