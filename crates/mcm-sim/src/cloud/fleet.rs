//! The VMs that exist, and what each driver call does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::NodeAddress;
use mcm_api::keys::USER_DATA;
use mcm_provider::{Code, DriverError, MachineRequest, Vm, VmList};

use super::fault::CombinedFaults;
use super::{Host, IdForm, RepeatedCreate, Settings, Totals, VmLookup, VmRecord};
use crate::kubelet::{HollowKubelet, KubeletCluster};

/// The lowest address of 10.0.0.0/8.
const NETWORK: u32 = 10 << 24;
const SCHEME: &str = "sim:///";

pub(super) struct VmFleet {
    pub settings: Settings,
    cluster: Option<Arc<KubeletCluster>>,
    /// By the name of their machine, oldest first. No entry is empty.
    instances: BTreeMap<String, Vec<SimulatedVm>>,
    /// The provider IDs under which leftovers are listed, by the name of their machine.
    leftovers: BTreeMap<String, String>,
    /// The classes whose network is cut.
    cut_off: BTreeSet<String>,
    totals: Totals,
    serial: u32,
}

pub(super) struct SimulatedVm {
    pub record: VmRecord,
    pub kubelet: HollowKubelet,
    created: Instant,
    unlisted_for: Duration,
}

impl SimulatedVm {
    fn is_listed(&self) -> bool {
        self.created.elapsed() >= self.unlisted_for
    }

    /// An empty `id` stands for any VM of the machine.
    fn answers_to(&self, id: &str) -> bool {
        match id {
            "" => self.is_listed(),
            id => id == self.record.provider_id,
        }
    }

    fn reported_id(&self, settings: &Settings) -> String {
        self.record.provider_id.replacen(SCHEME, &format!("{SCHEME}{}", settings.id_prefix), 1)
    }

    fn reply(&self, settings: &Settings) -> Vm {
        let node_name = if settings.omits_node_name { "" } else { &self.record.node_name };
        let mut vm = Vm::new(self.reported_id(settings), node_name);
        let address = self.record.address.clone();
        vm.addresses = vec![NodeAddress { type_: "InternalIP".to_owned(), address }];
        vm
    }
}

impl VmFleet {
    pub(super) fn new(settings: Settings, cluster: Option<Arc<KubeletCluster>>) -> Self {
        Self {
            settings,
            cluster,
            instances: BTreeMap::new(),
            leftovers: BTreeMap::new(),
            cut_off: BTreeSet::new(),
            totals: Totals::default(),
            serial: 0,
        }
    }

    pub(super) fn set_network(&mut self, class: String, is_cut: bool) {
        for vm in self.all().filter(|vm| vm.record.class == class) {
            vm.kubelet.set_host(Host { silent: is_cut, ..vm.kubelet.host() });
        }
        if is_cut {
            self.cut_off.insert(class);
        } else {
            self.cut_off.remove(&class);
        }
    }

    pub(super) fn restart_kubelets(&self) {
        self.cluster.iter().for_each(|cluster| cluster.restart_kubelets());
    }

    pub(super) fn create(
        &mut self,
        request: &MachineRequest,
        effects: &CombinedFaults,
    ) -> Result<Vm, DriverError> {
        let vm = self.make_or_adopt(request, effects)?;
        match &effects.failure_with_vm {
            None => Ok(vm),
            Some(it) => Err(DriverError::new(it.code, &it.message).with_vm(vm.provider_id, "")),
        }
    }

