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
    heartbeat:
      interval: "{{coalesce parent.spec.transport.heartbeatInterval 30}}"
      timeout: "{{coalesce parent.spec.transport.heartbeatTimeout 90}}"
    mistakes:
      - $if: "!match($.vars.method, 'token|oidc')"
        $value: invalid auth method, optional values are [token oidc]
      - $if: $.parent.spec.auth.additionalScopes[?!match(@, 'HeartBeats|NewWorkConns')]
        $value: invalid auth additional scopes, optional values are [HeartBeats NewWorkConns]
      - $if: $.vars.heartbeat.timeout > 0 && $.vars.heartbeat.timeout < $.vars.heartbeat.interval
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
    # A new server is first marked Pending. That write starts the pass that checks it.
    announced:
      require: true
      ready: "!$.vars.pending"
    secret:
      after: [checks.announced]
      when: $.vars.secretRef
      require: $.lookups.tls
      reason: SecretNotFound
      message: Secret "{{vars.secretRef.name}}" not found
    certificate:
      after: [checks.secret]
      when: $.vars.secretRef
      require: $.lookups.tls.data['tls.crt']
      reason: KeyNotFound
      message: file 'tls.crt' not found on secret '{{vars.secretName}}'
    key:
      after: [checks.certificate]
      when: $.vars.secretRef
      require: $.lookups.tls.data['tls.key']
      reason: KeyNotFound
      message: file 'tls.key' not found on secret '{{vars.secretName}}'
    settings:
      after: [checks.key]
      require: "!$.vars.mistakes"
      reason: InvalidSpec
      message: '{{join vars.mistakes "\n"}}'
    address:
      after: [checks.settings]
      require: length($.parent.spec.serverAddr) > 0
      reason: InvalidSpec
      message: field spec.serverAddr should not be empty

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
      phase: "{{#if error}}Unhealthy{{else if ready}}Healthy{{else if vars.pending}}Pending{{else}}{{parent.status.phase}}{{/if}}"
      reason:
        $if: "!$.error && !$.ready"
        $value: "{{parent.status.reason}}"
        $else: &verdict >-
          {{#if (eq error.step 'checks.secret')~}}
          Invalid frp config: unable get secret '{{vars.secretName}}', got: '{{error.message}}'
          {{~else if error~}}
          Invalid frp config: {{error.message}}
          {{~else~}}
          FrpServer is healthy
          {{~/if}}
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
