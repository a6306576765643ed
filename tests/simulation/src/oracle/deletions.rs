//! Why a controller may delete a Machine.

use mcm_api::keys::{annotation, label};
use mcm_core::Kind;

use super::preservation::{self, is_preserved};
use super::{Invariant, Judgement, Oracle, OracleContext, brake, planned, retention, stand_ins};
use crate::coverage::Feature;
use crate::history::ProgramId;
use crate::store::Moment;
use crate::stored::{Stored, parse_time};

impl Oracle {
    pub(super) fn judge_deletion(
        &mut self,
        ctx: &OracleContext<'_>,
        program: ProgramId,
        machine: &Stored,
    ) -> Judgement {
        planned::judge_suspension(ctx, Some(machine), "was deleted")?;
        let reason = match program {
            ProgramId::Machines => self.by_machine_controller(ctx, machine),
            ProgramId::Sets if machine.is_retained() => of_retained(ctx, machine),
            ProgramId::Sets => self.by_set(ctx, machine),
        };
        let feature = reason.map_err(|(invariant, why)| {
            invariant.broken(format!("Machine {} was deleted, but {why}", machine.name()))
        })?;
        self.judge_reason(ctx, program, machine).map(|()| Some(feature))
    }

    fn by_machine_controller(&mut self, ctx: &OracleContext<'_>, machine: &Stored) -> Reason {
        if machine.is_retained() || machine.awaits_retention() {
            return Err((Invariant::Retention, "it is retained, or waits to be"));
        }
        let vms = || ctx.cloud.vms.iter().filter(|vm| vm.machine == machine.name());
        let deleted_at = vms().filter_map(|vm| self.deleted_nodes.get(&vm.node)).max().copied();
        let is_leaving = |at: Moment<'_>| at.node_of(machine).is_none_or(Stored::is_deleting);
        let Some(deleted_at) = deleted_at.filter(|_| ctx.confirmable().any(is_leaving)) else {
            return Err((Invariant::MachineDeletion, "its Node was not"));
        };
        if !ctx.seems_to_have_no_vm(machine) {
            self.judge_loss_of_node(ctx, machine, deleted_at)?;
        }
        self.deleted_for_node.insert(machine.name().to_owned(), ctx.store.revision);
        Ok(Feature::NodeDeletion)
    }

