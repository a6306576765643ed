//! deploy/examples. The guide's test brings its pool up, rolls it and rolls it back.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::output_of;

use super::helm::chart;

fn examples() -> PathBuf {
    chart().join("../examples")
}

fn documents_below(path: &Path) -> Result<Vec<(PathBuf, Value)>> {
    if path.is_file() {
        let documents: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(path)?)?;
        return Ok(documents.into_iter().map(|it| (path.to_owned(), it)).collect());
    }
    let entries = fs::read_dir(path)?.map(|entry| documents_below(&entry?.path()));
    Ok(entries.collect::<Result<Vec<_>>>()?.concat())
}

#[test]
fn no_two_examples_define_the_same_object() -> Result<()> {
    let mut files = BTreeMap::new();
    for (file, document) in documents_below(&examples())? {
        let Some(kind) = document["kind"].as_str() else { continue };
        let object = format!("{kind} {}", document["metadata"]["name"]);
        assert_eq!(files.insert(object.clone(), file.clone()), None, "{object} in {file:?}");
    }
    assert!(files.contains_key(r#"MachineDeployment "workers""#), "{files:?}");
    Ok(())
}

#[tokio::test]
async fn each_patch_fits_the_pool_and_starts_no_rollout() -> Result<()> {
    let plane = ControlPlane::builder().start().await?;
    plane.install_crds().await?;
    let kubectl = |line: &str, file: &Path| {
        let mut kubectl = Command::new(Programs::find()?.path(Executable::Kubectl));
        kubectl.env_clear().env("HOME", plane.dir());
        kubectl.env("KUBECONFIG", plane.kubeconfig(User::Admin));
        output_of(kubectl.args(line.split(' ')).arg(file))
    };
    let applied = kubectl("apply -o name -f", &examples())?;
    let kinds = Vec::from_iter(applied.lines().filter_map(|it| it.split(['.', '/']).next()));
    assert_eq!(kinds, [&["machineclass"; 3][..], &["machinedeployment", "secret"]].concat());

    let patches = documents_below(&examples().join("patches"))?;
    assert!(!patches.is_empty());
    for (file, patch) in patches {
        let line = "patch machinedeployment workers -o json --type=merge --patch-file";
        let stored: Value = serde_json::from_str(&kubectl(line, &file)?)?;
        let mut wanted = stored.clone();
        json_patch::merge(&mut wanted, &patch);
        assert_eq!(stored, wanted, "the API server has dropped a field of {file:?}");
        let template = &patch["spec"]["template"];
        assert!(template["metadata"].is_null() && template["spec"]["class"].is_null(), "{file:?}");
    }
    Ok(())
}
