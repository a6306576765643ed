//! The client against scripted bytes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use mcm_provider::{Code, Driver, DriverError, Vm};
use mcm_provider_remote::{RemoteDriver, Server};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::{PASSWORD, PATIENCE, list_request, machine_request, socket_in, volume_request};

/// Answers every request with the same bytes, then hangs up.
struct ScriptedProvider {
    driver: RemoteDriver,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

async fn script(reply: String) -> ScriptedProvider {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    tokio::spawn(async move {
        loop {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.unwrap().parse().unwrap()];
            stream.read_exact(&mut body).await.unwrap();
            seen.lock().unwrap().push((head, serde_json::from_slice(&body).unwrap()));
            // The client hangs up on a reply that is too large.
            let _ = stream.write_all(reply.as_bytes()).await;
        }
    });
    ScriptedProvider { driver: RemoteDriver::new(endpoint), requests }
}

fn http(status: u16, body: impl ToString) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

async fn create(reply: String) -> Result<Vm, DriverError> {
    let script = script(reply).await;
    let result = script.driver.create_machine(&machine_request("a")).await;
    assert_eq!(script.requests.lock().unwrap().len(), 1, "a request is sent exactly once");
    result
}

#[tokio::test]
async fn each_call_has_its_path_headers_and_members() {
    let ScriptedProvider { driver, requests } = script(http(200, "{}")).await;
    let request = machine_request("a");
    driver.create_machine(&request).await.unwrap();
    driver.initialize_machine(&request).await.unwrap();
    driver.get_machine_status(&request).await.unwrap();
    driver.delete_machine(&request).await.unwrap();
    assert!(driver.list_machines(&list_request()).await.unwrap().is_empty());
    assert!(driver.get_volume_ids(&volume_request()).await.unwrap().is_empty());

    let about_machine = &["machine", "machineClass", "secret"][..];
    let expected = [
        ("CreateMachine", about_machine),
        ("InitializeMachine", about_machine),
        ("GetMachineStatus", about_machine),
        ("DeleteMachine", about_machine),
        ("ListMachines", &["machineClass", "secret"]),
        ("GetVolumeIDs", &["pvSpecs"]),
    ];
    let requests = requests.lock().unwrap();
    assert_eq!(requests.len(), expected.len());
    for ((head, body), (call, members)) in requests.iter().zip(expected) {
        assert!(head.starts_with(&format!("POST /v1/{call} HTTP/1.1\r\n")), "{head}");
        for header in ["content-type: application/json", "mcm-timeout-ms: 60000", "host: localhost"]
        {
            assert!(head.lines().any(|line| line == header), "{head}");
        }
        assert_eq!(body.as_object().unwrap().keys().collect::<Vec<_>>(), members);
    }
    assert_eq!(requests[0].1["secret"]["data"]["password"], PASSWORD);
    assert_eq!(requests[0].1["machineClass"]["providerSpec"]["size"], 2);
}

#[tokio::test]
async fn replies_are_read_by_their_member_names() {
    let reply = json!({
        "providerID": "p", "nodeName": "n", "lastKnownState": "s", "later": [1],
        "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
        "machineList": {"p": "a"}, "volumeIDs": ["v"],
    });
    let driver = script(http(200, reply)).await.driver;
    let vm = driver.create_machine(&machine_request("a")).await.unwrap();
    assert_eq!([&vm.provider_id, &vm.node_name, &vm.last_known_state], ["p", "n", "s"]);
    assert_eq!(vm.addresses[0].address, "192.0.2.1");
    assert_eq!(driver.delete_machine(&machine_request("a")).await.unwrap().last_known_state, "s");
    assert_eq!(driver.list_machines(&list_request()).await.unwrap()["p"], "a");
    assert_eq!(driver.get_volume_ids(&volume_request()).await.unwrap(), ["v"]);
}

#[tokio::test]
async fn null_means_absent() {
    let reply = json!({"providerID": null, "nodeName": null, "addresses": null});
    assert_eq!(create(http(200, reply)).await, Ok(Vm::default()));
}

