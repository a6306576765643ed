//! How the cloud and its VMs behave when no fault is injected.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};

/// The behaviour of the whole cloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// A Node's name is this, followed by the name of its machine.
    pub node_name_prefix: String,
    /// What `CreateMachine` does for a machine that has a VM.
    pub repeated_create: RepeatedCreate,
    /// A successful `CreateMachine` answers this long after it has made or found the VM.
    pub create_wait: Duration,
    /// A successful `DeleteMachine` answers this long after it has removed the VM.
    pub delete_wait: Duration,
    /// `DeleteMachine` succeeds where it finds no VM, instead of answering `NotFound`.
    pub deletes_absent_vms: bool,
    /// A failed creation and a vanished VM leave a network card or disk. It is listed as a VM
    /// until the next creation or deletion for its machine.
    pub lists_leftovers: bool,
    /// `GetMachineStatus` without a provider ID answers `NotFound` in place of any error.
    pub status_hides_errors: bool,
    /// `GetMachineStatus` with a provider ID answers with `0` as the ID's last segment.
    pub status_zeroes_id: bool,
    /// `InitializeMachine` is `Unimplemented`.
    pub lacks_initialization: bool,
    /// A new VM is `Uninitialized`, and does not join, until `InitializeMachine` is called.
    pub needs_initialization: bool,
    /// Replies about a VM leave its node name empty.
    pub omits_node_name: bool,
    /// Replies and listings put this before the last segment of each provider ID, as a new version
    /// of a driver might. Requests may use either spelling, and Nodes keep the plain one.
    pub id_prefix: String,
    /// How the provider IDs of new VMs look.
    pub id_form: IdForm,
    /// How a request finds its VM.
    pub lookup: VmLookup,
    /// What each new VM starts with. A change does not reach the VMs that exist.
    pub host: Host,
}

/// How the driver finds the VM that a request is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum VmLookup {
    /// By the provider ID, and without one by the machine's name.
    #[default]
    IdOrName,
    /// The same, but `GetMachineStatus` answers `NotFound` to a request without an ID.
    StatusNeedsId,
    /// The ID is ignored. A status is that of the name's oldest VM, and a deletion takes them all.
    NameOnly,
    /// Only `GetMachineStatus` ignores the ID. Several VMs of the name are `OutOfRange`.
    StatusByName,
    /// `GetMachineStatus` is `Unimplemented`.
    NoStatus,
}

/// What `CreateMachine` does for a machine that has a VM already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RepeatedCreate {
    /// It returns that VM.
    #[default]
    Adopts,
    /// It makes another.
    MakesTwin,
    /// It answers `Internal`.
    Fails,
    /// It takes the VM for the remains of a failure, deletes it, and answers `Aborted`.
    DestroysVm,
}

/// How a provider ID is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum IdForm {
    /// Its last segment is never used again.
    #[default]
    Unique,
    /// It ends in the machine's name, and the Node spells the other segments differently.
    FromName,
    /// It is unique, but its last segment is always `0`.
    EndsInZero,
}

/// The behaviour of one VM and its kubelet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// Whether the kubelet registers its Node. It does so at most once.
    pub joins: bool,
    /// The time from the VM's start to the registration.
    pub join_delay: Duration,
    /// Labels of the Node at registration.
    pub labels: BTreeMap<String, String>,
    /// Taints of the Node at registration.
    pub taints: Vec<Taint>,
    /// How many images the Node lists, which is what makes real Nodes large.
    pub images: u16,
    /// The time between renewals of the Node's lease.
    pub lease_interval: Duration,
    /// The status of each condition that the kubelet reports. It leaves all others alone.
    pub conditions: BTreeMap<String, String>,
    /// This long after the registration, `Ready` turns `False` whatever `conditions` says.
    pub not_ready_after: Option<Duration>,
    /// Dates each change of a condition this far back, so that nobody has to wait for it to age.
    pub backdate_conditions: Duration,
    /// The kubelet does nothing at all.
    pub silent: bool,
    /// Stands in for kube-controller-manager: this long after the kubelet fell silent or lost its
    /// VM, its conditions become `Unknown`.
    pub unknown_after: Option<Duration>,
    /// How long a deleted pod takes to end.
    pub pod_stop_delay: Duration,
    /// Deleted pods do not end.
    pub hold_pods: bool,
    /// How long a volume stays attached after its last pod has gone.
    pub detach_delay: Duration,
    /// Volumes do not detach.
    pub hold_detach: bool,
    /// What the node agent does when it is asked for an in-place update.
    pub update_agent: UpdateAgent,
}

impl Default for Host {
    fn default() -> Self {
        let conditions = [
            ("Ready", "True"),
            ("MemoryPressure", "False"),
            ("DiskPressure", "False"),
            ("PIDPressure", "False"),
        ];
        Self {
            joins: true,
            join_delay: Duration::ZERO,
            labels: BTreeMap::new(),
            taints: Vec::new(),
            images: 0,
            lease_interval: Duration::from_secs(10),
            conditions: conditions.map(|(type_, status)| (type_.into(), status.into())).into(),
            not_ready_after: None,
            backdate_conditions: Duration::ZERO,
            silent: false,
            unknown_after: None,
            pod_stop_delay: Duration::ZERO,
            hold_pods: false,
            detach_delay: Duration::ZERO,
            hold_detach: false,
            update_agent: UpdateAgent::Succeed,
        }
    }
}

impl Host {
    pub fn report(&mut self, type_: &str, status: &str) {
        self.conditions.insert(type_.to_owned(), status.to_owned());
    }

    /// Ends a silence, and reports every condition as healthy.
    pub fn recover(&mut self) {
        self.silent = false;
        self.not_ready_after = None;
        for (type_, status) in &mut self.conditions {
            *status = if type_ == "Ready" { "True" } else { "False" }.to_owned();
        }
    }
}

/// The node agent's answer to a request for an in-place update.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpdateAgent {
    /// Reports success, also after an earlier failure.
    Succeed,
    /// Reports a failure with this reason.
    Fail(String),
    /// Does not answer.
    Hold,
}
