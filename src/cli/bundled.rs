//! The CRDs and examples that are built into the binary, so that an installed one works from any folder.

use serde_json::Value;

use super::Exit;
use super::terminal::report;
use crate::rule::files;

macro_rules! embed {
    ($folder:literal: $($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../", $folder, "/", $name)))),*]
    };
}

pub const EXAMPLE_RULE: &str = include_str!("../../rules/nats.yaml");
pub const EXAMPLE_OBJECTS: &[(&str, &str)] = embed!("examples/nats": "config.yaml", "eventbus.yaml");
pub const CRDS: &[(&str, &str)] = embed!("schemas/crds":
    "acme.cert-manager.io_challenges.yaml",
    "argoproj.io_eventbus.yaml",
    "argoproj.io_eventsources.yaml",
    "argoproj.io_sensors.yaml",
    "cert-manager.io_certificates.yaml",
    "cert-manager.io_clusterissuers.yaml",
    "cert-manager.io_issuers.yaml",
    "cluster.x-k8s.io_clusters.yaml",
    "core.giantswarm.io_drainerconfigs.yaml",
    "frp.gofrp.io_frpservers.yaml",
    "infrastructure.giantswarm.io_awsclusters.yaml",
    "infrastructure.giantswarm.io_awsmachinedeployments.yaml",
    "networking.internal.knative.dev_certificates.yaml",
);
pub const EXAMPLE_CRDS: &[(&str, &str)] =
    embed!("examples/crds": "monitoring.coreos.com_prometheusrules.yaml");

pub fn embedded(texts: &[(&str, &str)]) -> Result<Vec<Value>, Exit> {
    let parsed = texts.iter().map(|(name, text)| files::objects_from(name, text.as_bytes()));
    Ok(parsed.collect::<Result<Vec<_>, _>>().map_err(|problem| report(&[problem]))?.concat())
}
