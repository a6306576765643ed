//! Finds the manual's links that lead to no file or no heading.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::WalkDir;

/// Each broken link of the README, the changelog and the pages in `docs`, as `PAGE: TARGET`.
pub(super) fn broken(root: &Path) -> Result<Vec<String>> {
    let mut pages = ["README.md", "CHANGELOG.md"].map(PathBuf::from).to_vec();
    for entry in WalkDir::new(root.join("docs")) {
        pages.push(entry.context("cannot list docs")?.path().strip_prefix(root)?.to_owned());
    }
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.sort();

    let mut broken = Vec::new();
    for page in pages {
        let (path, name) = (root.join(&page), page.display());
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {name}"))?;
        let dead = targets(&text).filter(|target| !exists(&path, target));
        broken.extend(dead.map(|target| format!("{name}: {target}")));
    }
    Ok(broken)
}

fn targets(page: &str) -> impl Iterator<Item = &str> {
    let rests = prose(page).flat_map(|line| line.split("](").skip(1));
    rests.filter_map(|rest| Some(rest.split_once(')')?.0)).filter(|target| !target.contains("://"))
}

fn exists(page: &Path, target: &str) -> bool {
    let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
    let file = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if wanted.is_empty() {
        return file.exists();
    }
    let text = fs::read_to_string(file).unwrap_or_default();
    prose(&text).filter(|line| line.starts_with('#')).any(|heading| anchor(heading) == wanted)
}

/// The lines outside code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut in_code = false;
    page.lines().filter(move |line| {
        in_code ^= line.trim_start().starts_with("```");
        !in_code
    })
}

/// As GitHub derives it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_needs_its_file_and_its_heading() -> Result<()> {
        let root = tempfile::tempdir()?;
        fs::create_dir(root.path().join("docs"))?;
        let readme = "[a](docs/a.md#why-kubectl-mcm) [b](docs/b.md) [web](https://example.com/x)";
        fs::write(root.path().join("README.md"), readme)?;
        let page = "## Why `kubectl mcm`?\n```sh\n# comment\nx[0](y)\n```\n\
                    [up](../README.md), [here](#why-kubectl-mcm) and [code](#comment)";
        fs::write(root.path().join("CHANGELOG.md"), "")?;
        fs::write(root.path().join("docs/a.md"), page)?;
        assert_eq!(broken(root.path())?, ["README.md: docs/b.md", "docs/a.md: #comment"]);
        Ok(())
    }
}
