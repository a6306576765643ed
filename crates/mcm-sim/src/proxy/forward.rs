//! Carries out the rules on real connections.

use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use axum::Json;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::rules::{self, ProxyAction, Rules, WriteLimit};

pub(super) async fn serve(listener: TcpListener, upstream: Client, rules: watch::Sender<Rules>) {
    // Dropped with this task, which closes every connection.
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        // Without it, a reply in two pieces waits for a delayed acknowledgement.
        let _ = stream.set_nodelay(true);
        let (upstream, rules) = (upstream.clone(), rules.clone());
        let service = service_fn(move |request| handle(request, upstream.clone(), rules.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

/// An error closes the connection without a reply.
async fn handle(
    request: Request<Incoming>,
    upstream: Client,
    rules: watch::Sender<Rules>,
) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    for name in [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    let watched = rules::is_watch(&head.uri).then(|| rules::resource(&head.uri).to_owned());
    let (mut action, mut cuts) = (ProxyAction::Pass, 0);
    rules.send_if_modified(|rules| {
        (action, cuts) = (rules.action_for(&head.method, &head.uri), rules.cuts);
        action == ProxyAction::PassThenBlock
    });
    let passing = upstream.send(Request::from_parts(head, body.into()));

    match action {
        ProxyAction::Pass => {
            let response = passing.await?.map(Body::new);
            let succeeded = response.status().is_success();
            rules.send_if_modified(|rules| {
                rules.successes = rules.successes.saturating_add(succeeded.into());
                false
            });
            return Ok(match watched.filter(|_| succeeded) {
                Some(resource) => response.map(|events| relay(events, resource, cuts, &rules)),
                None => response,
            });
        }
        ProxyAction::Fail(code) => return failure(code),
        ProxyAction::HangUp => {}
        ProxyAction::LoseReply => drop(passing.await),
        ProxyAction::PassThenBlock => {
            let _closed = BlockOnDrop(&rules);
            drop(passing.await);
        }
        ProxyAction::Block => {}
    }
    if matches!(action, ProxyAction::PassThenBlock | ProxyAction::Block) {
        rules.subscribe().wait_for(|rules| !rules.write_limit.is_reached()).await?;
    }
    bail!("the proxy hangs up")
}

/// Completes the block when the last write has ended, also if its client has left meanwhile.
struct BlockOnDrop<'a>(&'a watch::Sender<Rules>);

impl Drop for BlockOnDrop<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|rules| {
            if rules.write_limit == WriteLimit::Closing {
                rules.write_limit = WriteLimit::Blocked;
            }
        });
    }
}

fn failure(code: u16) -> Result<Response> {
    let status = StatusCode::from_u16(code)?;
    let reason = match code {
        410 => "Expired".to_owned(),
        500 => "InternalError".to_owned(),
        _ => status.canonical_reason().unwrap_or_default().replace(' ', ""),
    };
    let body = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": "failure injected by the proxy",
    });
    Ok((status, Json(body)).into_response())
}

/// Reads events as they come, so that each is delayed from its own arrival.
fn relay(events: Body, resource: String, cuts: usize, rules: &watch::Sender<Rules>) -> Body {
    let (sender, arrivals) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut events = events.into_data_stream().take_until(Box::pin(sender.closed()));
        while let Some(chunk) = events.next().await {
            let _ = sender.send((Instant::now(), chunk));
        }
    });
    let relay = WatchRelay { arrivals, resource, cuts, rules: rules.subscribe() };
    Body::from_stream(stream::unfold(relay, async |mut relay| Some((relay.next().await?, relay))))
}

struct WatchRelay {
    arrivals: mpsc::UnboundedReceiver<(Instant, Result<Bytes, axum::Error>)>,
    resource: String,
    cuts: usize,
    rules: watch::Receiver<Rules>,
}

impl WatchRelay {
    async fn next(&mut self) -> Option<Result<Bytes>> {
        let cut = || Some(Err(anyhow!("the proxy cuts the watch")));
        let (arrived, chunk) = tokio::select! {
            arrival = self.arrivals.recv() => arrival?,
            _ = self.rules.wait_for(|rules| rules.cuts != self.cuts) => return cut(),
        };
        loop {
            let left = {
                let rules = self.rules.borrow_and_update();
                if rules.cuts != self.cuts {
                    return cut();
                }
                rules.delay(&self.resource).saturating_sub(arrived.elapsed())
            };
            if left.is_zero() {
                return Some(chunk.map_err(Into::into));
            }
            if let Ok(Err(_proxy_gone)) = tokio::time::timeout(left, self.rules.changed()).await {
                return cut();
            }
        }
    }
}
