//! Chooses where the controller's own credentials come from. aws-config's default chain will not do: it
//! passes over a source that is half configured, and it ends at the instance metadata service, which would
//! lend a pod the rights of its node.

use aws_config::profile::{Profile, ProfileSet};
use url::Url;

use super::credentials::no_credentials;
use super::environment::Environment;
use super::keys::Keys;
use super::shared_files::{SharedFiles, select};
use crate::connectors::CallError;
use crate::connectors::request::parse_url;

const AGENT_URL: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const KEYS: [&str; 2] = ["aws_access_key_id", "aws_secret_access_key"];
const UNSUPPORTED: [&str; 5] =
    ["credential_process", "credential_source", "mfa_serial", "sso_session", "sso_start_url"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Keys(Keys),
    Profile {
        name: String,
        files: SharedFiles,
        region: String,
    },
    WebIdentity {
        token_file: String,
        role_arn: String,
        session_name: Option<String>,
        region: String,
    },
    /// This is the agent of EKS Pod Identity.
    Agent(Url),
}

impl Source {
    /// Finds the first source that is configured. If it then fails, no other identity steps in.
    pub async fn find(
        environment: &Environment,
        profile: Option<&str>,
        region: &str,
    ) -> Result<Self, CallError> {
        let (owned, region) = (|name| environment.get(name).map(str::to_owned), region.to_owned());
        match (profile, environment.get("AWS_ACCESS_KEY_ID"), environment.get("AWS_SECRET_ACCESS_KEY")) {
            (Some(_), ..) | (_, None, None) => {}
            (_, Some(id), Some(secret)) => {
                return Ok(Self::Keys(Keys::new(id, secret, environment.get("AWS_SESSION_TOKEN"))));
            }
            _ => return Err(no_credentials("the environment has only one of an access key's ID and secret")),
        }
        let files = SharedFiles::read(environment).await?;
        let profiles = files.parse().await?;
        if let Some(selected) = select(&profiles, profile, environment)? {
            check_support(selected, &profiles)?;
            if has(selected, "role_arn") || KEYS.iter().any(|key| has(selected, key)) {
                return Ok(Self::Profile { name: selected.name().to_owned(), files, region });
            }
        }
        if let Some(name) = profile {
            return Err(no_credentials(format!("the AWS profile `{name}` has no credentials")));
        }
        if let Some(token_file) = owned("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let role_arn = owned("AWS_ROLE_ARN").ok_or_else(|| {
                no_credentials("AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not")
            })?;
            return Ok(Self::WebIdentity {
                token_file,
                role_arn,
                session_name: owned("AWS_ROLE_SESSION_NAME"),
                region,
            });
        }
        if let Some(url) = environment.get(AGENT_URL) {
            return parse_url(AGENT_URL, url).map(Self::Agent);
        }
        Err(no_credentials(
            "no AWS credentials: give the controller AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile, \
             a web identity or EKS Pod Identity",
        ))
    }
}

fn has(profile: &Profile, key: &str) -> bool {
    profile.get(key).is_some_and(|value| !value.is_empty())
}

/// aws-config would ignore `mfa_serial`, and follow `credential_source` to the instance metadata service.
fn check_support(first: &Profile, profiles: &ProfileSet) -> Result<(), CallError> {
    let chain = std::iter::successors(Some(first), |profile| {
        // The first profile's role wins over its keys. Further down the chain, keys end it.
        let has_keys = KEYS.iter().all(|key| has(profile, key));
        let goes_on = has(profile, "role_arn") && (profile.name() == first.name() || !has_keys);
        profiles.get_profile(profile.get("source_profile").filter(|_| goes_on)?)
    });
    // The chain may go round in a circle, which aws-config reports.
    for profile in chain.take(profiles.profiles().count()) {
        if let Some(key) = UNSUPPORTED.iter().find(|key| has(profile, key)) {
            let name = profile.name();
            return Err(no_credentials(format!(
                "the AWS profile `{name}` uses `{key}`, which is not supported"
            )));
        }
    }
    Ok(())
}
