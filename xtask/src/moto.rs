//! Installs moto, an emulator of AWS, and runs it on loopback.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use mcm_sim::process::{ChildProcess, Port};
use tempfile::TempDir;

use crate::workspace;

const VERSION: &str = "5.2.7";
/// Written last, so an installation that was interrupted is not taken for a whole one.
const COMPLETE_MARKER: &str = ".complete";

/// A running moto. Dropping it ends it.
pub struct Moto {
    _process: ChildProcess,
    port: Port,
    _folder: TempDir,
}

impl Moto {
    pub fn start() -> Result<Self> {
        let program = install()?;
        let (port, folder) = (Port::reserve()?, tempfile::tempdir()?);
        let mut command = Command::new(&program);
        command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        // moto must not see the developer's AWS settings, and the tests register their own images.
        command.env_clear().env("HOME", folder.path()).env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = ChildProcess::spawn(&mut command, folder.path().join("moto.log"))?;
        let listens = || async { TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).is_ok() };
        tokio::runtime::Runtime::new()?.block_on(process.wait_until_ready(listens))?;
        println!("Using {} on port {port}", program.display());
        Ok(Self { _process: process, port, _folder: folder })
    }

    /// Tells the tests that `command` runs where moto is, and points any AWS SDK in them at it.
    pub fn serve(&self, command: &mut Command) {
        let url = format!("http://127.0.0.1:{}", self.port);
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("AWS_") {
                command.env_remove(name);
            }
        }
        command.env("MCM_MOTO_URL", &url).env("AWS_ENDPOINT_URL", url);
        command.env("AWS_EC2_METADATA_DISABLED", "true");
    }
}

/// Returns the server's program.
fn install() -> Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = cache.context("neither XDG_CACHE_HOME nor HOME is set")?;
    let cache = std::path::absolute(cache.join("machine-controller-manager"))?;
    let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("moto.lock")));
    let lock = lock.with_context(|| format!("cannot use the cache folder {}", cache.display()))?;
    lock.lock()?;

    let prefix = cache.join(format!("moto-{VERSION}"));
    // The interpreter is a link, which an upgrade of Python can leave dangling.
    if !(prefix.join(COMPLETE_MARKER).exists() && prefix.join("bin/python").exists()) {
        println!("Installing moto {VERSION} into {}", prefix.display());
        fill(&prefix).context("cannot install moto, which needs python3 with its venv module")?;
    }
    Ok(prefix.join("bin/moto_server"))
}

fn fill(prefix: &Path) -> Result<()> {
    workspace::run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(prefix))?;
    let mut pip = Command::new(prefix.join("bin/python"));
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]);
    workspace::run(pip.arg(format!("moto[server]=={VERSION}")))?;
    Ok(fs::write(prefix.join(COMPLETE_MARKER), "")?)
}
