# Installs krule in the namespace krule, ready for Rule objects. See docs/operations.md.
# deploy/build-manifest makes this file from the chart.
apiVersion: v1
kind: Namespace
metadata:
  name: krule
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: libraries.krule.dev
spec:
  group: krule.dev
  scope: Cluster
  names: {kind: Library, plural: libraries}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Templates that Rule objects share. An edit to it is an edit to each rule that uses it.
          required: [spec]
          properties:
            spec:
              type: object
              description: The templates, as in a library's file.
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rules.krule.dev
spec:
  group: krule.dev
  scope: Cluster
  names: {kind: Rule, plural: rules}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Running, type: string, jsonPath: .status.runningVersion}
        - {name: Offered, type: string, jsonPath: .status.offeredVersion}
        - {name: Parents, type: integer, jsonPath: .status.parents.total}
        - {name: Failed, type: integer, jsonPath: .status.parents.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: One controller, which krule runs with all of its own rights.
          required: [spec]
          properties:
            # A typed schema would prune a misspelt key, which the loader must see in order to refuse it.
            spec:
              type: object
              description: What the controller does, as in a rule file.
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              # This makes a GitOps tool wait for the first status.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: krule
  namespace: "krule"
  labels:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
    app.kubernetes.io/version: "0.3.0"
spec:
  maxUnavailable: 1
  # Pods that cannot start must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: krule
      app.kubernetes.io/instance: "krule"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "krule"
  namespace: "krule"
  labels:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
    app.kubernetes.io/version: "0.3.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: krule-rules
  namespace: "krule"
  labels:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
    app.kubernetes.io/version: "0.3.0"
data:
  {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: krule
    app.kubernetes.io/name: krule
    app.kubernetes.io/version: 0.3.0
  name: krule:krule:engine
rules:
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - libraries.krule.dev
    resources:
    - customresourcedefinitions
    verbs:
    - create
    - get
    - patch
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - rules.krule.dev
    resources:
    - customresourcedefinitions
    verbs:
    - create
    - get
    - patch
  - apiGroups:
    - krule.dev
    resources:
    - libraries
    verbs:
    - list
    - watch
  - apiGroups:
    - krule.dev
    resources:
    - rules
    verbs:
    - list
    - patch
    - watch
  - apiGroups:
    - krule.dev
    resources:
    - rules/status
    verbs:
    - patch
  - apiGroups:
    - apiextensions.k8s.io
    resources:
    - customresourcedefinitions
    verbs:
    - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: krule
    app.kubernetes.io/name: krule
    app.kubernetes.io/version: 0.3.0
  name: krule:krule:engine
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "krule:krule:engine"
subjects:
  - kind: ServiceAccount
    namespace: "krule"
    name: "krule"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: krule
    app.kubernetes.io/name: krule
    app.kubernetes.io/version: 0.3.0
  name: krule:krule:engine
  namespace: default
rules:
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
    - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: krule
    app.kubernetes.io/name: krule
    app.kubernetes.io/version: 0.3.0
  name: krule:krule:engine
  namespace: krule
rules:
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - krule
    resources:
    - leases
    verbs:
    - create
    - get
    - patch
  - apiGroups:
    - ""
    resourceNames:
    - krule-state
    resources:
    - configmaps
    verbs:
    - create
    - get
    - patch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
    - patch
  - apiGroups:
    - ""
    resources:
    - configmaps
    verbs:
    - create
    - get
    - patch
    - delete
  - apiGroups:
    - ""
    resourceNames:
    - krule-webhook
    resources:
    - secrets
    verbs:
    - create
    - get
    - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: krule
    app.kubernetes.io/name: krule
    app.kubernetes.io/version: 0.3.0
  name: krule:krule:engine
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "krule:krule:engine"
subjects:
  - kind: ServiceAccount
    namespace: "krule"
    name: "krule"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: krule
    app.kubernetes.io/name: krule
    app.kubernetes.io/version: 0.3.0
  name: krule:krule:engine
  namespace: krule
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "krule:krule:engine"
subjects:
  - kind: ServiceAccount
    namespace: "krule"
    name: "krule"
---
apiVersion: v1
kind: Service
metadata:
  name: krule
  namespace: "krule"
  labels:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
    app.kubernetes.io/version: "0.3.0"
spec:
  # Each replica has its own metrics, so there is nothing to balance.
  clusterIP: None
  selector:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# The API server sends the conversions of defined kinds here, and any ready replica answers.
apiVersion: v1
kind: Service
metadata:
  name: krule-webhook
  namespace: "krule"
  labels:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
  ports:
    - {name: webhook, port: 9443, targetPort: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: krule
  namespace: "krule"
  labels:
    app.kubernetes.io/name: krule
    app.kubernetes.io/instance: "krule"
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 2
  strategy:
    # An old pod goes only once a new one has warm caches.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: krule
      app.kubernetes.io/instance: "krule"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: krule
        app.kubernetes.io/name: krule
        app.kubernetes.io/version: 0.3.0
    spec:
      serviceAccountName: "krule"
      automountServiceAccountToken: true
      # A Service named krule would otherwise add KRULE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: krule
          image: "localhost/krule:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --rules=/etc/krule/rules
            - --rule-objects
            - --webhook-listen=0.0.0.0:9443
            - --webhook-service=krule-webhook
            - --listen=0.0.0.0:8080
            - --leader-elect
            - --lease-name=krule
            - --lease-duration=15s
            - --system-namespace=krule
            - --state=krule-state
            - --log-level=info
            - --log-format=json
          ports:
            - {name: http, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          # Whole volumes: a subPath mount would never see a change.
          volumeMounts:
            - {name: rules, mountPath: /etc/krule/rules, readOnly: true}
      volumes:
        - name: rules
          configMap: {name: krule-rules}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: krule
                    app.kubernetes.io/instance: "krule"
