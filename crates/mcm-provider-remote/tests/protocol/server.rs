//! The server, through the client and through hand-made requests.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
    async_trait,
};
use mcm_provider_remote::{Endpoint, RemoteDriver, Server};
use serde_json::{Value, json};

use crate::{PASSWORD, list_request, machine_request, socket_in, volume_request};

/// Answers with what it was given. The machine's name selects misbehaviour.
struct Echo;

#[async_trait]
impl Driver for Echo {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        match request.machine.metadata.name.as_deref().unwrap() {
            "panics" => panic!("about {PASSWORD}"),
            "hangs" => std::future::pending().await,
            "fails" => Err(DriverError::new(Code::Aborted, "busy")
                .with_vm("id", "node")
                .with_last_known_state("half")),
            name => {
                let mut vm = Vm::new(format!("echo:///{name}"), name);
                vm.last_known_state = format!("{:?} {:?}", request.timeout, request.secret.data);
                vm.addresses = vec![Default::default()];
                Ok(vm)
            }
        }
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError> {
        let mut deleted = VmDeleted::default();
        deleted.last_known_state = request.class.spec.provider_spec.to_string();
        Ok(deleted)
    }

    async fn get_machine_status(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
        Err(DriverError::new(Code::Uninitialized, "not yet").with_vm("p", "n"))
    }

    async fn list_machines(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        Ok([("p".to_owned(), request.class.metadata.name.clone().unwrap())].into())
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        Ok(request.specs.iter().map(|spec| spec.csi.clone().unwrap().volume_handle).collect())
    }
}

async fn serve(endpoint: &Endpoint) -> Endpoint {
    let server = Server::bind(endpoint).await.unwrap();
    let endpoint = server.endpoint().clone();
    tokio::spawn(server.serve(Arc::new(Echo)));
    endpoint
}

async fn serve_on_a_port() -> Endpoint {
    serve(&"http://127.0.0.1:0".parse().unwrap()).await
}

async fn post(call: &str, timeout: &str, body: Value) -> Value {
    let request = http::Request::post(format!("/v1/{call}")).header("Mcm-Timeout-Ms", timeout);
    let request = request.body(body.to_string().into()).unwrap();
    let reply = serve_on_a_port().await.exchange(request, 4096).await.unwrap();
    serde_json::from_slice(reply.body()).unwrap()
}

fn without_kinds(name: &str) -> Value {
    json!({
        "machine": {"metadata": {"name": name, "creationTimestamp": null}, "spec": {}},
        "machineClass": {"metadata": {}},
        "secret": {},
    })
}

#[tokio::test]
async fn a_remote_driver_answers_as_the_local_one_does() {
    let folder = tempfile::tempdir().unwrap();
    for endpoint in [serve(&socket_in(&folder)).await, serve_on_a_port().await] {
        let remote = RemoteDriver::new(endpoint);
        for request in [&machine_request("a"), &machine_request("fails")] {
            assert_eq!(remote.create_machine(request).await, Echo.create_machine(request).await);
            assert_eq!(remote.delete_machine(request).await, Echo.delete_machine(request).await);
            let local = Echo.initialize_machine(request).await;
            assert_eq!(remote.initialize_machine(request).await, local);
            let local = Echo.get_machine_status(request).await;
            assert_eq!(remote.get_machine_status(request).await, local);
        }
        assert_eq!(remote.list_machines(&list_request()).await.unwrap()["p"], "small");
        assert_eq!(remote.get_volume_ids(&volume_request()).await.unwrap(), ["vol-1"]);
    }
}

#[tokio::test]
async fn a_panic_is_internal_and_the_server_goes_on() {
    let remote = RemoteDriver::new(serve_on_a_port().await);
    let error = remote.create_machine(&machine_request("panics")).await.unwrap_err();
    assert_eq!(error, DriverError::new(Code::Internal, "the driver panicked in CreateMachine"));
    assert!(remote.create_machine(&machine_request("a")).await.is_ok());
}

#[tokio::test]
async fn objects_need_no_kind() {
    assert_eq!(post("CreateMachine", "60000", without_kinds("a")).await["providerID"], "echo:///a");
}

#[tokio::test]
async fn a_call_ends_when_its_time_is_up() {
    let reply = post("CreateMachine", "20", without_kinds("hangs")).await;
    assert_eq!(reply["code"], "DeadlineExceeded");
}

#[tokio::test]
async fn a_bad_request_is_named_and_not_quoted() {
    let mut bad_secret = without_kinds("a");
    bad_secret["secret"]["data"] = PASSWORD.into();
    for (timeout, body, cause) in [
        ("soon", without_kinds("a"), "Mcm-Timeout-Ms is not a whole number of milliseconds"),
        ("60000", json!(PASSWORD), "the body is not a JSON object"),
        ("60000", json!({}), "missing field `machine`"),
        ("60000", bad_secret, "member secret.data is malformed"),
    ] {
        let message = format!("unreadable request: {cause}");
        let reply = post("CreateMachine", timeout, body).await;
        assert_eq!(reply, json!({"code": "InvalidArgument", "message": message}));
    }
    assert_eq!(post("RebootMachine", "60000", json!({})).await["code"], "Unimplemented");
}

#[tokio::test]
async fn the_socket_is_private_and_replaces_only_a_dead_one() {
    let folder = tempfile::tempdir().unwrap();
    let (endpoint, path) = (socket_in(&folder), folder.path().join("p.sock"));
    let refusal = async || Server::bind(&endpoint).await.unwrap_err().to_string();

    std::fs::write(&path, "precious").unwrap();
    assert!(refusal().await.ends_with("the file exists and is not a socket"));
    std::fs::remove_file(&path).unwrap();

    let first = Server::bind(&endpoint).await.unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(refusal().await.ends_with("another server listens there"));

    drop(first);
    assert!(path.exists());
    let remote = RemoteDriver::new(serve(&endpoint).await);
    assert!(remote.create_machine(&machine_request("a")).await.is_ok());
}
