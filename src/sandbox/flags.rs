//! The command line of each program. Relative paths are inside the sandbox's folder, where they all run.

use std::path::Path;

use super::credentials::{
    ACCOUNT_KEY, ACCOUNT_PUBLIC_KEY, AUDIT_POLICY, AUTHORITY, KUBECONFIG, SERVER_CERTIFICATE, SERVER_KEY,
    TOKENS,
};
use super::{Controllers, Options};

/// etcd asks for no password, so it listens on Unix sockets in the private folder and on no port.
/// It insists that their names look like `host:port`.
pub const ETCD_SOCKET: &str = "localhost:1";
pub const ETCD_DATA: &str = "etcd";
const ETCD_PEER_SOCKET: &str = "localhost:2";

const HOUSEKEEPING: &str =
    "garbagecollector,namespace,serviceaccount,clusterrole-aggregation,pvc-protection,pv-protection";

pub fn etcd() -> Vec<String> {
    vec![
        "--name=sandbox".into(),
        format!("--data-dir={ETCD_DATA}"),
        format!("--listen-client-urls=unix://{ETCD_SOCKET}"),
        format!("--advertise-client-urls=unix://{ETCD_SOCKET}"),
        format!("--listen-peer-urls=unix://{ETCD_PEER_SOCKET}"),
        format!("--initial-advertise-peer-urls=unix://{ETCD_PEER_SOCKET}"),
        format!("--initial-cluster=sandbox=unix://{ETCD_PEER_SOCKET}"),
        "--enable-grpc-gateway=false".into(),
        // A lone member still waits for an election before it serves.
        "--election-timeout=500".into(),
        // The data need not outlive the machine.
        "--unsafe-no-fsync".into(),
    ]
}

pub fn api_server(port: u16, options: &Options, etcd_version: &str) -> Vec<String> {
    let mut flags = vec![
        format!("--etcd-servers=unix://{ETCD_SOCKET}"),
        "--bind-address=127.0.0.1".into(),
        format!("--secure-port={port}"),
        "--advertise-address=127.0.0.1".into(),
        // The `kubernetes` Service may not point at a loopback address.
        "--endpoint-reconciler-type=none".into(),
        "--service-cluster-ip-range=10.96.0.0/16".into(),
        format!("--tls-cert-file={SERVER_CERTIFICATE}"),
        format!("--tls-private-key-file={SERVER_KEY}"),
        format!("--token-auth-file={TOKENS}"),
        "--authorization-mode=RBAC".into(),
        "--service-account-issuer=https://kubernetes.default.svc".into(),
        format!("--service-account-key-file={ACCOUNT_PUBLIC_KEY}"),
        format!("--service-account-signing-key-file={ACCOUNT_KEY}"),
        "--allow-privileged=true".into(),
    ];
    if options.controllers != Controllers::All {
        // They make pods wait for an account, and nodes for a controller that lifts their taint.
        flags.push("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition".into());
    } else if options.has_node {
        flags.push("--disable-admission-plugins=TaintNodesByCondition".into());
    }
    if lacks_watch_progress(etcd_version) {
        // Otherwise every watch that names no resource version ends in an error.
        flags.push("--feature-gates=WatchList=false".into());
    }
    if let Some(path) = &options.audit_log {
        flags.push(format!("--audit-policy-file={AUDIT_POLICY}"));
        flags.push(format!("--audit-log-path={}", path.display()));
        // In megabytes. Whoever counts requests must not lose some to a rotation.
        flags.push("--audit-log-maxsize=100000".into());
    }
    flags.extend(options.api_server_flags.iter().cloned());
    flags
}

/// Whether the output of `etcd --version` shows one that is too old for streaming lists.
fn lacks_watch_progress(etcd_version: &str) -> bool {
    let number = etcd_version.split_whitespace().find(|word| word.contains('.')).unwrap_or_default();
    let parts: Vec<u32> = number.split('.').map_while(|part| part.parse().ok()).collect();
    matches!(parts.as_slice(), [3, 4, ..31] | [3, 5, ..13])
}

pub fn controller_manager(options: &Options, directory: &Path) -> Option<Vec<String>> {
    let controllers = match options.controllers {
        // The simulated node sends no heartbeats, and its pods would be evicted for that.
        Controllers::All if options.has_node => "*,-nodelifecycle",
        Controllers::All => "*",
        Controllers::Housekeeping => HOUSEKEEPING,
        Controllers::None => return None,
    };
    Some(vec![
        format!("--controllers={controllers}"),
        format!("--kubeconfig={KUBECONFIG}"),
        format!("--root-ca-file={AUTHORITY}"),
        format!("--service-account-private-key-file={ACCOUNT_KEY}"),
        "--secure-port=0".into(),
        "--leader-elect=false".into(),
        "--kube-api-qps=500".into(),
        "--kube-api-burst=1000".into(),
        // It creates this folder, by default under /usr.
        format!("--flex-volume-plugin-dir={}", directory.join("volume-plugins").display()),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_lists_are_off_only_for_an_old_etcd() {
        for (version, old) in [("3.4.16", true), ("3.4.31", false), ("3.5.12", true), ("3.6.5", false)] {
            let output = format!("etcd Version: {version}\nGo Version: go1.13.15\n");
            assert_eq!(lacks_watch_progress(&output), old, "{version}");
        }
    }
}
