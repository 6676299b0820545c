apiVersion: krule.dev/v1
kind: RuleTest
anchors:
  - &inService
    result: {AutoScalingGroups: [{AutoScalingGroupName: workers, Instances: [{InstanceId: i-1, LifecycleState: InService}]}]}
  - &waiting
    result: {AutoScalingGroups: [{AutoScalingGroupName: workers, Instances: [{InstanceId: i-1, LifecycleState: "Terminating:Wait"}]}]}
  - &proceeding
    result: {AutoScalingGroups: [{AutoScalingGroupName: workers, Instances: [{InstanceId: i-1, LifecycleState: "Terminating:Proceed"}]}]}
given:
  - apiVersion: infrastructure.giantswarm.io/v1alpha3
    kind: AWSMachineDeployment
    metadata:
      name: pool1
      labels:
        giantswarm.io/cluster: demo1
        giantswarm.io/machine-deployment: pool1
        aws-operator.giantswarm.io/version: 15.1.0
  - apiVersion: infrastructure.giantswarm.io/v1alpha3
    kind: AWSCluster
    metadata: {name: demo1}
    spec:
      cluster: {dns: {domain: example.com}}
      provider: {credentialSecret: {namespace: default, name: role}}
  - apiVersion: v1
    kind: Secret
    metadata: {name: role}
    stringData: {aws.awsoperator.arn: "arn:aws:iam::111122223333:role/operator"}
replies:
  instances:
    result: {reservationSet: [{instancesSet: [{tagSet: [{key: "aws:autoscaling:groupName", value: workers}]}]}]}
  groups: *waiting
  addresses:
    result: {reservationSet: [{instancesSet: [{privateDnsName: node1}]}]}
cases:
  - name: a DrainerConfig goes only once its hook is released
    expect:
      children:
        DrainerConfig/node1:
          metadata:
            annotations: {aws-operator.giantswarm.io/instance: i-1}
            ownerReferences: null
          spec:
            guest: {cluster: {id: demo1, api: {endpoint: api.demo1.k8s.example.com}}, node: {name: node1}}
      events: []
    steps:
      - name: AWS refuses the release
        patch:
          DrainerConfig/node1: {status: {conditions: [{type: Drained, status: "True"}]}}
        replies:
          release: {error: {code: AccessDenied, message: not authorized}}
        expect:
          deleted: []
          errors: [{step: calls.release, reason: AccessDenied}]
      - name: the hook has timed out meanwhile
        wait: 2m
        replies:
          groups: *proceeding
          release: {error: {code: ValidationError, message: No active Lifecycle Action found with instance ID i-1}}
        expect:
          deleted: [DrainerConfig/node1]
          created: []
          errors: []

  - name: an instance with no DNS name is released without a drain
    replies:
      addresses: {result: {reservationSet: [{instancesSet: [{privateDnsName: null}]}]}}
      release: {result: {}}
    expect:
      children: {}
      calls:
        - step: calls.instances
        - step: calls.groups
        - step: calls.addresses
        - step: calls.release
          arguments:
            parameters: {AutoScalingGroupName: workers, InstanceId: i-1, LifecycleHookName: NodePool}

  - name: a failed lookup in AWS deletes nothing, and an empty one does
    expect:
      created: [DrainerConfig/node1]
    steps:
      - wait: 2m
        replies:
          instances: {error: {code: Throttling, message: Rate exceeded}}
        expect:
          deleted: []
          states: {children.drain: held}
      - wait: 2m
        replies:
          instances: {result: {reservationSet: null}}
        expect:
          deleted: [DrainerConfig/node1]
          calls: [{step: calls.instances}]

  - name: a deleted pool is kept while it has instances
    replies:
      groups: *inService
    expect:
      children: {}
    steps:
      - delete: [AWSMachineDeployment/pool1]
        expect:
          held: the pool has 1 instances and 0 DrainerConfigs
      - wait: 2m
        replies:
          instances: {result: {reservationSet: null}}
        expect:
          objects: {AWSMachineDeployment/pool1: null}
