//! An OIDC issuer for one client. Its tokens are signed JWTs, which a real frp server can verify.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::request::Parts;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use super::background::{LOOPBACK, Task, serve_json};

/// One POST to the token endpoint.
#[derive(Clone, Debug)]
pub struct TokenRequest {
    pub authorization: Option<String>,
    pub form: BTreeMap<String, String>,
}

/// Stops when its last clone is dropped.
#[derive(Clone)]
pub struct Issuer {
    state: Arc<State>,
    port: u16,
    _task: Arc<Task>,
}

struct State {
    id: String,
    secret: String,
    takes_basic_auth: bool,
    key: EcdsaKeyPair,
    requests: Mutex<Vec<TokenRequest>>,
    tokens: Mutex<Vec<String>>,
}

impl Issuer {
    /// Wants the credentials as HTTP Basic. It answers wrong ones with a 401 that quotes them.
    pub fn start(id: &str, secret: &str) -> Self {
        Self::serve(id, secret, true)
    }

    /// Wants the credentials in the form.
    pub fn start_without_basic_auth(id: &str, secret: &str) -> Self {
        Self::serve(id, secret, false)
    }

    fn serve(id: &str, secret: &str, takes_basic_auth: bool) -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let key = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        let state = Arc::new(State {
            id: id.into(),
            secret: secret.into(),
            takes_basic_auth,
            key: EcdsaKeyPair::from_pkcs8(algorithm, key.as_ref(), &random).unwrap(),
            requests: Mutex::default(),
            tokens: Mutex::default(),
        });
        let serving = state.clone();
        let (task, port) = serve_json(move |head, body| serving.answer(head, body));
        Self { state, port, _task: Arc::new(task) }
    }

    pub fn url(&self) -> String {
        format!("http://{LOOPBACK}:{}", self.port)
    }

    pub fn token_url(&self) -> String {
        format!("{}/token", self.url())
    }

    pub fn requests(&self) -> Vec<TokenRequest> {
        self.state.requests.lock().clone()
    }

    /// Every access token given out so far.
    pub fn tokens(&self) -> Vec<String> {
        self.state.tokens.lock().clone()
    }
}

impl State {
    fn answer(&self, head: &Parts, body: &[u8]) -> (u16, Value) {
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        let url = format!("http://{}", header("host").unwrap_or_default());
        match (head.method.as_str(), head.uri.path()) {
            ("GET", "/.well-known/openid-configuration") => {
                let keys = format!("{url}/keys");
                (
                    200,
                    json!({"issuer": url, "jwks_uri": keys, "id_token_signing_alg_values_supported": ["ES256"]}),
                )
            }
            ("GET", "/keys") => {
                let point = self.key.public_key().as_ref();
                let [x, y] = [&point[1..33], &point[33..]].map(|half| URL_SAFE_NO_PAD.encode(half));
                (200, json!({"keys": [{"kty": "EC", "crv": "P-256", "x": x, "y": y}]}))
            }
            ("POST", "/token") => {
                let form = form_urlencoded::parse(body).into_owned().collect();
                let request = TokenRequest { authorization: header("authorization"), form };
                self.requests.lock().push(request.clone());
                if self.knows(&request) {
                    (200, json!({"access_token": self.issue(&url), "token_type": "Bearer"}))
                } else {
                    (401, json!({"error": "invalid_client", "error_description": format!("{request:?}")}))
                }
            }
            _ => (404, json!({})),
        }
    }

    fn knows(&self, request: &TokenRequest) -> bool {
        if !self.takes_basic_auth {
            let field = |name: &str| request.form.get(name);
            return field("client_id") == Some(&self.id) && field("client_secret") == Some(&self.secret);
        }
        let pair = [&self.id, &self.secret]
            .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        request.authorization == Some(format!("Basic {}", STANDARD.encode(pair.join(":"))))
    }

    fn issue(&self, url: &str) -> String {
        let claims = json!({"iss": url, "sub": self.id, "exp": u32::MAX});
        let signed =
            [json!({"alg": "ES256"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        let token = format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature));
        self.tokens.lock().push(token.clone());
        token
    }
}
