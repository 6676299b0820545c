//! Finds out who makes a call and obtains their keys. The instance metadata service is not a source:
//! it would lend a pod the rights of its node.

use http::Method;
use serde_json::Value;
use url::Url;

use super::endpoint::Endpoint;
use super::environment::Environment;
use super::keys::Keys;
use super::profile::{Profile, Profiles};
use super::query::Query;
use super::sessions::{Session, Sessions};
use crate::connectors::CallError;
use crate::connectors::http_client::{REPLY_LIMIT, Request, parse_url};
use crate::connectors::net::Network;

const SESSION_NAME: &str = "krule";
const SESSION_SECONDS: i64 = 900;
const MAX_CHAINED_PROFILES: usize = 8;
const AGENT_URL: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const UNSUPPORTED: [&str; 5] =
    ["credential_process", "credential_source", "mfa_serial", "sso_session", "sso_start_url"];

/// A source of keys, and the roles to assume from there, in order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Principal {
    pub source: Source,
    pub roles: Vec<Role>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Keys(Keys),
    WebIdentity {
        token_file: String,
        role: Role,
    },
    /// EKS Pod Identity.
    Agent {
        url: Url,
        token_file: Option<String>,
        token: Option<String>,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub seconds: Option<i64>,
    pub sts: Endpoint,
}

pub fn no_credentials(message: impl Into<String>) -> CallError {
    CallError::new("NoCredentials", message)
}

impl From<Source> for Principal {
    fn from(source: Source) -> Self {
        Self { source, roles: Vec::new() }
    }
}

impl Principal {
    /// The first source that is configured. If it then fails, no other identity steps in.
    pub async fn of_controller(
        environment: &Environment,
        profiles: &Profiles<'_>,
        sts: &Endpoint,
    ) -> Result<Self, CallError> {
        let owned = |name| environment.get(name).map(str::to_owned);
        if profiles.requested.is_none()
            && let Some(keys) = static_keys("the environment", |name| environment.get(&name.to_uppercase()))?
        {
            return Ok(Source::Keys(keys).into());
        }
        if let Some(profile) = profiles.selected().await?
            && let Some(principal) = Self::of_profile(profile, profiles, sts).await?
        {
            return Ok(principal);
        }
        if let Some(name) = profiles.requested {
            return Err(no_credentials(format!("the AWS profile `{name}` has no credentials")));
        }
        if let Some(token_file) = owned("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let arn = owned("AWS_ROLE_ARN").ok_or_else(|| {
                no_credentials("AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not")
            })?;
            let session_name = owned("AWS_ROLE_SESSION_NAME");
            let role = Role { arn, session_name, external_id: None, seconds: None, sts: sts.clone() };
            return Ok(Source::WebIdentity { token_file, role }.into());
        }
        if let Some(url) = environment.get(AGENT_URL) {
            let token_file = owned("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
            let token = owned("AWS_CONTAINER_AUTHORIZATION_TOKEN");
            return Ok(Source::Agent { url: parse_url(AGENT_URL, url)?, token_file, token }.into());
        }
        Err(no_credentials(
            "no AWS credentials: give the controller AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile, \
             a web identity or EKS Pod Identity",
        ))
    }

    async fn of_profile<'a>(
        mut profile: &'a Profile,
        profiles: &'a Profiles<'_>,
        sts: &Endpoint,
    ) -> Result<Option<Self>, CallError> {
        let mut roles = Vec::new();
        for _ in 0..MAX_CHAINED_PROFILES {
            let place = format!("the AWS profile `{}`", profile.name);
            if let Some(key) = UNSUPPORTED.iter().find(|key| profile.get(key).is_some()) {
                return Err(no_credentials(format!("{place} uses `{key}`, which is not supported")));
            }
            let keys = static_keys(&place, |name| profile.get(name))?;
            let role = profile.get("role_arn").map(|arn| Role {
                arn: arn.to_owned(),
                session_name: profile.get("role_session_name").map(str::to_owned),
                external_id: profile.get("external_id").map(str::to_owned),
                seconds: profile.get("duration_seconds").and_then(|seconds| seconds.parse().ok()),
                sts: sts.clone(),
            });
            // The first profile's role wins over its keys. Further down the chain, keys end it.
            let role = role.filter(|_| roles.is_empty() || keys.is_none());
            let source =
                match (role, keys, profile.get("web_identity_token_file"), profile.get("source_profile")) {
                    (None, Some(keys), ..) => Source::Keys(keys),
                    (Some(role), _, Some(file), _) => {
                        Source::WebIdentity { token_file: file.to_owned(), role }
                    }
                    (Some(role), _, None, Some(next)) => {
                        roles.insert(0, role);
                        profile = profiles.named(next).await?;
                        continue;
                    }
                    (None, None, ..) if roles.is_empty() => return Ok(None),
                    _ => {
                        return Err(no_credentials(format!(
                            "{place} has no credentials to assume a role with"
                        )));
                    }
                };
            return Ok(Some(Self { source, roles }));
        }
        Err(no_credentials("the `source_profile` settings of the AWS profiles go round in a circle"))
    }

    pub async fn keys(&self, network: &Network, sessions: &Sessions) -> Result<Keys, CallError> {
        let mut so_far = Self::from(self.source.clone());
        let mut keys = match &self.source {
            Source::Keys(keys) => keys.clone(),
            Source::WebIdentity { token_file, role } => {
                sessions.get_or_fetch(so_far.clone(), role.assume_with_token(network, token_file)).await?
            }
            Source::Agent { url, token_file, token } => {
                let fetch = ask_agent(network, url, token_file.as_deref(), token.as_deref());
                sessions.get_or_fetch(so_far.clone(), fetch).await?
            }
        };
        for role in &self.roles {
            so_far.roles.push(role.clone());
            keys = sessions.get_or_fetch(so_far.clone(), role.assume(network, &keys)).await?;
        }
        Ok(keys)
    }
}

