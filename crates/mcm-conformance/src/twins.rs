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

impl CheckRun<'_> {
    /// Asks about `named`'s name with the ID of a VM that exists, and with that of `deleted`.
    /// The driver may refuse such a request. False if one has cost `named` its VM.
    pub(crate) async fn check_id_before_name(
        &mut self,
        named: &CreatedVm,
        deleted: &CreatedVm,
    ) -> bool {
        // A VM that has gone with an earlier deletion has broken another rule.
        if !self.can_see_vms(Rule::IdBeforeName)
            || !self.trusts_names()
            || self.is_lost(named).await
        {
            return true;
        }
        let Some(other) = self.bring_up(self.machine("c")).await else { return true };
        let own = &named.vm.provider_id;
        for asked in [&other.vm, &deleted.vm] {
            let (machine, id) = (with_id_of(named, asked), &asked.provider_id);
            let how = |call, verb| {
                format!("asked for {id} under the name {}, {call} {verb} {own}", named.name())
            };
            if found(self.status(&machine).await).is_ok_and(|vm| vm.provider_id == *own) {
                self.judge(Rule::IdBeforeName, Err(how(STATUS, "answered with")));
            }
            let _ = self.delete(&machine).await;
            if self.is_lost(named).await {
                self.judge(Rule::IdBeforeName, Err(how(DELETE, "deleted")));
                return false;
            }
        }
        self.report.record(Rule::IdBeforeName, Verdict::Kept);
        true
    }
}

/// What the controller passes for a second VM of `named`'s name.
fn with_id_of(named: &CreatedVm, vm: &Vm) -> Machine {
    let mut machine = named.orphan();
    machine.spec.provider_id.clone_from(&vm.provider_id);
    machine
}
