//! Deletes what the check has made, by every means that a broken driver may still understand.

use mcm_api::Machine;
use mcm_provider::Vm;

use crate::deletion::{Presence, still_seen};
use crate::lookup::found;
use crate::run::{CheckRun, CreatedVm, name_of};

impl CheckRun<'_> {
    pub(crate) async fn clean_up(&mut self) {
        if self.attempts.is_empty() {
            return;
        }
        self.progress("Cleaning up");
        // The list brings up VMs whose IDs no reply has carried.
        let _ = self.list().await;
        let machines: Vec<_> = self.attempts.values().map(|it| it.machine.clone()).collect();
        for machine in machines {
            self.wait_for_late_vm(&machine).await;
            if let Err(why) = self.remove_vms_of(&machine).await {
                self.report.leftovers.push(format!("{}: {why}", name_of(&machine)));
            }
        }
    }

    async fn wait_for_late_vm(&mut self, machine: &Machine) {
        let (name, window) = (name_of(machine), self.retry_window());
        let waits = |run: &Self| run.attempts.get(name).is_some_and(|it| it.may_yet_make_a_vm());
        while waits(self) {
            // The status comes first, since a remote provider holds it until the creation has ended.
            if let Ok(vm) = found(self.status(machine).await) {
                self.claim(name, &vm.provider_id);
            }
            let _ = self.list().await;
            if !waits(self) || !window.pause_if_open().await {
                return;
            }
        }
    }

    async fn remove_vms_of(&mut self, machine: &Machine) -> Result<(), String> {
        self.may_delete(machine)?;
        let attempt = self.attempts.get(name_of(machine));
        let ids = attempt.map(|it| it.provider_ids.clone()).unwrap_or_default();
        let made = |id| CreatedVm { machine: machine.clone(), vm: Vm::new(id, "") };
        let vms: Vec<_> = ids.into_iter().map(made).collect();

        let mut by_id = Vec::new();
        for made in &vms {
            by_id.push(self.delete(&made.stored()).await);
        }
        let by_name = if self.trusts_names() {
            self.delete(machine).await
        } else {
            Err("not deleted by name, since the driver mixes up machines".to_owned())
        };
        if vms.is_empty() {
            return by_name;
        }
        for (made, deletion) in vms.iter().zip(by_id) {
            let presences = self.wait_until_gone(made).await;
            if let Some(seen) = still_seen(&presences) {
                return Err(seen.to_owned());
            }
            if !presences.contains(&Presence::Gone) {
                deletion?;
            }
        }
        Ok(())
    }
}
