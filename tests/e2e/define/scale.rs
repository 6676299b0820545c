//! The scale subresource, as kubectl and Kubernetes' own autoscaler use it.

use super::*;

#[test]
fn kubectl_and_an_autoscaler_scale_a_parent() {
    let t = Test::private_with(Options { controllers: Controllers::All, ..Options::default() });
    let scale =
        "          scale: {spec: .spec.instances, status: .status.count, selector: .status.selector}\n";
    let rule = V1.replace("          formerVersions:\n", &format!("{scale}          formerVersions:\n"));
    let rule = rule.replace("fields: {count:", "fields: {selector: 'pool={{parent.metadata.name}}', count:");
    let _engine = t.engine().rule("pool", rule).args(&WEBHOOK).start();
    try_apply(&t, "test", "v1", "a", "{}").ok();
    for (version, count) in [("v1", "2"), ("v1alpha1", "3")] {
        t.kubectl(&["scale", "-n", "$NS", &format!("pools.{version}.$GROUP/a"), "--replicas", count]);
        t.wait_match("ConfigMap", "a", json!({"data": {"count": count}}));
    }

    // With no metrics server, the autoscaler can only keep the count within its bounds. It reads the selector before any metric.
    t.collect_garbage();
    t.apply(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a},
          spec: {minReplicas: 5, maxReplicas: 9, scaleTargetRef: {apiVersion: $GROUP/v1, kind: Pool, name: a}}}",
    );
    t.wait_match("ConfigMap", "a", "data: {count: '5'}");
    wait_until(
        "the scale",
        || read(&t, "v1", "a/scale").ok(),
        |scale| is_match(scale, "status: {replicas: 5, selector: pool=a}"),
    );
    t.wait_condition(
        "HorizontalPodAutoscaler",
        "a",
        "{type: ScalingActive, reason: FailedGetResourceMetric}",
    );
}
