//! Mutual TLS from three files, which may be replaced at any time.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::sync::Mutex;
use tokio_rustls::TlsAcceptor;

/// The paths of PEM files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The server's certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The CAs that client certificates are verified against.
    pub client_ca: PathBuf,
}

/// A file that cannot be used. The message never includes the file's contents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {path}: {problem}")]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

impl TlsError {
    fn new(path: &Path, problem: impl Display) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// Requires client certificates. The files are read again for each new connection.
pub struct MutualTls {
    files: TlsFiles,
    state: Mutex<Loaded>,
}

struct Loaded {
    last_read: Result<PemContents, TlsError>,
    /// Built from the last contents that were valid.
    acceptor: TlsAcceptor,
}

#[derive(PartialEq)]
struct PemContents {
    certificate: Vec<u8>,
    key: Vec<u8>,
    client_ca: Vec<u8>,
}

impl MutualTls {
    /// Reads the files for the first time.
    pub async fn load(files: TlsFiles) -> Result<Self, TlsError> {
        let contents = files.read().await?;
        let acceptor = files.acceptor(&contents)?;
        Ok(Self { files, state: Mutex::new(Loaded { last_read: Ok(contents), acceptor }) })
    }

    /// During a rotation the key may not match the certificate, so the previous pair stays in use.
    pub(crate) async fn acceptor(&self) -> TlsAcceptor {
        let mut state = self.state.lock().await;
        let read = self.files.read().await;
        if read != state.last_read {
            match read.as_ref().map_err(Clone::clone).and_then(|it| self.files.acceptor(it)) {
                Ok(acceptor) => {
                    tracing::info!("the autoscaler's endpoint has new certificates");
                    state.acceptor = acceptor;
                }
                Err(error) => {
                    tracing::warn!("the autoscaler's endpoint keeps its certificates: {error}");
                }
            }
            state.last_read = read;
        }
        state.acceptor.clone()
    }
}

impl TlsFiles {
    async fn read(&self) -> Result<PemContents, TlsError> {
        Ok(PemContents {
            certificate: read(&self.certificate).await?,
            key: read(&self.key).await?,
            client_ca: read(&self.client_ca).await?,
        })
    }

    fn acceptor(&self, contents: &PemContents) -> Result<TlsAcceptor, TlsError> {
        #[allow(deprecated, reason = "kube is built with ring")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut authorities = RootCertStore::empty();
        for authority in certificates(&self.client_ca, &contents.client_ca)? {
            authorities.add(authority).map_err(|error| TlsError::new(&self.client_ca, error))?;
        }
        let verifier =
            WebPkiClientVerifier::builder_with_provider(authorities.into(), provider.clone());
        let verifier = verifier.build().map_err(|error| TlsError::new(&self.client_ca, error))?;

        let chain = certificates(&self.certificate, &contents.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&contents.key)
            .map_err(|_| TlsError::new(&self.key, "it contains no private key in PEM"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(|error| {
                let problem =
                    format!("it does not go with {}: {error}", self.certificate.display());
                TlsError::new(&self.key, problem)
            })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    tokio::fs::read(path).await.map_err(|error| TlsError::new(path, error))
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    let none = || TlsError::new(path, "it contains no certificate in PEM, or a damaged one");
    all.filter(|all| !all.is_empty()).ok_or_else(none)
}
