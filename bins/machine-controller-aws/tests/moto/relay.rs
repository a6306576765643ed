//! Stands between the controller and moto, and keeps the replies to launches to itself.

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;

use crate::region::post;

/// Returns the relay's URL.
pub(crate) async fn losing_launch_replies(moto: &str) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let app = axum::Router::new().fallback(forward).with_state(moto.to_owned());
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

async fn forward(
    State(moto): State<String>,
    headers: HeaderMap,
    form: String,
) -> (StatusCode, String) {
    let is_launch = form.contains("Action=RunInstances");
    let (status, body) =
        post(&moto, headers["authorization"].to_str().unwrap(), form).await.unwrap();
    if is_launch {
        std::future::pending::<()>().await;
    }
    (StatusCode::from_u16(status).unwrap(), body)
}
