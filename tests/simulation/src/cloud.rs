//! The VMs that truly exist, and what a driver says of them.

use std::collections::BTreeSet;

use mcm_api::Machine;
use mcm_core::CallReply;
use mcm_provider::{Code, DriverError, VmList};

use crate::clock::{Clock, Millis};
use crate::history::{CloudStyle, Lookup, NodeNames};

pub(crate) type Answer = Result<CallReply, DriverError>;

/// What a new version of the driver puts before the last segment of an ID.
pub(crate) const RESPELLING: &str = "eu1.";

pub(crate) struct Vm {
    pub(crate) id: String,
    pub(crate) machine: String,
    pub(crate) class: String,
    pub(crate) node: String,
    pub(crate) exists: bool,
    /// It went without the controller's doing.
    pub(crate) vanished: bool,
    pub(crate) initialized: bool,
    /// The driver was asked about it and did not say that it needs initialising.
    pub(crate) passed_off: bool,
    /// A deletion that was meant for it took only its twin, and reported success.
    pub(crate) said_to_be_deleted: bool,
    /// Until then, only its creator knows of it.
    pub(crate) hidden_until: Millis,
    /// A listing of its class has left it out although it existed.
    pub(crate) overlooked: bool,
    /// When the controller last asked for a listing and got none that showed it.
    pub(crate) unlisted_at: Option<Millis>,
    /// When a listing first and last showed it, on the apparent clock.
    pub(crate) listed: Option<(Millis, Millis)>,
    pub(crate) kubelet: Kubelet,
}

#[derive(Default)]
pub(crate) struct Kubelet {
    pub(crate) booted: bool,
    pub(crate) silent_until: Millis,
    pub(crate) broken_until: Millis,
}

pub(crate) struct Cloud {
    style: CloudStyle,
    /// Deleted ones too, so that an index names a VM for good.
    pub(crate) vms: Vec<Vm>,
    /// Until then the credentials are those of an empty account.
    pub(crate) blind_until: Millis,
    /// Listings spell the IDs in a new way. Calls take either spelling.
    pub(crate) respells_ids: bool,
    /// The Machines of which the driver's last word, true or not, was that they have no VM.
    pub(crate) denied: BTreeSet<String>,
    /// The Machines for which a deletion has answered `NotFound`, true or not.
    pub(crate) said_to_be_gone: BTreeSet<String>,
}

pub(crate) fn name_of(machine: &Machine) -> &str {
    machine.metadata.name.as_deref().unwrap_or_default()
}

impl Vm {
    fn respelt_id(&self) -> String {
        self.id.replace("vm-", &format!("{RESPELLING}vm-"))
    }
}

impl Cloud {
    pub(crate) fn new(style: CloudStyle) -> Self {
        Self {
            style,
            vms: Vec::new(),
            blind_until: 0,
            respells_ids: false,
            denied: BTreeSet::new(),
            said_to_be_gone: BTreeSet::new(),
        }
    }

