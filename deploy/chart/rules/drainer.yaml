# The node pool drainer of aws-operator. See docs/rules/drainer.md.
#
# An instance that a lifecycle hook holds gets a DrainerConfig, which asks node-operator to drain its node.
# Once that is done, the hook is released and the DrainerConfig deleted, which deletes the Node too.
apiVersion: krule.dev/v1
kind: Rule
metadata:
  name: drainer
spec:
  parent:
    apiVersion: infrastructure.giantswarm.io/v1alpha3
    kind: AWSMachineDeployment
    selector:
      aws-operator.giantswarm.io/version: "{{params.version}}"
    when: >-
      $.parent.metadata.annotations['cluster.x-k8s.io/paused'] != 'true' &&
      $.parent.metadata.annotations['operatorkit.giantswarm.io/paused'] != 'true'

  params:
    version: 15.1.0 # handle the pools that are labelled with this operator version
    region: "" # by default AWS_REGION
    endpoint: "" # by default AWS's own
    poll: 2m
    secretNamespace: "" # the namespace besides its own that a credentialSecret may name, or * for any

  resync: "{{params.poll}}"

  vars:
    cluster: "{{default parent.metadata.labels.[giantswarm.io/cluster] ''}}"
    pool: "{{default parent.metadata.labels.[giantswarm.io/machine-deployment] ''}}"
    poolLabels:
      giantswarm.io/cluster: "{{vars.cluster}}"
      giantswarm.io/machine-deployment: "{{vars.pool}}"
    secretRef: "{{lookups.awsCluster.spec.provider.credentialSecret}}"
    account:
      region: "{{params.region}}"
      endpoint: "{{params.endpoint}}"
      assumeRole:
        roleArn: "{{b64dec lookups.credentials.data.[aws.awsoperator.arn]}}"

    # What AWS says.
    groupTags:
      $all: $.calls.instances.result.reservationSet[*].instancesSet[*].tagSet[?@.key == 'aws:autoscaling:groupName'].value
    groupNames: "{{sort (unique (compact vars.groupTags))}}"
    members:
      - $each: "{{default calls.groups.result.AutoScalingGroups []}}"
        $as: group
        $value:
          $each: "{{default group.Instances []}}"
          $value: {id: "{{item.InstanceId}}", group: "{{group.AutoScalingGroupName}}", state: "{{item.LifecycleState}}"}
    terminating:
      $all: $.vars.members[?@.state == 'Terminating:Wait' || @.state == 'Terminating:Proceed']
    waiting: "{{where vars.members 'state' 'Terminating:Wait'}}"
    # The waiting instances again, by node name. One that is dead already has none.
    nodes:
      - $each: "{{calls.addresses}}"
        id: "{{item.item.id}}"
        name: "{{item.result.reservationSet.[0].instancesSet.[0].privateDnsName}}"

    # What the cluster says.
    drains:
      - $each: "{{lookups.drains}}"
        name: "{{item.metadata.name}}"
        id: "{{default item.metadata.annotations.[aws-operator.giantswarm.io/instance] ''}}"
        finished:
          $if: >-
            $.item.status.conditions[?match(@.type, 'Drained|Timeout') && @.status == 'True'] ||
            $.lookups.cluster.metadata.deletionTimestamp
          $value: true
          $else: false

    # What follows. A drain is over once its instance has left. One that names none lasts as long as the AWSCluster.
    open:
      - $each: "{{vars.drains}}"
        $if: $.vars.terminating[?@.id == $.item.id] || $.item.id == '' && $.lookups.awsCluster
        $value: "{{item}}"
    releasable:
      - {$each: "{{vars.open}}", $if: $.item.finished, $value: "{{item}}"}
      - {$each: "{{vars.nodes}}", $if: "!$.item.name", $value: "{{item}}"}
    wanted:
      - $each: "{{concat vars.open vars.nodes}}"
        $if: $.item.name && !$.calls.release[?@.item.id == $.item.id]
        $value: "{{item}}"

  lookups:
    awsCluster:
      when: $.vars.cluster != ''
      apiVersion: infrastructure.giantswarm.io/v1alpha3
      kind: AWSCluster
      name: "{{vars.cluster}}"
      optional: true
    credentials:
      apiVersion: v1
      kind: Secret
      namespace: "{{vars.secretRef.namespace}}"
      namespaces: ["{{params.secretNamespace}}"]
      name: "{{vars.secretRef.name}}"
    cluster:
      apiVersion: cluster.x-k8s.io/v1beta1
      kind: Cluster
      name: "{{vars.cluster}}"
      optional: true
    drains:
      apiVersion: core.giantswarm.io/v1alpha1
      kind: DrainerConfig
      selector: "{{vars.poolLabels}}"

  checks:
    credentials:
      during: always
      # Without its AWSCluster a live pool waits, and one that is being deleted has no instances.
      ready: $.lookups.awsCluster || $.deleting
      assert:
        - when: $.lookups.awsCluster
          assert:
            - require: length($.vars.secretRef.name) > 0 && length($.vars.secretRef.namespace) > 0
              reason: InvalidCluster
              message: AWSCluster {{vars.cluster}} needs a name and a namespace in spec.provider.credentialSecret
            - require: length($.vars.account.assumeRole.roleArn) > 0
              reason: InvalidSecret
              message: Secret {{vars.secretRef.namespace}}/{{vars.secretRef.name}} has no aws.awsoperator.arn

  # No call has `every`: an old "waiting" would bring back a DrainerConfig that was just deleted.
  calls:
    instances:
      during: always
      when: $.lookups.awsCluster
      # So that no DrainerConfig is judged by an answer older than itself.
      after: [lookups.drains]
      readOnly: true
      aws:
        $merge: "{{vars.account}}"
        service: ec2
        action: DescribeInstances
        parameters:
          Filter:
            - {Name: "tag:giantswarm.io/cluster", Value: ["{{vars.cluster}}"]}
            - {Name: "tag:giantswarm.io/stack", Value: [tcnp]}
            - {Name: "tag:giantswarm.io/machine-deployment", Value: ["{{vars.pool}}"]}
            - {Name: instance-state-name, Value: [pending, running, stopped, stopping]}
    groups:
      during: always
      # To AWS, no names means every group in the account.
      when: $.vars.groupNames
      readOnly: true
      aws:
        $merge: "{{vars.account}}"
        service: autoscaling
        action: DescribeAutoScalingGroups
        parameters:
          AutoScalingGroupNames: "{{vars.groupNames}}"
    addresses:
      during: always
      each: "{{vars.waiting}}"
      partial: true
      tolerate: $.self.error.code == 'InvalidInstanceID.NotFound'
      readOnly: true
      aws:
        $merge: "{{vars.account}}"
        service: ec2
        action: DescribeInstances
        parameters:
          InstanceId: ["{{item.id}}"]
    release:
      during: always
      each: "{{values (indexBy vars.releasable 'id')}}"
      partial: true
      tolerate: >-
        $.self.error.code == 'ValidationError' &&
        search($.self.error.message, '[Nn]o.*[Ll]ife.*[Cc]ycle.*[Ff]ound')
      aws:
        $merge: "{{vars.account}}"
        service: autoscaling
        action: CompleteLifecycleAction
        parameters:
          AutoScalingGroupName: >-
            {{required (first (pluck (where vars.terminating 'id' item.id) 'group'))
              (concat 'DrainerConfig ' item.name ' has no aws-operator.giantswarm.io/instance annotation')}}
          InstanceId: "{{item.id}}"
          LifecycleHookName: NodePool
          LifecycleActionResult: CONTINUE

  children:
    drain:
      during: always
      each: "{{values (indexBy vars.wanted 'name')}}"
      owns: "{{vars.poolLabels}}"
      update: false
      protect: false # it is only a request, and the original operator's have no marks to say why they go
      # Addresses are reused, so a DrainerConfig of this name may be left over from any other instance.
      adopt: true
      replaceWhen: >-
        $.item.id != '' && (
          $.self.metadata.annotations['aws-operator.giantswarm.io/instance'] != $.item.id ||
          $.self.metadata.labels['giantswarm.io/cluster'] != $.vars.cluster)
      template:
        apiVersion: core.giantswarm.io/v1alpha1
        kind: DrainerConfig
        metadata:
          name: "{{item.name}}"
          annotations:
            aws-operator.giantswarm.io/instance: "{{item.id}}"
          labels:
            aws-operator.giantswarm.io/version: "{{params.version}}"
        spec:
          guest:
            cluster:
              id: "{{vars.cluster}}"
              api:
                endpoint: api.{{vars.cluster}}.k8s.{{lookups.awsCluster.spec.cluster.dns.domain}}
            node:
              name: "{{item.name}}"
          versionBundle:
            version: 0.2.0

  finalizer:
    name: operatorkit.giantswarm.io/aws-operator-drainer-controller
    holdWhile: $.vars.members || $.vars.drains
    message: the pool has {{len vars.members}} instances and {{len vars.drains}} DrainerConfigs

  events: []
