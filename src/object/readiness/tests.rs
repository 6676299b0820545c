use super::Readiness;
use crate::object::Object;

/// Each row has the fields of an object in its second generation, and a part of the verdict on it.
#[track_caller]
fn check(kind: &str, rows: &[(&str, &str)]) {
    let (api_version, name) = kind.split_once(' ').unwrap();
    for (rest, expected) in rows {
        let rest = rest.replace("+}", "status: 'True'}").replace("-}", "status: 'False'}");
        let text = format!(
            "{{apiVersion: {api_version}, kind: {name}, metadata: {{name: x, generation: 2}}, {rest}}}"
        );
        let verdict = match Object::from(crate::yaml::from_str(&text).unwrap()).readiness() {
            Readiness::Ready => "READY".into(),
            Readiness::Silent => "SILENT".into(),
            Readiness::Unready(why) => why,
            Readiness::Failed { reason, cause } => format!("!{reason}: {cause}"),
        };
        assert!(
            verdict.contains(expected) && verdict.starts_with('!') == expected.starts_with('!'),
            "{text}: {verdict}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn a_deployment_needs_its_counts_and_its_conditions() {
    let counted = |conditions: &str| format!("spec: {{progressDeadlineSeconds: 600}}, status: {{observedGeneration: 2,
        replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, conditions: [{conditions}]}}");
    check("apps/v1 Deployment", &[
        ("status: {}", "behind"),
        ("status: {observedGeneration: 3}", "behind"),
        ("status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1}", "availableReplicas is 0, not 1"),
        ("status: {observedGeneration: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 2}", "old replicas"),
        ("status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, unavailableReplicas: 1}", "new pods"),
        ("status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1}", "READY"),
        ("spec: {replicas: 0}, status: {observedGeneration: 2}", "READY"),
        (&counted(""), "roll-out"),
        (&counted("{type: Progressing, reason: ReplicaSetUpdated, +}, {type: Available, +}"), "roll-out"),
        (&counted("{type: Progressing, reason: NewReplicaSetAvailable, +}, {type: Available, -}"), "Available"),
        (&counted("{type: Progressing, reason: NewReplicaSetAvailable, +}, {type: Available, +}"), "READY"),
        (&counted("{type: Progressing, reason: ProgressDeadlineExceeded, -}"), "!ProgressDeadlineExceeded"),
        (&counted("{type: ReplicaFailure, reason: FailedCreate, message: quota, +}"), "!FailedCreate"),
        ("status: {observedGeneration: 1, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}", "behind"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_other_workloads_need_all_their_pods() {
    check("apps/v1 StatefulSet", &[
        ("status: {observedGeneration: 2, readyReplicas: 1}", "updatedReplicas"),
        ("status: {observedGeneration: 2, readyReplicas: 1, updatedReplicas: 1}", "READY"),
        ("status: {observedGeneration: 2, replicas: 2, readyReplicas: 1, updatedReplicas: 1}", "old replicas"),
        ("status: {observedGeneration: 2, readyReplicas: 1, updatedReplicas: 1, currentRevision: a, updateRevision: b}", "roll-out"),
        ("spec: {updateStrategy: {rollingUpdate: {partition: 1}}}, status: {observedGeneration: 2, readyReplicas: 1}", "READY"),
        ("spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2, readyReplicas: 1}", "READY"),
    ]);
    check("apps/v1 DaemonSet", &[
        ("status: {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2}", "numberAvailable"),
        ("spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2, desiredNumberScheduled: 1, numberAvailable: 1}", "updatedNumber"),
        ("status: {observedGeneration: 2}", "counted"),
        ("status: {observedGeneration: 2, desiredNumberScheduled: 0}", "READY"),
    ]);
    check("apps/v1 ReplicaSet", &[
        ("status: {replicas: 0}", "behind"),
        ("status: {observedGeneration: 2, replicas: 1, fullyLabeledReplicas: 1}", "availableReplicas"),
        ("status: {observedGeneration: 2, replicas: 1, fullyLabeledReplicas: 1, readyReplicas: 1, availableReplicas: 1}", "READY"),
    ]);
    check("batch/v1 Job", &[
        ("status: {}", "not complete"),
        ("status: {conditions: [{type: Complete, +}]}", "READY"),
        ("status: {conditions: [{type: Failed, message: boom, +}]}", "!JobFailed: boom"),
    ]);
    check("v1 Pod", &[
        ("status: {phase: Pending, conditions: [{type: Ready, +}]}", "not Ready"),
        ("status: {phase: Running, conditions: [{type: Ready, +}]}", "READY"),
        ("status: {phase: Succeeded}", "READY"),
        ("status: {phase: Failed}", "!PodFailed"),
        ("status: {phase: Running, containerStatuses: [{name: c, state: {waiting: {reason: CrashLoopBackOff}}}]}", "!CrashLoopBackOff: its container `c`"),
        ("status: {phase: Pending, initContainerStatuses: [{state: {waiting: {reason: ImagePullBackOff}}}]}", "!ImagePullBackOff"),
        ("status: {phase: Pending, containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]}", "not Ready"),
        ("status: {phase: Pending, conditions: [{type: PodScheduled, reason: Unschedulable, -}]}", "!Unschedulable"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_other_built_in_kinds() {
    check("v1 PersistentVolumeClaim", &[("status: {phase: Pending}", "not Bound"), ("status: {phase: Bound}", "READY"), ("status: {phase: Lost}", "!ClaimLost")]);
    check("v1 Service", &[("spec: {type: LoadBalancer}", "no address"), ("spec: {type: ClusterIP}", "READY")]);
    check("v1 ConfigMap", &[("data: {}", "READY")]);
    check("apiextensions.k8s.io/v1 CustomResourceDefinition", &[
        ("status: {conditions: [{type: Established, reason: Installing, -}]}", "Established"),
        ("status: {conditions: [{type: NamesAccepted, reason: KindConflict, -}, {type: Established, +}]}", "!KindConflict"),
        ("status: {conditions: [{type: Established, +}]}", "READY"),
    ]);
    check("apiregistration.k8s.io/v1 APIService", &[
        ("status: {}", "no Available"),
        ("status: {conditions: [{type: Available, reason: ServiceNotFound, -}]}", "!ServiceNotFound"),
        ("status: {conditions: [{type: Available, +}]}", "READY"),
    ]);
}

#[test]
#[rustfmt::skip]
fn gateway_api_has_conditions_of_its_own() {
    check("gateway.networking.k8s.io/v1 Gateway", &[
        ("status: {conditions: [{type: Accepted, reason: Pending, status: Unknown}]}", "Accepted"),
        ("status: {conditions: [{type: Accepted, reason: InvalidParameters, -}]}", "!InvalidParameters"),
        ("status: {conditions: [{type: Accepted, reason: Invalid, observedGeneration: 1, -}]}", "behind"),
        ("status: {conditions: [{type: Accepted, +}, {type: Programmed, reason: AddressNotAssigned, -}]}", "Programmed"),
        ("status: {conditions: [{type: Accepted, +}, {type: Programmed, +}]}", "READY"),
        ("status: {conditions: [{type: Accepted, +}, {type: Programmed, +}], listeners: [{conditions: [{type: ResolvedRefs, reason: InvalidCertificateRef, -}]}]}", "!InvalidCertificateRef"),
    ]);
    let route = |parents: &str| format!("spec: {{parentRefs: [{{name: a}}]}}, status: {{parents: [{parents}]}}");
    check("gateway.networking.k8s.io/v1 HTTPRoute", &[
        (&route(""), "parentRefs"),
        (&route("{parentRef: {name: b}, conditions: [{type: Accepted, +}]}"), "parentRefs"),
        (&route("{parentRef: {name: a}, conditions: [{type: Accepted, +}]}"), "READY"),
        (&route("{parentRef: {name: a}, conditions: [{type: Accepted, reason: NotAllowedByListeners, -}]}"), "!NotAllowedByListeners"),
        (&route("{parentRef: {name: a}, conditions: [{type: Accepted, +}, {type: ResolvedRefs, reason: BackendNotFound, -}]}"), "!BackendNotFound"),
    ]);
    check("gateway.networking.k8s.io/v1 BackendTLSPolicy", &[("spec: {}", "nothing has accepted")]);
    check("gateway.networking.k8s.io/v1beta1 ReferenceGrant", &[("spec: {}", "READY")]);
}

#[test]
#[rustfmt::skip]
fn a_custom_kind_is_judged_however_it_spells_its_status() {
    check("a.b/v1 Thing", &[
        ("spec: {}", "SILENT"),
        ("status: {conditions: []}", "SILENT"),
        ("status: {url: x}", "READY"),
        ("status: {observedGeneration: -1}", "behind"),
        ("status: {observedGeneration: '1'}", "behind"),
        ("status: {observedGeneration: 7f9c}", "READY"),
        ("status: {conditions: [{type: Ready, message: why, -}]}", "not True: why"),
        ("status: {conditions: [{type: Ready, observedGeneration: 1, +}]}", "behind"),
        ("status: {conditions: [{type: Ready, +}]}", "READY"),
        ("status: {conditions: [{type: Ready, status: true}]}", "READY"),
        ("status: {conditions: [{type: Ready, status: 'false'}]}", "not True"),
        ("status: {conditions: [{type: Ready, +}, {type: Reconciling, +}]}", "Reconciling"),
        ("status: {conditions: [{type: Ready, +}, {type: Stalled, reason: two words, +}]}", "!ChildFailed"),
        ("status: {conditions: [{type: Ready, +}, {type: Synced, -}]}", "Synced"),
        ("status: {conditions: [{type: Available, status: Degraded}]}", "Available"),
        ("status: {conditions: [{type: NotReady, +}]}", "NotReady"),
        ("status: {conditions: [{type: Succeeded, reason: Failed, -}]}", "!Failed"),
        ("status: {readyToUse: false}", "readyToUse"),
    ]);
}
