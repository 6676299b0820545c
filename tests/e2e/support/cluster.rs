//! A control plane with the bundled rules' CRDs, and plain HTTP to it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use krule::sandbox::{ControlPlane, Controllers, Options};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::document::read_yaml;

pub(super) const TEST_GROUPS: &str = ".test.krule.dev";
/// Kubernetes 1.29 has only the second.
const AGGREGATED_DISCOVERY: &str = concat!(
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,",
    "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList",
);

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Runs a future on the tests' background runtime. Tasks that it spawns keep running.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// A path from the project's root, where cargo runs tests.
pub fn project_path(path: impl AsRef<Path>) -> PathBuf {
    std::path::absolute(path).unwrap()
}

/// A path in `$KRULE_UPSTREAM`: the replaced controllers' own CRDs, samples and recordings.
#[track_caller]
pub fn upstream_path(path: impl AsRef<Path>) -> PathBuf {
    project_path(std::env::var_os("KRULE_UPSTREAM").expect("this test needs KRULE_UPSTREAM")).join(path)
}

/// An HTTP answer. A body that is not JSON is a string.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    pub(super) async fn to(request: reqwest::RequestBuilder) -> reqwest::Result<Self> {
        let response = request.timeout(Duration::from_secs(60)).send().await?;
        let status = response.status().as_u16();
        let text = response.text().await?;
        Ok(Self { status, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) })
    }

    /// The body, after asserting success.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "the answer was {}: {}", self.status, self.body);
        self.body
    }
}

/// A client that goes straight to loopback, and trusts these authorities alone.
pub(super) fn http_client(authorities: &[Vec<u8>]) -> reqwest::Client {
    let authorities = authorities.iter().map(|der| reqwest::Certificate::from_der(der).unwrap());
    reqwest::Client::builder().no_proxy().tls_certs_only(authorities).build().unwrap()
}

/// The API server, as one user.
#[derive(Clone)]
pub(super) struct Endpoint {
    client: reqwest::Client,
    server: String,
    pub token: String,
}

impl Endpoint {
    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let url = format!("{}{path}", self.server);
        self.client.request(method.parse().unwrap(), url).bearer_auth(&self.token)
    }
}

/// One version of one kind.
#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub group: String,
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// The path of its objects in a namespace, or with `*` in all.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = match self.namespaced && namespace != "*" {
            true => format!("/namespaces/{namespace}"),
            false => String::new(),
        };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

pub(super) struct Cluster {
    pub plane: ControlPlane,
    pub admin: Endpoint,
    resources: Mutex<Vec<Resource>>,
}

impl Cluster {
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| Cluster::start(Cluster::usual_options()));
        SHARED.clone()
    }

    pub fn with_workloads() -> Arc<Self> {
        let options = || Options { controllers: Controllers::All, has_node: true, ..Options::default() };
        static SHARED: OnceLock<Arc<Cluster>> = OnceLock::new();
        SHARED.get_or_init(|| Cluster::start(options())).clone()
    }

    pub fn usual_options() -> Options {
        Options { controllers: Controllers::Housekeeping, ..Options::default() }
    }

    pub fn start(options: Options) -> Arc<Self> {
        let plane = block_on(ControlPlane::start(options)).unwrap_or_else(|error| panic!("{error}"));
        let mut definitions = match std::env::var_os("KRULE_UPSTREAM") {
            Some(_) => read_yaml(upstream_path("crds")),
            None => read_yaml("schemas/crds"),
        };
        definitions.extend(read_yaml("examples/crds"));
        block_on(plane.apply(&definitions)).unwrap_or_else(|error| panic!("{error}"));

        let kubeconfig = read_yaml(plane.kubeconfig()).remove(0);
        let admin = Endpoint {
            client: http_client(&plane.config().root_cert.unwrap()),
            server: kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap().into(),
            token: kubeconfig["users"][0]["user"]["token"].as_str().unwrap().into(),
        };
        Arc::new(Self { plane, admin, resources: Mutex::default() })
    }

    /// The served resources that `accept` likes, preferred versions first. Asks again if it knows none.
    pub fn resources(&self, accept: impl Fn(&Resource) -> bool) -> Vec<Resource> {
        let mut known = self.resources.lock();
        if !known.iter().any(&accept) {
            *known = self.discover();
        }
        known.iter().filter(|resource| accept(resource)).cloned().collect()
    }

    pub fn discover(&self) -> Vec<Resource> {
        let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut resources = Vec::new();
        for root in ["/api", "/apis"] {
            let request = self.admin.request("GET", root).header("accept", AGGREGATED_DISCOVERY);
            for entry in items(&block_on(Reply::to(request)).unwrap().ok()["items"]) {
                let group = text(&entry["metadata"]["name"]);
                for version in items(&entry["versions"]) {
                    let api_version = format!("{group}/{}", text(&version["version"]));
                    resources.extend(items(&version["resources"]).iter().map(|resource| Resource {
                        group: group.clone(),
                        api_version: api_version.trim_start_matches('/').into(),
                        kind: text(&resource["responseKind"]["kind"]),
                        plural: text(&resource["resource"]),
                        namespaced: resource["scope"] == "Namespaced",
                    }));
                }
            }
        }
        resources
    }
}
