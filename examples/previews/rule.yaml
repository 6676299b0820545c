# A Repository gets one namespace for each of its open pull requests, which goes when that is closed.
#
# It asks GitHub's API, or any that answers alike, such as Gitea's. Run it with `--allow-calls api.github.com`.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: previews}
spec:
  params:
    api: https://api.github.com
    interval: 2m # without a token, GitHub allows 60 requests an hour

  parent:
    apiVersion: example.com/v1
    kind: Repository
    define:
      scope: Cluster # whoever writes one gets namespaces
      spec:
        path: {type: string, required: true, immutable: true, pattern: '^\w[\w.-]*/\w[\w.-]*$', description: OWNER/NAME}

  calls:
    # An outage or a missing page fails the call. The step that reads it then waits, and so deletes nothing.
    pulls:
      http:
        url: "{{params.api}}/repos/{{parent.spec.path}}/pulls"
        query: {state: open}
        allPages: true
      readOnly: true
      every: "{{params.interval}}"

  children:
    namespace:
      each: "{{calls.pulls.result.body}}"
      protect: false # by default, krule keeps a namespace that only a call's answer has given up
      template:
        apiVersion: v1
        kind: Namespace
        metadata:
          name: "{{shorten parent.metadata.name 50}}-pr-{{item.number}}"
          labels: {example.com/pull-request: "{{string item.number}}"}
          annotations: {example.com/commit: "{{item.head.sha}}"}

  status:
    fields:
      namespaces: "{{pluck children.namespace 'metadata.name'}}"
    conditions:
      Ready:
        - {when: $.error, status: "False", reason: "{{error.reason}}", message: "{{error.message}}"}
        - {status: "{{ready}}", reason: Listed}
