//! The `aws` connector: any action of a Query-protocol service, with all of its pages.

mod credentials;
mod endpoint;
mod environment;
mod idempotency;
mod keys;
mod pages;
mod query;
mod sdk_client;
mod sessions;
mod settings;
mod shared_files;
mod source;
mod xml;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde_json::Value;

use super::arguments::Argument;
use super::net::Network;
use super::request::parse_url;
use super::{CallError, Connector};
use crate::object::hash_of;
use credentials::{Principal, Role, no_credentials};
use endpoint::{Endpoint, Variant};
use environment::Environment;
use keys::Keys;
use query::Query;
use sessions::Sessions;
use settings::Settings;
use shared_files::SharedFiles;
use source::Source;

/// This limit covers all pages of one call. EC2 describes an instance in several kilobytes.
const REPLY_LIMIT: usize = 16 << 20;

/// After one of these errors, a cached session is worthless.
const STALE_SESSION: [&str; 5] =
    ["AuthFailure", "ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "RequestExpired"];

pub struct Aws {
    environment: Environment,
    sessions: Sessions,
    unsettled: idempotency::Unsettled,
}

impl Aws {
    pub fn new() -> Self {
        Self::with(Environment::of_process())
    }

    fn with(environment: Environment) -> Self {
        Self { environment, sessions: Sessions::default(), unsettled: Default::default() }
    }

    /// Decides where the call goes and who makes it.
    async fn address(
        &self,
        arguments: &Argument<'_>,
        variant: Variant,
    ) -> Result<(Endpoint, Principal), CallError> {
        let environment = &self.environment;
        let given_keys = given_keys(&arguments.get("credentials"))?;
        let profile = arguments.get("profile").nonempty_text()?;
        if given_keys.is_some() && profile.is_some() {
            return Err(CallError::invalid("give only one of `credentials` and `profile`"));
        }

        let region = match arguments.get("region").nonempty_text()? {
            Some(region) => region.into_owned(),
            None => default_region(environment, profile.as_deref()).await?,
        };
        let service = arguments.get("service").required_text()?;
        let url = given_url(&arguments.get("endpoint"), "endpoint")?;
        let endpoint = Endpoint::new(&service, &region, url.clone(), variant, environment)?;

        // The source is not told `url`: the controller's own identity never goes to an endpoint that a rule chose.
        let source = match given_keys {
            Some(keys) => Source::Keys(keys),
            None => Source::find(environment, profile.as_deref(), &region).await?,
        };
        let mut principal = Principal { source, variant, role: None };
        let role = arguments.get("assumeRole");
        if role.value().is_some() {
            let url = given_url(&role.get("endpoint"), "assumeRole.endpoint")?.or(url);
            let duration = role.get("durationSeconds");
            let seconds = duration.integer()?.map(u16::try_from).transpose();
            principal.role = Some(Role {
                arn: role.get("roleArn").required_text()?.trim().to_owned(),
                session_name: role.get("sessionName").nonempty_text()?.map(Cow::into_owned),
                external_id: role.get("externalId").nonempty_text()?.map(Cow::into_owned),
                seconds: seconds.map_err(|_| duration.invalid("is out of range"))?,
                sts: Endpoint::new("sts", &region, url, variant, environment)?,
            });
        }
        Ok((endpoint, principal))
    }
}

impl Connector for Aws {
    async fn call(&self, network: &Network, arguments: &Value) -> Result<Value, CallError> {
        let arguments = Argument::root(arguments);
        let settings =
            Settings::read(&self.environment, arguments.get("profile").nonempty_text()?.as_deref()).await?;
        let network = &network.trusting(settings.authorities);
        let (endpoint, principal) = self.address(&arguments, settings.variant).await?;
        let version = arguments.get("version").nonempty_text()?;
        let mut query = Query::new(&endpoint, &arguments.get("action").required_text()?, version.as_deref())?;
        query.set_tree(&arguments.get("parameters"))?;
        let all_pages = arguments.get("allPages").boolean()?.unwrap_or(true);

        let forget_if_stale = |error: &CallError| {
            if STALE_SESSION.contains(&error.code.as_str()) {
                self.sessions.forget(&principal);
            }
        };
        let keys = principal.keys(network, &self.sessions).await;
        let keys = keys.inspect_err(forget_if_stale).map_err(as_missing_credentials)?;
        let token = query.add_token(|| self.unsettled.token(hash_of(arguments.value())))?;
        let content = if all_pages {
            pages::read_all(network, &mut query, &keys).await
        } else {
            query.send(network, &keys, REPLY_LIMIT).await.map(|page| page.content)
        };
        if let Some(token) = token.filter(|_| content.is_ok() || query.was_refused) {
            token.settle();
        }
        Ok(content.inspect_err(forget_if_stale)?.fields().into())
    }
}

/// Hides STS's own code, so that a rule which tolerates a code of its action never mistakes a call that
/// was not sent for one that was.
fn as_missing_credentials(error: CallError) -> CallError {
    if error.code == "NoCredentials" {
        return error;
    }
    no_credentials(format!("cannot obtain AWS credentials: {}: {error}", error.code))
}

fn given_keys(credentials: &Argument<'_>) -> Result<Option<Keys>, CallError> {
    if credentials.value().is_none() {
        return Ok(None);
    }
    Ok(Some(Keys::new(
        &credentials.get("accessKeyId").required_text()?,
        &credentials.get("secretAccessKey").required_text()?,
        credentials.get("sessionToken").nonempty_text()?.as_deref(),
    )))
}

fn given_url(argument: &Argument<'_>, field: &str) -> Result<Option<url::Url>, CallError> {
    argument.nonempty_text()?.map(|text| parse_url(field, &text)).transpose()
}

async fn default_region(environment: &Environment, profile: Option<&str>) -> Result<String, CallError> {
    if let Some(region) = environment.get("AWS_REGION").or(environment.get("AWS_DEFAULT_REGION")) {
        return Ok(region.to_owned());
    }
    let profiles = SharedFiles::read(environment).await?.parse().await?;
    let region =
        shared_files::select(&profiles, profile, environment)?.and_then(|profile| profile.get("region"));
    region
        .filter(|region| !region.is_empty())
        .map(str::to_owned)
        .ok_or_else(|| CallError::invalid("no AWS region: set `region` or AWS_REGION"))
}

/// Reads any bytes as two pages of a reply.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    if let (Ok(mut first), Ok(second)) = (xml::Element::parse(bytes), xml::Element::parse(bytes)) {
        pages::append(&mut first, second, "");
        first.fields();
    }
}
