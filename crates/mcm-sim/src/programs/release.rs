//! Downloads the programs from the releases of etcd, Kubernetes, Prometheus and helm.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::tls::TlsConfig;

use super::{Bundle, Executable, HELM_VERSION, KUBERNETES_VERSION, PROMETHEUS_VERSION};

const ETCD_VERSION: &str = "3.5.21";

/// SHA-256 digests by the end of their file's URL, as Kubespray records them.
///
/// Any other file is checked against the digest that its project publishes beside it. That
/// detects damage, but trusts the server.
const PINNED_DIGESTS: &[(&str, &str)] = &[
    (
        "/etcd-v3.5.21-linux-amd64.tar.gz",
        "adddda4b06718e68671ffabff2f8cee48488ba61ad82900e639d108f2148501c",
    ),
    (
        "/v1.34.3/bin/linux/amd64/kubectl",
        "ab60ca5f0fd60c1eb81b52909e67060e3ba0bd27e55a8ac147cbc2172ff14212",
    ),
    (
        "/v1.34.3/bin/linux/arm64/kubectl",
        "46913a7aa0327f6cc2e1cc2775d53c4a2af5e52f7fd8dacbfbfd098e757f19e9",
    ),
];

/// Where the releases are, and for which platform to take them.
pub(super) struct Releases {
    pub(super) kubernetes_url: String,
    pub(super) etcd_url: String,
    pub(super) prometheus_url: String,
    pub(super) helm_url: String,
    pub(super) pinned_digests: &'static [(&'static str, &'static str)],
    /// The operating system and the architecture, as Rust names them.
    pub(super) platform: (&'static str, &'static str),
    pub(super) proxy: Option<ureq::Proxy>,
}

impl Releases {
    pub(super) fn official() -> Self {
        Self {
            kubernetes_url: "https://dl.k8s.io/release".to_owned(),
            etcd_url: "https://github.com/etcd-io/etcd/releases/download".to_owned(),
            prometheus_url: "https://github.com/prometheus/prometheus/releases/download".to_owned(),
            helm_url: "https://get.helm.sh".to_owned(),
            pinned_digests: PINNED_DIGESTS,
            platform: (std::env::consts::OS, std::env::consts::ARCH),
            proxy: ureq::Proxy::try_from_env(),
        }
    }