impl Role {
    async fn assume(&self, network: &Network, keys: &Keys) -> Result<Session, CallError> {
        let mut query = Query::new(&self.sts, "AssumeRole", None)?;
        if let Some(external_id) = &self.external_id {
            query.set("ExternalId", external_id);
        }
        self.ask_sts(network, query, Some(keys)).await
    }

    async fn assume_with_token(&self, network: &Network, token_file: &str) -> Result<Session, CallError> {
        let mut query = Query::new(&self.sts, "AssumeRoleWithWebIdentity", None)?;
        query.set("WebIdentityToken", &read_token(token_file).await?);
        self.ask_sts(network, query, None).await
    }

    async fn ask_sts(
        &self,
        network: &Network,
        mut query: Query<'_>,
        keys: Option<&Keys>,
    ) -> Result<Session, CallError> {
        query.set("RoleArn", &self.arn);
        query.set("RoleSessionName", self.session_name.as_deref().unwrap_or(SESSION_NAME));
        query.set("DurationSeconds", &self.seconds.unwrap_or(SESSION_SECONDS).to_string());
        let page = query.send(network, keys, REPLY_LIMIT).await?;
        page.content
            .child("Credentials")
            .and_then(|credentials| session(|name| credentials.text_of(name), "SessionToken"))
            .ok_or_else(|| CallError::new("InvalidReply", "the reply from STS holds no credentials"))
    }
}

async fn ask_agent(
    network: &Network,
    url: &Url,
    token_file: Option<&str>,
    token: Option<&str>,
) -> Result<Session, CallError> {
    let mut request = Request::new(Method::GET, url.clone());
    match (token_file, token) {
        (Some(file), _) => request.set_header("authorization", &read_token(file).await?)?,
        (None, Some(token)) => request.set_header("authorization", token)?,
        (None, None) => {}
    }
    let failed = |error: CallError| no_credentials(format!("{AGENT_URL}: {error}"));
    let reply = request.send(&network.for_credential_agent()).await.map_err(failed)?;
    if !reply.status.is_success() {
        return Err(failed(reply.status_error()));
    }
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    session(|name| body[name].as_str(), "Token")
        .ok_or_else(|| no_credentials(format!("{AGENT_URL}: the reply holds no credentials")))
}

fn session<'a>(field: impl Fn(&str) -> Option<&'a str>, token_field: &str) -> Option<Session> {
    Some(Session {
        keys: Keys::new(field("AccessKeyId")?, field("SecretAccessKey")?, field(token_field)),
        expires: field("Expiration")?.parse().ok()?,
    })
}

fn static_keys<'a>(
    place: &str,
    setting: impl Fn(&str) -> Option<&'a str>,
) -> Result<Option<Keys>, CallError> {
    match (setting("aws_access_key_id"), setting("aws_secret_access_key")) {
        (Some(id), Some(secret)) => Ok(Some(Keys::new(id, secret, setting("aws_session_token")))),
        (None, None) => Ok(None),
        _ => Err(no_credentials(format!("{place} has only one of an access key's ID and secret"))),
    }
}

/// Read for each session, because the kubelet rotates it.
async fn read_token(path: &str) -> Result<String, CallError> {
    match tokio::fs::read_to_string(path).await {
        Ok(token) => Ok(token.trim().to_owned()),
        Err(error) => Err(no_credentials(format!("cannot read {path}: {error}"))),
    }
}
