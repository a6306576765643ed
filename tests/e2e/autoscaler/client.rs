//! Calls the endpoint as cluster-autoscaler does.

use std::sync::Arc;

use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcm_autoscaler::wire::{self, InstanceStateCode};
use mcm_e2e::autoscaling::Certificates;
use mcm_e2e::prelude::*;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::Status;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";

pub(super) type GrpcResult<T> = Result<T, Status>;

#[derive(Clone)]
pub(super) struct Client {
    connection: SendRequest<Body>,
    pub(super) timeout: Duration,
}

impl Client {
    /// Connects, and proves with a call that it is admitted.
    pub(super) async fn over_tls(
        address: &str,
        trusted: &Certificates,
        identity: Option<&Certificates>,
    ) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(trusted.file("ca.crt"))?)?;
        #[allow(deprecated, reason = "kube is built with ring")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let mut config = match identity {
            Some(own) => config.with_client_auth_cert(
                vec![CertificateDer::from_pem_file(own.file("client.crt"))?],
                PrivateKeyDer::from_pem_file(own.file("client.key"))?,
            )?,
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        let stream = TcpStream::connect(address).await?;
        let connector = TlsConnector::from(Arc::new(config));
        Self::over(connector.connect("127.0.0.1".try_into()?, stream).await?).await
    }

    pub(super) async fn in_plaintext(address: &str) -> Result<Self> {
        Self::over(TcpStream::connect(address).await?).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let (connection, driver) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let client = Self { connection, timeout: Duration::from_secs(60) };
        client.call::<_, ()>("Refresh", ()).await?;
        Ok(client)
    }

    pub(super) async fn call<Q, A>(&self, name: &str, question: Q) -> GrpcResult<A>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let mut connection = self.connection.clone();
        let service = tower::service_fn(move |request| connection.send_request(request));
        let mut request = tonic::Request::new(question);
        request.set_timeout(self.timeout);
        let path = format!("/{SERVICE}/{name}").parse().unwrap();
        let mut grpc = Grpc::with_origin(service, http::Uri::from_static("http://127.0.0.1"));
        Ok(grpc.unary(request, path, ProstCodec::default()).await?.into_inner())
    }

    pub(super) async fn about<A: Message + Default + 'static>(
        &self,
        name: &str,
        id: &str,
    ) -> GrpcResult<A> {
        self.call(name, wire::GroupRequest { id: id.to_owned() }).await
    }

    /// Each group's id, minimum and maximum.
    pub(super) async fn groups(&self) -> GrpcResult<Vec<(String, i32, i32)>> {
        let wire::GroupList { node_groups } = self.call("NodeGroups", ()).await?;
        Ok(node_groups.into_iter().map(|it| (it.id, it.min_size, it.max_size)).collect())
    }

    pub(super) async fn group_of(&self, node: wire::NodeMessage) -> GrpcResult<String> {
        let question = wire::NodeRequest { node: Some(node) };
        let wire::GroupOfNode { node_group } = self.call("NodeGroupForNode", question).await?;
        Ok(node_group.unwrap_or_default().id)
    }

    pub(super) async fn target_size(&self, id: &str) -> GrpcResult<i32> {
        Ok(self.about::<wire::TargetSize>("NodeGroupTargetSize", id).await?.target_size)
    }

    pub(super) async fn instances(&self, id: &str) -> GrpcResult<Vec<wire::InstanceMessage>> {
        Ok(self.about::<wire::Instances>("NodeGroupNodes", id).await?.instances)
    }

    /// Each instance's state, followed by the class and code of any error. Sorted.
    pub(super) async fn states(&self, id: &str) -> GrpcResult<Vec<String>> {
        let describe = |instance: wire::InstanceMessage| {
            let status = instance.status.unwrap_or_default();
            let state: InstanceStateCode = status.state();
            match status.error_info {
                Some(error) => format!("{state:?} {} {}", error.class, error.error_code),
                None => format!("{state:?}"),
            }
        };
        let mut states: Vec<_> = self.instances(id).await?.into_iter().map(describe).collect();
        states.sort();
        Ok(states)
    }

    pub(super) async fn increase(&self, id: &str, delta: i32) -> GrpcResult<()> {
        self.call("NodeGroupIncreaseSize", wire::SizeChange { delta, id: id.to_owned() }).await
    }

    pub(super) async fn decrease(&self, id: &str, delta: i32) -> GrpcResult<()> {
        self.call("NodeGroupDecreaseTargetSize", wire::SizeChange { delta, id: id.to_owned() })
            .await
    }

    pub(super) async fn delete(&self, id: &str, nodes: &[&wire::NodeMessage]) -> GrpcResult<()> {
        let nodes = nodes.iter().copied().cloned().collect();
        self.call("NodeGroupDeleteNodes", wire::DeleteNodesRequest { nodes, id: id.to_owned() })
            .await
    }
}
