//! The calls of the `CloudProvider` service.

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Response};
use mcm_core::autoscaler::{NodeGroupError, ResizeOperation, ResizeRequest};
use prost::Message;
use tonic::body::Body;
use tonic::codec::{Codec, EncodeBody, Streaming};
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::{Backend, deadline, translate, wire};

/// gRPC's customary limit. A thousand nodes with their labels fit several times.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// Marks the Nodes that have GPUs.
const GPU_LABEL: &str = "gardener.cloud/accelerator";

pub(crate) async fn respond(backend: &impl Backend, request: Request<Incoming>) -> Response<Body> {
    let path = request.uri().path().to_owned();
    let timeout = deadline::timeout(request.headers());
    let outcome = tokio::select! {
        // The deadline is polled first, so that no write starts after it.
        biased;
        () = tokio::time::sleep(timeout) => {
            Err(Status::deadline_exceeded("the deadline has passed"))
        }
        outcome = dispatch(backend, &path, request) => outcome,
    };
    outcome.unwrap_or_else(|status| {
        if status.code() != Code::Unimplemented {
            let call = path.rsplit('/').next().unwrap_or_default();
            tracing::info!("the autoscaler's {call} failed: {}", status.message());
        }
        status.into_http()
    })
}

async fn dispatch(
    backend: &impl Backend,
    path: &str,
    request: Request<Incoming>,
) -> Result<Response<Body>, Status> {
    let resize = |id, change| backend.resize(ResizeOperation::new(id, change));
    match path.strip_prefix(wire::PATH_PREFIX).unwrap_or_default() {
        "Refresh" | "Cleanup" | "GetAvailableGPUTypes" => {
            receive::<()>(request).await?;
            send(backend.query_node_groups(|_| Ok(())).await)
        }
        "GPULabel" => {
            receive::<()>(request).await?;
            send(Ok(wire::GpuLabel { label: GPU_LABEL.to_owned() }))
        }
        "NodeGroups" => {
            receive::<()>(request).await?;
            send(backend.query_node_groups(|groups| Ok(translate::groups(groups.all()))).await)
        }
        "NodeGroupForNode" => {
            let wire::NodeRequest { node } = receive(request).await?;
            let node = translate::node(node.unwrap_or_default());
            let group = backend.query_node_groups(|groups| Ok(groups.of_node(&node))).await;
            send(group.map(translate::group_of_node))
        }
        "NodeGroupTargetSize" => {
            let wire::GroupRequest { id } = receive(request).await?;
            let group = backend.query_node_groups(|groups| groups.named(&id)).await;
            send(group.map(|group| wire::TargetSize { target_size: group.target_size }))
        }
        "NodeGroupNodes" => {
            let wire::GroupRequest { id } = receive(request).await?;
            let instances = backend.query_node_groups(|groups| groups.instances(&id)).await;
            send(instances.map(translate::instances))
        }
        "NodeGroupTemplateNodeInfo" => {
            let wire::GroupRequest { id } = receive(request).await?;
            let template = backend.query_node_groups(|groups| groups.template(&id)).await;
            send(template.map(|template| translate::template(&id, template)))
        }
        "NodeGroupGetOptions" => {
            let wire::OptionsRequest { id, defaults } = receive(request).await?;
            if let Some(time) = defaults.as_ref().and_then(translate::provision_time) {
                backend.set_provision_time(time);
            }
            let overrides = backend.query_node_groups(|groups| groups.options(&id)).await;
            send(overrides.map(|overrides| translate::options(defaults, overrides)))
        }
        "NodeGroupIncreaseSize" => {
            let wire::SizeChange { id, delta } = receive(request).await?;
            send(resize(id, ResizeRequest::Increase(delta)).await)
        }
        "NodeGroupDecreaseTargetSize" => {
            let wire::SizeChange { id, delta } = receive(request).await?;
            send(resize(id, ResizeRequest::Decrease(delta)).await)
        }
        "NodeGroupDeleteNodes" => {
            let wire::DeleteNodesRequest { id, nodes } = receive(request).await?;
            let nodes = nodes.into_iter().map(translate::node).collect();
            send(resize(id, ResizeRequest::Delete(nodes)).await)
        }
        // This includes the two pricing calls.
        _ => Err(Status::unimplemented("this call is not implemented")),
    }
}

async fn receive<M: Message + Default + 'static>(request: Request<Incoming>) -> Result<M, Status> {
    let decoder = ProstCodec::<(), M>::default().decoder();
    let mut messages =
        Streaming::new_request(decoder, request.into_body(), None, Some(MAX_MESSAGE_BYTES));
    match messages.message().await {
        Ok(Some(message)) => Ok(message),
        Ok(None) => Err(Status::invalid_argument("the request has no message")),
        // gRPC prescribes another code for a message that is too large than tonic uses.
        Err(status) if status.code() == Code::OutOfRange => {
            Err(Status::resource_exhausted(status.message()))
        }
        Err(status) => Err(status),
    }
}

fn send<M: Message + 'static>(result: Result<M, NodeGroupError>) -> Result<Response<Body>, Status> {
    let message = result.map_err(translate::status)?;
    let encoder = ProstCodec::<M, ()>::default().encoder();
    let messages = tonic::codegen::tokio_stream::once(Ok(message));
    let body = EncodeBody::new_server(encoder, messages, None, Default::default(), None);
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    Ok(response)
}
