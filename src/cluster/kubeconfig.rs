//! Finds the API server and the credentials for it as kubectl does, and can read them again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::config::{Cluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tower::BoxError;

use super::{ApiStats, proxy};
use crate::rule::Rule;

#[derive(Clone)]
enum Origin {
    /// With no file, it is `$KUBECONFIG` or `~/.kube/config`. The context stays the one that was first chosen.
    Kubeconfig {
        file: Option<PathBuf>,
        context: String,
    },
    Pod,
}

/// How to reach one cluster as one user.
#[derive(Clone)]
pub struct Access {
    origin: Origin,
    config: kube::Config,
    impersonate: Option<String>,
    /// The user may not act as these ServiceAccounts, and so acts as itself.
    denied_accounts: Vec<(String, String)>,
    pub stats: Arc<ApiStats>,
}

impl Access {
    /// With neither argument, a pod's ServiceAccount stands in for a kubeconfig that cannot be used.
    pub fn load(file: Option<&Path>, context: Option<&str>) -> Result<Self, BoxError> {
        let from_kubeconfig = || -> Result<_, BoxError> {
            let kubeconfig = read(file)?;
            let context = context.map(Into::into).or(kubeconfig.current_context.clone());
            let context: String = context.ok_or("the kubeconfig has no current context")?;
            Ok((resolve(&kubeconfig, &context)?, Origin::Kubeconfig { file: file.map(Into::into), context }))
        };
        let (config, origin) = match from_kubeconfig() {
            Err(error) if file.is_none() && context.is_none() => {
                let neither =
                    |in_pod| format!("{error}; and this is not a pod with a ServiceAccount: {in_pod}");
                (kube::Config::incluster().map_err(neither)?, Origin::Pod)
            }
            found => found?,
        };
        Ok(Self { origin, config, impersonate: None, denied_accounts: Vec::new(), stats: Arc::default() })
    }

    #[cfg(test)]
    pub(super) fn nowhere() -> Self {
        let config = kube::Config::new(Uri::from_static("http://127.0.0.1:0"));
        Self {
            origin: Origin::Pod,
            config,
            impersonate: None,
            denied_accounts: Vec::new(),
            stats: Arc::default(),
        }
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// The access under which a rule's requests are made.
    pub fn acting_for(&self, rule: &Rule) -> Self {
        let account = rule.service_account.as_ref().filter(|_| self.impersonates(rule));
        let impersonate =
            account.map(|(namespace, name)| format!("system:serviceaccount:{namespace}:{name}"));
        Self { impersonate, ..self.clone() }
    }

    pub fn impersonates(&self, rule: &Rule) -> bool {
        rule.service_account.as_ref().is_some_and(|account| !self.denied_accounts.contains(account))
    }

    /// Has a preview make this rule's requests as the user, and not as the rule's ServiceAccount.
    pub fn stop_impersonating(&mut self, rule: &Rule) {
        self.denied_accounts.extend(rule.service_account.clone());
    }

    /// Reads the credentials as they are now.
    pub(super) fn reloaded(&self) -> Result<Self, BoxError> {
        let config = match &self.origin {
            Origin::Kubeconfig { file, context } => resolve(&read(file.as_deref())?, context)?,
            Origin::Pod => kube::Config::incluster()?,
        };
        // What is cached of one cluster must never be written to another.
        if config.cluster_url != self.config.cluster_url {
            return Err("the kubeconfig now names another server: restart krule to go there".into());
        }
        Ok(Self { config, ..self.clone() })
    }

    pub(super) fn client_config(&self) -> kube::Config {
        let mut config = self.config.clone();
        if let Some(user) = &self.impersonate {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = None;
        }
        config
    }
}

fn read(file: Option<&Path>) -> Result<Kubeconfig, BoxError> {
    let listed = std::env::var_os("KUBECONFIG").filter(|_| file.is_none()).unwrap_or_default();
    // kubectl passes over the files in the list that do not exist.
    let present: Vec<PathBuf> = std::env::split_paths(&listed).filter(|path| path.exists()).collect();
    if present.is_empty() {
        return Ok(file.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?);
    }
    Ok(present
        .iter()
        .try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))?)
}

/// kube's own version of this fails on a `NO_PROXY` that kubectl accepts, and cannot be told to ignore it.
fn resolve(kubeconfig: &Kubeconfig, context: &str) -> Result<kube::Config, BoxError> {
    let lacks = |what: &str, name: &str| format!("the kubeconfig has no {what} `{name}`");
    let named = kubeconfig.contexts.iter().find(|named| named.name == context);
    let context = named.and_then(|named| named.context.as_ref()).ok_or_else(|| lacks("context", context))?;
    let named = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
    let cluster =
        named.and_then(|named| named.cluster.as_ref()).ok_or_else(|| lacks("cluster", &context.cluster))?;
    let user = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());

    let server: Uri =
        cluster.server.as_ref().ok_or_else(|| lacks("server for", &context.cluster))?.parse()?;
    let mut config = kube::Config::new(server.clone());
    config.default_namespace = context.namespace.clone().unwrap_or(config.default_namespace);
    config.auth_info = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(cluster.try_into()?);
    }
    config.root_cert = authorities(cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.clone();
    config.proxy_url = proxy::choose(cluster.proxy_url.as_deref(), &server, |name| std::env::var(name).ok())?;
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, BoxError> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data.split_whitespace().collect::<String>())
            .map_err(|error| format!("`certificate-authority-data` is not base64: {error}"))?,
        (None, Some(file)) => std::fs::read(file).map_err(|error| format!("cannot read {file}: {error}"))?,
        (None, None) => return Ok(None),
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|found| found.map(|der| der.to_vec()));
    Ok(Some(certificates.collect::<Result<_, _>>()?))
}
