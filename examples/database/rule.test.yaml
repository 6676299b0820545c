apiVersion: krule.dev/v1
kind: RuleTest
# No other controller runs here, so the cases play the StatefulSet's: they write its status, its pods and its claims.
anchors:
  - &up {conditions: [{type: Ready, status: "True"}]}
  - &down {conditions: [{type: Ready, status: "False"}]}
  - &old {example.com/database: orders, controller-revision-hash: old}
  - &new {example.com/database: orders, controller-revision-hash: new}
  - &pod
    apiVersion: v1
    kind: Pod
    status: *up
  - &claim
    apiVersion: v1
    kind: PersistentVolumeClaim
    spec: {resources: {requests: {storage: 1Gi}}}
    status: {phase: Bound}
  - &start
    name: the servers come up
    apply:
      - {<<: *pod, metadata: {name: orders-0, labels: *old}}
      - {<<: *pod, metadata: {name: orders-1, labels: *old}}
      - {<<: *pod, metadata: {name: orders-2, labels: *old}}
    patch:
      StatefulSet/orders: {status: {observedGeneration: 1, updateRevision: old, replicas: 3, readyReplicas: 3}}
    expect:
      status: {image: "postgres:17.2", conditions: {Ready: {status: "True"}}}
  - &upgrade
    name: a new image starts the migration, and nothing else
    set: ["database.image=postgres:17.3"]
    expect:
      created: [Job/orders-migrate-2d047604]
      updated: []
      status: {conditions: {Ready: {status: Unknown, reason: Migrating}}}
  - &migrate
    name: the image follows the migration
    patch:
      Job/orders-migrate-2d047604: {status: {conditions: [{type: Complete, status: "True"}]}}
    expect:
      updated: [StatefulSet/orders, CronJob/orders-backup]
      deleted: []
      status: {image: "postgres:17.2", conditions: {Ready: {status: Unknown}}}
  - &observe
    name: the highest pod goes first
    patch:
      StatefulSet/orders: {status: {observedGeneration: 2, updateRevision: new}}
    expect: {deleted: [Pod/orders-2]}
given:
  - {apiVersion: example.com/v1, kind: Database, metadata: {name: orders}, spec: {storageClassName: expandable}}
cases:
  - name: a new database needs no migration
    expect:
      children:
        Secret/orders-password: {stringData: {password: {$matches: "^[A-Za-z0-9]{32}$"}}}
        Service/orders-servers: {spec: {clusterIP: None}}
        Service/orders-primary: {spec: {selector: {statefulset.kubernetes.io/pod-name: orders-0}}}
        StatefulSet/orders: {spec: {replicas: 3, updateStrategy: {type: OnDelete}}}
        PersistentVolumeClaim/orders-backup: {}
        CronJob/orders-backup: {spec: {schedule: "0 3 * * *"}}
      status: {image: null, host: orders-primary, secret: orders-password, conditions: {Ready: {status: Unknown}}}
    steps: [*start]

  - name: pods are replaced one at a time, the primary last
    expect: {errors: []}
    steps:
      - *start
      - *upgrade
      - *migrate
      - *observe
      - apply: [{<<: *pod, metadata: {name: orders-2, labels: *new}, status: *down}]
        expect: {deleted: []}
      - patch: {Pod/orders-2: {status: *up}}
        expect: {deleted: [Pod/orders-1]}
      - apply: [{<<: *pod, metadata: {name: orders-1, labels: *new}}]
        expect:
          deleted: [Pod/orders-0]
          status: {image: "postgres:17.2", conditions: {Ready: {status: Unknown}}}
      - apply: [{<<: *pod, metadata: {name: orders-0, labels: *new}}]
        expect:
          deleted: [Job/orders-migrate-2d047604]
          status: {image: "postgres:17.3", conditions: {Ready: {status: "True"}}}

  - name: a pod that is shutting down holds the others up
    expect: {errors: []}
    steps:
      - *start
      - *upgrade
      - *migrate
      - patch: {Pod/orders-1: {metadata: {labels: *new, finalizers: [example.com/slow]}}}
        delete: [Pod/orders-1]
      - patch: {StatefulSet/orders: {status: {observedGeneration: 2, updateRevision: new}}}
        expect: {deleted: []}

  - name: no pod goes while the StatefulSet's status is behind
    expect: {errors: []}
    steps:
      - *start
      - *upgrade
      - *migrate
      - *observe
      - set: ["database.image=postgres:17.2"]
        apply: [{<<: *pod, metadata: {name: orders-2, labels: *new}}]
        expect: {deleted: [Job/orders-migrate-2d047604]}

  - name: the old image heals a broken pod, with no migration
    expect: {errors: []}
    steps:
      - *start
      - *upgrade
      - *migrate
      - *observe
      - apply: [{<<: *pod, metadata: {name: orders-2, labels: *new}, status: *down}]
      - set: ["database.image=postgres:17.2"]
        expect: {created: [], deleted: [Job/orders-migrate-2d047604]}
      - patch: {StatefulSet/orders: {status: {observedGeneration: 3, updateRevision: old}}}
        expect: {deleted: [Pod/orders-2]}

  - name: a failed migration leaves the old image running
    expect: {errors: []}
    steps:
      - *start
      - *upgrade
      - patch:
          Job/orders-migrate-2d047604: {status: {conditions: [{type: Failed, status: "True"}]}}
        expect:
          updated: []
          status: {image: "postgres:17.2", conditions: {Ready: {status: "False", reason: JobFailed}}}
      - set: ["database.image=postgres:17.2"]
        expect:
          deleted: [Job/orders-migrate-2d047604]
          status: {conditions: {Ready: {status: "True"}}}

  - name: claims grow once they are bound, and never shrink
    apply: [{<<: *claim, metadata: {name: data-orders-0, labels: {example.com/database: orders}}}]
    expect: {errors: []}
    steps:
      - patch:
          Database/orders: {spec: {storage: 10Gi}}
          PersistentVolumeClaim/orders-backup: {status: {phase: Bound}}
        expect:
          objects:
            PersistentVolumeClaim/data-orders-0: &grown {spec: {resources: {requests: {storage: 10Gi}}}}
            PersistentVolumeClaim/orders-backup: *grown
            StatefulSet/orders: {spec: {volumeClaimTemplates: [{spec: {resources: {requests: {storage: 1Gi}}}}]}}
      - name: a later replica's claim
        apply: [{<<: *claim, metadata: {name: data-orders-1, labels: {example.com/database: orders}}, status: {phase: Pending}}]
        expect: {updated: []}
      - patch: {PersistentVolumeClaim/data-orders-1: {status: {phase: Bound}}}
        expect: {objects: {PersistentVolumeClaim/data-orders-1: *grown}}
      - patch: {Database/orders: {spec: {storage: 2Gi}}}
        expect: {updated: [], errors: []}
