//! A client that is built anew when its certificate, key or CA bundle changes on disk.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use kube::Client;
use parking_lot::Mutex;

use super::kubeconfig::{ClusterConfig, KubeconfigError};
use crate::telemetry::log::LogThrottle;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(30);

pub(super) struct ReloadingClient {
    /// `None` for a client that no kubeconfig describes.
    cluster: Option<ClusterConfig>,
    current: Mutex<LoadedClient>,
    log_throttle: LogThrottle,
}

struct LoadedClient {
    client: Client,
    /// What each file held just before the client was built.
    contents: Vec<Option<Vec<u8>>>,
    /// Counts the clients that were built.
    generation: u64,
    last_read: Instant,
}

impl ReloadingClient {
    pub(super) fn new(cluster: &ClusterConfig) -> Result<Self, KubeconfigError> {
        let contents = read(&cluster.tls_files());
        let mut this = Self::fixed(cluster.client()?);
        this.current.get_mut().contents = contents;
        Ok(Self { cluster: Some(cluster.clone()), ..this })
    }

    pub(super) fn fixed(client: Client) -> Self {
        let loaded =
            LoadedClient { client, contents: Vec::new(), generation: 0, last_read: Instant::now() };
        Self { cluster: None, current: Mutex::new(loaded), log_throttle: LogThrottle::default() }
    }

    pub(super) fn get(&self) -> Client {
        if self.current.lock().last_read.elapsed() >= READ_AGAIN_AFTER {
            self.read_again();
        }
        self.current.lock().client.clone()
    }

    pub(super) fn generation(&self) -> u64 {
        self.current.lock().generation
    }

    /// Keeps the old client while the files are unusable, as they may be in the middle of a
    /// rotation. A new one opens new connections, since an old one shows the old certificate.
    pub(super) fn read_again(&self) {
        let mut current = self.current.lock();
        current.last_read = Instant::now();
        let Some(cluster) = &self.cluster else { return };
        let contents = read(&cluster.tls_files());
        if contents == current.contents {
            return;
        }
        match cluster.client() {
            Ok(client) => {
                tracing::debug!("the client for {} has new certificates", cluster.host());
                (current.client, current.contents) = (client, contents);
                current.generation += 1;
            }
            Err(error) if self.log_throttle.is_due(String::new()) => {
                tracing::warn!("{error}; the previous certificates stay in use");
            }
            Err(_) => {}
        }
    }
}

/// A pipe, as from a shell's `<(...)`, has nothing to read a second time.
fn read(files: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    files.iter().map(|path| path.is_file().then(|| std::fs::read(path).ok())?).collect()
}
