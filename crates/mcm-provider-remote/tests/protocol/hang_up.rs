//! What becomes of a call whose caller has gone.

use std::sync::Arc;
use std::time::Duration;

use mcm_provider::{Code, Driver, DriverError, MachineRequest, Vm, VmDeleted, async_trait};
use mcm_provider_remote::{RemoteDriver, Server};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::machine_request;

/// Logs its steps. A creation takes one permit to end.
struct SlowCloud {
    log: watch::Sender<Vec<&'static str>>,
    permits: Semaphore,
}

#[async_trait]
impl Driver for SlowCloud {
    async fn create_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
        self.log.send_modify(|log| log.push("creating"));
        self.permits.acquire().await.unwrap().forget();
        self.log.send_modify(|log| log.push("created"));
        Ok(Vm::default())
    }

    async fn delete_machine(&self, _: &MachineRequest) -> Result<VmDeleted, DriverError> {
        self.log.send_modify(|log| log.push("deleted"));
        Ok(VmDeleted::default())
    }
}

#[tokio::test]
async fn a_hang_up_ends_no_work_and_starts_none_that_waited() {
    let cloud = Arc::new(SlowCloud { log: watch::Sender::default(), permits: Semaphore::new(0) });
    let server = Server::bind(&"http://127.0.0.1:0".parse().unwrap()).await.unwrap();
    let (remote, mut log) = (RemoteDriver::new(server.endpoint().clone()), cloud.log.subscribe());
    tokio::spawn(server.serve(cloud.clone()));
    let request = machine_request("a");

    tokio::select! {
        answer = remote.create_machine(&request) => panic!("{answer:?}"),
        _ = log.changed() => {}
    }
    timeout(Duration::from_millis(200), remote.create_machine(&request)).await.unwrap_err();
    remote.delete_machine(&machine_request("another")).await.unwrap();

    let finish = async {
        sleep(Duration::from_secs(3)).await;
        cloud.permits.add_permits(2);
    };
    let (stale, ()) = tokio::join!(remote.delete_machine(&request), finish);
    assert_eq!(stale.unwrap_err().code, Code::Aborted);
    remote.delete_machine(&request).await.unwrap();
    assert_eq!(*log.borrow(), ["creating", "deleted", "created", "deleted"]);
}
