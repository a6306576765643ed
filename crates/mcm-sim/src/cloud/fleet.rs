//! The VMs that exist, and what each driver call does to them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::NodeAddress;
use mcm_api::keys::USER_DATA;
use mcm_provider::{Code, DriverError, MachineRequest, Vm, VmList};

use super::fault::Strike;
use super::{Host, Settings, Totals, VmRecord};
use crate::kubelet::{Cluster, Kubelet};

/// The lowest address of 10.0.0.0/8.
const NETWORK: u32 = 10 << 24;

pub(super) struct Fleet {
    pub settings: Settings,
    cluster: Option<Arc<Cluster>>,
    /// By the name of their machine, oldest first. No entry is empty.
    instances: BTreeMap<String, Vec<Instance>>,
    totals: Totals,
    serial: u32,
}

pub(super) struct Instance {
    pub record: VmRecord,
    pub kubelet: Kubelet,
    created: Instant,
    unlisted_for: Duration,
}

impl Instance {
    fn is_listed(&self) -> bool {
        self.created.elapsed() >= self.unlisted_for
    }

    fn answers_to(&self, request: &MachineRequest) -> bool {
        match request.machine.spec.provider_id.as_str() {
            "" => self.is_listed(),
            id => id == self.record.provider_id,
        }
    }

    fn reply(&self) -> Vm {
        let mut vm = Vm::new(&self.record.provider_id, &self.record.node_name);
        let address = self.record.address.clone();
        vm.addresses = vec![NodeAddress { type_: "InternalIP".to_owned(), address }];
        vm
    }
}

impl Fleet {
    pub(super) fn new(settings: Settings, cluster: Option<Arc<Cluster>>) -> Self {
        Self { settings, cluster, instances: BTreeMap::new(), totals: Totals::default(), serial: 0 }
    }

    pub(super) fn create(
        &mut self,
        request: &MachineRequest,
        strike: &Strike,
    ) -> Result<Vm, DriverError> {
        let machine = machine_name(request);
        if let Some(existing) = self.of_machine(machine).first()
            && !self.settings.create_is_not_idempotent
        {
            return Ok(existing.reply());
        }
        for (limit, class) in &strike.quotas {
            let counts = |vm: &&Instance| class.as_ref().is_none_or(|it| *it == vm.record.class);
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
        host.joins &= !strike.never_joins;
        self.totals.created = self.totals.created.saturating_add(1);
        Ok(self.launch(record, host, strike.unlisted_for))
    }

    pub(super) fn plant(&mut self, machine: &str, joins: bool) -> VmRecord {
        let record = VmRecord { initialized: true, ..self.next_record(machine) };
        self.launch(record.clone(), Host { joins, ..self.settings.host.clone() }, Duration::ZERO);
        record
    }

    fn next_record(&mut self, machine: &str) -> VmRecord {
        self.serial = self.serial.wrapping_add(1);
        VmRecord {
            // The random part keeps a restarted cloud from handing out an ID twice.
            provider_id: format!("sim:///vm-{:05}-{:08x}", self.serial, rand::random::<u32>()),
            machine: machine.to_owned(),
            node_name: format!("{}{machine}", self.settings.node_name_prefix),
            address: Ipv4Addr::from(NETWORK.wrapping_add(self.serial)).to_string(),
            ..VmRecord::default()
        }
    }

    fn launch(&mut self, record: VmRecord, host: Host, unlisted_for: Duration) -> Vm {
        tracing::info!("started {} for {}", record.provider_id, record.machine);
        let instance =
            Instance { record, kubelet: Kubelet::new(host), created: Instant::now(), unlisted_for };
        if let Some(cluster) = self.cluster.as_ref().filter(|_| instance.record.initialized) {
            instance.kubelet.start(cluster, &instance.record);
        }
        let reply = instance.reply();
        self.instances.entry(instance.record.machine.clone()).or_default().push(instance);
        self.totals.existing = self.totals.existing.saturating_add(1);
        self.totals.peak = self.totals.peak.max(self.totals.existing);
        reply
    }

    pub(super) fn initialize(&mut self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let cluster = self.cluster.clone();
        let instance = self.find(request)?;
        if let Some(cluster) = cluster.filter(|_| !instance.record.initialized) {
            instance.kubelet.start(&cluster, &instance.record);
        }
        instance.record.initialized = true;
        Ok(instance.reply())
    }

    pub(super) fn status(&mut self, request: &MachineRequest) -> Result<Vm, DriverError> {
        let instance = self.find(request)?;
        let VmRecord { provider_id, node_name, initialized, .. } = &instance.record;
        if !instance.is_listed() {
            Err(not_found(request))
        } else if *initialized {
            Ok(instance.reply())
        } else {
            let error = DriverError::new(Code::Uninitialized, "the VM is not initialised");
            Err(error.with_vm(provider_id, node_name))
        }
    }

    fn find(&mut self, request: &MachineRequest) -> Result<&mut Instance, DriverError> {
        let machine = machine_name(request);
        let candidates = self.instances.get_mut(machine).into_iter().flatten();
        let mut found = candidates.filter(|instance| instance.answers_to(request));
        match (found.next(), found.next()) {
            (Some(instance), None) => Ok(instance),
            (None, _) => Err(not_found(request)),
            _ => Err(DriverError::new(Code::OutOfRange, format!("{machine} has several VMs"))),
        }
    }

    pub(super) fn delete(
        &mut self,
        request: &MachineRequest,
    ) -> Result<Vec<Instance>, DriverError> {
        // As in a real cloud, an ID finds its VM whichever machine the request names.
        let id = &request.machine.spec.provider_id;
        // The machine's own VMs come first, which spares a search among thousands.
        let owner = (self.of_machine(machine_name(request)).iter().chain(self.all()))
            .find(|instance| instance.record.provider_id == *id);
        let machine = owner.map_or(machine_name(request), |it| &it.record.machine).to_owned();
        let removed = self.remove(&machine, |instance| instance.answers_to(request));
        self.totals.deleted = self.totals.deleted.saturating_add(removed.len());
        if removed.is_empty() { Err(not_found(request)) } else { Ok(removed) }
    }

    pub(super) fn remove(
        &mut self,
        machine: &str,
        chosen: impl Fn(&Instance) -> bool,
    ) -> Vec<Instance> {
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
        listed.map(|it| (it.record.provider_id.clone(), it.record.machine.clone())).collect()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values().flatten()
    }

    pub(super) fn of_machine(&self, machine: &str) -> &[Instance] {
        self.instances.get(machine).map_or(&[], Vec::as_slice)
    }

    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    pub(super) fn reset_peak(&mut self) {
        self.totals.peak = self.totals.existing;
    }
}

pub(super) fn machine_name(request: &MachineRequest) -> &str {
    request.machine.metadata.name.as_deref().unwrap_or_default()
}

fn not_found(request: &MachineRequest) -> DriverError {
    DriverError::new(Code::NotFound, format!("{} has no VM", machine_name(request)))
}
