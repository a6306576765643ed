//! A server on loopback that answers as it is told, and a driver that talks only to it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use mcm_provider_aws::{AwsDriver, Ec2Outcome};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::replies::{self, AwsReply};

pub(crate) const DESCRIBE: &str = "DescribeInstances";
/// `DescribeInstances` with an ID is scripted apart from searches.
pub(crate) const BY_ID: &str = "DescribeInstances by ID";
pub(crate) const BY_TOKEN: &str = "DescribeInstances by token";
pub(crate) const RUN: &str = "RunInstances";
pub(crate) const TERMINATE: &str = "TerminateInstances";

#[derive(Clone)]
pub(crate) struct AwsRequest {
    pub action: String,
    pub form: BTreeMap<String, String>,
    pub headers: HeaderMap,
}

impl AwsRequest {
    /// The key ID and region of its signature.
    pub(crate) fn signer(&self) -> (&str, &str) {
        let header = self.headers["authorization"].to_str().unwrap();
        let parts: Vec<_> = header.split_once("Credential=").unwrap().1.split('/').collect();
        (parts[0], parts[2])
    }

    /// The parameters that begin with `prefix`, as `name=value` without it.
    pub(crate) fn below(&self, prefix: &str) -> Vec<String> {
        let line =
            |(key, value): (&String, _)| Some(format!("{}={value}", key.strip_prefix(prefix)?));
        self.form.iter().filter_map(line).collect()
    }
}

#[derive(Default)]
struct AwsScript {
    replies: BTreeMap<String, VecDeque<AwsReply>>,
    requests: Vec<AwsRequest>,
    reports: Vec<(&'static str, bool)>,
}

pub(crate) struct Aws {
    pub driver: AwsDriver,
    script: Arc<Mutex<AwsScript>>,
}

impl Aws {
    /// An account in which nothing runs, and the launch of `i-1` succeeds.
    pub(crate) async fn start() -> Self {
        Self::with_consistency_window(Duration::from_secs(3600)).await
    }

    pub(crate) async fn with_consistency_window(window: Duration) -> Self {
        let script = Arc::new(Mutex::new(AwsScript::default()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let app = axum::Router::new().fallback(answer).with_state(Arc::clone(&script));
        tokio::spawn(axum::serve(listener, app).into_future());

        let reports = Arc::clone(&script);
        let driver = AwsDriver::builder().endpoint(url).consistency_window(window).on_request(
            move |service, outcome| {
                reports.lock().reports.push((service, outcome != Ec2Outcome::Failed));
            },
        );
        let aws = Self { driver: driver.build().await, script };
        let launched = replies::instance("i-1", "pending");
        aws.on(DESCRIBE, [replies::page(&[], "")]);
        aws.on("DescribeImages", [replies::image("<rootDeviceName>/dev/xvda</rootDeviceName>")]);
        aws.on(RUN, [replies::launched(&launched)]);
        aws.on(BY_ID, [replies::page(&[launched], "")]);
        aws.on(TERMINATE, [replies::success(TERMINATE, "")]);
        aws
    }

    /// Answers `action` with each of `replies` in turn, and with the last one from then on.
    pub(crate) fn on(&self, action: &str, replies: impl IntoIterator<Item = AwsReply>) {
        self.script.lock().replies.insert(action.to_owned(), replies.into_iter().collect());
    }

    pub(crate) fn requests(&self, action: &str) -> Vec<AwsRequest> {
        self.script.lock().requests.iter().filter(|it| it.action == action).cloned().collect()
    }

    /// One parameter of each request for `action`.
    pub(crate) fn sent(&self, action: &str, parameter: &str) -> Vec<String> {
        self.requests(action).iter().map(|request| request.form[parameter].clone()).collect()
    }

    pub(crate) fn actions(&self) -> Vec<String> {
        self.script.lock().requests.iter().map(|request| request.action.clone()).collect()
    }

    /// Each `service` that the driver has reported, and whether it succeeded.
    pub(crate) fn reports(&self) -> Vec<(&'static str, bool)> {
        self.script.lock().reports.clone()
    }
}

async fn answer(
    State(script): State<Arc<Mutex<AwsScript>>>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let form: BTreeMap<_, _> = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    let action = match form["Action"].as_str() {
        DESCRIBE if form.contains_key("InstanceId.1") => BY_ID,
        DESCRIBE if form.values().any(|value| value == "client-token") => BY_TOKEN,
        action => action,
    };
    let action = action.to_owned();
    let reply = {
        let mut script = script.lock();
        let reply = script.replies.get_mut(&action).and_then(|queue| match queue.len() {
            1 => queue.front().cloned(),
            _ => queue.pop_front(),
        });
        script.requests.push(AwsRequest { action, form, headers });
        reply.unwrap_or_else(|| replies::error(400, "NotScripted"))
    };
    match reply {
        AwsReply::Http(status, body) => (StatusCode::from_u16(status).unwrap(), body),
        AwsReply::Never => std::future::pending().await,
        // Ends the connection's task, and with it the connection.
        AwsReply::Lost => std::panic::resume_unwind(Box::new(())),
    }
}
