//! The VMs that truly exist, and what a driver says of them.

use std::collections::BTreeSet;

use mcm_api::Machine;
use mcm_core::CallReply;
use mcm_provider::{Code, DriverError, VmList};

use crate::clock::{Clock, Millis};
use crate::history::CloudStyle;

pub(crate) type Answer = Result<CallReply, DriverError>;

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
    /// Until then, only its creator knows of it.
    pub(crate) hidden_until: Millis,
    /// A listing of its class has left it out although it existed.
    pub(crate) overlooked: bool,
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
    /// The Machines of which the driver's last word, true or not, was that they have no VM.
    pub(crate) denied: BTreeSet<String>,
    /// The Machines for which a deletion has answered `NotFound`, true or not.
    pub(crate) said_to_be_gone: BTreeSet<String>,
}

pub(crate) fn name_of(machine: &Machine) -> &str {
    machine.metadata.name.as_deref().unwrap_or_default()
}

impl Vm {
    pub(crate) fn reply(&self) -> CallReply {
        CallReply::Vm(mcm_provider::Vm::new(&self.id, &self.node))
    }
}

impl Cloud {
    pub(crate) fn new(style: CloudStyle) -> Self {
        Self {
            style,
            vms: Vec::new(),
            blind_until: 0,
            denied: BTreeSet::new(),
            said_to_be_gone: BTreeSet::new(),
        }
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
        let unique = self.style.names_are_unique;
        self.vms.push(Vm {
            id: format!("cloud:///vm-{index}"),
            machine: machine.to_owned(),
            class: class.to_owned(),
            node: if unique { machine.to_owned() } else { format!("ip-{index}") },
            exists: true,
            vanished: false,
            initialized: !self.style.needs_initialization,
            passed_off: false,
            hidden_until,
            overlooked: false,
            listed: None,
            kubelet: Kubelet::default(),
        });
        index
    }

    /// The VMs that a call about this Machine finds: by ID if it has one, or else by name.
    pub(crate) fn find(&self, machine: &Machine, now: Millis) -> Vec<usize> {
        let is_meant = |vm: &Vm| match machine.spec.provider_id.as_str() {
            "" => vm.machine == name_of(machine),
            id => vm.id == id,
        };
        let visible = |vm: &Vm| now >= vm.hidden_until.max(self.blind_until);
        self.existing().filter(|(_, vm)| is_meant(vm) && visible(vm)).map(|(i, _)| i).collect()
    }

    pub(crate) fn status(&mut self, machine: &Machine, initialize: bool, now: Millis) -> Answer {
        let vm = match self.find(machine, now)[..] {
            [] => return Err(DriverError::new(Code::NotFound, "no such VM")),
            [only] => &mut self.vms[only],
            _ => return Err(DriverError::new(Code::OutOfRange, "several VMs have this name")),
        };
        vm.initialized |= initialize;
        if vm.initialized {
            Ok(vm.reply())
        } else {
            Err(DriverError::new(Code::Uninitialized, "not yet").with_vm(&vm.id, &vm.node))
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
                list.insert(vm.id.clone(), vm.machine.clone());
            }
        }
        list
    }
}
