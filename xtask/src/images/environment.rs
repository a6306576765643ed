//! The variables that each image carries.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use xtask::cli::ImageKind;

use super::PROVIDER_PATH;
use super::program::LIBRARY_FOLDER;
use crate::docs::chart_flags;

const FLAG_PREFIX: &str = "MCM_";
const PROVIDER_COMMAND: &str = "MCM_PROVIDER_COMMAND";
const PROVIDER_ENDPOINT: &str = "MCM_PROVIDER_ENDPOINT";

/// A flag's variable goes only into the images whose program has the flag. Any other goes into all.
pub(super) fn of_images(
    given: &[String],
    kinds: &[ImageKind],
    has_provider: bool,
) -> Result<BTreeMap<ImageKind, Vec<String>>> {
    let flags = chart_flags::read()?;
    let mut images = BTreeMap::new();
    for kind in kinds {
        let mut variables = BTreeMap::from([("LD_LIBRARY_PATH", LIBRARY_FOLDER)]);
        if has_provider && *kind == ImageKind::MachineController {
            variables.insert(PROVIDER_COMMAND, PROVIDER_PATH);
        }
        images.insert(*kind, variables);
    }
    let mut seen = Vec::new();
    for setting in given {
        let (name, value) = split(setting)?;
        ensure!(!seen.contains(&name), "--env sets {name} twice");
        seen.push(name);
        ensure!(
            !has_provider || ![PROVIDER_COMMAND, PROVIDER_ENDPOINT].contains(&name),
            "--env {name} contradicts --provider"
        );
        let flag = name.to_lowercase().replace('_', "-");
        let flag = flag.strip_prefix("mcm-");
        ensure!(
            flag.is_none() || name == name.to_uppercase(),
            "--env {name} would have no effect: write {}",
            name.to_uppercase()
        );
        let takes_it = |kind: ImageKind| {
            let Some(flag) = flag else { return true };
            let program = match kind {
                ImageKind::MachineControllerAws if flag.starts_with("provider-") => return false,
                ImageKind::MachineControllerAws => ImageKind::MachineController,
                kind => kind,
            };
            flags.get(&program.to_string()).is_some_and(|known| known.contains_key(flag))
        };
        ensure!(
            kinds.iter().copied().any(takes_it),
            "--env {name} is no flag of the chosen images; docs/reference/flags.md lists those that \
             {FLAG_PREFIX} can name"
        );
        for (_, variables) in images.iter_mut().filter(|(kind, _)| takes_it(**kind)) {
            variables.insert(name, value);
        }
    }
    let assign = |(name, value)| format!("{name}={value}");
    Ok(images.into_iter().map(|(kind, it)| (kind, it.into_iter().map(assign).collect())).collect())
}

fn split(setting: &str) -> Result<(&str, &str)> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    (setting.split_once('=').filter(|(name, _)| is_name(name)))
        .with_context(|| format!("--env {setting:?} is not NAME=VALUE, as MCM_MAX_AGE=30d is"))
}
