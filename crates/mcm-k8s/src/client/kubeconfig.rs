//! Turns kubeconfig flags into addresses and credentials.

mod file;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kube::config::{self, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::error::with_sources;
use super::token::TokenFile;

/// The value of `--target-kubeconfig` which says that there is no target cluster.
pub(crate) const NO_TARGET: &str = "none";
const MALFORMED: &str = "is not valid YAML or JSON, or not what a kubeconfig contains";
const NOT_TEXT: &str = "it is neither UTF-8 nor UTF-16";
const IN_CLUSTER: &str = "inClusterConfig";

#[derive(Debug, thiserror::Error)]
#[error("cannot use {origin}: {cause}")]
pub(crate) struct KubeconfigError {
    origin: String,
    cause: String,
}

/// The address of a cluster, and credentials for it.
#[derive(Clone)]
pub(crate) struct ClusterConfig {
    origin: String,
    config: Config,
    pub(super) token: Option<Arc<TokenFile>>,
}

#[derive(Clone, Debug, PartialEq)]
enum KubeconfigSource {
    File(PathBuf),
    InCluster,
    /// The pod's account if there is one, and otherwise what kubectl would use.
    Inferred,
}

/// The control cluster, and the target cluster if there is one.
pub(crate) async fn locate_clusters(
    control: &str,
    target: &str,
) -> Result<(ClusterConfig, Option<ClusterConfig>), KubeconfigError> {
    let (control, target) = sources(control, target);
    let control = load(control).await?;
    Ok((control, if let Some(target) = target { Some(load(target).await?) } else { None }))
}

/// The cluster that kubectl would choose with `--kubeconfig` and `--context`.
pub(crate) async fn locate_like_kubectl(
    file: Option<&Path>,
    context: Option<&str>,
) -> Result<ClusterConfig, KubeconfigError> {
    let files = file.map_or_else(files_of_kubectl, |file| vec![file.to_owned()]);
    if file.is_none() && context.is_none() && !files.iter().any(|file| file.exists()) {
        return load(KubeconfigSource::Inferred).await;
    }
    from_files(&files, context).await
}

fn sources(control: &str, target: &str) -> (KubeconfigSource, Option<KubeconfigSource>) {
    let named = |flag: &str| match flag {
        "" | IN_CLUSTER => KubeconfigSource::InCluster,
        path => KubeconfigSource::File(path.into()),
    };
    match (control, target) {
        ("", "") => (KubeconfigSource::Inferred, Some(KubeconfigSource::Inferred)),
        (_, NO_TARGET) => (named(control), None),
        ("", _) => (named(target), Some(named(target))),
        _ => (named(control), Some(named(target))),
    }
}

async fn load(source: KubeconfigSource) -> Result<ClusterConfig, KubeconfigError> {
    let account = "the in-cluster service account".to_owned();
    match source {
        KubeconfigSource::File(path) => from_files(&[path], None).await,
        KubeconfigSource::InCluster => match Config::incluster() {
            Ok(config) => ClusterConfig::new(account, config),
            Err(error) => {
                let advice = "outside a pod, give --target-kubeconfig a path, and \
                              --control-kubeconfig a path or nothing";
                Err(KubeconfigError { origin: account, cause: format!("{error}; {advice}") })
            }
        },
        KubeconfigSource::Inferred => match Config::incluster() {
            Ok(config) => ClusterConfig::new(account, config),
            Err(_) => from_files(&files_of_kubectl(), None).await,
        },
    }
}

/// The files in `KUBECONFIG`, or else `~/.kube/config`. Like kubectl, this skips files that do not
/// exist.
fn files_of_kubectl() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<_> = std::env::split_paths(&list).filter(|p| p != Path::new("")).collect();
    if paths.iter().any(|path| path.exists()) {
        paths.retain(|path| path.exists());
    } else if paths.is_empty() {
        paths.push(std::env::home_dir().unwrap_or_default().join(".kube/config"));
    }
    paths
}

