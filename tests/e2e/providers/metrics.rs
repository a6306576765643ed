//! A remote provider's metrics on the controller's page.

use mcm_e2e::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::watch;

const REQUESTS: &str = "mcm_cloud_api_requests_total";
const SOUND: &str =
    "200 OK\r\n\r\nprocess_open_fds 99999\nmcm_cloud_api_requests_total{a=\"b\"} 7\n";

/// Gives every request the current reply. An empty one is no answer at all.
async fn serve(listener: UnixListener, reply: watch::Receiver<&'static str>) {
    let mut unanswered = Vec::new();
    while let Ok((stream, _)) = listener.accept().await {
        let mut lines = BufReader::new(stream).lines();
        while lines.next_line().await.is_ok_and(|line| line.is_some_and(|it| !it.is_empty())) {}
        let (mut stream, reply) = (lines.into_inner(), *reply.borrow());
        if reply.is_empty() {
            unanswered.push(stream);
        } else {
            let _ = stream.write_all(format!("HTTP/1.0 {reply}").as_bytes()).await;
        }
    }
}

#[tokio::test]
async fn a_providers_metrics_are_merged_and_never_break_a_scrape() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (socket, (reply, replies)) = (folder.path().join("provider.sock"), watch::channel(SOUND));
    let provider = tokio::spawn(serve(UnixListener::bind(&socket)?, replies));
    let flag = format!("--provider-endpoint=unix://{}", socket.display());
    let world = World::builder().no_target().without_class().without(Binary::Set);
    let world = world.flag(Binary::Machine, &flag).start().await?;
    let replica = world.replica(Binary::Machine)?;

    let merged = async || {
        let metrics = replica.metrics().await?;
        let is_leading = metrics.value("mcm_machine_items_total", &[]).is_some();
        Ok((is_leading && metrics.value(REQUESTS, &[]) == Some(7.0)).then_some(metrics))
    };
    let metrics = world.eventually("the provider's family is there", merged).await?;
    assert!(!metrics.text().contains("process_open_fds 99999"));

    let scrape_without_provider = async || {
        let metrics = replica.metrics().await?;
        assert_eq!(metrics.value(REQUESTS, &[]), None);
        assert_eq!(metrics.value("mcm_machine_items_total", &[]), Some(0.0));
        let failures =
            metrics.value("mcm_misc_scrape_failure_total", &[("kind", "Provider-metrics")]);
        anyhow::Ok(failures.unwrap_or_default())
    };
    reply.send("404 Not Found\r\n\r\n")?;
    let before = scrape_without_provider().await?;
    for trouble in ["", "500 Oops\r\n\r\n", "200 OK\r\n\r\nmcm_cloud_api_requests_total{ 7\n"] {
        reply.send(trouble)?;
        scrape_without_provider().await?;
    }
    provider.abort();
    assert!(provider.await.is_err());
    assert_eq!(scrape_without_provider().await? - before, 3.0);
    world.finish()
}
