//! The settings that AWS tools take from the environment, or else from the profile.

use super::endpoint::Variant;
use super::environment::Environment;
use super::shared_files::{SharedFiles, select};
use crate::connectors::CallError;

pub struct Settings {
    pub variant: Variant,
    /// These PEM certificates are trusted in place of the system's.
    pub authorities: Option<String>,
}

impl Settings {
    pub async fn read(environment: &Environment, profile: Option<&str>) -> Result<Self, CallError> {
        // A fault in these files is reported where the credentials or the region depend on them.
        let profiles = async { SharedFiles::read(environment).await?.parse().await }.await.ok();
        let profile = profiles.as_ref().and_then(|profiles| select(profiles, profile, environment).ok()?);
        let get = |name: &str| {
            let in_profile = || profile?.get(name).filter(|value| !value.is_empty());
            environment.get(&format!("AWS_{}", name.to_uppercase())).or_else(in_profile)
        };
        let is_on = |name| get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let variant =
            Variant { is_fips: is_on("use_fips_endpoint"), is_dual_stack: is_on("use_dualstack_endpoint") };
        let Some(path) = get("ca_bundle") else { return Ok(Self { variant, authorities: None }) };
        let unusable = |cause: &dyn std::fmt::Display| {
            CallError::new("TlsFailed", format!("the CA bundle {path}: {cause}"))
        };
        let bytes = tokio::fs::read(path).await.map_err(|error| unusable(&error))?;
        let authorities = crate::text::decode(&bytes).map_err(|cause| unusable(&cause))?;
        Ok(Self { variant, authorities: Some(authorities.into()) })
    }
}
