//! The folder in which installed programs are kept between runs.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Bundle, is_executable};

/// Written last, so an installation that was interrupted is not taken for a whole one. Renaming a
/// finished folder would not do: a conda environment cannot be moved.
const COMPLETE_MARKER: &str = ".complete";

/// One installation, locked against other threads and processes.
pub(super) struct InstallDir {
    prefix: PathBuf,
    bundle: Bundle,
    _lock: File,
}

impl InstallDir {
    /// Waits for whoever is filling the cache. The lock ends with its holder, however that ends.
    pub(super) fn lock(root: &Path, bundle: Bundle) -> Result<Self> {
        let name = &bundle.folder();
        let lock = || {
            fs::create_dir_all(root)?;
            let prefix = std::path::absolute(root.join(name))?;
            let file = File::create(root.join(format!("{name}.lock")))?;
            if let Err(error) = file.try_lock() {
                if matches!(error, TryLockError::WouldBlock) && !is_filled(&prefix, bundle) {
                    eprintln!("Waiting for another installation into {}", prefix.display());
                }
                file.lock()?;
            }
            std::io::Result::Ok(Self { prefix, bundle, _lock: file })
        };
        lock().with_context(|| format!("cannot use the cache folder {}", root.display()))
    }

    pub(super) fn bin(&self) -> PathBuf {
        self.prefix.join("bin")
    }

    pub(super) fn is_filled(&self) -> bool {
        is_filled(&self.prefix, self.bundle)
    }

    /// Has `install` make the given folder afresh, with the programs in its `bin`.
    pub(super) fn fill(&self, install: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        match fs::remove_dir_all(&self.prefix) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => {
                outcome.with_context(|| format!("cannot clear {}", self.prefix.display()))?
            }
        }
        install(&self.prefix)?;
        for path in program_paths(&self.prefix, self.bundle) {
            ensure!(is_executable(&path), "the installation left no {}", path.display());
        }
        fs::write(self.prefix.join(COMPLETE_MARKER), "")
            .with_context(|| format!("cannot write to {}", self.prefix.display()))
    }
}

fn is_filled(prefix: &Path, bundle: Bundle) -> bool {
    prefix.join(COMPLETE_MARKER).exists()
        && program_paths(prefix, bundle).all(|it| is_executable(&it))
}

fn program_paths(prefix: &Path, bundle: Bundle) -> impl Iterator<Item = PathBuf> {
    bundle.programs().iter().map(|program| prefix.join("bin").join(program.as_ref()))
}