    /// Nothing reaches `bin` before its checksum has been verified.
    pub(super) fn download_to(&self, bundle: Bundle, bin: &Path) -> Result<()> {
        let arch = match self.platform {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, arch) => bail!("there is no release to download for {os} on {arch}"),
        };
        fs::create_dir_all(bin).with_context(|| format!("cannot create {}", bin.display()))?;
        match bundle {
            Bundle::Kubernetes => self.download_kubernetes(arch, bin),
            Bundle::Prometheus => {
                let release = format!("{}/v{PROMETHEUS_VERSION}", self.prometheus_url);
                let folder = format!("prometheus-{PROMETHEUS_VERSION}.linux-{arch}");
                let url = format!("{release}/{folder}.tar.gz");
                let checksums_url = format!("{release}/sha256sums.txt");
                self.unpack(&url, &checksums_url, &folder, bundle.programs(), bin)
            }
            Bundle::Helm => {
                let folder = format!("linux-{arch}");
                let url = format!("{}/helm-v{HELM_VERSION}-{folder}.tar.gz", self.helm_url);
                self.unpack(&url, &format!("{url}.sha256sum"), &folder, bundle.programs(), bin)
            }
            Bundle::Package(_) => bail!("{bundle} has no release to download"),
        }
    }

    fn download_kubernetes(&self, arch: &str, bin: &Path) -> Result<()> {
        let release = format!("{}/v{ETCD_VERSION}", self.etcd_url);
        let folder = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
        let url = format!("{release}/{folder}.tar.gz");
        self.unpack(&url, &format!("{release}/SHA256SUMS"), &folder, &Executable::OF_ETCD, bin)?;

        let release = format!("{}/v{KUBERNETES_VERSION}", self.kubernetes_url);
        for program in Executable::ALL.into_iter().filter(|it| !Executable::OF_ETCD.contains(it)) {
            let url = format!("{release}/bin/linux/{arch}/{program}");
            let file = self.fetch(&url, &format!("{url}.sha256"), bin)?;
            write_executable(file, &bin.join(program.as_ref()))?;
        }
        Ok(())
    }

    /// Takes `programs` from `folder` of the archive at `url`.
    fn unpack(
        &self,
        url: &str,
        checksums_url: &str,
        folder: &str,
        programs: &[Executable],
        bin: &Path,
    ) -> Result<()> {
        let archive = self.fetch(url, checksums_url, bin)?;
        for name in programs.iter().map(|program| program.as_ref()) {
            extract(&archive, &Path::new(folder).join(name), &bin.join(name))
                .with_context(|| format!("cannot unpack {url}"))?;
        }
        Ok(())
    }

    /// Returns the verified content of `url`, in a nameless file in `scratch`.
    fn fetch(&self, url: &str, checksums_url: &str, scratch: &Path) -> Result<File> {
        eprintln!("Downloading {url}");
        let expected = match self.pinned_digests.iter().find(|(end, _)| url.ends_with(end)) {
            Some((_, digest)) => (*digest).to_owned(),
            None => self.published_digest(url, checksums_url)?,
        };
        let mut file = tempfile::tempfile_in(scratch)
            .with_context(|| format!("cannot write to {}", scratch.display()))?;
        self.get(url, &mut file)?;

        let mut hasher = Sha256::new();
        file.rewind()?;
        io::copy(&mut file, &mut hasher)?;
        let actual = format!("{:x}", hasher.finalize());
        ensure!(actual == expected, "{url} has the checksum {actual}, not {expected}");
        file.rewind()?;
        Ok(file)
    }

    /// Understands both a bare digest and the output of `sha256sum`.
    fn published_digest(&self, url: &str, checksums_url: &str) -> Result<String> {
        let mut checksums = Vec::new();
        self.get(checksums_url, &mut checksums)?;
        let digest_in = |line: &str| {
            let mut words = line.split_whitespace();
            let digest = words.next()?;
            let is_digest = digest.len() == 64 && digest.bytes().all(|it| it.is_ascii_hexdigit());
            let is_ours = words.next().is_none_or(|name| url.rsplit('/').next() == Some(name));
            (is_digest && is_ours).then(|| digest.to_ascii_lowercase())
        };
        (String::from_utf8_lossy(&checksums).lines().find_map(digest_in))
            .with_context(|| format!("{checksums_url} has no checksum for {url}"))
    }

    fn get(&self, url: &str, sink: &mut impl io::Write) -> Result<()> {
        #[allow(deprecated, reason = "ring is the provider that kube uses here too")]
        let crypto = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto.into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(self.proxy.clone())
            .timeout_resolve(Some(Duration::from_secs(30)))
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_global(Some(Duration::from_mins(30)));
        let copy = || -> Result<u64> {
            let response = config.build().new_agent().get(url).call()?;
            Ok(io::copy(&mut response.into_body().into_reader(), sink)?)
        };
        copy().map(drop).with_context(|| format!("cannot download {url}"))
    }
}

fn extract(mut archive: &File, member: &Path, destination: &Path) -> Result<()> {
    archive.rewind()?;
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.path()? == member {
            return write_executable(entry, destination);
        }
    }
    bail!("it does not contain {}", member.display())
}

fn write_executable(mut content: impl Read, path: &Path) -> Result<()> {
    (File::options().write(true).create_new(true).mode(0o755).open(path))
        .and_then(|mut file| io::copy(&mut content, &mut file).and_then(|_| file.sync_all()))
        .with_context(|| format!("cannot write {}", path.display()))
}
