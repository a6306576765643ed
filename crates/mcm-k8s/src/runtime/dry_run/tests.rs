use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use mcm_api::{Machine, MachineClass};
use mcm_core::{Cause, Kind, ObjectRef, Request};
use mcm_provider::{Code, Driver, DriverError, MachineRequest, Vm, VmDeleted, async_trait};
use serde_json::{Value, json};

use super::*;
use crate::client::mock;

fn machine(name: &str) -> ObjectRef {
    ObjectRef { kind: Kind::Machine, namespace: "shoot".to_owned(), name: name.to_owned() }
}

fn create(name: &str) -> Request {
    Request::Create { object: machine(name), body: json!({"data": "secret"}) }
}

fn patch(version: &str, status: Value) -> Request {
    let body = json!({"metadata": {"uid": "u", "resourceVersion": version}, "status": status});
    Request::Patch { object: machine("m"), status: true, body }
}

fn machine_request() -> MachineRequest {
    let class: MachineClass = serde_json::from_value(json!({"metadata": {}})).unwrap();
    let machine = Machine::new("m", Default::default());
    MachineRequest::new(machine, class, Secret::default(), Duration::from_secs(1))
}

#[test]
fn an_action_is_logged_once_for_as_long_as_it_is_planned() {
    let write = |request| vec![Action::write(&request)];
    let call = || vec![Action::call(&mcm_core::Call::CreateMachine(machine_request()))];
    let stamped = |time: &str| json!({"at": time, "note": format!("until {time}."), "ready": 1});
    let (first, second) = (stamped("2030-01-01T23:59:59Z"), stamped("2030-01-02T00:00:01.5Z"));
    let mut logged = LoggedActions::default();
    for (case, minute, actions, is_new) in [
        ("a creation", 0, write(create("a")), true),
        ("under another name", 0, write(create("b")), false),
        ("a patch", 0, write(patch("1", first)), true),
        ("at another version and time", 1, write(patch("2", second)), false),
        ("with another value", 1, write(patch("2", json!({"ready": 2}))), true),
        ("a call", 1, call(), true),
        ("an empty plan", 2, Vec::new(), false),
        ("the creation after that", 3, write(create("c")), true),
        ("the call after that", 50, call(), false),
        ("the call, still due", 100, call(), false),
        ("the call, long since", 200, call(), true),
    ] {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute);
        let is_idle = actions.is_empty();
        let new_actions = logged.new_actions("key", actions, is_idle, now);
        assert_eq!(new_actions.len(), usize::from(is_new), "{case}");
    }
}

#[test]
fn a_patch_shows_its_changes_and_a_creation_only_its_name() {
    assert_eq!(
        Action::write(&patch("1", json!({"ready": 2}))).text,
        r#"patch the status of Machine shoot/m: {"status":{"ready":2}}"#
    );
    assert_eq!(Action::write(&create("a")).text, "create Machine shoot/a");
}

#[tokio::test]
async fn a_read_only_connection_sends_reads_and_nothing_else() {
    let (connection, mut server) = mock::connect_with(|connector| connector.read_only = true);
    for request in [
        create("a"),
        patch("1", json!({})),
        Request::Delete { object: machine("m"), body: json!({}) },
        Request::Evict { object: machine("m"), body: json!({}) },
    ] {
        let sending = tokio::time::timeout(Duration::from_secs(30), connection.execute(&request));
        let error = sending.await.unwrap().unwrap_err();
        assert_eq!(error.cause, Cause::Rejected, "{request}");
        assert!(server.has_no_request(), "{request}");
    }
    let read = Request::Get(machine("m"));
    let answer =
        async { server.expect("GET").await.answer(200, json!({"metadata": {"name": "m"}})) };
    assert!(tokio::join!(connection.execute(&read), answer).0.is_ok());
}

#[tokio::test]
async fn a_read_only_driver_passes_on_only_reads() {
    struct PermissiveDriver;

    #[async_trait]
    impl Driver for PermissiveDriver {
        async fn create_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
            Ok(Vm::default())
        }
        async fn initialize_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
            Ok(Vm::default())
        }
        async fn delete_machine(&self, _: &MachineRequest) -> Result<VmDeleted, DriverError> {
            Ok(VmDeleted::default())
        }
        async fn get_machine_status(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
            Ok(Vm::default())
        }
    }

    let driver = ReadOnlyDriver { driver: Arc::new(PermissiveDriver), findings: Arc::default() };
    let request = machine_request();
    let errors = [
        driver.create_machine(&request).await.err(),
        driver.initialize_machine(&request).await.err(),
        driver.delete_machine(&request).await.err(),
        driver.get_machine_status(&request).await.err(),
    ];
    let refused = Some(Code::PermissionDenied);
    assert_eq!(errors.map(|error| Some(error?.code)), [refused, refused, refused, None]);
}
