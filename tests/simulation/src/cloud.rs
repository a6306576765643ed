//! The VMs that truly exist, and what a driver says of them.

use std::collections::BTreeSet;

use mcm_api::Machine;
use mcm_core::CallReply;
use mcm_provider::{Code, DriverError, VmList};

use crate::clock::{Clock, Millis};
use crate::history::{CloudBehavior, IdSpelling, Lookup, NodeNames};

pub(crate) type CloudResult = Result<CallReply, DriverError>;

/// The prefix that an upgraded driver adds to the last segment of a provider ID.
const RESPELLING: &str = "eu1.";
/// The segment that some kubelets have in a provider ID, and their drivers lack.
const ZONE: &str = "zone/";

/// A provider ID as the cloud itself spells it.
pub(crate) fn plain_id(id: &str) -> String {
    id.replace(RESPELLING, "").replace(ZONE, "")
}

#[derive(Default)]
pub(crate) struct CloudVm {
    pub(crate) id: String,
    pub(crate) machine: String,
    pub(crate) class: String,
    pub(crate) node: String,
    pub(crate) exists: bool,
    /// The VM was deleted by someone other than the controller.
    pub(crate) vanished: bool,
    /// The VM does not exist, but a disk of it does, and is listed in its place.
    pub(crate) has_leftover: bool,
    pub(crate) initialized: bool,
    /// The driver was asked about the VM and did not answer `Uninitialized`, so the controller
    /// cannot know that it needs initialising.
    pub(crate) init_waived: bool,
    /// A deletion of the VM reported success, and removed nothing or only its twin (a VM with the
    /// same name).
    pub(crate) reported_deleted: bool,
    /// Until this time, lookups and listings do not show the VM.
    pub(crate) hidden_until: Millis,
    /// A listing of the VM's class has omitted it although it existed.
    pub(crate) was_invisible: bool,
    /// When a listing last failed, or omitted the VM.
    pub(crate) unlisted_at: Option<Millis>,
    /// When a listing first and last showed the VM, on the apparent clock.
    pub(crate) listed: Option<(Millis, Millis)>,
    pub(crate) kubelet: Kubelet,
}

#[derive(Default)]
pub(crate) struct Kubelet {
    pub(crate) booted: bool,
    pub(crate) silent_until: Millis,
    pub(crate) broken_until: Millis,
    pub(crate) deadlocked_until: Millis,
}

#[derive(Default)]
pub(crate) struct CloudModel {
    behavior: CloudBehavior,
    /// Includes deleted VMs, so that an index stays valid.
    pub(crate) vms: Vec<CloudVm>,
    /// Until this time the driver sees no VM, as with the credentials of an empty account.
    pub(crate) blind_until: Millis,
    /// Listings spell the IDs in a new way. Calls take either spelling.
    pub(crate) respells_ids: bool,
    /// The Machines for which the last status call, truly or not, found no VM.
    pub(crate) not_found: BTreeSet<String>,
    /// The Machines for which a deletion has answered `NotFound`, true or not.
    pub(crate) deletion_not_found: BTreeSet<String>,
}

pub(crate) fn name_of(machine: &Machine) -> &str {
    machine.metadata.name.as_deref().unwrap_or_default()
}

impl CloudVm {
    fn respelt_id(&self) -> String {
        self.id.replace("vm-", &format!("{RESPELLING}vm-"))
    }
}

impl CloudModel {
    pub(crate) fn new(behavior: CloudBehavior) -> Self {
        Self { behavior, ..Self::default() }
    }

