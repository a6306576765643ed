use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use mcm_core::{SetSettings, WatchEvent};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use super::*;
use crate::client::mock;
use crate::process::endpoints::{HttpEndpoints, ProcessPhase};

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// A runner whose API server hangs up on every request.
fn runner() -> Arc<Runner> {
    let settings = SetSettings { has_target: false, ..SetSettings::default() };
    let ctx = RunnerContext {
        control: mock::connect().0,
        target: None,
        driver: None,
        dry_run: None,
        fence: WriteFence::open(),
        events: EventRecorder::new(mock::connect().0, |_| "tester").0,
        metrics: Arc::new(Metrics::new().unwrap()),
        watchdog: Arc::new(Watchdog::new(Duration::ZERO)),
        tasks: Tasks::new().0,
    };
    Runner::new(Engine::for_sets("shoot", settings), ctx)
}

fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[tokio::test]
async fn a_stopped_watch_delivers_nothing_even_after_its_scope_has_restarted() {
    let runner = runner();
    let scopes = runner.lock().engine.watches();
    let start = || {
        let (mut state, mut plan) = (runner.lock(), mcm_core::Plan::default());
        (plan.stop_watches, plan.start_watches) = (scopes.clone(), scopes.clone());
        runner.adjust_watches(&mut state, &mut plan, None);
        state.watches.clone()
    };
    for (watches, delivers) in [(start(), false), (start(), true)] {
        for (scope, stop) in watches {
            let listed = WatchEvent::Listed { objects: Vec::new(), version: "1".to_owned() };
            runner.deliver(&scope, &stop, listed);
        }
        assert_eq!(runner.is_ready(), delivers);
    }
}

#[test]
fn a_stuck_engine_fails_the_health_check_and_leaves_the_other_metrics() {
    let (main, work) = (runtime(), runtime());
    let runner = work.block_on(async { runner() });
    let endpoints = Arc::new(HttpEndpoints {
        identity: &crate::runtime::identity::SETS,
        metrics: runner.ctx.metrics.clone(),
        watchdog: runner.ctx.watchdog.clone(),
        phase: ProcessPhase::Leading.into(),
        runner: runner.clone().into(),
        work: work.handle().clone(),
    });
    let listener = main.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    main.spawn(endpoints.serve(listener));
    assert!(get(address, "/healthz").starts_with("HTTP/1.1 200"));
    assert!(get(address, "/readyz").ends_with("waiting for the caches"));

    let _stuck = runner.lock();
    work.spawn(runner.clone().heartbeat());
    let metrics = get(address, "/metrics");
    let error = r#"{binary="machine-controller-manager",kind="Machineset-count"} 1"#;
    assert!(metrics.contains(&format!("mcm_misc_scrape_failure_total{error}")), "{metrics}");
    assert!(metrics.contains("mcm_workqueue_depth"), "{metrics}");
    let fails = |_| {
        std::thread::sleep(IDLE_CHECK);
        get(address, "/healthz").starts_with("HTTP/1.1 500")
    };
    assert!((0..3000).any(fails));
}
