//! Why a controller may delete a Machine.

use mcm_api::keys::{annotation, label};
use mcm_core::Kind;

use super::keeping::{self, is_preserved};
use super::{Invariant, Oracle, Scene, Verdict};
use crate::coverage::Feature;
use crate::history::Program;
use crate::record::{Record, parse_time};
use crate::store::Moment;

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

    fn by_machine_controller(&self, scene: &Scene<'_>, machine: &Record) -> Reason {
        if machine.is_retained() || machine.awaits_retention() {
            return Err((Invariant::Retention, "it is retained, or waits to be"));
        }
        let was_deleted =
            machine.label(label::NODE).is_some_and(|n| self.deleted_nodes.contains(n));
        let is_leaving =
            |moment: Moment<'_>| moment.node_of(machine).is_none_or(Record::is_deleting);
        if was_deleted && scene.confirmable().any(is_leaving) {
            Ok(Feature::NodeDeletion)
        } else {
            Err((Invariant::MachineDeletion, "its Node was not"))
        }
    }

    fn by_set(&mut self, scene: &Scene<'_>, machine: &Record) -> Reason {
        let Some(set) = scene.before.owner_of(Kind::MachineSet, machine) else {
            return Err((Invariant::MachineDeletion, "no set owns it"));
        };
        if keeping::must_be_retained(scene, machine) {
            return Err((Invariant::Retention, "it has failed under the policy Retain"));
        }
        if set.is_deleting() {
            return Ok(Feature::SetDeletion);
        }
        if self.chosen_by_autoscaler.contains(machine.name()) && is_marked(scene, machine) {
            return Ok(Feature::AutoscalersChoice);
        }
        let preserved = scene.confirmable().all(|moment| is_preserved(scene, machine, moment));
        let unprotected = machine.is_failed() && !preserved;
        if unprotected && !keeping::is_due_for_auto_preservation(scene, machine, set) {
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
                        || keeping::is_about_to_be(other, moment))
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
    if keeping::is_forced(machine) && scene.confirmable().any(is_wound_up) {
        Ok(Feature::RetainedAtTeardown)
    } else {
        Err((Invariant::Retention, "it is retained"))
    }
}