    fn reported_node_name<'a>(&self, vm: &'a CloudVm) -> &'a str {
        if self.behavior.reports_node_names { &vm.node } else { "" }
    }

    pub(crate) fn reply(&self, vm: &CloudVm) -> CallReply {
        CallReply::Vm(mcm_provider::Vm::new(&vm.id, self.reported_node_name(vm)))
    }

    pub(crate) fn existing(&self) -> impl Iterator<Item = (usize, &CloudVm)> {
        self.vms.iter().enumerate().filter(|(_, vm)| vm.exists)
    }

    /// The indexes of the existing VMs that `matches`.
    pub(crate) fn indexes_where(&self, matches: impl Fn(&CloudVm) -> bool) -> Vec<usize> {
        self.existing().filter(|(_, vm)| matches(vm)).map(|(index, _)| index).collect()
    }

    pub(crate) fn with_id(&self, id: &str) -> Option<&CloudVm> {
        self.vms.iter().find(|vm| vm.id == id)
    }

    /// The index of the newest VM that exists under a Machine's name.
    pub(crate) fn vm_named(&self, machine: &str) -> Option<usize> {
        self.vms.iter().rposition(|vm| vm.exists && vm.machine == machine)
    }

    pub(crate) fn id_on_node(&self, vm: &CloudVm) -> String {
        match self.behavior.id_spelling {
            IdSpelling::LongerOnNode => vm.id.replace("vm-", &format!("{ZONE}vm-")),
            IdSpelling::Plain | IdSpelling::EndsInZero => vm.id.clone(),
        }
    }

    /// Leaves the disk of a failed creation, if this cloud lists those. True if that is new.
    pub(crate) fn leave_disk(&mut self, machine: &str, class: &str) -> bool {
        let has_any = |vm: &CloudVm| vm.machine == machine && (vm.exists || vm.has_leftover);
        if !self.behavior.lists_leftovers || self.vms.iter().any(has_any) {
            return false;
        }
        let index = self.launch(machine, class, 0);
        (self.vms[index].exists, self.vms[index].has_leftover) = (false, true);
        true
    }

    pub(crate) fn remove_leftovers(&mut self, machine: &str) {
        let named = self.vms.iter_mut().filter(|vm| vm.machine == machine);
        named.for_each(|vm| vm.has_leftover = false);
    }

    pub(crate) fn waive_init(&mut self, machine: &Machine) {
        let own = self.vms.iter_mut().filter(|vm| vm.id == machine.spec.provider_id);
        own.for_each(|vm| vm.init_waived = true);
    }

    pub(crate) fn launch(&mut self, machine: &str, class: &str, hidden_until: Millis) -> usize {
        // The VM takes over the disk of a failed creation, and the ID under which that was listed.
        let is_unused = |vm: &CloudVm| vm.machine == machine && vm.has_leftover && !vm.vanished;
        let index = self.vms.iter().position(is_unused).unwrap_or(self.vms.len());
        self.remove_leftovers(machine);
        self.vms.resize_with(self.vms.len().max(index + 1), CloudVm::default);
        let ending = if self.behavior.id_spelling == IdSpelling::EndsInZero { "/0" } else { "" };
        self.vms[index] = CloudVm {
            id: format!("cloud:///vm-{index}{ending}"),
            machine: machine.to_owned(),
            class: class.to_owned(),
            node: match self.behavior.node_names {
                NodeNames::Machine => machine.to_owned(),
                NodeNames::Address => format!("ip-{index}"),
                NodeNames::TooLongForALabel => format!("ip-{index:061}"),
            },
            exists: true,
            initialized: !self.behavior.needs_initialization,
            hidden_until,
            ..CloudVm::default()
        };
        index
    }

    /// The VMs that a call about this Machine finds: by ID if it has one, or else by name.
    pub(crate) fn find(&self, machine: &Machine, by_name: bool, now: Millis) -> Vec<usize> {
        let is_meant = |vm: &CloudVm| match machine.spec.provider_id.as_str() {
            id if id.is_empty() || by_name || self.behavior.lookup == Lookup::OnlyByName => {
                vm.machine == name_of(machine)
            }
            id => vm.id == id || (self.respells_ids && vm.respelt_id() == id),
        };
        let visible = |vm: &CloudVm| now >= vm.hidden_until.max(self.blind_until);
        self.indexes_where(|vm| is_meant(vm) && visible(vm))
    }

    pub(crate) fn status(
        &mut self,
        machine: &Machine,
        initialize: bool,
        now: Millis,
    ) -> CloudResult {
        let lookup = self.behavior.lookup;
        let is_missing = match initialize {
            true => self.behavior.lacks_initialization,
            false => lookup == Lookup::NoStatus,
        };
        if is_missing {
            return Err(DriverError::new(Code::Unimplemented, "no such call"));
        }
        let is_lost = lookup == Lookup::OnlyById && machine.spec.provider_id.is_empty();
        let index = match self.find(machine, lookup == Lookup::StatusByName, now)[..] {
            [only] if !is_lost => only,
            [first, ..] if lookup == Lookup::OnlyByName => first,
            [_, _, ..] if !is_lost => {
                return Err(DriverError::new(Code::OutOfRange, "several VMs have this name"));
            }
            _ => return Err(DriverError::new(Code::NotFound, "no such VM")),
        };
        if self.vms[index].id != machine.spec.provider_id {
            self.waive_init(machine);
        }
        self.vms[index].initialized |= initialize;
        let vm = &self.vms[index];
        if self.behavior.status_zeroes_id && !machine.spec.provider_id.is_empty() {
            return Ok(CallReply::Vm(mcm_provider::Vm::new("cloud:///0", &vm.node)));
        }
        if vm.initialized {
            return Ok(self.reply(vm));
        }
        let error = DriverError::new(Code::Uninitialized, "not yet");
        Err(error.with_vm(&vm.id, self.reported_node_name(vm)))
    }

    /// Records the result of a listing that reached the controller. `None` is an error.
    pub(crate) fn record_listing(&mut self, class: &str, list: Option<&VmList>, now: Millis) {
        let covered = |vm: &&mut CloudVm| self.behavior.lists_all_classes || vm.class == class;
        for vm in self.vms.iter_mut().filter(covered) {
            if !list.is_some_and(|l| l.contains_key(&vm.id) || l.contains_key(&vm.respelt_id())) {
                vm.unlisted_at = Some(now);
            }
        }
    }

    pub(crate) fn list(&mut self, class: &str, clock: &Clock) -> VmList {
        let mut list = VmList::new();
        let covered = |vm: &&mut CloudVm| {
            (vm.exists || vm.has_leftover) && (self.behavior.lists_all_classes || vm.class == class)
        };
        for vm in self.vms.iter_mut().filter(covered) {
            if clock.elapsed < vm.hidden_until.max(self.blind_until) {
                vm.was_invisible = true;
            } else {
                let now = clock.apparent();
                vm.listed = Some((vm.listed.map_or(now, |(first, _)| first), now));
                let id = if self.respells_ids { vm.respelt_id() } else { vm.id.clone() };
                list.insert(id, vm.machine.clone());
            }
        }
        list
    }
}
