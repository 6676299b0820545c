# An App runs its migration once for each image, and only then rolls that image out.
# Its pods restart when its ConfigMap changes.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: app}
spec:
  parent:
    apiVersion: example.com/v1
    kind: App
    define:
      spec:
        image: {type: string, required: true}
        migrate: {items: string, required: true, description: The command that migrates the data.}
        configMap: {type: string, required: true, description: The ConfigMap that holds the environment.}
        replicas: {type: integer, minimum: 1, default: 1}
        maxReplicas: {type: integer, minimum: 1, description: Scale between replicas and this.}
      columns:
        - {name: Image, path: .status.image}
        - {name: Ready, path: '.status.conditions[?(@.type=="Ready")].status'}

  vars:
    name: "{{parent.metadata.name}}"
    container:
      image: "{{parent.spec.image}}"
      envFrom: [{configMapRef: {name: "{{parent.spec.configMap}}"}}]

  lookups:
    config: {apiVersion: v1, kind: ConfigMap, name: "{{parent.spec.configMap}}"}

  children:
    # The name follows the image, so a new image gets a new Job, and the old Job is deleted.
    migration:
      after: [lookups.config]
      update: false # a Job's pods cannot be changed
      template:
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: "{{shorten vars.name 46}}-migrate-{{truncate (sha256 parent.spec.image) 8}}"
        spec:
          backoffLimit: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - {$merge: "{{vars.container}}", name: migrate, command: "{{parent.spec.migrate}}"}

    # Until the Job is complete this step is held, and the Deployment runs on as it was.
    deployment:
      after: [children.migration]
      template:
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: "{{vars.name}}"}
        spec:
          replicas:
            $if: $.parent.spec.maxReplicas
            $value: {$once: "{{parent.spec.replicas}}"} # from then on, the autoscaler's
            $else: "{{parent.spec.replicas}}"
          selector:
            matchLabels: {example.com/app: "{{shorten vars.name}}"}
          template:
            metadata:
              labels: {example.com/app: "{{shorten vars.name}}"}
              annotations: {example.com/config-hash: "{{sha256 (default lookups.config.data (dict))}}"}
            spec:
              containers:
                - {$merge: "{{vars.container}}", name: app, resources: {requests: {cpu: 100m}}}

    autoscaler:
      when: $.parent.spec.maxReplicas
      template:
        apiVersion: autoscaling/v2
        kind: HorizontalPodAutoscaler
        metadata: {name: "{{vars.name}}"}
        spec:
          scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: "{{children.deployment.metadata.name}}"}
          minReplicas: "{{parent.spec.replicas}}"
          maxReplicas: "{{parent.spec.maxReplicas}}"

  status:
    fields:
      observedGeneration: "{{parent.metadata.generation}}"
      image: "{{children.deployment.spec.template.spec.containers.[0].image}}"
    conditions:
      Ready:
        - {when: $.error, status: "False", reason: "{{error.reason}}", message: "{{error.message}}"}
        - {when: $.ready, status: "True", reason: Available}
        - {status: Unknown, reason: Progressing, message: "waiting for {{first waiting}}"}
