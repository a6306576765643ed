//! Freezes a set that has far more machines than it should. A frozen set creates none, so that a
//! fault cannot create VMs without limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase, SetCondition};

use super::{SetContext, status};
use crate::domain::node_identity::{has_joined, node_of};
use crate::domain::readiness::is_live;
use crate::domain::retention::is_leaving;
use crate::domain::stand_in::PlannedMark;
use crate::object::Meta;
use crate::object::time::after;
use crate::plan::{Event, Plan, Step};
use crate::set_controller::counts::{count, is_terminating_after_failure};
use crate::set_controller::roster::{Concern, Counted};
use crate::set_controller::strategy::any_surge;
use crate::set_controller::{SetSettings, scale_down};
use crate::store::{Store, owner_of};

pub(crate) const FROZEN: &str = "Frozen";
pub(crate) const LABEL_VALUE: &str = "True";

#[derive(Debug, PartialEq)]
pub(super) enum FreezeDecision {
    Unchanged,
    /// Carries the message of the `Frozen` condition.
    Freeze(String),
    Unfreeze,
}

pub(crate) fn has_label(object: &impl Meta) -> bool {
    object.label(label::FREEZE) == Some(LABEL_VALUE)
}

pub(crate) fn condition(set: &MachineSet) -> Option<&SetCondition> {
    status::condition(set, FROZEN)
}

pub(crate) fn is_frozen(set: &MachineSet) -> bool {
    has_label(set) || condition(set).is_some()
}

#[derive(Default)]
pub(super) struct OvershootTracker {
    /// The set's replicas at the last check.
    size: Option<i64>,
    /// How many machines are leaving because the replicas fell. They do not count as overshoot.
    scaling_down: i64,
    /// After a manual unfreeze: until when, and up to how many machines, the set stays unfrozen.
    manual_unfreeze: Option<(Timestamp, i64)>,
    /// The UIDs of the machines that joined and then failed, by name. A deletion overwrites both
    /// facts in the Machine's status.
    failed_after_join: BTreeMap<String, String>,
}

struct MachineCounts {
    all: i64,
    live: i64,
}

impl OvershootTracker {
    pub(super) fn check(&mut self, ctx: SetContext<'_>, plan: &mut Plan) -> FreezeDecision {
        let SetContext { set, roster, settings, view, .. } = ctx;
        let judged = self.machines_to_judge(ctx);
        let others = MachineCounts {
            all: (roster.all.of(Counted::Replica) - count(&judged, |_| true)).into(),
            live: (roster.ranked.of(Counted::Machine) - count(&judged, is_live)).into(),
        };
        let mut machines = self.without_failed_after_join(&judged, view.store);
        // The surge bounds the machines that drain after a planned replacement.
        machines.retain(|machine| !machine.is_deleting() || PlannedMark::on(machine).is_none());
        let count = self.count(set, &machines, others, settings);
        if set.annotation(annotation::UNFREEZE).is_some() {
            self.manual_unfreeze = Some((after(view.now, settings.overshoot_period), count));
            return FreezeDecision::Unfreeze;
        }
        self.manual_unfreeze.take_if(|(until, limit)| view.now >= *until || count > *limit);

        let upper = (expected_max(set, view.store) + i64::from(settings.safety_up)).max(1);
        let lower = (upper - i64::from(settings.safety_down.max(1))).max(0);
        let frozen = is_frozen(set);
        if count <= lower || (count < upper && !frozen) {
            return FreezeDecision::Unfreeze;
        }
        if let Some((until, _)) = self.manual_unfreeze.filter(|_| !frozen) {
            plan.requeue_at(until);
            return FreezeDecision::Unfreeze;
        }
        FreezeDecision::Freeze(format!(
            "MachineSet {} has {count} machines, and is frozen from {upper} on",
            set.name()
        ))
    }

