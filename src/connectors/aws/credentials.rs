//! Obtains a caller's keys from aws-config's providers.

use std::error::Error;
use std::time::Duration;

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_async::time::SystemTimeSource;

use super::endpoint::{Endpoint, Variant};
use super::keys::Keys;
use super::query::PAUSES;
use super::sdk_client::SdkClient;
use super::sessions::{Session, Sessions};
use super::source::Source;
use crate::connectors::CallError;
use crate::connectors::net::Network;

const SESSION_NAME: &str = "krule";
const SESSION_SECONDS: u16 = 900;

/// A source of keys, and the role to assume from there.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Principal {
    pub source: Source,
    pub variant: Variant,
    pub role: Option<Role>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub seconds: Option<u16>,
    pub sts: Endpoint,
}

pub fn no_credentials(message: impl Into<String>) -> CallError {
    CallError::new("NoCredentials", message)
}

/// Gives the innermost cause on one line, because aws-config's outer ones only say that something failed.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Principal {
    pub async fn keys(&self, network: &Network, sessions: &Sessions) -> Result<Keys, CallError> {
        // The providers' futures are large, so they are boxed and made only when a session is needed.
        let own = Self { source: self.source.clone(), variant: self.variant, role: None };
        let keys = match &self.source {
            Source::Keys(keys) => keys.clone(),
            source => sessions.get_or_fetch(own, || Box::pin(open(source, self.variant, network))).await?,
        };
        match &self.role {
            Some(role) => {
                sessions.get_or_fetch(self.clone(), || Box::pin(assume(role, &keys, network))).await
            }
            None => Ok(keys),
        }
    }
}

async fn open(source: &Source, variant: Variant, network: &Network) -> Result<Session, CallError> {
    let config = |client: &SdkClient, region: Option<&String>| {
        ProviderConfig::without_region()
            .with_region(region.cloned().map(Region::new))
            .with_use_fips(variant.is_fips.then_some(true))
            .with_use_dual_stack(variant.is_dual_stack.then_some(true))
            .with_http_client(client.clone())
            .with_retry_config(retries())
    };
    let client = SdkClient::new(network.clone());
    match source {
        Source::Keys(keys) => Ok(Session::from(keys.credentials())),
        Source::Profile { name, files, region } => {
            let refusal = || async { Err(CredentialsError::invalid_configuration("it is not supported")) };
            let provider = ProfileFileCredentialsProvider::builder()
                .configure(&config(&client, Some(region)))
                .profile_files(files.contents())
                .profile_name(name)
                // This keeps aws-config from making a client for the instance metadata service.
                .with_custom_provider("Ec2InstanceMetadata", provide_credentials_fn(refusal));
            ask(provider.build(), &client, &format!("the AWS profile `{name}`")).await
        }
        Source::WebIdentity { token_file, role_arn, session_name, region } => {
            let provider = WebIdentityTokenCredentialsProvider::builder()
                .configure(&config(&client, Some(region)))
                .static_configuration(StaticConfiguration {
                    web_identity_token_file: token_file.into(),
                    role_arn: role_arn.clone(),
                    session_name: session_name.as_deref().unwrap_or(SESSION_NAME).to_owned(),
                });
            ask(provider.build(), &client, &format!("the web identity in {token_file}")).await
        }
        Source::Agent(url) => {
            let network = network.for_credential_agent();
            // aws-config would look the name up with no guard, and quote the URL in its refusal.
            network.resolve(url.host_str().unwrap_or_default(), 0).await?;
            let client = SdkClient::new(network);
            let provider = EcsCredentialsProvider::builder().configure(&config(&client, None));
            ask(provider.build(), &client, "EKS Pod Identity").await
        }
    }
}

async fn assume(role: &Role, keys: &Keys, network: &Network) -> Result<Session, CallError> {
    let client = SdkClient::new(network.clone());
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(role.sts.region.clone()))
        .endpoint_url(role.sts.url.as_str())
        .http_client(client.clone())
        .retry_config(retries())
        .sleep_impl(TokioSleep::new())
        .time_source(SystemTimeSource::new())
        .build();
    let mut provider = AssumeRoleProvider::builder(&role.arn)
        .configure(&config)
        .session_name(role.session_name.as_deref().unwrap_or(SESSION_NAME))
        .session_length(Duration::from_secs(role.seconds.unwrap_or(SESSION_SECONDS).into()));
    if let Some(external_id) = &role.external_id {
        provider = provider.external_id(external_id);
    }
    ask(provider.build_from_provider(keys.credentials()).await, &client, "`assumeRole`").await
}

/// STS is tried as often as an action is.
fn retries() -> RetryConfig {
    RetryConfig::standard().with_max_attempts(PAUSES.len() as u32 + 1).with_initial_backoff(PAUSES[0])
}

async fn ask(
    provider: impl ProvideCredentials,
    client: &SdkClient,
    place: &str,
) -> Result<Session, CallError> {
    provider.provide_credentials().await.map(Session::from).map_err(|error| {
        let cause = error.source().map_or_else(|| "it leads to no credentials".to_owned(), describe);
        client.failure().unwrap_or_else(|| no_credentials(format!("{place}: {cause}")))
    })
}
