use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, StatusCode, header};
use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::{self, ErrorReply, WireCall};
use crate::{Endpoint, ExchangeError};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// A [`Driver`] that passes each call to a provider at an [`Endpoint`], exactly once.
///
/// A provider that cannot be reached is `Unavailable`, one that does not answer in time
/// `DeadlineExceeded`. A reply that is cut short, unreadable or above 16 MiB is `Unknown`, so
/// a `NotFound` always comes from the provider.
#[derive(Clone, Debug)]
pub struct RemoteDriver {
    endpoint: Endpoint,
}

impl RemoteDriver {
    /// A client for `endpoint`, which need not be listening yet.
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint }
    }

    /// Returns once the endpoint accepts connections. If it has to wait, it logs that once.
    pub async fn wait_until_reachable(&self) {
        let Err(error) = self.endpoint.connect().await else { return };
        tracing::info!("waiting for the provider at {}: {error}", self.endpoint);
        while self.endpoint.connect().await.is_err() {
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    /// The text of the provider's `GET /metrics`, which is empty if it has no such page. The
    /// caller sets the deadline.
    pub async fn metrics(&self) -> Result<String, ExchangeError> {
        let request = Request::get("/metrics").header(header::ACCEPT, "text/plain; version=0.0.4");
        let request = request.body(Bytes::new()).map_err(|it| ExchangeError::Broken(it.into()))?;
        let reply = self.endpoint.exchange(request, wire::MAX_BODY_BYTES).await?;
        match reply.status() {
            StatusCode::OK => Ok(String::from_utf8_lossy(reply.body()).into_owned()),
            StatusCode::NOT_FOUND
            | StatusCode::METHOD_NOT_ALLOWED
            | StatusCode::NOT_IMPLEMENTED => Ok(String::new()),
            status => Err(ExchangeError::Broken(format!("the status is {status}").into())),
        }
    }

    async fn call<Reply: DeserializeOwned>(
        &self,
        call: WireCall,
        body: impl Serialize,
        timeout: Duration,
    ) -> Result<Reply, DriverError> {
        let failed = |code, cause: String| {
            let endpoint = &self.endpoint;
            DriverError::new(code, format!("{call} to the provider at {endpoint}: {cause}"))
        };
        let request = encode(call, body, timeout).map_err(|cause| failed(Code::Internal, cause))?;
        let exchange = self.endpoint.exchange(request, wire::MAX_BODY_BYTES);
        let limit = humantime::format_duration(timeout);
        let reply = tokio::time::timeout(timeout, exchange)
            .await
            .map_err(|_| failed(Code::DeadlineExceeded, format!("no answer within {limit}")))?
            .map_err(|error| match error {
                ExchangeError::Connect(_) => failed(Code::Unavailable, error.to_string()),
                _ => failed(Code::Unknown, error.to_string()),
            })?;

        let status = reply.status();
        let unreadable = |cause| {
            let status = status.as_u16();
            failed(Code::Unknown, format!("unreadable reply with status {status}: {cause}"))
        };
        if status == StatusCode::OK {
            wire::decode(reply.body()).map_err(unreadable)
        } else {
            Err(wire::decode::<ErrorReply>(reply.body()).map_err(unreadable)?.into_error(call))
        }
    }

    async fn call_for_vm(
        &self,
        call: WireCall,
        request: &MachineRequest,
    ) -> Result<Vm, DriverError> {
        let reply: wire::VmReply = self.call(call, machine_body(request), request.timeout).await?;
        Ok(reply.into_vm(call))
    }
}

fn encode(
    call: WireCall,
    body: impl Serialize,
    timeout: Duration,
) -> Result<Request<Bytes>, String> {
    let body = serde_json::to_vec(&body).map_err(|_| "the request has no JSON form")?;
    Request::post(call.path())
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::CONTENT_LENGTH, body.len())
        .header(wire::TIMEOUT_HEADER, i64::try_from(timeout.as_millis()).unwrap_or(i64::MAX))
        .body(body.into())
        .map_err(|error| error.to_string())
}

fn machine_body(request: &MachineRequest) -> wire::MachineBody {
    wire::MachineBody {
        machine: request.machine.clone(),
        machine_class: request.class.clone(),
        secret: request.secret.clone(),
    }
}

#[async_trait]
impl Driver for RemoteDriver {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        self.call_for_vm(WireCall::Create, request).await
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError> {
        let reply: wire::DeleteReply =
            self.call(WireCall::Delete, machine_body(request), request.timeout).await?;
        let mut deleted = VmDeleted::default();
        deleted.last_known_state = reply.last_known_state.unwrap_or_default();
        Ok(deleted)
    }

    async fn initialize_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        self.call_for_vm(WireCall::Initialize, request).await
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        self.call_for_vm(WireCall::GetStatus, request).await
    }

    async fn list_machines(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        let body =
            wire::ListBody { machine_class: request.class.clone(), secret: request.secret.clone() };
        let reply: wire::ListReply = self.call(WireCall::List, body, request.timeout).await?;
        Ok(reply.machine_list.unwrap_or_default())
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        let body = wire::VolumesBody { pv_specs: Some(request.specs.clone()) };
        let reply: wire::VolumesReply =
            self.call(WireCall::GetVolumeIds, body, request.timeout).await?;
        Ok(reply.volume_ids.unwrap_or_default())
    }
}
