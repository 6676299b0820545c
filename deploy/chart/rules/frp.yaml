# The FrpServer health check of frp-provisioner. See docs/rules/frp.md.
#
# It logs in to the server that an FrpServer describes, hangs up, and says in the status how that went.
apiVersion: krule.dev/v1
kind: Rule
metadata:
  name: frp
spec:
  parent:
    apiVersion: frp.gofrp.io/v1beta1
    kind: FrpServer
    selector: "{{params.selector}}"
    sensitive: [spec.auth.token, spec.auth.oidc.clientSecret, spec.transport.proxyURL]

  params:
    interval: 1m # between checks of a healthy server
    httpProxy: "" # for servers that name no proxy
    secretNamespace: "" # the namespace that a secretRef may name, or * for any
    selector: {} # check only the FrpServers with these labels

  rollout:
    healthy: $.parent.status.phase == 'Healthy' # a refused login fails no step

  vars:
    pending: "{{eq (coalesce parent.status.phase 'Unknown') 'Unknown'}}"
    auth: "{{parent.spec.auth}}"
    transport: "{{parent.spec.transport}}"
    secretRef: "{{parent.spec.transport.tls.secretRef}}"
    secretName: "{{default vars.secretRef.namespace ''}}/{{default vars.secretRef.name ''}}"
    method: "{{coalesce parent.spec.auth.method 'token'}}"
    protocol: "{{coalesce parent.spec.transport.protocol 'tcp'}}"
    # frp reports all of these together.
    mistakes:
      - $if: "!match($.vars.method, 'token|oidc')"
        $value: invalid auth method, optional values are [token oidc]
      - $if: $.parent.spec.auth.additionalScopes[?!match(@, 'HeartBeats|NewWorkConns')]
        $value: invalid auth additional scopes, optional values are [HeartBeats NewWorkConns]
      - $let: {timeout: "{{coalesce vars.transport.heartbeatTimeout 90}}"}
        $if: $.timeout > 0 && $.timeout < coalesce($.vars.transport.heartbeatInterval, 30)
        $value: invalid transport.heartbeatTimeout, heartbeat timeout should not less than heartbeat interval
      - $if: "!match($.vars.protocol, 'tcp|kcp|quic|websocket|wss')"
        $value: invalid transport.protocol, optional values are [tcp kcp quic websocket wss]

  lookups:
    tls:
      when: $.vars.secretRef
      apiVersion: v1
      kind: Secret
      namespace: "{{vars.secretRef.namespace}}"
      namespaces: ["{{params.secretNamespace}}"]
      name: "{{vars.secretRef.name}}"
      optional: true

  checks:
    secret:
      # A new server is first marked Pending. That write starts the pass that checks it.
      ready: "!$.vars.pending"
      require: $.vars.pending || !$.vars.secretRef || $.lookups.tls
      reason: SecretNotFound
      message: Secret "{{vars.secretRef.name}}" not found
    settings:
      after: [checks.secret]
      reason: InvalidSpec
      assert:
        - each: [tls.crt, tls.key]
          when: $.vars.secretRef
          require: hasKey($.lookups.tls.data, $.item)
          reason: KeyNotFound
          message: file '{{item}}' not found on secret '{{vars.secretName}}'
        - {require: "!$.vars.mistakes", message: '{{join vars.mistakes "\n"}}'}
        - {require: length($.parent.spec.serverAddr) > 0, message: field spec.serverAddr should not be empty}

  calls:
    login:
      every: "{{params.interval}}"
      timeout: 1m
      readOnly: true
      frp:
        host: "{{parent.spec.serverAddr}}"
        port: "{{coalesce parent.spec.serverPort 7000}}"
        protocol: "{{vars.protocol}}"
        mux: "{{default vars.transport.tcpMux true}}"
        proxy:
          $if: $.vars.protocol != 'quic'
          $value: "{{coalesce vars.transport.proxyURL params.httpProxy}}"
        tls:
          enable: "{{ternary vars.secretRef true false}}"
          serverName: "{{vars.transport.tls.serverName}}"
          firstByte: "{{eq vars.transport.tls.disableCustomTLSFirstByte false}}"
          ca: "{{b64dec lookups.tls.data.[tls.ca]}}"
          certificate: "{{b64dec lookups.tls.data.[tls.crt]}}"
          key: "{{b64dec lookups.tls.data.[tls.key]}}"
        token:
          $if: $.vars.method == 'token'
          $value: "{{vars.auth.token}}"
        oidc:
          $if: $.vars.method == 'oidc'
          tokenURL: "{{vars.auth.oidc.tokenEndpointURL}}"
          clientID: "{{vars.auth.oidc.clientID}}"
          clientSecret: "{{vars.auth.oidc.clientSecret}}"
          audience: "{{vars.auth.oidc.audience}}"
          scope: "{{vars.auth.oidc.scope}}"
          params: "{{vars.auth.oidc.additionalEndpointParams}}"
        user: "{{parent.spec.user}}"
        metas: "{{parent.spec.metadatas}}"
        poolCount: "{{coalesce vars.transport.poolCount 1}}"
        sourceAddress: "{{ternary (isIP vars.transport.connectServerLocalIP) vars.transport.connectServerLocalIP null}}"
        keepAliveSeconds: "{{coalesce vars.transport.dialServerKeepalive 7200}}"
        dialSeconds: "{{coalesce vars.transport.dialServerTimeout 10}}"
        handshakeSeconds: "{{ternary (eq vars.protocol 'quic') 5 10}}"
        replySeconds: 10

  status:
    fields:
      phase:
        $cases:
          - {$if: $.error, $value: Unhealthy}
          - {$if: $.ready, $value: Healthy}
          - {$if: $.vars.pending, $value: Pending}
          - "{{parent.status.phase}}"
      reason: &verdict
        $cases:
          - $if: $.error.step == 'checks.secret'
            $value: "Invalid frp config: unable get secret '{{vars.secretName}}', got: '{{error.message}}'"
          - {$if: $.error, $value: "Invalid frp config: {{error.message}}"}
          - {$if: $.ready, $value: FrpServer is healthy}
          - "{{parent.status.reason}}"
    conditions:
      Initialized:
        - when: $.error
          status: "False"
          reason: InitializeFailed
          message: *verdict
          observedGeneration: "{{parent.metadata.generation}}"
        - when: $.ready
          status: "True"
          reason: Initialized
          message: *verdict
          observedGeneration: "{{parent.metadata.generation}}"

  events: []
