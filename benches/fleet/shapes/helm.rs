//! The chart that `helm create` writes, against a rule that makes the same objects from the same values.

use std::path::Path;

use serde_json::json;

use super::Column;
use crate::run::objects;
use crate::timer::measure;
use crate::{Result, bus};

/// One run is too short to time.
const RUNS: u32 = 20;

/// Gives the column of krule, and that of helm.
pub fn render(folder: &Path) -> Result<(Column, Column)> {
    measure("helm", "create web", folder)?;
    let mut values =
        objects(&std::fs::read_to_string(folder.join("web/values.yaml"))?)?.pop().unwrap_or_default();
    (values["ingress"]["enabled"], values["autoscaling"]["enabled"]) = (true.into(), true.into());
    let parent =
        json!({"apiVersion": "example.com/v1", "kind": "Web", "metadata": {"name": "shop"}, "spec": values});
    std::fs::write(folder.join("values.json"), values.to_string())?;
    std::fs::write(folder.join("parent.json"), parent.to_string())?;
    std::fs::write(folder.join("rule.yaml"), include_str!("../../peers/helm.yaml"))?;
    let time = |program: &str, line: &str| -> Result<_> {
        let runs = (0..RUNS).map(|_| measure(program, line, folder));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let cpu = runs.iter().map(|run| run.cpu_seconds).sum::<f64>() / f64::from(RUNS);
        let last = runs.last().ok_or("there was no run")?;
        Ok((vec![("Rendering one release", super::cost(cpu, last.peak_mebibytes))], objects(&last.output)?))
    };
    let (ours, made) = time(&crate::binary(), "render --rules rule.yaml parent.json")?;
    let (theirs, wanted) = time("helm", "template shop web --skip-tests -f values.json")?;
    match wanted.iter().find(|wanted| !made.iter().any(|made| bus::has(made, wanted))) {
        Some(lacking) => Err(format!("the rule does not make {lacking}").into()),
        None => Ok((ours, theirs)),
    }
}