    fn make_or_adopt(
        &mut self,
        request: &MachineRequest,
        effects: &CombinedFaults,
    ) -> Result<Vm, DriverError> {
        let machine = machine_name(request);
        if let Some(id) = &effects.wrong_id {
            return Ok(Vm::new(id, self.node_name(machine)));
        }
        let exists = |code| Err(DriverError::new(code, format!("{machine} exists already")));
        match (self.of_machine(machine).first(), self.settings.repeated_create) {
            (None, _) | (_, RepeatedCreate::MakesTwin) => {}
            (Some(existing), RepeatedCreate::Adopts) => return Ok(existing.reply(&self.settings)),
            (Some(_), RepeatedCreate::Fails) => return exists(Code::Internal),
            (Some(_), RepeatedCreate::DestroysVm) => {
                let removed = self.remove(machine, |_| true);
                self.totals.deleted = self.totals.deleted.saturating_add(removed.len());
                return exists(Code::Aborted);
            }
        }
        for (limit, class) in &effects.quotas {
            let counts = |vm: &&SimulatedVm| class.as_ref().is_none_or(|it| *it == vm.record.class);
            if self.all().filter(counts).count() >= *limit {
                let message = format!("the quota of {limit} VMs is used up");
                return Err(DriverError::new(Code::ResourceExhausted, message));
            }
        }

        let data = request.secret.data.clone().unwrap_or_default();
        let user_data = data.get(USER_DATA).map(|bytes| String::from_utf8_lossy(&bytes.0));
        let record = VmRecord {
            class: request.class.metadata.name.clone().unwrap_or_default(),
            user_data: user_data.unwrap_or_default().into_owned(),
            secret_keys: data.into_keys().collect(),
            initialized: !self.settings.needs_initialization,
            ..self.next_record(machine)
        };
        let mut host = self.settings.host.clone();
        host.joins &= !effects.never_joins;
        host.not_ready_after = effects.not_ready_after.or(host.not_ready_after);
        host.silent |= self.cut_off.contains(&record.class);
        self.leftovers.remove(machine);
        self.totals.created = self.totals.created.saturating_add(1);
        Ok(self.launch(record, host, effects.unlisted_for))
    }

    pub(super) fn plant(&mut self, machine: &str, joins: bool) -> VmRecord {
        let record = VmRecord { initialized: true, ..self.next_record(machine) };
        self.launch(record.clone(), Host { joins, ..self.settings.host.clone() }, Duration::ZERO);
        record
    }

    fn next_record(&mut self, machine: &str) -> VmRecord {
        self.serial = self.serial.wrapping_add(1);
        // The random part keeps a restarted cloud from handing out an ID twice.
        let unique = format!("{SCHEME}vm-{:05}-{:08x}", self.serial, rand::random::<u32>());
        let (provider_id, id_on_node) = match self.settings.id_form {
            IdForm::Unique => (unique.clone(), unique),
            IdForm::FromName => {
                (format!("{SCHEME}region/{machine}"), format!("{SCHEME}groups/g/vms/{machine}"))
            }
            IdForm::EndsInZero => (format!("{unique}/0"), format!("{unique}/0")),
        };
        VmRecord {
            provider_id,
            id_on_node,
            machine: machine.to_owned(),
            node_name: self.node_name(machine),
            address: Ipv4Addr::from(NETWORK.wrapping_add(self.serial)).to_string(),
            ..VmRecord::default()
        }
    }

    /// Leaves a network card or disk of a machine that has no VM, if this cloud does that.
    pub(super) fn leave_remains(&mut self, machine: &str) {
        if self.settings.lists_leftovers && self.of_machine(machine).is_empty() {
            let id = self.next_record(machine).provider_id;
            self.leftovers.entry(machine.to_owned()).or_insert(id);
        }
    }

    pub(super) fn vanish(&mut self, machine: &str) {
        self.remove(machine, |_| true);
        self.leave_remains(machine);
    }

    fn node_name(&self, machine: &str) -> String {
        format!("{}{machine}", self.settings.node_name_prefix)
    }

    fn launch(&mut self, record: VmRecord, host: Host, unlisted_for: Duration) -> Vm {
        tracing::info!("started {} for {}", record.provider_id, record.machine);
        let instance = SimulatedVm {
            record,
            kubelet: HollowKubelet::new(host),
            created: Instant::now(),
            unlisted_for,
        };
        if let Some(cluster) = self.cluster.as_ref().filter(|_| instance.record.initialized) {
            instance.kubelet.start(cluster, &instance.record);
        }
        let reply = instance.reply(&self.settings);
        self.instances.entry(instance.record.machine.clone()).or_default().push(instance);
        self.totals.existing = self.totals.existing.saturating_add(1);
        self.totals.peak = self.totals.peak.max(self.totals.existing);
        reply
    }

    pub(super) fn initialize(&mut self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let (cluster, settings) = (self.cluster.clone(), self.settings.clone());
        if settings.lacks_initialization {
            return Err(DriverError::new(Code::Unimplemented, "there is no InitializeMachine"));
        }
        let instance = self.find(request, &self.sought_id(request))?;
        if let Some(cluster) = cluster.filter(|_| !instance.record.initialized) {
            instance.kubelet.start(&cluster, &instance.record);
        }
        instance.record.initialized = true;
        Ok(instance.reply(&settings))
    }

