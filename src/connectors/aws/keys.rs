//! An access key, and signing requests with it.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;

use super::endpoint::Endpoint;
use crate::connectors::CallError;
use crate::connectors::request::Request;

/// This is not `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Keys {
    id: String,
    secret: String,
    token: Option<String>,
}

impl Keys {
    /// Trims each part: a value in a Secret often ends in the newline of the file that it came from.
    pub fn new(id: &str, secret: &str, token: Option<&str>) -> Self {
        Self {
            id: id.trim().into(),
            secret: secret.trim().into(),
            token: token.map(str::trim).filter(|token| !token.is_empty()).map(String::from),
        }
    }

    /// Adds the headers of Signature Version 4.
    pub fn sign(
        &self,
        request: &mut Request<'_>,
        endpoint: &Endpoint,
        now: SystemTime,
    ) -> Result<(), CallError> {
        let failed = |cause: &dyn std::error::Error| CallError::invalid(format!("cannot sign: {cause}"));
        let identity = self.credentials().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&endpoint.region)
            .name(endpoint.signing_name())
            .time(now)
            .settings(SigningSettings::default())
            .build()
            .map_err(|cause| failed(&cause))?;
        let headers =
            request.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(&request.body);
        let (instructions, _) =
            SignableRequest::new(request.method.as_str(), request.url.as_str(), headers, body)
                .and_then(|signable| sign(signable, &parameters.into()))
                .map_err(|cause| failed(&cause))?
                .into_parts();
        instructions.headers().try_for_each(|(name, value)| request.set_header(name, value))
    }

    pub fn credentials(&self) -> Credentials {
        Credentials::new(&self.id, &self.secret, self.token.clone(), None, "krule")
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }
}