    /// The machine of the first deleted Node is deleted at once. Others need a replacement slot.
    fn judge_loss_of_node(
        &self,
        ctx: &OracleContext<'_>,
        machine: &Stored,
        deleted_at: u64,
    ) -> Reason {
        let is_later = |(other, taken_at): (&String, &u64)| {
            let other = ctx.store.at(*taken_at).get(Kind::Machine, other);
            other.is_some_and(|other| {
                // Only the deleted Node shows a new process why the other machine goes.
                let lingers = ctx.confirmable().all(|at| {
                    at.get(Kind::Machine, other.name()).is_some() && at.node_of(other).is_some()
                });
                ctx.before.share_a_group(machine, other) && (*taken_at > deleted_at || lingers)
            })
        };
        let is_braked =
            |moment| brake::is_in_outage(ctx.setup, machine, moment, Stored::is_deleting);
        let then = ctx.store.at(deleted_at).get(Kind::Machine, machine.name());
        let was_unhealthy = then.is_some_and(|then| then.is_unhealthy());
        let is_released =
            |at: Moment<'_>| match preservation::preserve_mode(machine, at.node_of(machine)) {
                Some("now") => false,
                mode => {
                    !preservation::preserves(mode) || !(was_unhealthy || machine.is_unhealthy())
                }
            };
        if machine.expiry().is_some_and(|expiry| ctx.decision.now < expiry)
            && !ctx.confirmable().any(is_released)
        {
            Err((Invariant::Preservation, "it is preserved"))
        } else if retention::must_be_retained(ctx, machine) {
            Err((Invariant::Retention, "it is unhealthy under the policy Retain"))
        } else if !machine.past.joined
            || machine.is_failed()
            || !self.deleted_for_node.iter().any(is_later)
        {
            Ok(Feature::NodeDeletion)
        } else if ctx.confirmable().all(is_braked) {
            Err((Invariant::OutageBrake, "most of its neighbours have lost their Node too"))
        } else if !ctx.confirmable().any(|moment| self.has_replacement_slot(ctx, machine, moment)) {
            Err((Invariant::ReplacementLimit, "its group is replacing all that it may"))
        } else {
            Ok(Feature::NodeDeletion)
        }
    }

    fn by_set(&mut self, ctx: &OracleContext<'_>, machine: &Stored) -> Reason {
        let Some(set) = ctx.before.owner_of(Kind::MachineSet, machine) else {
            return Err((Invariant::MachineDeletion, "no set owns it"));
        };
        if retention::must_be_retained(ctx, machine) {
            return Err((Invariant::Retention, "it is unhealthy under the policy Retain"));
        }
        if set.is_deleting() {
            return Ok(Feature::SetDeletion);
        }
        if self.chosen_by_autoscaler.contains(machine.name()) && is_marked(ctx, machine) {
            return Ok(Feature::AutoscalersChoice);
        }
        let preserved = ctx.confirmable().all(|moment| is_preserved(ctx, machine, moment));
        let is_unanswered = self.failed_unanswered.contains(machine.name());
        let unprotected = machine.is_failed() && !preserved && !is_unanswered;
        if unprotected && !preservation::is_due_for_auto_preservation(ctx, machine, set) {
            let expired = machine.expiry().is_some();
            return Ok(if expired { Feature::ExpiredPreservation } else { Feature::Failure });
        }
        if stand_ins::is_spent(ctx, machine) {
            return Ok(Feature::SpentStandIn);
        }
        let as_planned = machine.planned_cause().map(|_| planned::judge_end(ctx, machine));
        if let Some(Ok(reason)) = as_planned {
            return Ok(reason);
        }
        if self.is_surplus(ctx, machine, set, preserved) {
            self.deleted_as_surplus.insert(machine.name().to_owned());
            return Ok(if preserved { Feature::PreservedSurplus } else { Feature::Surplus });
        }
        if let Some(Err(why)) = as_planned {
            return Err((Invariant::Gate, why));
        }
        Err(match (preserved, unprotected) {
            (false, _) if is_unanswered => (Invariant::Silence, "it failed on silence alone"),
            (true, _) => (Invariant::Preservation, "it is preserved, and others could have gone"),
            (_, true) => (Invariant::Preservation, "its set had room to preserve it"),
            _ => (Invariant::MachineDeletion, "its set has no surplus"),
        })
    }

    /// A preserved machine is surplus only if the preserved ones alone are too many.
    fn is_surplus(
        &self,
        ctx: &OracleContext<'_>,
        machine: &Stored,
        set: &Stored,
        preserved: bool,
    ) -> bool {
        let sets =
            ctx.confirmable().filter_map(|moment| moment.owner_of(Kind::MachineSet, machine));
        let size = sets.map(|set| set.replicas()).min().unwrap_or(0);
        ctx.confirmable().any(|moment| {
            let candidates = moment.children(Kind::Machine, set).filter(|other| {
                other.is_replica(moment)
                    && !self.deleted_as_surplus.contains(other.name())
                    && (!preserved
                        || is_preserved(ctx, other, moment)
                        || planned::is_exempt_from_rollout(other, moment, moment)
                        || preservation::is_about_to_be_preserved(other, moment))
            });
            candidates.count() as i64 > size
        })
    }
}

type Reason = Result<Feature, (Invariant, &'static str)>;

fn is_marked(ctx: &OracleContext<'_>, machine: &Stored) -> bool {
    let marked_at = machine.annotation(annotation::MARKED_FOR_DELETION_TIME).and_then(parse_time);
    let sets = ctx.confirmable().filter_map(|moment| moment.owner_of(Kind::MachineSet, machine));
    let scaled_at =
        sets.filter_map(|set| parse_time(set.annotation(annotation::SCALER_TIME)?)).max();
    machine.annotation(annotation::PRIORITY) == Some("1")
        && marked_at.is_some()
        && marked_at <= scaled_at
}

fn of_retained(ctx: &OracleContext<'_>, machine: &Stored) -> Reason {
    let origin = machine.label(label::RETAINED_FROM).unwrap_or_default();
    let is_torn_down = |moment: Moment<'_>| {
        let deployment = moment.get(Kind::MachineDeployment, origin);
        deployment.is_none_or(|d| d.is_deleting() || d.replicas() == 0)
    };
    if machine.is_forced() && ctx.confirmable().any(is_torn_down) {
        Ok(Feature::RetainedAtTeardown)
    } else {
        Err((Invariant::Retention, "it is retained"))
    }
}