    pub(super) fn status(&mut self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let settings = self.settings.clone();
        let has_id = !request.machine.spec.provider_id.is_empty();
        let id = match settings.lookup {
            VmLookup::NoStatus => {
                return Err(DriverError::new(Code::Unimplemented, "there is no GetMachineStatus"));
            }
            VmLookup::StatusNeedsId if !has_id => return Err(not_found(request)),
            VmLookup::StatusByName => String::new(),
            _ => self.sought_id(request),
        };
        let instance = self.find(request, &id)?;
        let mut vm = instance.reply(&settings);
        if settings.status_zeroes_id && has_id {
            let (start, _) = vm.provider_id.rsplit_once('/').unwrap_or_default();
            vm.provider_id = format!("{start}/0");
        }
        if !instance.is_listed() {
            Err(not_found(request))
        } else if instance.record.initialized {
            Ok(vm)
        } else {
            let error = DriverError::new(Code::Uninitialized, "the VM is not initialised");
            Err(error.with_vm(vm.provider_id, vm.node_name))
        }
    }

    /// The request's provider ID without `id_prefix`. Empty if the driver looks by name.
    fn sought_id(&self, request: &MachineRequest) -> String {
        if self.settings.lookup == VmLookup::NameOnly {
            return String::new();
        }
        let prefixed = format!("{SCHEME}{}", self.settings.id_prefix);
        request.machine.spec.provider_id.replacen(&prefixed, SCHEME, 1)
    }

    fn find(
        &mut self,
        request: &MachineRequest,
        id: &str,
    ) -> Result<&mut SimulatedVm, DriverError> {
        let machine = machine_name(request);
        let takes_oldest = self.settings.lookup == VmLookup::NameOnly;
        let candidates = self.instances.get_mut(machine).into_iter().flatten();
        let mut found = candidates.filter(|instance| instance.answers_to(id));
        match (found.next(), found.next()) {
            (None, _) => Err(not_found(request)),
            (Some(instance), other) if other.is_none() || takes_oldest => Ok(instance),
            _ => Err(DriverError::new(Code::OutOfRange, format!("{machine} has several VMs"))),
        }
    }

    pub(super) fn delete(
        &mut self,
        request: &MachineRequest,
    ) -> Result<Vec<SimulatedVm>, DriverError> {
        // As in a real cloud, an ID finds its VM whichever machine the request names.
        let id = self.sought_id(request);
        // The machine's own VMs come first, which spares a search among thousands.
        let owner = (self.of_machine(machine_name(request)).iter().chain(self.all()))
            .find(|instance| instance.record.provider_id == id);
        let machine = owner.map_or(machine_name(request), |it| &it.record.machine).to_owned();
        let removed = self.remove(&machine, |instance| instance.answers_to(&id));
        self.totals.deleted = self.totals.deleted.saturating_add(removed.len());
        self.leftovers.remove(&machine);
        let succeeds = !removed.is_empty() || self.settings.deletes_absent_vms;
        if succeeds { Ok(removed) } else { Err(not_found(request)) }
    }

    fn remove(&mut self, machine: &str, chosen: impl Fn(&SimulatedVm) -> bool) -> Vec<SimulatedVm> {
        let candidates = self.instances.remove(machine).unwrap_or_default();
        let (removed, kept): (Vec<_>, Vec<_>) = candidates.into_iter().partition(chosen);
        if !kept.is_empty() {
            self.instances.insert(machine.to_owned(), kept);
        }
        for instance in &removed {
            tracing::info!("removed {} of {machine}", instance.record.provider_id);
        }
        self.totals.existing = self.totals.existing.saturating_sub(removed.len());
        removed
    }

    pub(super) fn list(&self) -> VmList {
        let listed = self.all().filter(|instance| instance.is_listed());
        let vms = listed.map(|it| (it.reported_id(&self.settings), it.record.machine.clone()));
        vms.chain(self.leftovers.iter().map(|(name, id)| (id.clone(), name.clone()))).collect()
    }

    pub(super) fn reveal_all(&mut self) {
        for instance in self.instances.values_mut().flatten() {
            instance.unlisted_for = Duration::ZERO;
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &SimulatedVm> {
        self.instances.values().flatten()
    }

    pub(super) fn of_machine(&self, machine: &str) -> &[SimulatedVm] {
        self.instances.get(machine).map_or(&[], Vec::as_slice)
    }

    pub(super) fn totals(&self) -> Totals {
        Totals { leftovers: self.leftovers.len(), ..self.totals }
    }
}

pub(super) fn machine_name(request: &MachineRequest) -> &str {
    request.machine.metadata.name.as_deref().unwrap_or_default()
}

fn not_found(request: &MachineRequest) -> DriverError {
    DriverError::new(Code::NotFound, format!("{} has no VM", machine_name(request)))
}
