//! The file for Go's `-overlay` that turns Gardener's `app` package into the bridge.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use walkdir::WalkDir;
use xtask::workspace;

use super::{APP_PACKAGE, GoModule, LIBRARY};

/// The bridge's file for a call that older versions of the library lack, and the call's name.
const OPTIONAL_CALL: (&str, &str) = ("initialize.go", "InitializeMachine");

/// Writes the overlay and all that it refers to into `scratch`, and returns its path.
pub(super) fn write(module: &GoModule<'_>, scratch: &Path) -> Result<PathBuf> {
    // By the path that Go asks for, the file to read instead. An empty path hides the file.
    let mut files = BTreeMap::new();
    let (mut app, library) = find_app(module)?;
    if !module.is_vendored() {
        // Go allows no overlay in its module cache, so the module is pointed at a copy.
        let (copy, go_mod) = (scratch.join("library"), scratch.join("go.mod"));
        copy_folder(&library, &copy).context("cannot copy Gardener's library")?;
        app = copy.join(app.strip_prefix(&library)?);
        fs::write(&go_mod, fs::read(module.root.join("go.mod"))?)?;
        let mut edit = Command::new("go");
        edit.current_dir(module.root).env("GOWORK", "off").args(["mod", "edit"]);
        workspace::run(edit.arg(format!("-replace={LIBRARY}={}", copy.display())).arg(&go_mod))?;
        files.insert(module.root.join("go.mod"), go_mod);
    }

    files.extend(go_files(&app)?.into_iter().map(|file| (file, PathBuf::new())));
    let driver: Result<String, _> =
        go_files(&app.with_file_name("driver"))?.iter().map(fs::read_to_string).collect();
    let (optional_file, optional_call) = OPTIONAL_CALL;
    let has_optional_call = driver?.contains(optional_call);
    for file in go_files(&workspace::root().join("bridge"))? {
        let name = file.file_name().unwrap_or_default();
        if has_optional_call || name != optional_file {
            let source = fs::read_to_string(&file)?.replacen("package bridge", "package app", 1);
            fs::write(scratch.join(name), source)?;
            files.insert(app.join(name), scratch.join(name));
        }
    }
    let overlay = scratch.join("overlay.json");
    fs::write(&overlay, json!({"Replace": serde_json::to_value(files)?}).to_string())?;
    Ok(overlay)
}

/// The folders of the `app` package and of its module. A vendored module has none.
fn find_app(module: &GoModule<'_>) -> Result<(PathBuf, PathBuf)> {
    let mut list = module.go("list", module.root);
    list.args(["-find", "-f", r#"{{.Dir}}{{"\n"}}{{.Module.Dir}}"#, APP_PACKAGE]);
    let folders = workspace::output(&mut list).with_context(|| {
        format!("the module in {} cannot load {APP_PACKAGE}", module.root.display())
    })?;
    let mut folders = folders.lines().map(PathBuf::from);
    let app = folders.next().unwrap_or_default();
    ensure!(app.is_dir(), "Go names no folder for {APP_PACKAGE}");
    Ok((app, folders.next().unwrap_or_default()))
}

/// The files of the package in `folder`, without its tests.
fn go_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()));
    let mut files = entries?.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|it| {
        it.to_str().is_some_and(|it| it.ends_with(".go") && !it.ends_with("_test.go"))
    });
    Ok(files)
}

/// The copy's folders are writable, unlike the cache's, so that it can be removed again.
fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from).into_iter().filter_entry(|it| it.file_name() != ".git") {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir(target)?;
        } else if entry.path().is_file() {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
