//! Bare requests to the API server.

use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, stream};
use http::{Request, header};
use serde_json::Value;

use crate::Result;

/// The benchmark's own requests carry this, and are left out of the counts.
pub const AGENT: &str = "benchmark";
pub const APPLY: &str = "application/apply-patch+yaml";
pub const MERGE: &str = "application/merge-patch+json";
const CONNECTIONS: usize = 16;

pub struct Client {
    client: kube::Client,
    agent: &'static str,
}

impl Client {
    pub fn new(config: kube::Config, agent: &'static str) -> Result<Self> {
        Ok(Self { client: config.try_into()?, agent })
    }

    pub fn inner(&self) -> kube::Client {
        self.client.clone()
    }

    fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Request<Vec<u8>>> {
        let request = Request::builder().method(method).uri(path).header(header::USER_AGENT, self.agent);
        Ok(request.header(header::CONTENT_TYPE, content_type).body(body)?)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.client.request(self.request("GET", path, "application/json", Vec::new())?).await?)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<()> {
        self.client
            .request_text(self.request("POST", path, "application/json", serde_json::to_vec(body)?)?)
            .await?;
        Ok(())
    }

    pub async fn patch(&self, path: &str, content_type: &str, body: &Value) -> Result<()> {
        self.client
            .request_text(self.request("PATCH", path, content_type, serde_json::to_vec(body)?)?)
            .await?;
        Ok(())
    }

    /// Each object in a collection as it changes from now on.
    pub async fn watch(&self, path: &str) -> Result<impl Stream<Item = Result<Value>> + Unpin + use<>> {
        let list = self.get(&format!("{path}?limit=1")).await?;
        let path =
            format!("{path}?watch=true&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
        let body =
            self.client.request_stream(self.request("GET", &path, "application/json", Vec::new())?).await?;
        Ok(Box::pin(body.lines().map(|line| Ok(serde_json::from_str::<Value>(&line?)?["object"].take()))))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub async fn in_parallel<F: Future<Output = Result<()>>>(work: impl Iterator<Item = F>) -> Result<()> {
    stream::iter(work).buffer_unordered(CONNECTIONS).try_collect().await
}
