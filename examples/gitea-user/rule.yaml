# A GiteaUser is a user in a Gitea server, with its password in the Secret NAME-login and a token in NAME-token.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: gitea-user}
spec:
  params: {api: "http://gitea.gitea:3000/api/v1", adminNamespace: gitea, interval: 1m}
  resync: "{{params.interval}}"
  parent:
    apiVersion: example.com/v1
    kind: GiteaUser
    define:
      spec:
        fullName: {type: string, default: ""}
  lookups:
    admin: {apiVersion: v1, kind: Secret, namespace: "{{params.adminNamespace}}", name: gitea-admin}
  vars:
    admin: {username: "{{b64dec lookups.admin.data.username}}", password: "{{b64dec lookups.admin.data.password}}"}
    name: "{{shorten (concat parent.metadata.namespace '.' parent.metadata.name) 40}}"
    user: "{{params.api}}/users/{{vars.name}}"
    asAdmin: "{{params.api}}/admin/users/{{vars.name}}"

  calls:
    user:
      http:
        url: "{{params.api}}/admin/users"
        basicAuth: "{{vars.admin}}"
        json:
          username: "{{vars.name}}"
          email: "{{once.idempotencyKey}}@users.invalid" # by this, `find` tells our user from somebody else's
          password: "{{b64dec children.login.data.password}}"
          must_change_password: false
      timeout: 5s
      once:
        find:
          http: {url: "{{vars.user}}", basicAuth: "{{vars.admin}}"}
          result: {$if: "startsWith($.self.result.body.email, $.once.idempotencyKey)", $value: "{{self.result}}"}
        undo:
          http: {method: DELETE, url: "{{vars.asAdmin}}", basicAuth: "{{vars.admin}}"}
        repeatWhen: $.calls.current.result.status == 404
    current:
      after: [calls.user]
      http: {url: "{{vars.user}}", basicAuth: "{{vars.admin}}"}
      readOnly: true
      tolerate: $.self.error.code == 'Http404'
      ready: $.self.result.body.id == $.calls.user.result.body.id
    update:
      when: $.calls.current.result.body.full_name != $.parent.spec.fullName
      http:
        method: PATCH
        url: "{{vars.asAdmin}}"
        basicAuth: "{{vars.admin}}"
        json: {login_name: "{{vars.name}}", full_name: "{{parent.spec.fullName}}"}
    token:
      after: [calls.current]
      http: {url: "{{vars.user}}/tokens", basicAuth: "{{vars.admin}}", json: {name: krule, scopes: [read:user, write:repository]}}
      timeout: 5s
      once:
        key: "{{calls.user.result.body.id}}"
        # Gitea shows a token only once, so one whose reply was lost is deleted, and then made again.
        find:
          http: {method: DELETE, url: "{{vars.user}}/tokens/krule", basicAuth: "{{vars.admin}}"}
        repeatWhen: $.calls.tokenWorks.result.status == 401
    tokenWorks:
      http: {url: "{{params.api}}/user", bearerToken: "{{calls.token.result.body.sha1}}"}
      readOnly: true
      tolerate: $.self.error.code == 'Http401'
      ready: $.self.result.status == 200

  children:
    login:
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{parent.metadata.name}}-login"}
        stringData: {username: "{{vars.name}}", password: {$once: "{{random 32}}"}}
    token:
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{parent.metadata.name}}-token"}
        stringData: {token: "{{calls.token.result.body.sha1}}"}

  status:
    conditions:
      Ready:
        - {when: $.error, status: "False", reason: "{{error.reason}}", message: "{{error.message}}"}
        - {status: "{{ready}}", reason: Reconciled}
