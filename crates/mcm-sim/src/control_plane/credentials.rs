//! The certificates, keys and tokens of one control plane.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use kube::{Client, Config};
use rand::distr::{Alphanumeric, SampleString};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

/// The last is the name of a shoot's API server in Gardener.
const SERVING_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "kube-apiserver"];

/// Who a request is made as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum User {
    /// May do anything, and is left out of the audit log.
    Admin,
    /// The controllers, in the cluster that holds the Machines.
    Control,
    /// The controllers, in the cluster that holds the Nodes.
    Target,
}

impl User {
    pub(super) const ALL: [Self; 3] = [Self::Admin, Self::Control, Self::Target];

    /// The name by which the API server knows the user.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Control => "mcm-control",
            Self::Target => "mcm-target",
        }
    }
}

pub(super) struct PlaneCredentials {
    dir: PathBuf,
    authority: rcgen::Certificate,
    pub(super) authority_certificate: PathBuf,
    pub(super) authority_key: PathBuf,
    pub(super) serving_certificate: PathBuf,
    pub(super) serving_key: PathBuf,
    pub(super) signing_key: PathBuf,
    pub(super) verifying_key: PathBuf,
    pub(super) token_table: PathBuf,
}

impl PlaneCredentials {
    /// Uses elliptic keys: left alone, each component would spend long on making RSA keys.
    pub(super) fn generate(dir: &Path) -> Result<Self> {
        let write = |name: &str, text: &str| {
            let path = dir.join(name);
            write_private(&path, text).map(|()| path)
        };

        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "local control plane");
        let key = KeyPair::generate()?;
        let authority_key = write("ca.key", &key.serialize_pem())?;
        let authority = CertifiedIssuer::self_signed(params, key)?;
        let serving_key = KeyPair::generate()?;
        let serving = CertificateParams::new(SERVING_NAMES.map(str::to_owned))?
            .signed_by(&serving_key, &authority)?;
        let signing_key = KeyPair::generate()?;

        let mut table = String::new();
        for user in User::ALL {
            let token = new_token();
            let group = if user == User::Admin { ",system:masters" } else { "" };
            table.push_str(&format!("{token},{name},{name}{group}\n", name = user.name()));
            write_private(&token_path(dir, user), &token)?;
        }

        Ok(Self {
            dir: dir.to_owned(),
            authority: authority.as_ref().clone(),
            authority_certificate: write("ca.crt", &authority.pem())?,
            authority_key,
            serving_certificate: write("serving.crt", &serving.pem())?,
            serving_key: write("serving.key", &serving_key.serialize_pem())?,
            signing_key: write("service-account.key", &signing_key.serialize_pem())?,
            verifying_key: write("service-account.pub", &signing_key.public_key_pem())?,
            token_table: write("tokens.csv", &table)?,
        })
    }

    pub(super) fn token_file(&self, user: User) -> PathBuf {
        token_path(&self.dir, user)
    }

    /// Replaces the user's token in its file and in the table that an API server reads at its
    /// start. Returns a client that has the old one.
    pub(super) fn rotate(&self, user: User, url: &str) -> Result<Client> {
        let (file, token) = (self.token_file(user), new_token());
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let (old, retired) = (read(&file)?, file.with_extension("old-token"));
        write_private(&retired, &old)?;
        write_private(&self.token_table, &read(&self.token_table)?.replace(&old, &token))?;
        write_private(&file, &token)?;
        self.client_with(&retired, url)
    }

    pub(super) fn write_kubeconfig(&self, user: User, url: &str, path: &Path) -> Result<()> {
        let authority = ByteString(self.authority.pem().into_bytes());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": user.name()}}],
            "clusters": [{
                "name": "local",
                "cluster": {"server": url, "certificate-authority-data": authority},
            }],
            "users": [{"name": user.name(), "user": {"tokenFile": self.token_file(user).to_str()}}],
        });
        write_private(path, &serde_json::to_string_pretty(&kubeconfig)?)
    }

    pub(super) fn client(&self, user: User, url: &str) -> Result<Client> {
        self.client_with(&self.token_file(user), url)
    }

    /// Built without a kubeconfig, so that proxy settings in the environment do not apply.
    fn client_with(&self, token_file: &Path, url: &str) -> Result<Client> {
        let mut config = Config::new(url.parse()?);
        config.root_cert = Some(vec![self.authority.der().to_vec()]);
        config.auth_info.token_file = Some(token_file.display().to_string());
        config.default_retry = false;
        Client::try_from(config).with_context(|| format!("cannot make a client for {url}"))
    }
}

fn new_token() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 32)
}

fn token_path(dir: &Path, user: User) -> PathBuf {
    dir.join(format!("{}.token", user.name()))
}

fn write_private(path: &Path, text: &str) -> Result<()> {
    (File::options().write(true).create(true).truncate(true).mode(0o600).open(path))
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