    fn node_name_told<'a>(&self, vm: &'a Vm) -> &'a str {
        if self.style.tells_node_names { &vm.node } else { "" }
    }

    pub(crate) fn reply(&self, vm: &Vm) -> CallReply {
        CallReply::Vm(mcm_provider::Vm::new(&vm.id, self.node_name_told(vm)))
    }

    pub(crate) fn existing(&self) -> impl Iterator<Item = (usize, &Vm)> {
        self.vms.iter().enumerate().filter(|(_, vm)| vm.exists)
    }

    pub(crate) fn with_id(&self, id: &str) -> Option<&Vm> {
        self.vms.iter().find(|vm| vm.id == id)
    }

    /// The VM that a creation would return instead of making one.
    pub(crate) fn namesake(&self, machine: &str) -> Option<&Vm> {
        let mut existing = self.existing().map(|(_, vm)| vm);
        existing.find(|vm| self.style.names_are_unique && vm.machine == machine)
    }

    pub(crate) fn deny(&mut self, machine: &str, denied: bool) {
        if denied {
            self.denied.insert(machine.to_owned());
        } else {
            self.denied.remove(machine);
        }
    }

    pub(crate) fn pass_off(&mut self, machine: &Machine) {
        let own = self.vms.iter_mut().filter(|vm| vm.id == machine.spec.provider_id);
        own.for_each(|vm| vm.passed_off = true);
    }

    pub(crate) fn launch(&mut self, machine: &str, class: &str, hidden_until: Millis) -> usize {
        let index = self.vms.len();
        self.vms.push(Vm {
            id: format!("cloud:///vm-{index}"),
            machine: machine.to_owned(),
            class: class.to_owned(),
            node: match self.style.node_names {
                NodeNames::Machine => machine.to_owned(),
                NodeNames::Address => format!("ip-{index}"),
                NodeNames::TooLongForALabel => format!("ip-{index:061}"),
            },
            exists: true,
            vanished: false,
            initialized: !self.style.needs_initialization,
            passed_off: false,
            said_to_be_deleted: false,
            hidden_until,
            overlooked: false,
            unlisted_at: None,
            listed: None,
            kubelet: Kubelet::default(),
        });
        index
    }

    /// The VMs that a call about this Machine finds: by ID if it has one, or else by name.
    pub(crate) fn find(&self, machine: &Machine, now: Millis) -> Vec<usize> {
        let is_meant = |vm: &Vm| match machine.spec.provider_id.as_str() {
            id if id.is_empty() || self.style.lookup == Lookup::OnlyByName => {
                vm.machine == name_of(machine)
            }
            id => vm.id == id || (self.respells_ids && vm.respelt_id() == id),
        };
        let visible = |vm: &Vm| now >= vm.hidden_until.max(self.blind_until);
        self.existing().filter(|(_, vm)| is_meant(vm) && visible(vm)).map(|(i, _)| i).collect()
    }

    pub(crate) fn status(&mut self, machine: &Machine, initialize: bool, now: Millis) -> Answer {
        let is_lost = self.style.lookup == Lookup::OnlyById && machine.spec.provider_id.is_empty();
        let index = match self.find(machine, now)[..] {
            [only] if !is_lost => only,
            [first, ..] if self.style.lookup == Lookup::OnlyByName => first,
            [_, _, ..] if !is_lost => {
                return Err(DriverError::new(Code::OutOfRange, "several VMs have this name"));
            }
            _ => return Err(DriverError::new(Code::NotFound, "no such VM")),
        };
        if self.vms[index].id != machine.spec.provider_id {
            self.pass_off(machine);
        }
        self.vms[index].initialized |= initialize;
        let vm = &self.vms[index];
        if vm.initialized {
            return Ok(self.reply(vm));
        }
        let error = DriverError::new(Code::Uninitialized, "not yet");
        Err(error.with_vm(&vm.id, self.node_name_told(vm)))
    }

    /// The controller has had this answer to a listing. `None` is an error.
    pub(crate) fn listing_heard(&mut self, class: &str, list: Option<&VmList>, now: Millis) {
        let covered = |vm: &&mut Vm| self.style.lists_all_classes || vm.class == class;
        for vm in self.vms.iter_mut().filter(covered) {
            if !list.is_some_and(|l| l.contains_key(&vm.id) || l.contains_key(&vm.respelt_id())) {
                vm.unlisted_at = Some(now);
            }
        }
    }

    pub(crate) fn list(&mut self, class: &str, clock: &Clock) -> VmList {
        let mut list = VmList::new();
        let covered =
            |vm: &&mut Vm| vm.exists && (self.style.lists_all_classes || vm.class == class);
        for vm in self.vms.iter_mut().filter(covered) {
            if clock.elapsed < vm.hidden_until.max(self.blind_until) {
                vm.overlooked = true;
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
