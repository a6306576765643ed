//! The file that points a person's shell at a running demo cluster.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::bail;
use mcm_e2e::prelude::*;

use super::cluster::DemoCluster;

/// Locked while its cluster runs, and removed afterwards.
pub(super) struct EnvFile {
    path: PathBuf,
    file: File,
}

const FIRST_LINE: &str = "# Points this shell at a local cluster with a simulated cloud.\n";
/// Sourcing too early must fail, or the next command would reach the person's own cluster.
const NOT_READY: &str = "echo 'The cluster is not ready yet.' >&2; return 1\n";

impl EnvFile {
    /// Takes the file before the cluster is started, so that a second cluster is refused at once.
    pub(super) fn lock(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let unwritable = || format!("cannot write {}", path.display());
        fs::create_dir_all(path.parent().with_context(unwritable)?).with_context(unwritable)?;
        let file =
            File::options().create(true).append(true).open(&path).with_context(unwritable)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "the cluster of {} is running already; stop it, or choose another --env-file",
                path.display()
            ),
            locked => locked.with_context(unwritable)?,
        }
        let old = fs::read(&path).with_context(unwritable)?;
        ensure!(
            old.is_empty() || old.starts_with(FIRST_LINE.as_bytes()),
            "{} has other content; choose another --env-file",
            path.display()
        );
        let mut this = Self { path, file };
        this.rewrite(NOT_READY)?;
        Ok(this)
    }

    fn rewrite(&mut self, lines: &str) -> Result<()> {
        let written = self.file.set_len(0).and_then(|()| write!(self.file, "{FIRST_LINE}{lines}"));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub(super) fn point_at(&mut self, cluster: &DemoCluster) -> Result<()> {
        let folder = cluster.plane.dir();
        let bin = folder.join("bin");
        fs::create_dir(&bin)?;
        symlink(&cluster.kubectl, bin.join("kubectl"))?;
        for program in ["kubectl-mcm", "mcm-sim"] {
            symlink(own_program(program)?, bin.join(program))?;
        }
        let lines = format!(
            "export PLAYGROUND={}\nexport PATH={}:\"$PATH\"\nexport KUBECONFIG={}\n\
             export MCM_SIM_ENDPOINT={}\n\
             export NO_PROXY=\"127.0.0.1,${{NO_PROXY:-${{no_proxy:-localhost}}}}\"\n",
            quote(folder.display()),
            quote(bin.display()),
            quote(cluster.kubeconfig().display()),
            quote(cluster.cloud.endpoint()),
        );
        self.rewrite(&lines)
    }

    pub(super) fn source_command(&self) -> String {
        format!("source {}", quote(self.path.display()))
    }
}

impl Drop for EnvFile {
    fn drop(&mut self) {
        // A file that is left names a cluster that is gone, which does no harm.
        let _ = fs::remove_file(&self.path);
    }
}

fn quote(text: impl ToString) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}
