# A Database gets PostgreSQL servers, a password and backups. Changing the param `image` upgrades every Database:
# a migration runs first, and then the servers are replaced one at a time, the primary last.
#
# It leaves out replication and fail-over: server 0 is always the primary, and the others start empty. It also leaves
# out pg_upgrade, so stay within one major version. Deleting a Database deletes its data and its backups.
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: database}
spec:
  params:
    image: postgres:17.2

  parent:
    apiVersion: example.com/v1
    kind: Database
    define:
      spec:
        instances: {type: integer, minimum: 1, maximum: 10, default: 3} # up to ten, names sort as ordinals do
        storage: {type: string, default: 1Gi, pattern: "^[1-9][0-9]*[MGT]i$", description: Claims never shrink.}
        storageClassName: {type: string, immutable: true, description: It must allow volume expansion.}
        backupSchedule: {type: string, default: "0 3 * * *"}
      scale: {spec: .spec.instances, status: .status.instances, selector: .status.selector}
      formerVersions:
        v1alpha1: {deprecated: true, renamed: {spec.replicas: spec.instances}}
      columns:
        - {name: Image, path: .status.image}
        - {name: Ready, path: '.status.conditions[?(@.type=="Ready")].status'}

  vars:
    name: "{{shorten parent.metadata.name 40}}"
    labels: {example.com/database: "{{vars.name}}"}
    password: {secretKeyRef: {name: "{{children.password.metadata.name}}", key: password}}
    client:
      image: "{{params.image}}"
      env:
        - {name: PGHOST, value: "{{children.primary.metadata.name}}"}
        - {name: PGUSER, value: postgres}
        - {name: PGPASSWORD, valueFrom: "{{vars.password}}"}
    claim:
      accessModes: [ReadWriteOnce]
      storageClassName: "{{parent.spec.storageClassName}}"
      resources: {requests: {storage: "{{parent.spec.storage}}"}}
    # A pod that is shutting down can still say that it is ready.
    up:
      $all: $.lookups.pods[?!@.metadata.deletionTimestamp && @.status.conditions[?@.type == 'Ready' && @.status == 'True']].metadata.name
    outdated:
      $all: $.lookups.pods[?@.metadata.labels['controller-revision-hash'] != $.children.servers.status.updateRevision].metadata.name
    # Until the StatefulSet's status has caught up, its updateRevision is the old one.
    observed: "{{eq children.servers.status.observedGeneration children.servers.metadata.generation}}"
    allUp: "{{and (eq vars.up.length parent.spec.instances) (eq lookups.pods.length parent.spec.instances)}}"
    settled: "{{and vars.observed vars.allUp (not vars.outdated)}}"

  lookups:
    pods: {apiVersion: v1, kind: Pod, selector: "{{vars.labels}}"}
    claims: {apiVersion: v1, kind: PersistentVolumeClaim, selector: "{{vars.labels}}"}

  children:
    password:
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{vars.name}}-password"}
        stringData: {password: {$once: "{{random 32}}"}}

    headless:
      template:
        apiVersion: v1
        kind: Service
        metadata: {name: "{{vars.name}}-servers"}
        spec: {clusterIP: None, selector: "{{vars.labels}}", ports: [{port: 5432}]}

    primary:
      template:
        apiVersion: v1
        kind: Service
        metadata: {name: "{{vars.name}}-primary"}
        spec: {selector: {statefulset.kubernetes.io/pod-name: "{{vars.name}}-0"}, ports: [{port: 5432}]}

    # status.image is the last image that all servers ran. A new Database has none, and one that goes back to it needs
    # no migration, so neither waits for a Job whose server may be down.
    migration:
      when: $.parent.status.image && $.parent.status.image != $.params.image
      update: false # a Job's pods cannot be changed
      template:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: "{{vars.name}}-migrate-{{truncate (sha256 params.image) 8}}"}
        spec:
          backoffLimit: 2
          template:
            spec:
              restartPolicy: Never
              containers: # ANALYZE stands in for your own migration
                - {$merge: "{{vars.client}}", name: migrate, command: [psql, --command, ANALYZE]}

    # Until the Job is complete this step is held, and the servers run on as they were.
    servers:
      after: [children.migration]
      template:
        apiVersion: apps/v1
        kind: StatefulSet
        metadata: {name: "{{vars.name}}"}
        spec:
          replicas: "{{parent.spec.instances}}"
          serviceName: "{{children.headless.metadata.name}}"
          updateStrategy: {type: OnDelete}
          podManagementPolicy: Parallel # a broken pod must not keep another from coming back
          persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete} # the data goes with its password
          selector: {matchLabels: "{{vars.labels}}"}
          template:
            metadata: {labels: "{{vars.labels}}"}
            spec:
              containers:
                - name: postgres
                  image: "{{params.image}}"
                  env:
                    - {name: POSTGRES_PASSWORD, valueFrom: "{{vars.password}}"}
                    - {name: PGDATA, value: /var/lib/postgresql/data/pgdata} # initdb refuses a volume's lost+found
                  readinessProbe: {exec: {command: [pg_isready, --host, 127.0.0.1]}}
                  volumeMounts: [{name: data, mountPath: /var/lib/postgresql/data}]
          volumeClaimTemplates: # these cannot be changed, so patches.grow resizes the claims
            $once: [{metadata: {name: data}, spec: "{{vars.claim}}"}]

    backupClaim:
      update: false # its label lets patches.grow resize it too
      ready: true # some classes bind a claim only when the first backup runs
      template:
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata: {name: "{{vars.name}}-backup", labels: "{{vars.labels}}"}
        spec: "{{vars.claim}}"

    backup:
      after: [children.migration] # an image that fails its migration must not stop the backups
      template:
        apiVersion: batch/v1
        kind: CronJob
        metadata: {name: "{{vars.name}}-backup"}
        spec:
          schedule: "{{parent.spec.backupSchedule}}"
          concurrencyPolicy: Forbid
          jobTemplate:
            spec:
              template:
                spec:
                  restartPolicy: Never
                  volumes: [{name: backup, persistentVolumeClaim: {claimName: "{{children.backupClaim.metadata.name}}"}}]
                  containers:
                    - $merge: "{{vars.client}}"
                      name: backup
                      command: [sh, -c, pg_dumpall --file /backup/next.sql && mv /backup/next.sql /backup/latest.sql]
                      volumeMounts: [{name: backup, mountPath: /backup}]

  patches:
    # The API server lets only a bound claim grow. That of a later replica starts at the first size, and grows here.
    grow:
      each: "{{lookups.claims}}"
      when: $.item.status.phase == 'Bound' && quantity($.item.spec.resources.requests.storage) < quantity($.parent.spec.storage)
      target: {apiVersion: v1, kind: PersistentVolumeClaim, name: "{{item.metadata.name}}"}
      force: true
      onDelete: keep
      fields: {spec: {resources: {requests: {storage: "{{parent.spec.storage}}"}}}}

  deletes:
    # An outdated pod that is down goes at once. One that is up goes only if it is the highest and all are up.
    # krule reads the pods again just before it deletes one, so a stale cache cannot take a second one down.
    replace:
      each: "{{vars.outdated}}"
      when: $.vars.observed && (!contains($.vars.up, $.item) || $.vars.allUp && $.item == last($.vars.outdated))
      target: {apiVersion: v1, kind: Pod, name: "{{item}}"}

  status:
    fields:
      observedGeneration: "{{parent.metadata.generation}}"
      image: {$if: $.vars.settled, $value: "{{params.image}}", $else: "{{parent.status.image}}"}
      instances: "{{vars.up.length}}"
      selector: "example.com/database={{vars.name}}"
      host: "{{children.primary.metadata.name}}"
      secret: "{{children.password.metadata.name}}"
    conditions:
      Ready:
        - {when: $.error, status: "False", reason: "{{error.reason}}", message: "{{error.message}}"}
        - {when: $.ready && $.vars.settled, status: "True", reason: Available}
        - {when: "contains($.waiting, 'children.migration')", status: Unknown, reason: Migrating}
        - {status: Unknown, reason: Progressing, message: "{{vars.up.length}} of {{parent.spec.instances}} servers are up"}
