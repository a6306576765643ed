//! The rule that a provider ID outranks a name.
//!
//! Two VMs can have one machine's name. The controller then asks for the spare one by its ID, and
//! a driver that goes by the name would delete the VM that is in use.

use mcm_api::Machine;
use mcm_provider::Vm;

use crate::calls::{DELETE, STATUS};
use crate::lookup::found;
use crate::run::{CheckRun, CreatedVm};
use crate::{Rule, Verdict};

pub(crate) const TWINS_ARE_KEPT: &str = "a second VM of a machine's name is reported, not deleted";

impl CheckRun<'_> {
    /// Asks about `named`'s name with the ID of a VM that exists, and with that of `deleted`.
    /// The driver may refuse such a request. Returns a VM that is left, if there is one.
    pub(crate) async fn check_id_before_name(
        &mut self,
        named: CreatedVm,
        deleted: &CreatedVm,
    ) -> Option<CreatedVm> {
        let rule = Rule::IdBeforeName;
        // A VM that has gone with an earlier deletion has broken another rule.
        if !self.can_see_vms(rule) || !self.trusts_names() || self.is_lost(&named).await {
            return Some(named);
        }
        let Some(other) = self.bring_up(self.machine("c")).await else { return Some(named) };
        self.progress(&format!("Asking for other VMs under the name {}", named.name()));
        let own = &named.vm.provider_id;
        for asked in [other.vm.clone(), deleted.vm.clone()] {
            let (machine, id) = (with_id_of(&named, &asked), &asked.provider_id);
            let how = |call, verb| {
                format!("asked for {id} under the name {}, {call} {verb} {own}", named.name())
            };
            if found(self.status(&machine).await).is_ok_and(|vm| vm.provider_id == *own) {
                self.warn(rule, how(STATUS, "answered with"), TWINS_ARE_KEPT);
            }
            let _ = self.delete(&machine).await;
            if !self.is_lost(&named).await {
                continue;
            }
            // Where the name is the cloud's key, no two VMs of a class have one name.
            if own.rsplit('/').next() == Some(named.name()) {
                self.warn(rule, how(DELETE, "deleted"), TWINS_ARE_KEPT);
            } else {
                self.judge(rule, Err(how(DELETE, "deleted")));
            }
            return if self.is_lost(&other).await { None } else { Some(other) };
        }
        self.report.record(rule, Verdict::Kept);
        Some(named)
    }
}

/// What the controller passes for a second VM of `named`'s name.
fn with_id_of(named: &CreatedVm, vm: &Vm) -> Machine {
    let mut machine = named.orphan();
    machine.spec.provider_id.clone_from(&vm.provider_id);
    machine
}
