//! Runs helm on the chart.

use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::output_of;

pub(super) const RELEASE: &str = "mcm";

pub(super) fn chart() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/chart")
}

/// Runs helm with the two required images, and `overrides` merged into those values.
pub(super) fn run(namespace: &str, arguments: &[&str], overrides: &Value) -> Result<String> {
    let mut values = json!({
        "machineController": {"image": "images.example/machine-controller-aws:v1"},
        "machineSetController": {"image": "images.example/machineset-controller:v1"},
    });
    json_patch::merge(&mut values, overrides);
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("values.json"), values.to_string())?;
    let mut helm = Command::new(Programs::find_tool(Executable::Helm)?);
    helm.env_clear().env("HOME", home.path()).current_dir(home.path());
    helm.args(arguments).arg(chart()).args(["--values=values.json", "--namespace", namespace]);
    output_of(&mut helm)
}

pub(super) fn render(overrides: &Value) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&run(NAMESPACE, &["template", RELEASE], overrides)?)?)
}

/// Installs the release, or upgrades it.
pub(super) fn install(plane: &ControlPlane, namespace: &str, overrides: &Value) -> Result<()> {
    let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig(User::Admin).display());
    run(namespace, &["upgrade", "--install", "--create-namespace", &kubeconfig, RELEASE], overrides)
        .map(drop)
}
