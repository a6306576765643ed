//! One request on one connection. With no pool, there is nothing that could repeat a request.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::endpoint::{Address, Endpoint};

/// Why [`Endpoint::exchange`] has no reply.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExchangeError {
    /// Nothing was sent.
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    /// The connection broke, or the peer does not speak HTTP. The request may have taken effect.
    #[error("no complete reply: {0}")]
    Broken(Box<dyn std::error::Error + Send + Sync>),
    /// The reply's body is longer than this many bytes.
    #[error("the reply is larger than {0} bytes")]
    TooLarge(usize),
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Endpoint {
    /// Sends one request on a connection of its own, and reads a reply of up to `limit` bytes.
    ///
    /// This reaches what a provider serves beside the driver's calls. It uses no proxy, follows
    /// no redirect and has no deadline; dropping the future closes the connection.
    pub async fn exchange(
        &self,
        mut request: Request<Bytes>,
        limit: usize,
    ) -> Result<Response<Bytes>, ExchangeError> {
        let broken = |error: hyper::Error| ExchangeError::Broken(error.into());
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("localhost"));

        let stream = TokioIo::new(self.connect().await.map_err(ExchangeError::Connect)?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(broken)?;
        let mut reply = pin!(async move {
            let response = sender.send_request(request.map(Full::new)).await.map_err(broken)?;
            let (head, body) = response.into_parts();
            match Limited::new(body, limit).collect().await {
                Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(ExchangeError::TooLarge(limit)),
                Err(error) => Err(ExchangeError::Broken(error)),
            }
        });
        tokio::select! {
            reply = &mut reply => return reply,
            _ = connection => {}
        }
        // The connection has handed over either the rest of the reply or its error.
        reply.await
    }

    pub(crate) async fn connect(&self) -> io::Result<Box<dyn Socket>> {
        Ok(match &self.0 {
            Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Address::Loopback(address) => Box::new(TcpStream::connect(address).await?),
        })
    }
}
