use futures::FutureExt;
use serde_json::Value;

use super::*;
use crate::client::mock;
use crate::client::mock::{MockServer, status};

const TIMING: LeaseTiming = LeaseTiming {
    lease_duration: Duration::from_millis(90_500),
    renew_deadline: Duration::from_secs(60),
    retry_period: Duration::from_millis(10),
};

fn elector() -> (LeaderElector, MockServer) {
    let (connection, server) = mock::connect();
    let settings = PublishedSettings::of(&mcm_core::SetSettings::default());
    (LeaderElector::new(connection, "lock", TIMING, WriteFence::open(), settings), server)
}

fn lease(holder: &str, seconds: i32, renewed: &str) -> Value {
    json!({
        "metadata": {"name": "lock", "resourceVersion": "7"},
        "spec": {
            "holderIdentity": holder, "leaseDurationSeconds": seconds, "leaseTransitions": 2,
            "renewTime": format!("{renewed}-01-01T00:00:00.000000Z"),
        },
    })
}

/// Accepts the next request, which must have this method, and returns what it wrote.
async fn accept(server: &mut MockServer, method: &str) -> Value {
    let pending = server.expect(method).await;
    let written = pending.body.clone();
    pending.answer(200, &written);
    written
}

async fn leader() -> (LeaderElector, MockServer, Value) {
    let (mut elector, mut server) = elector();
    let script = async {
        let missing = status(404, "NotFound", json!({"kind": "leases", "name": "lock"}));
        server
            .expect("GET /apis/coordination.k8s.io/v1/namespaces/shoot/leases/lock")
            .await
            .answer(404, missing);
        accept(&mut server, "POST").await
    };
    let (acquired, created) = tokio::join!(elector.acquire(|| panic!("stood by")), script);
    acquired.unwrap();
    (elector, server, created)
}

#[tokio::test]
async fn a_missing_lease_is_created_under_a_unique_identity() {
    let (first, _, created) = leader().await;
    assert_eq!(created["spec"]["holderIdentity"], first.identity);
    assert_eq!(created["spec"]["leaseDurationSeconds"], 91);
    assert!(first.fence.wait_until_open().now_or_never().is_some());
    assert_ne!(first.identity, elector().0.identity);
}

#[tokio::test]
async fn a_standby_goes_by_how_long_it_has_seen_no_change_and_not_by_the_stated_time() {
    let (mut elector, mut server) = elector();
    let long_ago = || Instant::now() - Duration::from_secs(16);
    for renewed in ["1990", "1991"] {
        let script = async { server.expect("GET").await.answer(200, lease("other", 15, renewed)) };
        assert!(!tokio::join!(elector.try_to_acquire(), script).0.unwrap());
        assert!(elector.fence.wait_until_open().now_or_never().is_none());
        elector.seen.as_mut().unwrap().1 = long_ago();
    }
    let script = async {
        server.expect("GET").await.answer(200, lease("other", 15, "1991"));
        accept(&mut server, "PUT").await
    };
    let (acquired, written) = tokio::join!(elector.try_to_acquire(), script);
    assert!(acquired.unwrap());
    assert_eq!(written["metadata"]["resourceVersion"], "7");
    assert_eq!(written["spec"]["leaseTransitions"], 3);
}

#[tokio::test]
async fn a_leader_survives_a_lost_reply_and_ends_when_another_holds_the_lease() {
    let (mut elector, mut server, ours) = leader().await;
    let script = async {
        drop(server.expect("PUT").await);
        server.expect("GET").await.answer(200, &ours);
        accept(&mut server, "PUT").await;
        server.expect("PUT").await.answer(409, status(409, "Conflict", Value::Null));
        server.expect("GET").await.answer(200, lease("other", 15, "2000"));
    };
    assert_eq!(tokio::join!(elector.hold(|| {}), script).0, LeaseLost::Taken("other".to_owned()));
}

#[tokio::test]
async fn a_leader_whose_renewal_hangs_ends_at_the_deadline() {
    let (mut elector, _silent_server, _) = leader().await;
    elector.timing.renew_deadline = Duration::from_millis(100);
    assert_eq!(elector.hold(|| {}).await, LeaseLost::NotRenewed(Duration::from_millis(100)));
}

#[tokio::test]
async fn only_a_lease_that_is_still_ours_is_released() {
    let (mut elector, mut server, ours) = leader().await;
    let script = async {
        server.expect("GET").await.answer(200, &ours);
        accept(&mut server, "PUT").await
    };
    assert_eq!(tokio::join!(elector.release(), script).1["spec"]["holderIdentity"], "");

    let script = async { server.expect("GET").await.answer(200, lease("other", 15, "2000")) };
    tokio::join!(elector.release(), script).0.unwrap();
    assert!(server.has_no_request());
}

fn at_version(mut lease: Value, version: u32) -> Value {
    lease["metadata"]["resourceVersion"] = json!(version.to_string());
    lease
}

#[tokio::test]
async fn a_leader_reports_a_lease_that_has_gone_back_and_keeps_it() {
    let (mut elector, mut server, ours) = leader().await;
    let reports = std::cell::Cell::new(0);
    let script = async {
        server.expect("PUT").await.answer(200, at_version(ours.clone(), 9));
        server.expect("PUT").await.answer(409, status(409, "Conflict", Value::Null));
        server.expect("GET").await.answer(200, at_version(ours.clone(), 3));
        assert_eq!(accept(&mut server, "PUT").await["metadata"]["resourceVersion"], "3");
        accept(&mut server, "PUT").await;
    };
    tokio::select! {
        loss = elector.hold(|| reports.set(reports.get() + 1)) => panic!("{loss}"),
        () = script => assert_eq!(reports.get(), 1),
    }
}

#[tokio::test]
async fn a_standby_waits_out_a_lease_that_a_restore_has_freed() {
    let missing = status(404, "NotFound", json!({"kind": "leases", "name": "lock"}));
    let released = at_version(lease("", 1, "1990"), 3);
    for (code, restored, claim) in [(404, missing, "POST"), (200, released, "PUT")] {
        let (mut elector, mut server) = elector();
        for (code, answer) in [(200, lease("other", 15, "2000")), (code, restored.clone())] {
            let script = async { server.expect("GET").await.answer(code, answer) };
            assert!(!tokio::join!(elector.try_to_acquire(), script).0.unwrap());
        }
        elector.timing.lease_duration = Duration::ZERO;
        let script = async {
            server.expect("GET").await.answer(code, restored);
            accept(&mut server, claim).await
        };
        assert!(tokio::join!(elector.try_to_acquire(), script).0.unwrap());
    }
}