    /// The replicas that may not count against the limit. The first check looks at all.
    fn machines_to_judge<'a>(&self, ctx: SetContext<'a>) -> Vec<&'a Machine> {
        let SetContext { roster, unusual_replicas, view, .. } = ctx;
        let is_replica = |machine: &&Machine| roster.is_counted(machine, Counted::Replica);
        if self.size.is_none() {
            return roster.machines(view.store).filter(is_replica).collect();
        }
        let failed = self.failed_after_join.keys().filter_map(|it| view.store.get::<Machine>(it));
        let usual = failed.map(Arc::as_ref).filter(|it| !roster.concerns(it, Concern::Unusual));
        usual.filter(is_replica).chain(unusual_replicas.iter().copied()).collect()
    }

    fn has_failed_after_join(&self, machine: &Machine) -> bool {
        self.failed_after_join.get(machine.name()).is_some_and(|uid| uid == machine.id())
    }

    /// Leaves out the machines that are being replaced after they had joined. The machine
    /// controller limits how fast those fail, so their replacement cannot run away.
    fn without_failed_after_join<'a>(
        &mut self,
        machines: &[&'a Machine],
        store: &Store,
    ) -> Vec<&'a Machine> {
        let failed_after_join = |machine: &&&Machine| {
            let node = || node_of(store, machine);
            if *machine.phase() == Phase::Failed {
                return has_joined(machine, node());
            }
            machine.is_deleting()
                && (self.has_failed_after_join(machine)
                    || (machine.annotation(annotation::JOIN_DURATION).is_some()
                        && node().is_some_and(is_terminating_after_failure)))
        };
        let failed = machines.iter().filter(failed_after_join);
        self.failed_after_join = failed.map(|it| (it.name().into(), it.id().into())).collect();
        let is_replaced =
            |m: &Machine| is_leaving(m) || (m.is_deleting() && self.has_failed_after_join(m));
        machines.iter().copied().filter(|machine| !is_replaced(machine)).collect()
    }

    /// The machines that count against the limit: all but those of an ordinary scale-down.
    /// `others` are the replicas that needed no judgement.
    fn count(
        &mut self,
        set: &MachineSet,
        machines: &[&Machine],
        others: MachineCounts,
        settings: &SetSettings,
    ) -> i64 {
        let scaler_time = scale_down::scaler_time(set);
        let unmarked = |machine: &Machine| !scale_down::is_marked(machine, scaler_time);
        let all = others.all + i64::from(count(machines, unmarked));
        let live = others.live
            + i64::from(count(machines, |machine| unmarked(machine) && is_live(machine)));
        let size = i64::from(set.spec.replicas);
        let leaving = all - live.min(size);
        self.scaling_down = match self.size.replace(size) {
            Some(earlier) => (self.scaling_down + (earlier - size).max(0)).min(leaving),
            None if is_frozen(set) => 0,
            None => {
                let machines: Vec<_> = machines.iter().copied().filter(|m| unmarked(m)).collect();
                let unreplaced = leaving - replaced(&machines) - (size - live).max(0);
                unreplaced.max((live - size).max(0) + healthy_at_deletion(&machines, settings))
            }
        };
        all - self.scaling_down
    }
}

/// How many terminating machines have a successor, created since their deletion began.
///
/// After a restart the controller does not know why machines terminate. Taking them all for a
/// scale-down would raise the limit with each restart, so it discounts only the unreplaced ones.
fn replaced(machines: &[&Machine]) -> i64 {
    let mut deletions: Vec<_> = machines.iter().filter_map(|machine| machine.deleted()).collect();
    let mut lives: Vec<_> = machines.iter().map(|it| (it.created(), it.deleted())).collect();
    deletions.sort();
    lives.sort();
    let mut lives = lives.into_iter();
    // Times have whole seconds: a machine that came and went in one is no successor, least of all its own.
    let mut has_successor =
        |at| lives.any(|(made, gone)| made >= at && gone.is_none_or(|it| it > at));
    deletions.into_iter().map(|deleted| i64::from(has_successor(deleted))).sum()
}

/// How many terminating machines are neither failed creations nor successors of one that still
/// terminates. They look replaced, but a scale-down followed by a scale-up explains them.
fn healthy_at_deletion(machines: &[&Machine], settings: &SetSettings) -> i64 {
    let first_deletion = machines.iter().filter_map(|machine| machine.deleted()).min();
    let is_successor = |machine: &Machine| {
        machine.deleted() != first_deletion && Some(machine.created()) >= first_deletion
    };
    let was_healthy = |machine: &Machine| {
        !matches!(machine.phase(), Phase::Failed | Phase::Terminating)
            || machine.annotation(annotation::JOIN_DURATION).is_some()
            || (!settings.has_target && !machine.spec.provider_id.is_empty())
    };
    count(machines, |it| it.is_deleting() && was_healthy(it) && !is_successor(it)).into()
}

/// How many machines the set may have without anything being wrong.
fn expected_max(set: &MachineSet, store: &Store) -> i64 {
    let size = i64::from(set.spec.replicas);
    match owner_of::<MachineDeployment, _>(set, store) {
        // The set's replicas count too, since the deployment's fall a moment earlier.
        Some(owner) => size.max(i64::from(owner.spec.replicas) + any_surge(&owner.spec)),
        None => 2 * size,
    }
}

/// Adds or removes the freeze label, once the `Frozen` condition has been added or removed.
pub(super) fn sync_label(set: &MachineSet, freeze: &FreezeDecision) -> Option<Step> {
    let name = set.name();
    match (freeze, condition(set)) {
        (FreezeDecision::Freeze(_), Some(_)) if !has_label(set) => {
            let message = format!("Froze MachineSet {name}, because it has far too many machines");
            let step = Step::edit(set, |set| set.set_label(label::FREEZE, LABEL_VALUE))?;
            Some(step.then(Event::normal(set, "FrozeMachineSet", message)))
        }
        (FreezeDecision::Unfreeze, None)
            if has_label(set) || set.annotation(annotation::UNFREEZE).is_some() =>
        {
            let step = Step::edit(set, |set| {
                set.remove_label(label::FREEZE);
                set.remove_annotation(annotation::UNFREEZE);
            })?;
            let message = format!("Unfroze MachineSet {name}");
            Some(step.then(Event::normal(set, "UnfrozeMachineSet", message)))
        }
        _ => None,
    }
}
