//! Accepts connections, and speaks HTTP/2 on them.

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

const TIME_FOR_HANDSHAKE: Duration = Duration::from_secs(10);
/// Finds the connections of autoscalers that have vanished.
const PING_PERIOD: Duration = Duration::from_secs(60);
/// Accepting fails at once for as long as descriptors are short.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// Who may call.
#[non_exhaustive]
pub enum Security {
    /// Whoever has a certificate of the client authority.
    MutualTls(Box<MutualTls>),
    /// Whoever reaches the port.
    Plaintext,
}

/// Answers the autoscaler for as long as the runtime lasts.
pub async fn serve(listener: TcpListener, security: Security, backend: impl Backend) {
    let shared = Arc::new((security, Arc::new(backend)));
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let shared = shared.clone();
                tokio::spawn(async move {
                    if let Err(error) = admit(stream, &shared.0, shared.1.clone()).await {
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

async fn admit<B: Backend>(
    stream: TcpStream,
    security: &Security,
    backend: Arc<B>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match security {
        Security::Plaintext => converse(stream, backend).await,
        Security::MutualTls(tls) => {
            let handshake = async { tls.acceptor().await.accept(stream).await };
            converse(timeout(TIME_FOR_HANDSHAKE, handshake).await??, backend).await;
        }
    }
    Ok(())
}

async fn converse<B: Backend>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    backend: Arc<B>,
) {
    let answer = service_fn(move |request| {
        let backend = backend.clone();
        async move { Ok::<_, Infallible>(service::answer(&*backend, request).await) }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(PING_PERIOD);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), answer).await {
        tracing::debug!("the autoscaler's connection has ended: {error}");
    }
}