#[tokio::test]
async fn a_reply_may_be_chunked_or_end_with_the_connection() {
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n";
    for reply in [chunked, "HTTP/1.0 200 OK\r\n\r\n{}"] {
        assert_eq!(create(reply.into()).await, Ok(Vm::default()));
    }
}

#[tokio::test]
async fn the_body_decides_the_code() {
    for (code, status) in Code::ALL.iter().zip([404, 500, 201, 429].into_iter().cycle()) {
        let reply = http(status, json!({"code": code.as_str(), "message": "why"}));
        assert_eq!(create(reply).await, Err(DriverError::new(*code, "why")));
    }
}

#[tokio::test]
async fn a_failure_keeps_only_the_results_that_its_call_allows() {
    let reply =
        json!({"code": "Uninitialized", "providerID": "p", "nodeName": "n", "lastKnownState": "s"});
    let (driver, request) = (script(http(500, reply)).await.driver, machine_request("a"));
    let bare = DriverError::new(Code::Uninitialized, "");
    let with_state = bare.clone().with_last_known_state("s");
    assert_eq!(driver.create_machine(&request).await, Err(with_state.clone().with_vm("p", "n")));
    assert_eq!(driver.delete_machine(&request).await, Err(with_state));
    assert_eq!(driver.get_machine_status(&request).await, Err(bare.clone().with_vm("p", "n")));
    assert_eq!(driver.initialize_machine(&request).await, Err(bare));
}

#[tokio::test]
async fn whatever_cannot_be_read_is_unknown_and_not_quoted() {
    let redirect = "HTTP/1.1 307 X\r\nLocation: /v1/CreateMachine\r\nContent-Length: 0\r\n\r\n";
    for reply in [
        String::new(),
        "not HTTP\r\n\r\n".to_owned(),
        redirect.to_owned(),
        "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n{}".to_owned(),
        http(200, ""),
        http(200, "null"),
        http(200, "[null, null, null, null]"),
        http(200, json!({"addresses": PASSWORD})),
        http(204, ""),
        http(404, format!("no page for {PASSWORD}")),
        http(404, "{}"),
        http(404, json!({"code": 5})),
        http(404, json!(["NotFound", null, null, null, null])),
        http(404, json!({"code": "NOT_FOUND"})),
        http(500, json!({"code": "OK"})),
    ] {
        let error = create(reply.clone()).await.unwrap_err();
        assert_eq!(error.code, Code::Unknown, "{reply}");
        assert!(!error.message.contains(PASSWORD), "{error}");
    }
}

#[tokio::test]
async fn a_reply_above_16_mib_is_refused() {
    let padded = |length: usize| http(200, "{}".to_owned() + &" ".repeat(length - 2));
    assert_eq!(create(padded(16 << 20)).await, Ok(Vm::default()));
    let error = create(padded((16 << 20) + 1)).await.unwrap_err();
    assert_eq!(error.code, Code::Unknown);
    assert!(error.message.contains("larger than"), "{error}");
}

#[tokio::test]
async fn an_absent_provider_is_unavailable_and_a_mute_one_runs_out_of_time() {
    let folder = tempfile::tempdir().unwrap();
    let (driver, mut request) = (RemoteDriver::new(socket_in(&folder)), machine_request("a"));
    let error = driver.create_machine(&request).await.unwrap_err();
    assert_eq!(error.code, Code::Unavailable);
    assert!(error.message.contains("p.sock"), "{error}");

    let _mute = Server::bind(&socket_in(&folder)).await.unwrap();
    request.timeout = Duration::from_millis(50);
    assert_eq!(driver.create_machine(&request).await.unwrap_err().code, Code::DeadlineExceeded);
}

#[tokio::test]
async fn waiting_ends_when_the_provider_listens() {
    let folder = tempfile::tempdir().unwrap();
    let driver = RemoteDriver::new(socket_in(&folder));
    let mut waiting = driver.wait_until_reachable().boxed();
    assert!(tokio::time::timeout(Duration::from_millis(250), &mut waiting).await.is_err());

    let _server = Server::bind(&socket_in(&folder)).await.unwrap();
    tokio::time::timeout(PATIENCE, waiting).await.unwrap();
}
