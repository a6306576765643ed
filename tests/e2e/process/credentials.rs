//! Certificates and permissions that arrive, or change, after the start.

use std::fs;

use mcm_e2e::autoscaling::Certificates;
use rcgen::{CertificateParams, DnType, Issuer, KeyPair};

use super::*;

/// A certificate of the control plane's authority for the controllers' user, and its key.
fn client_certificate(plane: &ControlPlane) -> Result<(String, String)> {
    let named = |name: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let authority_key = fs::read_to_string(plane.authority_file().with_extension("key"))?;
    let authority = Issuer::new(named("local control plane"), KeyPair::from_pem(&authority_key)?);
    let key = KeyPair::generate()?;
    Ok((named(User::Control.name()).signed_by(&key, &authority)?.pem(), key.serialize_pem()))
}

#[tokio::test]
async fn a_start_outlasts_an_old_authority_an_old_certificate_and_a_missing_role() -> Result<()> {
    let plane = ControlPlane::builder().issuing_credentials().start().await?;
    plane.install_crds().await?;
    plane.create_namespace(NAMESPACE).await?;
    let files = Certificates::issue(&plane.dir().join("mounted"))?;
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [
            {"name": "k", "cluster": {"server": plane.url(), "certificate-authority": "ca.crt"}},
        ],
        "users": [
            {"name": "u", "user": {"client-certificate": "client.crt", "client-key": "client.key"}},
        ],
    });
    fs::write(files.file("kubeconfig"), kubeconfig.to_string())?;

    let (port, log) = (Port::reserve()?, plane.dir().join("controller.log"));
    let mut command = bare_command(Binary::Set, plane.dir())?;
    command.env("MCM_CONTROL_KUBECONFIG", files.file("kubeconfig"));
    command.args(["--address=127.0.0.1", &format!("--port={port}"), "--target-kubeconfig=none"]);
    command.args(["--namespace", NAMESPACE, "--leader-elect-retry-period=100ms"]);
    let mut process = ChildProcess::spawn(&mut command, &log)?;
    let mut wait_for = async |text: &str| {
        let is_logged = || fs::read_to_string(&log).is_ok_and(|log| log.contains(text));
        process.wait_until_ready(|| async { is_logged() }).await.context(text.to_owned())
    };

    wait_for("invalid peer certificate").await?;
    fs::copy(plane.authority_file(), files.file("ca.crt"))?;
    wait_for("Unauthorized").await?;
    let (certificate, key) = client_certificate(&plane)?;
    fs::write(files.file("client.crt"), certificate)?;
    wait_for("the previous certificates stay in use").await?;
    fs::write(files.file("client.key"), key)?;
    wait_for("cannot get resource \"leases\"").await?;
    let refusals = || {
        let requests = plane.audit_log().unwrap_or_default();
        requests.iter().filter(|it| it.user_agent.starts_with("machineset-controller")).count()
    };
    process.wait_until_ready(|| async { refusals() >= 10 }).await?;

    plane.grant_control_role(NAMESPACE).await?;
    let works = || fs::read_to_string(&log).is_ok_and(|log| log.contains("work begins"));
    process.wait_until_ready(|| async { works() }).await?;
    assert_eq!(process.terminate().await?.code(), Some(0));
    Ok(())
}
