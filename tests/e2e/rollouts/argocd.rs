//! The health check for Argo CD, run by a real Lua.

use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs lua"]
fn the_health_check_follows_the_conditions_of_the_present_generation() {
    let patch = read_yaml("deploy/argocd/health.yaml").remove(0);
    let script = patch["data"]["resource.customizations.health.krule.dev_Rule"].as_str().unwrap();
    let holding = |generation: i64, name: &str| {
        let conditions = ["Ready", "Reconciling", "Stalled"].map(|each| {
            format!(
                "{{type = '{each}', status = '{}', message = 'why'}}",
                if each == name { "True" } else { "False" }
            )
        });
        format!(
            "{{observedGeneration = {generation}, message = 'why', conditions = {{{}}}}}",
            conditions.join(", ")
        )
    };
    for (status, expected) in [
        ("nil".into(), "Progressing no krule"),
        (holding(1, "Ready"), "Progressing no krule"),
        (holding(2, "Ready"), "Healthy why"),
        (holding(2, "Reconciling"), "Progressing why"),
        (holding(2, "Stalled"), "Degraded why"),
    ] {
        let program = format!(
            "obj = {{metadata = {{generation = 2}}, status = {status}}}
             local health = (function() {script} end)()
             io.write(health.status, ' ', health.message)"
        );
        let ended = output(Command::new("lua").args(["-e", &program]));
        assert!(ended.stdout.starts_with(expected), "{status}: {ended:?}");
    }
}
