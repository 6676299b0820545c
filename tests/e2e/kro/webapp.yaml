apiVersion: kro.run/v1alpha1
kind: ResourceGraphDefinition
metadata: {name: webapp}
spec:
  schema:
    group: $GROUP
    apiVersion: v1
    kind: WebApp
    types:
      Page: {name: string | required=true, text: string | default="empty"}
    spec:
      greeting: string | default="hello" description="What the front page says"
      pages: "[]Page | default=[]"
      extra: boolean | default=false
      note: string
    status:
      front: ${front.metadata.name}
      pages: ${pages.map(page, page.metadata.name)}
      extra: ${extra.metadata.name}
  resources:
    - id: front
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "${schema.metadata.name}-front"}
        data:
          greeting: ${schema.spec.greeting}
          account: ${account.metadata.name}
          dropped: later
    - id: account
      template: {apiVersion: v1, kind: ServiceAccount, metadata: {name: "${schema.metadata.name}"}}
    - id: pages
      forEach:
        - page: ${schema.spec.pages}
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "${front.metadata.name}-${page.name}"}
        data: {text: "${page.text}"}
    - id: extra
      includeWhen: ["${schema.spec.extra}"]
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "${schema.metadata.name}-extra"}
        stringData: {note: "${schema.spec.note}"}
