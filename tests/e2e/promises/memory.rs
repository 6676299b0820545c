//! Promise 8: memory follows what is managed, not the size of the cluster.

use super::*;

#[test]
#[cfg(target_os = "linux")]
fn large_unrelated_objects_cost_no_memory() {
    // Without its cache, the API server need not hold the ballast in memory as well.
    let t = bare_cluster(&["--watch-cache-sizes=secrets#0,configmaps#0"]);
    let spec = r#"
        lookups:
          secret: {apiVersion: v1, kind: Secret, name: source}
          maps: {apiVersion: v1, kind: ConfigMap, selector: {role: source}}
        children:
          secret:
            template: {apiVersion: v1, kind: Secret, metadata: {name: "{{parent.metadata.name}}"}, data: "{{lookups.secret.data}}"}
          map:
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"}, data: "{{lookups.maps.[0].data}}"}
    "#;
    let mut engine = demo(&t, spec).all_namespaces().start();
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: source}, stringData: {k: v}}");
    t.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: source, labels: {role: source}}, data: {k: v}}",
    );
    let names: Vec<String> = (0..10).map(|n| format!("w{n}")).collect();
    let peak = |engine: &Engine, round: usize| {
        names.iter().for_each(|name| _ = widget(&t, name, json!({"round": round})));
        names.iter().for_each(|name| wait_done(&t, name));
        engine.process().peak_memory()
    };
    let alone = peak(&engine, 1);

    // A Secret's data is base64, which has four letters for three bytes.
    for (kind, letters) in [("Secret", 1_333_336), ("ConfigMap", 1_000_000)] {
        let megabyte = "A".repeat(letters);
        for n in 0..200 {
            t.upload(
                kind,
                "application/json",
                format!(r#"{{"metadata": {{"name": "ballast-{n}"}}, "data": {{"k": "{megabyte}"}}}}"#),
            );
        }
    }
    let while_they_arrive = peak(&engine, 2);
    engine.restart();
    let at_start = peak(&engine, 3);
    for crowded in [while_they_arrive, at_start] {
        assert!(crowded < alone + (10 << 20), "{crowded} bytes, against {alone} in an empty cluster");
    }
}
