//! Finding and installing, against a mirror on loopback and a script in conda's place.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http_body_util::Full;
use hyper::body::Bytes;
use tempfile::TempDir;

use super::*;
use crate::sandbox::releases::{ETCD_VERSION, architecture, hex};

type Files = HashMap<String, Vec<u8>>;

fn sha256(content: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, content).as_ref())
}

/// Releases in which each program's content is its name.
fn release_files() -> Files {
    let architecture = architecture().unwrap();
    let mut files = Files::new();
    for name in ["kube-apiserver", "kube-controller-manager", "kubectl"] {
        let path = format!("/dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{architecture}/{name}");
        files.insert(format!("{path}.sha256"), sha256(name.as_bytes()).into());
        files.insert(path, name.into());
    }
    let release = format!("etcd-v{ETCD_VERSION}-linux-{architecture}");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for name in ["etcdctl", "etcd"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        archive.append_data(&mut header, format!("{release}/{name}"), name.as_bytes()).unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let folder = format!("/github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}");
    let sums = format!("{}  other.zip\n{}  {release}.tar.gz\n", sha256(b""), sha256(&archive));
    files.insert(format!("{folder}/SHA256SUMS"), sums.into());
    files.insert(format!("{folder}/{release}.tar.gz"), archive);
    files
}

struct Machine {
    home: TempDir,
    search: Search,
    requests: Arc<AtomicUsize>,
}

/// A machine with no programs, whose mirror has `files`.
async fn machine(files: Files) -> Machine {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mirror = Some(format!("http://{}", listener.local_addr().unwrap()));
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let service = hyper::service::service_fn(move |request: http::Request<_>| {
        counter.fetch_add(1, Ordering::Relaxed);
        let file = files.get(request.uri().path()).cloned();
        let response = http::Response::builder().status(if file.is_some() { 200 } else { 404 });
        let response = response.body(Full::new(Bytes::from(file.unwrap_or_default())));
        std::future::ready(Ok::<_, Infallible>(response.unwrap()))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stream = hyper_util::rt::TokioIo::new(stream);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(stream, service.clone()),
            );
        }
    });
    let home = tempfile::tempdir().unwrap();
    let search = Search { folders: Vec::new(), cache: Some(home.path().join("cache")), conda: None, mirror };
    Machine { home, search, requests }
}

impl Machine {
    /// A shell writes it: a file that this process has open for writing cannot be run.
    fn script(&self, path: &str, body: &str) -> PathBuf {
        let path = self.home.path().join(path);
        let write = r#"mkdir -p "${0%/*}" && printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        let status = std::process::Command::new("sh").args(["-c", write]).arg(&path).arg(body).status();
        assert!(status.unwrap().success());
        path
    }

    async fn programs(&self) -> Result<Programs> {
        Programs::find_or_install(&self.search).await
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}

#[tokio::test]
async fn each_program_comes_from_the_first_folder_that_has_it() {
    let mut machine = machine(Files::new()).await;
    let etcd = machine.script("assets/etcd", "");
    fs::write(machine.home.path().join("assets/kube-apiserver"), "not executable").unwrap();
    let [_, api_server, _] =
        Program::REQUIRED.map(|each| machine.script(&format!("path/{}", each.name()), ""));
    machine.search.folders = ["assets", "path"].map(|folder| machine.home.path().join(folder)).into();

    let programs = machine.programs().await.unwrap();
    assert_eq!(programs.path(Program::Etcd).unwrap(), etcd);
    assert_eq!(programs.path(Program::ApiServer).unwrap(), api_server);
    assert!(!machine.home.path().join("cache").exists());
}

#[tokio::test]
async fn two_installs_at_once_download_once() {
    let machine = machine(release_files()).await;
    let (first, second) = tokio::join!(machine.programs(), machine.programs());
    for programs in [first.unwrap(), second.unwrap(), machine.programs().await.unwrap()] {
        for program in Program::REQUIRED.into_iter().chain([Program::Kubectl]) {
            assert_eq!(fs::read_to_string(programs.path(program).unwrap()).unwrap(), program.name());
        }
    }
    assert_eq!(machine.requests(), release_files().len());
}

#[tokio::test]
async fn a_download_that_differs_from_its_checksum_is_not_kept() {
    for damaged in ["/kube-controller-manager", ".tar.gz"] {
        let mut files = release_files();
        files.iter_mut().find(|(path, _)| path.ends_with(damaged)).unwrap().1.push(0);
        let machine = machine(files).await;
        let error = machine.programs().await.unwrap_err().to_string();
        assert!(error.contains(&format!("{damaged}: its SHA-256 is")), "{error}");
        assert!(!machine.search.prefix("release").unwrap().exists());
    }
}

#[tokio::test]
async fn an_interrupted_install_is_done_again() {
    let machine = machine(release_files()).await;
    for program in Program::ALL {
        machine.script(&format!("cache/kubernetes-{KUBERNETES_VERSION}-release/bin/{}", program.name()), "");
    }
    let programs = machine.programs().await.unwrap();
    assert_eq!(fs::read_to_string(programs.path(Program::Etcd).unwrap()).unwrap(), "etcd");
}

#[tokio::test]
async fn conda_comes_before_downloads() {
    let mut machine = machine(release_files()).await;
    let create = r#"while [ "$1" != --prefix ]; do shift; done; mkdir -p "$2/bin"
        for name in etcd kube-apiserver kube-controller-manager; do cp "$0" "$2/bin/$name"; done"#;
    machine.search.conda = Some(machine.script("micromamba", create));
    let programs = machine.programs().await.unwrap();
    assert!(programs.path(Program::Etcd).unwrap().starts_with(machine.search.prefix("conda").unwrap()));
    assert_eq!(machine.requests(), 0);
}

#[tokio::test]
async fn downloads_make_up_for_a_conda_that_fails() {
    let mut machine = machine(release_files()).await;
    machine.search.conda = Some(machine.script("micromamba", "exit 1"));
    let programs = machine.programs().await.unwrap();
    assert!(programs.path(Program::Etcd).unwrap().starts_with(machine.search.prefix("release").unwrap()));
}

#[tokio::test]
async fn with_no_source_the_error_says_what_to_install() {
    let error = machine(Files::new()).await.programs().await.unwrap_err().to_string();
    for part in ["etcd, kube-apiserver, kube-controller-manager", "micromamba", "404", "KUBEBUILDER_ASSETS"] {
        assert!(error.contains(part), "{error}");
    }
}
