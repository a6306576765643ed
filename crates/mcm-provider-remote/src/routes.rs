use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures::FutureExt;
use http::{HeaderMap, StatusCode};
use mcm_provider::{Code, Driver, DriverError, ListRequest, MachineRequest, VolumeRequest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use strum::VariantArray;

use crate::detached::DetachedDriver;
use crate::wire::{self, ErrorReply, VmReply, WireCall};

const TIMEOUT_WITHOUT_HEADER: Duration = Duration::from_secs(600);

/// The routes of `driver`'s calls, for a provider that serves more on the same socket. See
/// [`Server::serve_routes`](crate::Server::serve_routes).
///
/// A call is dropped when its time is up. One for a machine goes on if its caller hangs up, and
/// that machine's next call waits for its end. A panic in the driver is answered with `Internal`,
/// and a call that this version does not know with `Unimplemented`.
pub fn routes(driver: Arc<dyn Driver>) -> Router {
    direct_routes(Arc::new(DetachedDriver::new(driver)))
}

/// Like [`routes`], but a call runs on its connection's task: it is dropped when its caller hangs
/// up, and waits for no other. This suits a driver that finishes its work on tasks of its own.
pub fn direct_routes(driver: Arc<dyn Driver>) -> Router {
    let unknown_call = async || failure(DriverError::new(Code::Unimplemented, "no such call"));
    let mut router = Router::new().route("/v1/{call}", post(unknown_call));
    for &call in WireCall::VARIANTS {
        let driver = driver.clone();
        let handler = move |headers: HeaderMap, body: Body| async move {
            answer(driver.as_ref(), call, &headers, body).await.unwrap_or_else(failure)
        };
        router = router.route(&call.path(), post(handler));
    }
    router
}

async fn answer(
    driver: &dyn Driver,
    call: WireCall,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, DriverError> {
    let timeout = time_left(headers)?;
    let work = AssertUnwindSafe(dispatch(driver, call, body, timeout)).catch_unwind();
    match tokio::time::timeout(timeout, work).await {
        Ok(Ok(answer)) => answer,
        // The panic's text stays out of the reply, since it may quote the request.
        Ok(Err(_)) => {
            Err(DriverError::new(Code::Internal, format!("the driver panicked in {call}")))
        }
        Err(_) => {
            let message = format!("{call} did not finish within {timeout:?}");
            Err(DriverError::new(Code::DeadlineExceeded, message))
        }
    }
}

fn time_left(headers: &HeaderMap) -> Result<Duration, DriverError> {
    let Some(value) = headers.get(wire::TIMEOUT_HEADER) else { return Ok(TIMEOUT_WITHOUT_HEADER) };
    let millis = value.to_str().ok().and_then(|text| text.parse().ok());
    let invalid = || invalid_request("Mcm-Timeout-Ms is not a whole number of milliseconds");
    millis.map(Duration::from_millis).ok_or_else(invalid)
}

async fn dispatch(
    driver: &dyn Driver,
    call: WireCall,
    body: Body,
    timeout: Duration,
) -> Result<Response, DriverError> {
    let machine_request = |body: wire::MachineBody| {
        MachineRequest::new(body.machine, body.machine_class, body.secret, timeout)
    };
    Ok(match call {
        WireCall::Create => {
            let request = machine_request(read(body).await?);
            success(VmReply::new(driver.create_machine(&request).await?))
        }
        WireCall::Initialize => {
            let request = machine_request(read(body).await?);
            success(VmReply::new(driver.initialize_machine(&request).await?))
        }
        WireCall::GetStatus => {
            let request = machine_request(read(body).await?);
            success(VmReply::new(driver.get_machine_status(&request).await?))
        }
        WireCall::Delete => {
            let request = machine_request(read(body).await?);
            let state = driver.delete_machine(&request).await?.last_known_state;
            success(wire::DeleteReply { last_known_state: wire::unless_empty(state) })
        }
        WireCall::List => {
            let body: wire::ListBody = read(body).await?;
            let request = ListRequest::new(body.machine_class, body.secret, timeout);
            success(wire::ListReply { machine_list: Some(driver.list_machines(&request).await?) })
        }
        WireCall::GetVolumeIds => {
            let body: wire::VolumesBody = read(body).await?;
            let request = VolumeRequest::new(body.pv_specs.unwrap_or_default(), timeout);
            success(wire::VolumesReply { volume_ids: Some(driver.get_volume_ids(&request).await?) })
        }
    })
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T, DriverError> {
    let bytes = axum::body::to_bytes(body, wire::MAX_BODY_BYTES).await;
    let bytes = bytes.map_err(|error| invalid_request(&error.to_string()))?;
    wire::decode(&bytes).map_err(|cause| invalid_request(&cause))
}

fn invalid_request(cause: &str) -> DriverError {
    DriverError::new(Code::InvalidArgument, format!("unreadable request: {cause}"))
}

fn success(reply: impl Serialize) -> Response {
    Json(reply).into_response()
}

/// The HTTP status is only for people with `curl`; clients read the code in the body.
fn failure(error: DriverError) -> Response {
    let status = match error.code {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(ErrorReply::new(error))).into_response()
}
