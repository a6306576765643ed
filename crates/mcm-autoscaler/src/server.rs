//! Accepts connections, and serves HTTP/2 on them.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::{Backend, MutualTls, service};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Pings close the connections of autoscalers that are gone.
const PING_PERIOD: Duration = Duration::from_secs(60);
/// Avoids a busy loop: `accept` fails at once while file descriptors are exhausted.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// How clients are authenticated.
pub enum Security {
    /// A client needs a certificate from the client CA.
    MutualTls(Box<MutualTls>),
    /// Anyone who can reach the port is accepted.
    Plaintext,
}

/// Serves the autoscaler until the runtime shuts down.
pub async fn serve(listener: TcpListener, security: Security, backend: impl Backend) {
    let shared = Arc::new((security, Arc::new(backend)));
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let shared = shared.clone();
                tokio::spawn(async move {
                    if let Err(error) = handle_connection(stream, &shared.0, shared.1.clone()).await
                    {
                        tracing::info!("{peer} is not admitted as an autoscaler: {error}");
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept the autoscaler's connection: {error}");
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

async fn handle_connection<B: Backend>(
    stream: TcpStream,
    security: &Security,
    backend: Arc<B>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match security {
        Security::Plaintext => serve_http2(stream, backend).await,
        Security::MutualTls(tls) => {
            let handshake = async { tls.acceptor().await.accept(stream).await };
            serve_http2(timeout(HANDSHAKE_TIMEOUT, handshake).await??, backend).await;
        }
    }
    Ok(())
}

async fn serve_http2<B: Backend>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    backend: Arc<B>,
) {
    let service = service_fn(move |request| {
        let backend = backend.clone();
        async move { Ok::<_, Infallible>(service::respond(&*backend, request).await) }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(PING_PERIOD);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("the autoscaler's connection has ended: {error}");
    }
}
