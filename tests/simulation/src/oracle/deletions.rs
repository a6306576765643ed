//! Why a controller may delete a Machine.

use mcm_api::keys::{annotation, label};
use mcm_core::Kind;

use super::preservation::{self, is_preserved};
use super::{Invariant, Oracle, Scene, Verdict, brake};
use crate::coverage::Feature;
use crate::history::Program;
use crate::store::Moment;
use crate::stored::{Record, parse_time};

impl Oracle {
    pub(super) fn judge_deletion(
        &mut self,
        scene: &Scene<'_>,
        program: Program,
        machine: &Record,
    ) -> Verdict {
        let reason = match program {
            Program::Machines => self.by_machine_controller(scene, machine),
            Program::Sets if machine.is_retained() => of_retained(scene, machine),
            Program::Sets => self.by_set(scene, machine),
        };
        reason.map(Some).map_err(|(invariant, why)| {
            invariant.broken(format!("Machine {} was deleted, but {why}", machine.name()))
        })
    }

    fn by_machine_controller(&mut self, scene: &Scene<'_>, machine: &Record) -> Reason {
        if machine.is_retained() || machine.awaits_retention() {
            return Err((Invariant::Retention, "it is retained, or waits to be"));
        }
        let vms = || scene.cloud.vms.iter().filter(|vm| vm.machine == machine.name());
        let deleted_at = vms().filter_map(|vm| self.deleted_nodes.get(&vm.node)).max().copied();
        let is_leaving = |at: Moment<'_>| at.node_of(machine).is_none_or(Record::is_deleting);
        let Some(deleted_at) = deleted_at.filter(|_| scene.confirmable().any(is_leaving)) else {
            return Err((Invariant::MachineDeletion, "its Node was not"));
        };
        if !scene.seems_to_have_no_vm(machine) {
            self.judge_loss_of_node(scene, machine, deleted_at)?;
        }
        self.deleted_for_node.insert(machine.name().to_owned(), scene.store.revision);
        Ok(Feature::NodeDeletion)
    }

    /// The first deleted Node takes its machine at once. The others wait for their turn.
    fn judge_loss_of_node(&self, scene: &Scene<'_>, machine: &Record, deleted_at: u64) -> Reason {
        let is_later = |(other, taken_at): (&String, &u64)| {
            let other = scene.store.at(*taken_at).get(Kind::Machine, other);
            other.is_some_and(|other| {
                // Only the deleted Node shows a new process why the other machine goes.
                let lingers = scene.confirmable().all(|at| {
                    at.get(Kind::Machine, other.name()).is_some() && at.node_of(other).is_some()
                });
                scene.before.share_a_group(machine, other) && (*taken_at > deleted_at || lingers)
            })
        };
        let is_braked = |moment| brake::holds_for_deleted_nodes(scene.setup, machine, moment);
        let then = scene.store.at(deleted_at).get(Kind::Machine, machine.name());
        let was_unhealthy = then.is_some_and(|then| then.is_unhealthy());
        let is_released = |at: Moment<'_>| match preservation::wish(machine, at.node_of(machine)) {
            Some("now") => false,
            wish => !preservation::keeps(wish) || !(was_unhealthy || machine.is_unhealthy()),
        };
        if machine.expiry().is_some_and(|expiry| scene.decision.now < expiry)
            && !scene.confirmable().any(is_released)
        {
            Err((Invariant::Preservation, "it is preserved"))
        } else if preservation::must_be_retained(scene, machine) {
            Err((Invariant::Retention, "it is unhealthy under the policy Retain"))
        } else if !machine.past.joined
            || machine.is_failed()
            || !self.deleted_for_node.iter().any(is_later)
        {
            Ok(Feature::NodeDeletion)
        } else if scene.confirmable().all(is_braked) {
            Err((Invariant::OutageBrake, "most of its neighbours have lost their Node too"))
        } else if !scene.confirmable().any(|moment| self.has_turn(scene, machine, moment)) {
            Err((Invariant::ReplacementLimit, "its group is replacing all that it may"))
        } else {
            Ok(Feature::NodeDeletion)
        }
    }

    fn by_set(&mut self, scene: &Scene<'_>, machine: &Record) -> Reason {
        let Some(set) = scene.before.owner_of(Kind::MachineSet, machine) else {
            return Err((Invariant::MachineDeletion, "no set owns it"));
        };
        if preservation::must_be_retained(scene, machine) {
            return Err((Invariant::Retention, "it is unhealthy under the policy Retain"));
        }
        if set.is_deleting() {
            return Ok(Feature::SetDeletion);
        }
        if self.chosen_by_autoscaler.contains(machine.name()) && is_marked(scene, machine) {
            return Ok(Feature::AutoscalersChoice);
        }
        let preserved = scene.confirmable().all(|moment| is_preserved(scene, machine, moment));
        let unprotected = machine.is_failed() && !preserved;
        if unprotected && !preservation::is_due_for_auto_preservation(scene, machine, set) {
            let expired = machine.expiry().is_some();
            return Ok(if expired { Feature::ExpiredPreservation } else { Feature::Failure });
        }
        if self.is_surplus(scene, machine, set, preserved) {
            self.deleted_as_surplus.insert(machine.name().to_owned());
            return Ok(if preserved { Feature::PreservedSurplus } else { Feature::Surplus });
        }
        Err(match (preserved, unprotected) {
            (true, _) => (Invariant::Preservation, "it is preserved, and others could have gone"),
            (_, true) => (Invariant::Preservation, "its set had room to preserve it"),
            _ => (Invariant::MachineDeletion, "its set has no surplus"),
        })
    }

    /// A preserved machine is surplus only if the preserved ones alone are too many.
    fn is_surplus(
        &self,
        scene: &Scene<'_>,
        machine: &Record,
        set: &Record,
        preserved: bool,
    ) -> bool {
        let sets =
            scene.confirmable().filter_map(|moment| moment.owner_of(Kind::MachineSet, machine));
        let size = sets.map(|set| set.replicas()).min().unwrap_or(0);
        scene.confirmable().any(|moment| {
            let rivals = moment.children(Kind::Machine, set).filter(|other| {
                other.is_live()
                    && !self.deleted_as_surplus.contains(other.name())
                    && (!preserved
                        || is_preserved(scene, other, moment)
                        || preservation::is_about_to_be(other, moment))
            });
            rivals.count() as i64 > size
        })
    }
}

type Reason = Result<Feature, (Invariant, &'static str)>;

fn is_marked(scene: &Scene<'_>, machine: &Record) -> bool {
    let marked_at = machine.annotation(annotation::MARKED_FOR_DELETION_TIME).and_then(parse_time);
    let sets = scene.confirmable().filter_map(|moment| moment.owner_of(Kind::MachineSet, machine));
    let scaled_at =
        sets.filter_map(|set| parse_time(set.annotation(annotation::SCALER_TIME)?)).max();
    machine.annotation(annotation::PRIORITY) == Some("1")
        && marked_at.is_some()
        && marked_at <= scaled_at
}

fn of_retained(scene: &Scene<'_>, machine: &Record) -> Reason {
    let origin = machine.label(label::RETAINED_FROM).unwrap_or_default();
    let is_wound_up = |moment: Moment<'_>| {
        let deployment = moment.get(Kind::MachineDeployment, origin);
        deployment.is_none_or(|d| d.is_deleting() || d.replicas() == 0)
    };
    if machine.is_forced() && scene.confirmable().any(is_wound_up) {
        Ok(Feature::RetainedAtTeardown)
    } else {
        Err((Invariant::Retention, "it is retained"))
    }
}
