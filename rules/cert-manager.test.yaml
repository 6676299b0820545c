apiVersion: krule.dev/v1
kind: RuleTest
given:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: config-certmanager, namespace: knative-serving}
    data: {issuerRef: "name: public", clusterLocalIssuerRef: "{kind: Issuer, name: local}"}
  - apiVersion: cert-manager.io/v1
    kind: ClusterIssuer
    metadata: {name: public}
    spec: {selfSigned: {}}
  - apiVersion: networking.internal.knative.dev/v1alpha1
    kind: Certificate
    metadata:
      name: shop
      annotations: {networking.knative.dev/certificate.class: cert-manager.certificate.networking.knative.dev}
    spec: {dnsNames: [shop.example.com], secretName: shop-tls}
cases:
  - name: a certificate is issued, comes up for renewal, and is edited
    expect:
      children:
        Certificate.cert-manager.io/shop:
          spec:
            commonName: shop.example.com
            dnsNames: [shop.example.com]
            issuerRef: {$exactly: {kind: ClusterIssuer, name: public}}
            secretName: shop-tls
      status:
        conditions: {Ready: {status: Unknown, reason: NoCertManagerCertCondition}}
      events: [{reason: Created}]
    steps:
      - patch:
          Certificate.cert-manager.io/shop:
            status:
              notAfter: "2030-04-01T00:00:00Z"
              renewalTime: "2030-01-01T01:00:00Z"
              conditions: [{type: Ready, status: "True", reason: Ready, observedGeneration: 1}]
        expect:
          status:
            notAfter: "2030-04-01T00:00:00Z"
            conditions: [{type: Ready, status: "True", reason: null}]
          events: []
      - wait: 2h
        expect:
          status:
            conditions: {Ready: {status: "True"}, Renewing: {status: "True"}}
      - patch:
          Certificate.networking.internal.knative.dev/shop: {spec: {dnsNames: [store.example.com]}}
        expect:
          status:
            observedGeneration: 2
            conditions: {Ready: {status: Unknown}}
          events: [{reason: Updated}]

  - name: the type picks the issuer
    patch:
      Certificate.networking.internal.knative.dev/shop:
        metadata: {labels: {networking.knative.dev/certificate-type: cluster-local-domain}}
    expect:
      children:
        Certificate.cert-manager.io/shop: {spec: {issuerRef: {kind: Issuer, name: local}}}
      errors: [{message: issuer.cert-manager.io "local" not found}]

  - name: a long name gives way to the domain
    patch:
      Certificate.networking.internal.knative.dev/shop:
        spec: {dnsNames: [&long the-shop-with-a-name-that-is-too-long-for-a-common-name.example.com]}
    expect:
      children: {}
      status:
        conditions: {Ready: {status: "False", reason: CommonName Too Long}}
    steps:
      - patch:
          Certificate.networking.internal.knative.dev/shop: {spec: {domain: example.com}}
        expect:
          children:
            Certificate.cert-manager.io/shop: {spec: {commonName: k.example.com, dnsNames: [k.example.com, *long]}}

  - name: a bad configuration keeps the child's issuer, and makes no new child
    expect:
      created: [Certificate.cert-manager.io/shop]
    steps:
      - patch:
          ConfigMap/config-certmanager: {data: {issuerRef: wrong format}}
        expect:
          updated: []
          events: [{type: Warning, reason: InvalidConfiguration}]
      - delete: [Certificate.cert-manager.io/shop]
        expect:
          children: {}
          status:
            conditions: {Ready: {status: "False", reason: InvalidConfiguration}}

  - name: an HTTP-01 solver is listed
    patch:
      ClusterIssuer/public: {spec: {selfSigned: null, acme: {solvers: [{http01: {}}]}}}
    expect:
      errors: [{step: checks.solvers}]
      status:
        conditions: {Ready: {status: Unknown, reason: ReconcileFailed}}
    steps:
      - apply:
          - apiVersion: acme.cert-manager.io/v1
            kind: Challenge
            metadata: {name: shop}
            spec: {dnsName: shop.example.com, token: abc}
          - apiVersion: v1
            kind: Service
            metadata:
              name: solver
              labels: {acme.cert-manager.io/http-domain: "903284290"}
              ownerReferences: [{apiVersion: acme.cert-manager.io/v1, kind: Challenge, name: shop}]
            spec: {ports: [{port: 80, targetPort: 8089}]}
        expect:
          errors: []
          status:
            http01Challenges:
              - {url: "http://shop.example.com/.well-known/acme-challenge/abc", serviceName: solver, servicePort: 8089}

  - name: a refused create is reported
    refuse: [{kind: Certificate, verb: create}]
    expect:
      events: [{reason: CreationFailed}, {reason: InternalError}]
      status:
        conditions: {Ready: {status: Unknown, reason: ReconcileFailed}}

  - name: another class is left alone
    set: [cert-manager.class=another]
    expect:
      children: {}
      events: []
