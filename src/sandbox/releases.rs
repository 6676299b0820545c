//! Downloads pinned releases from the Kubernetes and etcd projects, and checks their published SHA-256 sums.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ring::digest;

use super::error::{Context, Error, Result};
use super::programs::Program;

pub const KUBERNETES_VERSION: &str = "1.34.3";
pub const ETCD_VERSION: &str = "3.6.5";

/// Puts the programs in `bin`. A mirror serves each file at `MIRROR/HOST/PATH`.
pub async fn download(mirror: Option<&str>, bin: &Path) -> Result<()> {
    let architecture = architecture()?;
    let root = mirror.map_or("https://".into(), |mirror| format!("{}/", mirror.trim_end_matches('/')));
    let client = client(&root)?;
    let step = format!("write to {}", bin.display());
    eprintln!("Downloading Kubernetes {KUBERNETES_VERSION} and etcd {ETCD_VERSION} into {}", bin.display());
    fs::create_dir_all(bin).context(&step)?;

    let folder = format!("{root}dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{architecture}");
    for name in [Program::ApiServer, Program::ControllerManager, Program::Kubectl].map(Program::name) {
        let mut file = fetch(&client, &folder, name, &format!("{name}.sha256"), bin).await?;
        write_executable(&mut file, &bin.join(name)).context(&step)?;
    }

    let folder = format!("{root}github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}");
    let release = format!("etcd-v{ETCD_VERSION}-linux-{architecture}");
    let archive = fetch(&client, &folder, &format!("{release}.tar.gz"), "SHA256SUMS", bin).await?;
    extract(archive, &Path::new(&release).join("etcd"), &bin.join("etcd")).context("unpack etcd")
}

pub fn architecture() -> Result<&'static str> {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        (system, processor) => Err(Error::failed(
            "download a release",
            format_args!("there is none of kube-apiserver for {system} on {processor}"),
        )),
    }
}

fn client(root: &str) -> Result<reqwest::Client> {
    crate::tls::install_provider();
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("krule/", env!("CARGO_PKG_VERSION")))
        .https_only(root.starts_with("https:"))
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(60));
    if url::Url::parse(root).is_ok_and(|url| matches!(url.host_str(), Some("127.0.0.1" | "localhost"))) {
        builder = builder.no_proxy();
    }
    builder.build().context("make an HTTP client")
}

async fn get(client: &reqwest::Client, url: &str) -> reqwest::Result<reqwest::Response> {
    let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
    response.map_err(reqwest::Error::without_url)
}

/// Downloads `folder/name` into a nameless file in `scratch`, and checks it against `folder/sums`.
async fn fetch(
    client: &reqwest::Client,
    folder: &str,
    name: &str,
    sums: &str,
    scratch: &Path,
) -> Result<File> {
    let sums_url = format!("{folder}/{sums}");
    let step = format!("download {sums_url}");
    let sums = get(client, &sums_url).await.context(&step)?.text().await.context(&step)?;
    let expected = published_sum(&sums, name).ok_or_else(|| {
        Error::failed(format_args!("check {name}"), format!("{sums_url} has no sum for it"))
    })?;

    let url = format!("{folder}/{name}");
    let step = format!("download {url}");
    let mut response = get(client, &url).await.context(&step)?;
    let progress = progress_bar(name, response.content_length());
    let mut file = tempfile::tempfile_in(scratch).context(&step)?;
    let mut hash = digest::Context::new(&digest::SHA256);
    while let Some(chunk) = response.chunk().await.context(&step)? {
        hash.update(&chunk);
        file.write_all(&chunk).context(&step)?;
        progress.inc(chunk.len() as u64);
    }
    progress.finish_and_clear();

    let actual = hex(hash.finish().as_ref());
    if !actual.eq_ignore_ascii_case(expected) {
        let cause = format!("its SHA-256 is {actual}, but {sums_url} says {expected}");
        return Err(Error::failed(format_args!("trust {url}"), cause));
    }
    eprintln!("  {name}: checksum matches");
    file.rewind().context(&step)?;
    Ok(file)
}

/// Reads a lone sum, or the line for `name` in the output of `sha256sum`.
fn published_sum<'a>(sums: &'a str, name: &str) -> Option<&'a str> {
    sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sum = words.next().filter(|sum| sum.len() == 64)?;
        words.next().is_none_or(|file| file.trim_start_matches('*') == name).then_some(sum)
    })
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn progress_bar(name: &str, length: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("  {msg} {wide_bar} {bytes}/{total_bytes} {eta}");
    length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(name.to_owned())
}

/// Copies one member out, so that no path inside the archive decides where anything is written.
fn extract(archive: File, member: &Path, destination: &Path) -> std::io::Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            return write_executable(&mut entry, destination);
        }
    }
    Err(std::io::Error::other(format!("the archive has no {}", member.display())))
}

fn write_executable(content: &mut impl std::io::Read, path: &Path) -> std::io::Result<()> {
    let mut file = File::create(path)?;
    std::io::copy(content, &mut file)?;
    file.set_permissions(PermissionsExt::from_mode(0o755))?;
    file.sync_all()
}
