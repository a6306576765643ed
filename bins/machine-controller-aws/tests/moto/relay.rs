//! Stands between the controller and moto.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use tokio::net::TcpListener;

use crate::region::post;

/// An SDK gives all attempts at one request the same value.
const INVOCATION_HEADER: &str = "amz-sdk-invocation-id";

struct Relay {
    moto: String,
    loses_launch_replies: bool,
    successes: Mutex<HashMap<HeaderValue, String>>,
}

/// Returns the URL of a relay that keeps the replies to launches to itself.
pub(crate) async fn losing_launch_replies(moto: &str) -> Result<String> {
    start(moto, true).await
}

/// Returns the URL of a relay that answers the retry of a request that succeeded as it did the
/// first time. Unlike EC2, moto fails to terminate an instance twice.
pub(crate) async fn allowing_retries(moto: &str) -> Result<String> {
    start(moto, false).await
}

async fn start(moto: &str, loses_launch_replies: bool) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let relay = Relay { moto: moto.to_owned(), loses_launch_replies, successes: Mutex::default() };
    let app = axum::Router::new().fallback(forward).with_state(Arc::new(relay));
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

async fn forward(
    State(relay): State<Arc<Relay>>,
    headers: HeaderMap,
    form: String,
) -> (StatusCode, String) {
    let invocation = &headers[INVOCATION_HEADER];
    if let Some(body) = relay.successes.lock().unwrap().get(invocation) {
        return (StatusCode::OK, body.clone());
    }
    let is_launch = form.contains("Action=RunInstances");
    let (status, body) =
        post(&relay.moto, headers["authorization"].to_str().unwrap(), form).await.unwrap();
    if is_launch && relay.loses_launch_replies {
        std::future::pending::<()>().await;
    }
    if status == StatusCode::OK {
        relay.successes.lock().unwrap().insert(invocation.clone(), body.clone());
    }
    (StatusCode::from_u16(status).unwrap(), body)
}
