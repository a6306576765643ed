//! `cargo xtask crds`.

mod compare;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcm_sim::control_plane::read_crds;
use xtask::workspace;

const FOLDER: &str = "deploy/crds";
const HEADER: &str = "# Generated from crates/mcm-api by `cargo xtask crds`. Do not edit.\n";

pub(crate) fn run(only_check: bool, other: Option<&Path>) -> Result<()> {
    if only_check {
        check()?;
    }
    match other {
        Some(dir) => compare(dir),
        None if only_check => Ok(()),
        None => write(&workspace::root().join(FOLDER)).inspect(|()| println!("Wrote {FOLDER}")),
    }
}

pub(crate) fn check() -> Result<()> {
    let stale = stale_files(&workspace::root().join(FOLDER))?;
    let names: Vec<_> = stale.iter().map(|path| path.display().to_string()).collect();
    ensure!(stale.is_empty(), "run `cargo xtask crds` to update {}", names.join(", "));
    println!("{FOLDER} is up to date");
    Ok(())
}

pub(crate) fn compare(dir: &Path) -> Result<()> {
    let differences = compare::differences(&mcm_api::crds(), &read_crds(dir)?)?;
    for difference in &differences {
        println!("{difference}");
    }
    let count = differences.len();
    ensure!(count == 0, "differences between our CRDs and those in {}: {count}", dir.display());
    println!("Our CRDs equal those in {}, descriptions aside", dir.display());
    Ok(())
}

fn write(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let files = generate(dir)?;
    for path in stale_files(dir)? {
        match files.get(&path) {
            Some(text) => fs::write(&path, text),
            None => fs::remove_file(&path),
        }
        .with_context(|| format!("cannot update {}", path.display()))?;
    }
    Ok(())
}

/// The YAML files that are missing, different or left over.
fn stale_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let files = generate(dir)?;
    let present = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let left_over = present.filter(|path| {
        path.extension().is_some_and(|it| it == "yaml") && !files.contains_key(path)
    });
    let outdated = (files.iter())
        .filter(|(path, text)| fs::read_to_string(path).ok().as_ref() != Some(text))
        .map(|(path, _)| path.clone());
    Ok(outdated.chain(left_over).collect())
}

fn generate(dir: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let mut files = BTreeMap::new();
    for crd in mcm_api::crds() {
        let path = dir.join(format!("{}_{}.yaml", crd.spec.group, crd.spec.names.plural));
        files.insert(path, format!("{HEADER}{}", serde_saphyr::to_string(&crd)?));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_written_files_read_back_as_our_crds() {
        let dir = tempfile::tempdir().unwrap();
        write(dir.path()).unwrap();
        let read = read_crds(dir.path()).unwrap();
        assert_eq!(compare::differences(&mcm_api::crds(), &read).unwrap(), [""; 0]);
    }

    #[test]
    fn edited_missing_and_left_over_files_are_stale_until_written() {
        let dir = tempfile::tempdir().unwrap();
        write(dir.path()).unwrap();
        let paths = ["machines", "machinesets", "retired"]
            .map(|plural| dir.path().join(format!("machine.sapcloud.io_{plural}.yaml")));
        fs::write(&paths[0], "edited").unwrap();
        fs::remove_file(&paths[1]).unwrap();
        fs::write(&paths[2], "").unwrap();
        assert_eq!(stale_files(dir.path()).unwrap(), paths);

        write(dir.path()).unwrap();
        assert!(stale_files(dir.path()).unwrap().is_empty());
    }
}
