//! The cloud as a driver: each call is logged, has its faults applied, and acts on the VMs.

use std::cell::Cell;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use mcm_api::{Machine, MachineClass};
use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
    async_trait,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::fault::{CombinedFaults, InjectedFaults, RpcSubject};
use super::fleet::{VmFleet, machine_name};
use super::{CallRecord, FaultId, Rpc, RpcOutcome, Settings, echo};
use crate::kubelet::KubeletCluster;

tokio::task_local! {
    static REPLY_LOST: Cell<bool>;
}

/// Middleware that breaks the connection of a call whose reply is to be lost.
pub(super) async fn drop_lost_replies(request: Request, next: Next) -> Response {
    let call = async {
        let response = next.run(request).await;
        if !REPLY_LOST.with(Cell::get) {
            return response;
        }
        let failure = Err::<Bytes, _>(std::io::Error::other("the reply is lost"));
        Response::new(Body::from_stream(futures::stream::iter([failure])))
    };
    REPLY_LOST.scope(Cell::new(false), call).await
}

#[derive(Clone)]
pub(super) struct SimulatedCloud {
    state: Arc<Mutex<CloudState>>,
    faults_cleared: watch::Sender<()>,
}

pub(super) struct CloudState {
    pub fleet: VmFleet,
    pub faults: InjectedFaults,
    pub calls: Vec<CallRecord>,
}

impl SimulatedCloud {
    pub(super) fn new(settings: Settings, cluster: Option<Arc<KubeletCluster>>) -> Self {
        let fleet = VmFleet::new(settings, cluster);
        let state = CloudState { fleet, faults: InjectedFaults::default(), calls: Vec::new() };
        Self { state: Arc::new(Mutex::new(state)), faults_cleared: watch::Sender::new(()) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, CloudState> {
        self.state.lock()
    }

    pub(super) fn clear_faults(&self, only: Option<FaultId>) {
        self.state().faults.clear(only);
        self.faults_cleared.send_replace(());
    }

    async fn until_cleared(&self, ids: &[FaultId]) {
        let mut cleared = self.faults_cleared.subscribe();
        while !self.state().faults.are_cleared(ids) && cleared.changed().await.is_ok() {}
    }

    /// Logs a call. Returns its index in the log, and the faults that apply to it.
    fn admit(
        &self,
        call: Rpc,
        machine: Option<&Machine>,
        class: Option<(&MachineClass, &Secret)>,
    ) -> (usize, CombinedFaults) {
        let subject = RpcSubject {
            call,
            machine: machine.and_then(|it| it.metadata.name.clone()).unwrap_or_default(),
            class: class.and_then(|(it, _)| it.metadata.name.clone()).unwrap_or_default(),
            secret: class.map(|(_, secret)| echo::data_of(secret)).unwrap_or_default(),
        };
        let last_known_state = machine.map(|it| it.status_or_empty().last_known_state.clone());
        let mut state = self.state();
        let (index, mut effects) = (state.calls.len(), state.faults.take_matching(&subject));
        let hides_errors = state.fleet.settings.status_hides_errors
            && call == Rpc::GetStatus
            && machine.is_some_and(|it| it.spec.provider_id.is_empty());
        if let Some(failure) = &mut effects.failure {
            if hides_errors {
                failure.code = Code::NotFound;
            }
            failure.message = echo::fill_in(&failure.message, &subject.secret);
        }
        state.calls.push(CallRecord {
            call,
            machine: subject.machine,
            class: subject.class,
            provider_id: machine.map(|it| it.spec.provider_id.clone()).unwrap_or_default(),
            last_known_state: last_known_state.unwrap_or_default(),
            received: Timestamp::now(),
            outcome: RpcOutcome::Unfinished,
            reply_lost: effects.loses_reply,
            delayed: !effects.latency.is_zero(),
            listed_late: !effects.unlisted_for.is_zero(),
            machine_is_deleting: machine.is_some_and(|it| it.metadata.deletion_timestamp.is_some()),
        });
        (index, effects)
    }

    async fn perform<T: Send + 'static>(
        &self,
        (index, effects): (usize, CombinedFaults),
        effect: impl FnOnce(&mut VmFleet, &CombinedFaults) -> Result<T, DriverError> + Send + 'static,
    ) -> Result<T, DriverError> {
        self.until_cleared(&effects.hangs).await;
        let (reply_holds, loses_reply) = (effects.reply_holds.clone(), effects.loses_reply);
        let cloud = self.clone();
        // On a task of its own, since a cloud finishes what it has begun when the caller goes.
        let result = tokio::spawn(async move {
            tokio::time::sleep(effects.latency).await;
            let mut state = cloud.state();
            let result = match &effects.failure {
                None => effect(&mut state.fleet, &effects),
                Some(failure) => {
                    let message = failure.message.replace("{request}", &format!("req-{index:06}"));
                    let error = DriverError::new(failure.code, message);
                    Err(error.with_last_known_state(&failure.last_known_state))
                }
            };
            if let Some(record) = state.calls.get_mut(index) {
                let code = result.as_ref().err().map(|error| error.code);
                record.outcome = code.map_or(RpcOutcome::Succeeded, RpcOutcome::Failed);
            }
            result
        });
        let result = result.await.map_err(|it| DriverError::new(Code::Internal, it.to_string()))?;
        self.until_cleared(&reply_holds).await;
        REPLY_LOST.with(|lost| lost.set(loses_reply));
        result
    }

    async fn perform_for_machine<T: Send + 'static>(
        &self,
        call: Rpc,
        request: &MachineRequest,
        effect: fn(&mut VmFleet, &MachineRequest, &CombinedFaults) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        let admitted =
            self.admit(call, Some(&request.machine), Some((&request.class, &request.secret)));
        let request = request.clone();
        self.perform(admitted, move |fleet, effects| effect(fleet, &request, effects)).await
    }
}

#[async_trait]
impl Driver for SimulatedCloud {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let result = self.perform_for_machine(Rpc::Create, request, VmFleet::create).await;
        let wait = self.state().fleet.settings.create_wait;
        match &result {
            Ok(_) => tokio::time::sleep(wait).await,
            Err(_) => self.state().fleet.leave_remains(machine_name(request)),
        }
        result
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError> {
        let delete = |fleet: &mut VmFleet, request: &MachineRequest, _: &CombinedFaults| {
            Ok(fleet.delete(request)?.into_iter().map(|it| it.kubelet.power_off()).collect())
        };
        let shutdowns: Vec<_> = self.perform_for_machine(Rpc::Delete, request, delete).await?;
        futures::future::join_all(shutdowns).await;
        let wait = self.state().fleet.settings.delete_wait;
        tokio::time::sleep(wait).await;
        Ok(VmDeleted::default())
    }

    async fn initialize_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        self.perform_for_machine(Rpc::Initialize, request, |it, vm, _| it.initialize(vm)).await
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        self.perform_for_machine(Rpc::GetStatus, request, |it, vm, _| it.status(vm)).await
    }

    async fn list_machines(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        let admitted = self.admit(Rpc::List, None, Some((&request.class, &request.secret)));
        self.perform(admitted, |fleet, _| Ok(fleet.list())).await
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        let volumes = request.specs.iter().filter_map(|spec| spec.csi.as_ref());
        let handles = volumes.map(|csi| csi.volume_handle.clone()).collect();
        self.perform(self.admit(Rpc::GetVolumeIds, None, None), |_, _| Ok(handles)).await
    }
}
