//! Lets a driver's calls for machines outlive their caller.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

/// How long a deletion may wait for an earlier call, and still be carried out. The controller
/// decides on a deletion just before it asks, and its reasons may not hold for long.
const DELETION_WAIT: Duration = Duration::from_secs(2);

type CallFuture<'a, T> = BoxFuture<'a, Result<T, DriverError>>;
/// A machine's namespace and name.
type MachineName = (Option<String>, Option<String>);

/// Runs each call for a machine on a task of its own, until it ends or its time is up: cut short
/// by a restart of the controller, it could leave half a VM. The machine's next call waits for
/// it, since a creation that overlaps another makes a second VM.
pub(crate) struct DetachedDriver {
    driver: Arc<dyn Driver>,
    locks: Mutex<HashMap<MachineName, Weak<Mutex<()>>>>,
}

/// The right to make one call for a machine.
struct MachineLock {
    _guard: OwnedMutexGuard<()>,
    waited: Duration,
}

impl DetachedDriver {
    pub(crate) fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, locks: Mutex::default() }
    }

    /// A call that is dropped while it waits here never begins.
    async fn lock(&self, request: &MachineRequest) -> MachineLock {
        let metadata = &request.machine.metadata;
        let mut locks = self.locks.lock().await;
        locks.retain(|_, lock| lock.strong_count() > 0);
        let entry = locks.entry((metadata.namespace.clone(), metadata.name.clone())).or_default();
        let lock = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lock);
        drop(locks);
        let begun = Instant::now();
        match lock.clone().try_lock_owned() {
            Ok(guard) => MachineLock { _guard: guard, waited: Duration::ZERO },
            Err(_) => MachineLock { _guard: lock.lock_owned().await, waited: begun.elapsed() },
        }
    }

    async fn detach<T: Send + 'static>(
        &self,
        lock: MachineLock,
        request: &MachineRequest,
        call: for<'a> fn(&'a dyn Driver, &'a MachineRequest) -> CallFuture<'a, T>,
    ) -> Result<T, DriverError> {
        let (driver, mut request) = (self.driver.clone(), request.clone());
        request.timeout = request.timeout.saturating_sub(lock.waited);
        let work = tokio::spawn(async move {
            let _lock = lock;
            tokio::time::timeout(request.timeout, call(driver.as_ref(), &request)).await
        });
        match work.await.map_err(|error| error.try_into_panic()) {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(DriverError::new(Code::DeadlineExceeded, "the call's time is up")),
            Err(Ok(panic)) => resume_unwind(panic),
            Err(Err(_)) => Err(DriverError::new(Code::Unavailable, "the provider is stopping")),
        }
    }
}

#[async_trait]
impl Driver for DetachedDriver {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let lock = self.lock(request).await;
        self.detach(lock, request, |driver, it| driver.create_machine(it)).await
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError> {
        let lock = self.lock(request).await;
        if lock.waited > DELETION_WAIT {
            let message = "an earlier call for this machine was still running; ask again";
            return Err(DriverError::new(Code::Aborted, message));
        }
        self.detach(lock, request, |driver, it| driver.delete_machine(it)).await
    }

    async fn initialize_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let lock = self.lock(request).await;
        self.detach(lock, request, |driver, it| driver.initialize_machine(it)).await
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let lock = self.lock(request).await;
        self.detach(lock, request, |driver, it| driver.get_machine_status(it)).await
    }

    async fn list_machines(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        self.driver.list_machines(request).await
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        self.driver.get_volume_ids(request).await
    }
}
