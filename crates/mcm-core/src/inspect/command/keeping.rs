//! Whether a preservation would keep a machine's VM, and what to suggest for keeping it.

use mcm_api::keys::annotation::{
    LAST_APPLIED_NODE_PRESERVE, MARKED_FOR_DELETION_TIME, PRESERVE, SUSPEND_UNTIL,
};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};

use crate::domain::node_identity::node_of;
use crate::domain::preservation::PreserveMode;
use crate::domain::suspension::Suspension;
use crate::inspect::{Explanation, Snapshot};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::health::deleted_node;
use crate::object::{Kind, Meta, Node};
use crate::store::{deployment_name, owner_of};

impl Snapshot {
    /// Offers the weakest preservation that keeps the VM, or else the suspension of its pool.
    pub(in crate::inspect) fn suggest_keeping(&self, machine: &Machine, out: &mut Explanation) {
        // Such a machine stays for good, and a preservation would end.
        if deleted_node::waits_for_person(&self.context_of(machine)) {
            return;
        }
        let modes = [(PreserveMode::WhenFailed, " --when-failed"), (PreserveMode::Now, "")];
        let mut modes = modes.into_iter().skip(usize::from(*machine.phase() == Phase::Failed));
        let keeping = modes.find(|(mode, _)| {
            self.write_preserve_mode(machine, Some(*mode), None).is_ok()
                && !self.is_due_despite(machine, *mode)
        });
        let set = owner_of::<MachineSet, _>(machine, &self.store);
        if let Some((_, flag)) = keeping {
            let command = format!("kubectl mcm preserve {}{flag}", machine.name());
            out.command("Keep its VM for inspection", command);
        } else if Suspension::of_machine(machine, self.view()).is_some() {
            out.advice("Copy its data during the suspension. No preservation keeps its VM");
        } else if let Some(pool) = set.and_then(|it| deployment_name(it)) {
            let advice = "No preservation keeps its VM. To gain time, stop its pool's deletions";
            out.command(advice, format!("kubectl mcm suspend {pool}"));
        }
    }

    /// A sentence for a machine that goes although it is preserved in this mode.
    pub(super) fn warn_if_due(
        &self,
        machine: &Machine,
        mode: PreserveMode,
    ) -> Option<&'static str> {
        self.is_due_despite(machine, mode)
            .then_some("It is due for a scale-down or a replacement, which this does not stop.")
    }

    /// Whether the deletion of its Node takes the machine, even if it is preserved in this mode.
    pub(super) fn deleted_node_takes(&self, machine: &Machine, mode: PreserveMode) -> bool {
        deleted_node::takes_machine(&self.context_of(machine)) && {
            let later = self.assuming_preserved(machine, mode);
            let same = later.store.get::<Machine>(machine.name());
            same.is_some_and(|it| deleted_node::takes_machine(&later.context_of(it)))
        }
    }

    fn is_due_despite(&self, machine: &Machine, mode: PreserveMode) -> bool {
        let Some(set) = owner_of::<MachineSet, _>(machine, &self.store) else { return false };
        // The autoscaler's choice may reach the Machine before its set is scaled down.
        if machine.annotation(MARKED_FOR_DELETION_TIME).is_some() {
            return !self.is_retained_on_scale_down(machine);
        }
        let (kind, pool) = match deployment_name(set) {
            Some(deployment) => (Kind::MachineDeployment, deployment),
            None => (Kind::MachineSet, set.name()),
        };
        let later = self.assuming_preserved(machine, mode);
        later.due_for_deletion(kind, pool).iter().any(|it| it.id() == machine.id())
    }

    /// The snapshot with that request in force, and after all suspensions, which only delay.
    fn assuming_preserved(&self, machine: &Machine, mode: PreserveMode) -> Self {
        let node = node_of(&self.store, machine).map(Meta::name);
        self.assuming(|object| {
            if object.get::<Machine>().is_some_and(|it| it.id() == machine.id()) {
                object.get_mut::<Machine>().into_iter().for_each(|it| {
                    it.set_annotation(PRESERVE, mode.as_str());
                    it.remove_annotation(LAST_APPLIED_NODE_PRESERVE);
                });
            } else if object.get::<Node>().is_some_and(|it| Some(it.name()) == node) {
                object.get_mut::<Node>().into_iter().for_each(|it| it.remove_annotation(PRESERVE));
            } else if let Some(set) = object.get_mut::<MachineSet>() {
                set.remove_annotation(SUSPEND_UNTIL);
            } else if let Some(deployment) = object.get_mut::<MachineDeployment>() {
                deployment.remove_annotation(SUSPEND_UNTIL);
            }
        })
    }

    fn context_of<'a>(&'a self, machine: &'a Machine) -> ReconcileContext<'a> {
        ReconcileContext::new(self.view(), &self.machine_settings, machine)
    }
}
