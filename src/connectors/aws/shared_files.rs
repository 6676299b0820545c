//! Hands aws-config the shared `config` and `credentials` files. It would take a file that it cannot read
//! for an empty one, and another identity would then step in.

use std::io::ErrorKind;

use aws_config::profile::{Profile, ProfileSet};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};

use super::credentials::{describe, no_credentials};
use super::environment::Environment;
use crate::connectors::CallError;

/// The files are read for each call, so that a rotated Secret takes effect at once. This is not `Debug`,
/// because they hold keys.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SharedFiles {
    config: String,
    credentials: String,
}

impl SharedFiles {
    pub async fn read(environment: &Environment) -> Result<Self, CallError> {
        Ok(Self {
            config: read(environment, "AWS_CONFIG_FILE", "config").await?,
            credentials: read(environment, "AWS_SHARED_CREDENTIALS_FILE", "credentials").await?,
        })
    }

    pub fn contents(&self) -> EnvConfigFiles {
        EnvConfigFiles::builder()
            .with_contents(EnvConfigFileKind::Config, &self.config)
            .with_contents(EnvConfigFileKind::Credentials, &self.credentials)
            .build()
    }

    pub async fn parse(&self) -> Result<ProfileSet, CallError> {
        aws_config::profile::load(&Default::default(), &Default::default(), &self.contents(), None)
            .await
            .map_err(|error| {
                no_credentials(format!("the AWS config or credentials file: {}", describe(&error)))
            })
    }
}

/// Returns the profile that the call or `AWS_PROFILE` names, or else `default` if there is one.
pub fn select<'a>(
    profiles: &'a ProfileSet,
    requested: Option<&str>,
    environment: &Environment,
) -> Result<Option<&'a Profile>, CallError> {
    let Some(name) = requested.or(environment.get("AWS_PROFILE")) else {
        return Ok(profiles.get_profile("default"));
    };
    profiles
        .get_profile(name)
        .map(Some)
        .ok_or_else(|| no_credentials(format!("there is no AWS profile `{name}`")))
}

async fn read(environment: &Environment, variable: &str, file: &str) -> Result<String, CallError> {
    let (path, is_named) = match (environment.get(variable), environment.get("HOME")) {
        (Some(path), _) => (path.to_owned(), true),
        (None, Some(home)) => (format!("{home}/.aws/{file}"), false),
        (None, None) => return Ok(String::new()),
    };
    match tokio::fs::read(&path).await {
        Ok(bytes) => crate::text::decode(&bytes)
            .map(String::from)
            .map_err(|cause| no_credentials(format!("{path} {cause}"))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        // A container's user often cannot enter the HOME that its image sets.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_named => Ok(String::new()),
        Err(error) => Err(no_credentials(format!("cannot read {path}: {error}"))),
    }
}