async fn from_files(
    paths: &[PathBuf],
    context: Option<&str>,
) -> Result<ClusterConfig, KubeconfigError> {
    let origin = |paths: &[PathBuf]| {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        format!("the kubeconfig {}", names.join(", "))
    };
    let failed = |paths, cause| KubeconfigError { origin: origin(paths), cause };
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged = file::read(path)
            .and_then(|next| merged.merge(next).map_err(explain))
            .map_err(|error| failed(std::slice::from_ref(path), error))?;
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let root_cert_file = authority_file(&merged, context);
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    let mut config = config.map_err(|error| failed(paths, explain(error)))?;
    config.root_cert_file = root_cert_file;
    ClusterConfig::new(origin(paths), config)
}

/// The file with the CA bundle of the context's cluster, which kube would read only once.
fn authority_file(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<PathBuf> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == name)?.context.as_ref()?;
    let named = kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?;
    let cluster = named.cluster.as_ref().filter(|it| it.certificate_authority_data.is_none())?;
    cluster.certificate_authority.as_ref().map(PathBuf::from).filter(|path| path.is_file())
}

fn explain(error: config::KubeconfigError) -> String {
    match error {
        // The parser's own text quotes the file, credentials and all.
        config::KubeconfigError::Parse(cause) => match cause.location() {
            Some(at) => format!("line {}, column {} {MALFORMED}", at.line(), at.column()),
            None => format!("it {MALFORMED}"),
        },
        config::KubeconfigError::ReadConfig(cause, _) => match cause.kind() {
            ErrorKind::InvalidData => NOT_TEXT.to_owned(),
            _ => cause.to_string(),
        },
        config::KubeconfigError::CurrentContextNotSet => "it sets no current-context".to_owned(),
        config::KubeconfigError::LoadContext(name) => format!("it has no context {name:?}"),
        other => with_sources(&other),
    }
}

impl ClusterConfig {
    fn new(origin: String, mut config: Config) -> Result<Self, KubeconfigError> {
        let failed = |cause| KubeconfigError { origin: origin.clone(), cause };
        if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
            return Err(failed("its server must start with https://".to_owned()));
        }
        // The engine decides what to repeat: a 429 may be a disruption budget's lasting answer.
        config.default_retry = false;
        // We read the token file ourselves: kube would neither trim it nor read it again after a
        // 401.
        let mut token = None;
        if let Some(path) = config.auth_info.token_file.take().filter(|path| !path.is_empty()) {
            let file = TokenFile::open(path.as_str().into())
                .map_err(|error| failed(format!("cannot read its token file {path}: {error}")))?;
            token = Some(Arc::new(file));
            config.auth_info.token = None;
        }
        Ok(Self { origin, config, token })
    }

    /// The client's connections belong to the runtime on which this is called.
    pub(super) fn client(&self) -> Result<Client, KubeconfigError> {
        #[allow(deprecated, reason = "kube is built with ring")]
        let mut crypto = rustls::crypto::ring::default_provider();
        // Each drain's watch ends its connection, and rustls would begin with the far costlier P-384.
        crypto.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        // This fails if a provider has already installed another crypto provider, which works as
        // well.
        let _ = crypto.install_default();
        Client::try_from(self.config.clone())
            .map_err(|e| KubeconfigError { origin: self.origin.clone(), cause: with_sources(&e) })
    }

    /// The files that `client` reads.
    pub(super) fn tls_files(&self) -> Vec<PathBuf> {
        let Config { auth_info, root_cert_file, .. } = &self.config;
        let identity = [&auth_info.client_certificate, &auth_info.client_key];
        identity.into_iter().flatten().map(PathBuf::from).chain(root_cert_file.clone()).collect()
    }

    /// The namespace of the context, or else `default`.
    pub(crate) fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub(crate) fn host(&self) -> String {
        let url = &self.config.cluster_url;
        let host = url.host().unwrap_or_default();
        url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
    }
}

#[cfg(test)]
mod tests;
