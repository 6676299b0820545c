//! The guarded HTTP client that aws-config is given.

use std::fmt;
use std::sync::Arc;

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use parking_lot::Mutex;

use super::query::{redact, service_error};
use super::xml::Element;
use crate::connectors::CallError;
use crate::connectors::net::Network;
use crate::connectors::request::{Request, parse_url};

/// A client serves one attempt to obtain credentials, because it remembers the last failure.
#[derive(Clone)]
pub struct SdkClient {
    network: Network,
    failure: Arc<Mutex<Option<CallError>>>,
}

impl SdkClient {
    pub fn new(network: Network) -> Self {
        Self { network, failure: Arc::default() }
    }

    /// Says why the last request, if there was one, gave no credentials. aws-config's own account
    /// can quote the reply, and holds a request ID that would rewrite a status on every try.
    pub fn failure(&self) -> Option<CallError> {
        self.failure.lock().take()
    }

    async fn send(&self, message: HttpRequest) -> Result<HttpResponse, CallError> {
        let unusable = || CallError::invalid("the request for credentials cannot be sent");
        let (head, body) = message.try_into_http1x().map_err(|_| unusable())?.into_parts();
        let mut request = Request::new(head.method, parse_url("endpoint", &head.uri.to_string())?);
        request.headers = head.headers;
        request.headers.remove(http::header::CONTENT_LENGTH);
        request.body = with_trimmed_token(body.bytes().ok_or_else(unusable)?).into();
        let reply = request.clone().send(&self.network).await?;

        let garbled = || CallError::new("InvalidReply", "the reply holds no credentials");
        let failure = if reply.status.is_success() {
            garbled()
        } else {
            let error = Element::parse(&reply.body).ok().as_ref().and_then(service_error);
            redact(error.unwrap_or_else(|| reply.status_error()), &request, None)
        };
        *self.failure.lock() = Some(failure);
        let mut response = http::Response::new(reply.body.into());
        (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
        response.try_into().map_err(|_| garbled())
    }
}

/// aws-config sends a token file as it is, and one that `echo` or an editor wrote ends in a newline.
fn with_trimmed_token(form: &[u8]) -> String {
    let mut trimmed = form_urlencoded::Serializer::new(String::new());
    for (name, value) in form_urlencoded::parse(form) {
        trimmed.append_pair(&name, if name == "WebIdentityToken" { value.trim() } else { &value });
    }
    trimmed.finish()
}

impl HttpConnector for SdkClient {
    fn call(&self, message: HttpRequest) -> HttpConnectorFuture {
        let client = self.clone();
        HttpConnectorFuture::new(async move {
            // This stands if aws-config gives up on the request.
            *client.failure.lock() = Some(CallError::new("Timeout", "the request was not answered"));
            client.send(message).await.map_err(|error| {
                *client.failure.lock() = Some(error.clone());
                match error.code.as_str() {
                    // aws-config tries again after this kind alone.
                    "ConnectionFailed" => ConnectorError::io(error.into()),
                    _ => ConnectorError::user(error.into()),
                }
            })
        })
    }
}

impl HttpClient for SdkClient {
    /// The settings are time limits, and the step's deadline takes their place.
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

impl fmt::Debug for SdkClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SdkClient")
    }
}
