use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use mcm_provider::Driver;
use tokio::net::{TcpListener, UnixListener, UnixSocket, UnixStream};

use crate::endpoint::{Address, Endpoint};

/// Each call has a connection of its own, and a large scale-up makes many at once.
const BACKLOG: u32 = 4096;

/// A listening socket on which a [`Driver`] is offered.
#[derive(Debug)]
pub struct Server {
    listener: Listener,
    endpoint: Endpoint,
}

#[derive(Debug)]
enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

/// [`Server::bind`] has failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {endpoint}: {cause}")]
pub struct BindError {
    endpoint: Endpoint,
    cause: io::Error,
}

impl Server {
    /// Starts to listen. Port 0 takes a free one.
    ///
    /// A socket file is open to its owner alone. One that a dead server left behind is replaced;
    /// a live one, or any other kind of file, is an error.
    pub async fn bind(endpoint: &Endpoint) -> Result<Self, BindError> {
        Self::listen(endpoint)
            .await
            .map_err(|cause| BindError { endpoint: endpoint.clone(), cause })
    }

    async fn listen(endpoint: &Endpoint) -> io::Result<Self> {
        match &endpoint.0 {
            Address::Unix(path) => {
                remove_stale_socket(path).await?;
                let socket = UnixSocket::new_stream()?;
                socket.bind(path)?;
                // Before `listen`, so that nobody gets in under the wider default mode.
                fs::set_permissions(path, Permissions::from_mode(0o600))?;
                let listener = Listener::Unix(socket.listen(BACKLOG)?);
                Ok(Self { listener, endpoint: endpoint.clone() })
            }
            Address::Loopback(address) => {
                let listener = TcpListener::bind(address).await?;
                let endpoint = Endpoint(Address::Loopback(listener.local_addr()?));
                Ok(Self { listener: Listener::Tcp(listener), endpoint })
            }
        }
    }

    /// Where clients reach this server.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Answers calls with `driver`, as [`routes`](crate::routes()) describes. Dropping the future
    /// stops listening, and lets calls in progress finish.
    pub async fn serve(self, driver: Arc<dyn Driver>) -> io::Result<()> {
        self.serve_routes(crate::routes(driver)).await
    }

    /// Like [`serve`](Self::serve), for a driver's [`routes`](crate::routes()) with additions.
    pub async fn serve_routes(self, routes: Router) -> io::Result<()> {
        match self.listener {
            Listener::Unix(listener) => axum::serve(listener, routes).await,
            Listener::Tcp(listener) => axum::serve(listener, routes).await,
        }
    }
}

async fn remove_stale_socket(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(file) if !file.file_type().is_socket() => {
            Err(io::Error::new(ErrorKind::AlreadyExists, "the file exists and is not a socket"))
        }
        Ok(_) => match UnixStream::connect(path).await {
            Ok(_) => Err(io::Error::new(ErrorKind::AddrInUse, "another server listens there")),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            Err(error) => Err(error),
        },
    }
}
