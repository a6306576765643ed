//! What it takes to serve the cluster autoscaler: a port, certificates and node groups.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::prelude::*;

/// The annotation with a node group's lower bound.
pub const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
/// The annotation with its upper bound.
pub const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

/// A folder with an authority's `ca.crt`, and a `.crt` and `.key` for `server` and for `client`.
#[derive(Clone, Debug)]
pub struct Certificates(PathBuf);

impl Certificates {
    /// Makes a new authority, and replaces whatever the folder holds.
    pub fn issue(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let write = |name: &str, text: String| {
            fs::write(folder.join(name), text).with_context(|| format!("cannot write {name}"))
        };
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "autoscaler authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        write("ca.crt", authority.pem())?;
        for holder in ["server", "client"] {
            let key = KeyPair::generate()?;
            let params = CertificateParams::new(["127.0.0.1".to_owned()])?;
            write(&format!("{holder}.crt"), params.signed_by(&key, &authority)?.pem())?;
            write(&format!("{holder}.key"), key.serialize_pem())?;
        }
        Ok(Self(folder.to_owned()))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

/// Where a machineset controller answers the autoscaler.
#[derive(Debug)]
pub struct AutoscalerServer {
    port: Port,
    /// What the controller presents and accepts.
    pub certificates: Certificates,
}

impl AutoscalerServer {
    /// `HOST:PORT`, on loopback.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }
}

impl World {
    /// Makes the machineset controllers started from now on serve the autoscaler, with mutual TLS.
    pub fn serve_autoscaler(&self) -> Result<AutoscalerServer> {
        let certificates = Certificates::issue(&self.control().dir().join("autoscaler-tls"))?;
        let endpoint = AutoscalerServer { port: Port::reserve()?, certificates };
        self.set_flag(Binary::Set, &format!("--autoscaler-address={}", endpoint.address()));
        for (flag, file) in
            [("tls-cert", "server.crt"), ("tls-key", "server.key"), ("client-ca", "ca.crt")]
        {
            let path = endpoint.certificates.file(file);
            self.set_flag(Binary::Set, &format!("--autoscaler-{flag}={}", path.display()));
        }
        Ok(endpoint)
    }

    /// A deployment with a node group's bounds. The sizes are its minimum, replicas and maximum.
    pub async fn create_group(
        &self,
        name: &str,
        [min, replicas, max]: [i32; 3],
        overrides: Value,
    ) -> Result<MachineDeployment> {
        let bounds = json!({MIN_SIZE: min.to_string(), MAX_SIZE: max.to_string()});
        let mut deployment = json!({"metadata": {"annotations": bounds}});
        json_patch::merge(&mut deployment, &overrides);
        self.create_deployment(name, replicas, deployment).await
    }
}
