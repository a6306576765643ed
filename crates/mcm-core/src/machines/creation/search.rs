//! Looks for a VM that the driver cannot find by its Machine's name, before a creation gives up.

use std::sync::Arc;

use mcm_provider::{DriverError, ListRequest, VmList};

use super::{Creation, LAST_LOOK, Next};
use crate::call::{Call, CallReply};
use crate::machines::adoption;
use crate::machines::class::Class;
use crate::machines::health::conditions;
use crate::machines::node::identity;
use crate::machines::pass::Pass;

/// One search follows each other call to the driver at most.
#[derive(Default)]
pub(super) enum Search {
    #[default]
    Due,
    Listing,
    Listed(VmList),
    Over,
}

impl Creation {
    pub(in crate::machines) fn awaits_listing(&self) -> bool {
        matches!(self.search, Search::Listing)
    }

    /// A listing that fails shows nothing, and leaves the Nodes to go by.
    pub(super) fn absorb_listing(&mut self, result: Result<CallReply, DriverError>) {
        self.search = Search::Listed(match result {
            Ok(CallReply::Listed(vms)) => vms,
            _ => VmList::new(),
        });
    }

    /// True while the search goes on, and when it has found a VM to store.
    pub(super) fn search_for_vm(&mut self, pass: &mut Pass<'_>) -> bool {
        if !pass.machine.spec.provider_id.is_empty() {
            return false;
        }
        let class = Class::resolve(pass.view.cluster, &pass.machine.spec.class.name);
        let listing = match (std::mem::replace(&mut self.search, Search::Over), class) {
            (Search::Over, _) => return false,
            (Search::Listing, _) => {
                self.search = Search::Listing;
                return true;
            }
            // A call that hangs past its timeout must not hold up the failure.
            (Search::Due, Ok(class)) if !pass.view.is_calling() => {
                let timeout = pass.settings.call_timeout(LAST_LOOK);
                let request = ListRequest::new(Arc::clone(class.object), class.secret(), timeout);
                pass.plan.call = Some(Call::ListMachines(request));
                self.search = Search::Listing;
                return true;
            }
            (Search::Due, _) => VmList::new(),
            (Search::Listed(vms), _) => vms,
        };
        self.adopt(pass, &listing)
    }

    fn adopt(&mut self, pass: &mut Pass<'_>, listing: &VmList) -> bool {
        let cluster = pass.view.cluster;
        let is_alive = |id: &str| identity::nodes_on(cluster, id).any(conditions::is_ready);
        // A dead Node of the machine's name may be an earlier namesake's.
        let by_node = || adoption::by_node(pass).filter(|vm| is_alive(&vm.provider_id));
        let found = adoption::choose(pass, self.vm.as_ref(), listing).or_else(by_node);
        let Some(vm) = found.filter(|vm| Some(vm) != self.vm.as_ref()) else { return false };
        if identity::nodes_on(cluster, &vm.provider_id).next().is_some() {
            // With the ID, the driver can tell whether the VM is complete.
            (self.setback, self.last_call, self.retry) = (None, None, Default::default());
        }
        (self.vm, self.next, self.just_made) = (Some(vm), Next::Ask, false);
        self.store_vm(pass)
    }
}
