apiVersion: krule.dev/v1
kind: RuleTest
given:
  - ../schemas/crds/frp.gofrp.io_frpservers.yaml
  - apiVersion: frp.gofrp.io/v1beta1
    kind: FrpServer
    metadata: {name: edge}
    spec:
      serverAddr: frp.example.com
      auth: {token: example-token}
replies:
  login: {result: {version: 0.53.2}}
cases:
  - name: a server is checked with the defaults, and again after each interval
    expect:
      calls:
        - step: calls.login
          arguments: {host: frp.example.com, port: 7000, protocol: tcp, mux: true, tls: {enable: false}, oidc: null}
      status:
        phase: Healthy
        reason: FrpServer is healthy
        conditions:
          Initialized: {status: "True", reason: Initialized, observedGeneration: 1}
      events: []
    steps:
      - wait: 30s
        replies:
          login: {error: {code: LoginRefused, message: register control error}}
        expect:
          calls: []
          status: {phase: Healthy}
      - wait: 31s
        expect:
          status:
            phase: Unhealthy
            reason: "Invalid frp config: register control error"
            conditions:
              Initialized: {status: "False", reason: InitializeFailed}

  - name: every mistake in the spec is named, and nothing is dialled
    patch:
      FrpServer/edge: {spec: {auth: {method: password}, transport: {protocol: sctp}}}
    expect:
      calls: []
      status:
        reason: |-
          Invalid frp config: invalid auth method, optional values are [token oidc]
          invalid transport.protocol, optional values are [tcp kcp quic websocket wss]

  - name: a secretRef turns TLS on once its Secret is whole
    set: [frp.secretNamespace=default]
    patch:
      FrpServer/edge: {spec: {transport: {tls: {secretRef: {namespace: default, name: client}}}}}
    expect:
      calls: []
      status:
        reason: >-
          Invalid frp config: unable get secret 'default/client', got: 'Secret "client" not found'
    steps:
      - apply:
          - {apiVersion: v1, kind: Secret, metadata: {name: client}, stringData: {tls.crt: CERTIFICATE}}
        expect:
          calls: []
          status: {reason: "Invalid frp config: file 'tls.key' not found on secret 'default/client'"}
      - patch:
          Secret/client: {stringData: {tls.key: KEY}}
        expect:
          calls:
            - arguments: {tls: {enable: true, firstByte: false, certificate: CERTIFICATE, key: KEY, ca: null}}
          status: {phase: Healthy}

  - name: quic takes no proxy, and oidc no token
    set: [frp.httpProxy=http://proxy.example.com]
    patch:
      FrpServer/edge:
        spec:
          transport: {protocol: quic}
          auth: {method: oidc, oidc: {tokenEndpointURL: "https://id.example.com/token"}}
    expect:
      calls:
        - arguments: {proxy: null, token: null, oidc: {tokenURL: "https://id.example.com/token"}, handshakeSeconds: 5}
