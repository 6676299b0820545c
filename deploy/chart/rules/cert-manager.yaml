# Knative Serving's cert-manager controller. See docs/rules/cert-manager.md.
#
# Each Knative Certificate gets a cert-manager Certificate of the same name, and reports its state.
# While that is being issued over HTTP-01, the status also tells Knative's ingress where the solvers are.
apiVersion: krule.dev/v1
kind: Rule
metadata:
  name: cert-manager
spec:
  parent:
    apiVersion: networking.internal.knative.dev/v1alpha1
    kind: Certificate
    when: $.parent.metadata.annotations['networking.knative.dev/certificate.class'] == $.params.class

  params:
    namespace: knative-serving # where config-certmanager is
    class: cert-manager.certificate.networking.knative.dev

  resync: 10h

  children:
    certificate:
      template:
        apiVersion: cert-manager.io/v1
        kind: Certificate
        metadata:
          name: "{{parent.metadata.name}}"
          # Argo CD may track its objects by this label. The engine leaves out the other tools' marks.
          labels: "{{omit parent.metadata.labels 'app.kubernetes.io/instance'}}"
          annotations:
            $merge: "{{omit parent.metadata.annotations 'kubectl.kubernetes.io/last-applied-configuration'}}"
            # Knative copied this one too. Removing it would turn a take-over into an update.
            kubectl.kubernetes.io/last-applied-configuration: {$once: "{{null}}"}
        spec:
          commonName: "{{first vars.dnsNames}}"
          dnsNames: {$if: $.vars.dnsNames, $value: "{{vars.dnsNames}}"}
          issuerRef: "{{vars.issuerRef}}"
          secretName: "{{parent.spec.secretName}}"
          secretTemplate:
            labels: {networking.internal.knative.dev/certificate-uid: "{{parent.metadata.uid}}"}

  checks:
    # These three guard the child. The first that fails becomes the Ready condition.
    commonName:
      when: $.vars.isLong
      reason: CommonName Too Long
      assert:
        - require: $.vars.domain != ''
          message: >-
            error creating cert-manager certificate: CommonName ({{vars.firstName}}) too long and field
            spec.Domain on Kcert is empty, cannot attempt to shorten
        - require: $.vars.domain != $.vars.firstName
          message: "error creating cert-manager certificate: CommonName ({{vars.firstName}}) longer than 63 characters"
        - require: len($.vars.domain) <= 61
          message: >-
            error creating cert-manager certificate: CommonName ({{vars.domain}})(length: {{len vars.domain}})
            too long, prepending short prefix of (k.)(length: 2) will be longer than 64 bytes
    typeIsKnown:
      require: $.vars.key
      reason: certificate type invalid
      message: "error creating cert-manager certificate: certificate type {{vars.type}} is invalid"
    hasIssuerRef:
      when: $.vars.configProblem
      require: $.lookups.existing
      reason: InvalidConfiguration
      message: "{{vars.configProblem}}"

    # These three read the child, and so come after it.
    issuerExists:
      when: $.vars.issuerKind == 'ClusterIssuer' || $.vars.issuerKind == 'Issuer'
      require: $.vars.issuer
      reason: ReconcileFailed
      message: '{{lower vars.issuerKind}}.cert-manager.io "{{vars.issuerRef.name}}" not found'
    solvers:
      reason: ReconcileFailed
      assert:
        - each: "{{vars.hosts}}"
          when: $.item.name != $.vars.shortName
          require: $.vars.solvers[?@.metadata.labels['acme.cert-manager.io/http-domain'] == $.item.sum]
          message: no challenge solver service for domain {{item.name}}; selector=acme.cert-manager.io/http-domain={{item.sum}}
        - each: "{{vars.solvers}}"
          require: $.item.metadata.ownerReferences
          message: challenge solver service {{item.metadata.name}} has no owner
    challengesExist:
      each: "{{vars.solvers}}"
      require: $.lookups.challenges[?@.metadata.name == $.item.metadata.ownerReferences[0].name]
      reason: ReconcileFailed
      message: challenge.acme.cert-manager.io "{{item.metadata.ownerReferences.[0].name}}" not found

  status:
    fields:
      observedGeneration: "{{parent.metadata.generation}}"
      notAfter: "{{children.certificate.status.notAfter}}"
      http01Challenges:
        $cases:
          - $if: $.vars.usesHTTP01 && !$.error
            $value:
              - $each: "{{vars.solvers}}"
                $let: {challenge: "{{lookup lookups.challenges index 'spec'}}"}
                url: http://{{challenge.dnsName}}/.well-known/acme-challenge/{{challenge.token}}
                serviceName: "{{item.metadata.name}}"
                serviceNamespace: "{{item.metadata.namespace}}"
                servicePort: "{{item.spec.ports.[0].targetPort}}"
          - {$if: $.vars.isIssuing, $value: "{{parent.status.http01Challenges}}"}
    conditions:
      Ready: # the first case that applies wins; `from` skips a condition about an older spec
        - when: $.error.reason == 'NotOwned'
          status: "False"
          reason: NotOwned
          message: There is an existing CertManagerCertificate "{{parent.metadata.name}}" that we do not own.
        - when: $.error.verb == 'check' && $.error.reason != 'ReconcileFailed'
          status: "False"
          reason: "{{error.reason}}"
          message: "{{error.message}}"
        - from: &childReady $.children.certificate.status.conditions[?@.type == 'Ready']
          when: $.self.status == 'False' && !match($.self.reason, 'InProgress|Pending|TemporaryCertificate')
        - when: $.error
          status: Unknown
          reason: ReconcileFailed
          message: Cert-Manager certificate has not yet been reconciled.
        - {from: *childReady, when: $.self.status == 'True', reason: "{{null}}", message: "{{null}}"}
        - {from: *childReady, status: Unknown}
        - status: Unknown
          reason: NoCertManagerCertCondition
          message: The ready condition of Cert Manager Certificate does not exist.
      Renewing:
        - {when: $.vars.isRenewing, status: "True"}
        - {when: $.vars.isIssued, status: "{{null}}"}
        - from: $.parent.status.conditions[?@.type == 'Renewing'] # a failed pass leaves it as it was

  events:
    - when: $.wrote.certificate == 'created'
      reason: Created
      message: Created Cert-Manager Certificate {{vars.name}}
    - when: $.wrote.certificate == 'updated'
      reason: Updated
      message: Updated Spec for Cert-Manager Certificate {{vars.name}}
    - when: $.error.source == 'children.certificate' && $.error.verb == 'create' && $.error.reason != 'NotOwned'
      type: Warning
      reason: CreationFailed
      message: "Failed to create Cert-Manager Certificate {{vars.name}}: {{error.message}}"
    - when: $.error.source == 'children.certificate' && $.error.verb == 'update'
      type: Warning
      reason: UpdateFailed
      message: "Failed to update Cert-Manager Certificate {{vars.name}}: {{error.message}}"
    - when: $.error.step == 'status'
      type: Warning
      reason: UpdateFailed
      message: "Failed to update status for Certificate {{vars.name}}: {{error.message}}"
    - when: $.vars.configProblem
      type: Warning
      reason: InvalidConfiguration
      message: "{{vars.configProblem}}"
    - when: $.error && $.error.step != 'status' && $.error.reason != 'InvalidConfiguration'
      type: Warning
      reason: InternalError
      message:
        $cases:
          - $if: $.error.reason == 'NotOwned'
            $value: >-
              knative Certificate {{parent.metadata.name}} in namespace {{parent.metadata.namespace}}
              does not own CertManager Certificate: {{parent.metadata.name}}
          - $if: $.error.source == 'children.certificate'
            $value: "failed to {{error.verb}} Cert-Manager Certificate: {{error.message}}"
          - "{{error.message}}"

  lookups:
    config: {apiVersion: v1, kind: ConfigMap, namespace: "{{params.namespace}}", name: config-certmanager, optional: true}
    # Read only while the configuration is bad, for the issuer that the child has already.
    existing: {apiVersion: cert-manager.io/v1, kind: Certificate, name: "{{parent.metadata.name}}", optional: true}
    clusterIssuer:
      when: $.vars.issuerKind == 'ClusterIssuer'
      apiVersion: cert-manager.io/v1
      kind: ClusterIssuer
      name: "{{vars.issuerRef.name}}"
      optional: true
    issuer:
      when: $.vars.issuerKind == 'Issuer'
      apiVersion: cert-manager.io/v1
      kind: Issuer
      name: "{{vars.issuerRef.name}}"
      optional: true
    services:
      each: "{{vars.hosts}}"
      apiVersion: v1
      kind: Service
      selector: {acme.cert-manager.io/http-domain: "{{item.sum}}"}
    challenges:
      after: [checks.solvers]
      each: "{{vars.solvers}}"
      apiVersion: acme.cert-manager.io/v1
      kind: Challenge
      name: "{{item.metadata.ownerReferences.[0].name}}"
      optional: true

  # Each is worked out only when something reads it, and so is each lookup.
  vars:
    name: "{{parent.metadata.namespace}}/{{parent.metadata.name}}"

    # The names. A common name has at most 63 bytes, so a longer one gives way to `k.DOMAIN`.
    firstName: "{{first parent.spec.dnsNames}}"
    isLong: "{{gt (len vars.firstName) 63}}"
    domain: "{{default parent.spec.domain ''}}"
    shortName: k.{{vars.domain}}
    dnsNames:
      - {$if: $.vars.isLong, $value: "{{vars.shortName}}"}
      - {$each: "{{parent.spec.dnsNames}}", $value: "{{item}}"}

    # The issuer. The certificate's type picks a key of the ConfigMap, whose value is YAML.
    type: "{{default parent.metadata.labels.[networking.knative.dev/certificate-type] 'external-domain'}}"
    keys:
      external-domain: issuerRef
      cluster-local-domain: clusterLocalIssuerRef
      system-internal: systemInternalIssuerRef
    key: "{{lookup vars.keys vars.type}}"
    issuers:
      $each: "{{pick (default lookups.config.data (dict)) (values vars.keys)}}"
      $let: {setting: "{{ternary (isYaml item.value) (default (fromYaml item.value) (dict)) false}}"}
      "{{item.key}}": "{{ternary (eq (typeOf setting) 'map') (pick setting 'name' 'kind' 'group') false}}"
    configProblem:
      $let:
        badKeys: # not a mapping, or with a field that is not text
          - $each: "{{vars.issuers}}"
            $if: "!$.item.value || $.item.value[?@ != null && typeOf(@) != 'string']"
            $value: "{{item.key}}"
      $cases:
        - {$if: "!$.lookups.config", $value: "ConfigMap {{params.namespace}}/config-certmanager does not exist"}
        - $if: $.badKeys
          $value: >-
            ConfigMap {{params.namespace}}/config-certmanager is invalid: {{join badKeys ', '}} must be a YAML
            mapping whose name, kind and group are text
    issuerRef:
      # Another issuer means another certificate, so a mistake must not fall back to the default.
      $if: $.vars.configProblem
      $value: "{{lookups.existing.spec.issuerRef}}"
      $else:
        $merge:
          - {kind: ClusterIssuer, name: knative-selfsigned-issuer}
          - "{{lookup vars.issuers vars.key}}"

    # How far cert-manager has come with the child's present spec.
    isIssued:
      $first: >-
        $.children.certificate.status.conditions[?@.type == 'Ready' && @.status == 'True'
        && (!@.observedGeneration || @.observedGeneration == $.children.certificate.metadata.generation)]
    isRenewing: {$if: $.vars.isIssued && $.now >= $.children.certificate.status.renewalTime, $value: true}
    isIssuing: "{{or (not vars.isIssued) vars.isRenewing}}"

    # HTTP-01: from the issuer to each name's solver Services, and from each of those to its Challenge.
    issuerKind:
      $if: $.vars.isIssuing && (!$.vars.issuerRef.group || $.vars.issuerRef.group == 'cert-manager.io')
      $value: "{{vars.issuerRef.kind}}"
    issuer: "{{default lookups.clusterIssuer lookups.issuer}}"
    usesHTTP01: "{{vars.issuer.spec.acme.solvers.[0].http01}}"
    hosts:
      - {$if: $.vars.usesHTTP01, $each: "{{vars.dnsNames}}", name: "{{item}}", sum: "{{string (adler32 item)}}"}
    solvers: "{{flatten lookups.services}}"
