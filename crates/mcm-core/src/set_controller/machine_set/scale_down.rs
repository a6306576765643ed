//! Picks the victims of a scale-down.
//!
//! Machines that the autoscaler has marked go whatever the replicas are. The others are sorted by
//! [`DeletionRank`], and the lowest go until `spec.replicas` are left. The set deletes by this
//! choice, and its deployment uses the same one to foresee what a smaller set would lose.

use std::cell::LazyCell;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::Resource;
use mcm_api::keys::{annotation, label, value};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};

use crate::domain::node_identity::node_of;
use crate::domain::planned_request;
use crate::domain::preservation::protection::{self, PreservationState};
use crate::domain::readiness::is_selected_for_update;
use crate::domain::stand_in::{self, PAIR_PRIORITY};
use crate::engine::View;
use crate::object::Meta;
use crate::object::field_managers::{has_our_hold, is_applied_by_others};
use crate::set_controller::template::shares_template;
use crate::store::owner_of;

pub(crate) const MARKED_PRIORITY: &str = "1";
const DEFAULT_PRIORITY: i64 = 3;

/// A set's live machines, split by what a given size does to them. Each list is in the order of
/// deletion.
pub(crate) struct ScaleDownChoice<'a> {
    /// To be deleted because the autoscaler has marked them.
    pub(crate) marked: Vec<&'a Machine>,
    /// To be deleted because the set is too large.
    pub(crate) surplus: Vec<&'a Machine>,
    pub(crate) kept: Vec<&'a Machine>,
}

impl<'a> ScaleDownChoice<'a> {
    /// Marked machines count towards the scale-down, so that no other machine goes with them. Those
    /// in `to_preserve` rank as preserved already.
    pub(crate) fn of(
        set: &MachineSet,
        machines: impl Iterator<Item = &'a Machine>,
        to_preserve: &[&Machine],
        size: i64,
        scaler_time: Option<Timestamp>,
        view: View<'_>,
    ) -> Self {
        let mut machines: Vec<_> = machines.collect();
        let is_old_set = LazyCell::new(|| {
            let deployment = owner_of::<MachineDeployment, _>(set, view.store);
            deployment.is_some_and(|deployment| !shares_template(deployment, set))
        });
        machines.sort_by_cached_key(|machine| {
            let is_to_preserve = to_preserve.iter().any(|chosen| chosen.name() == machine.name());
            let mut rank = rank(machine, set, is_to_preserve, view);
            rank.is_exempt_from_rollout = rank.is_exempt_from_rollout && *is_old_set;
            rank
        });
        let (marked, mut surplus): (_, Vec<_>) =
            machines.into_iter().partition(|machine| is_marked(machine, scaler_time));
        let kept = surplus.split_off(surplus.len().saturating_sub(size.try_into().unwrap_or(0)));
        Self { marked, surplus, kept }
    }
}

/// The order of deletion: the lowest rank goes first. The fields are compared from top to bottom,
/// so their order is the policy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DeletionRank<'a> {
    /// In an old set, `do-not-disrupt` ranks last, so that the rollout can take all the others.
    is_exempt_from_rollout: bool,
    /// A Machine that cannot be decoded might be preserved or healthy, so it goes last.
    is_unreadable: bool,
    /// `None` is a machine that is not preserved, and goes before every preserved one.
    preservation: Option<PreservationRank>,
    /// The priority annotation. The autoscaler sets 1, the machines of a pair have 2, and the default
    /// is 3.
    priority: i64,
    /// When the autoscaler marked the machine. An unmarked one has the latest possible time.
    marked_at: Timestamp,
    /// By phase, from 0 up to 6 for `Running`, so that the least useful machine goes first.
    health: u8,
    /// The machine has `do-not-disrupt`, or someone else keeps the autoscaler from its Node.
    is_held: bool,
    /// A machine that asks for its replacement goes before those that do not.
    is_wanted: bool,
    /// The older machine goes first.
    created: Timestamp,
    /// Breaks ties, so that a set and its deployment always agree on the next victim.
    name: &'a str,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PreservationRank {
    /// A person's request that has not expired outlasts automatic preservation.
    is_requested: bool,
    /// The preservation that ends sooner goes first.
    state: PreservationState,
}

fn rank<'a>(
    machine: &'a Machine,
    set: &MachineSet,
    is_to_preserve: bool,
    view: View<'_>,
) -> DeletionRank<'a> {
    let node = node_of(view.store, machine);
    let state = protection::state_of(machine, node, view.now);
    let preservation =
        state.or(is_to_preserve.then_some(PreservationState::Pending)).map(|state| {
            let is_automatic = is_to_preserve || protection::is_automatic(machine);
            PreservationRank {
                is_requested: state != PreservationState::Expired && !is_automatic,
                state,
            }
        });
    let priority = machine.annotation(annotation::PRIORITY).and_then(|text| text.parse().ok());
    let health = match machine.phase() {
        // The machine is being drained for an in-place update, and its phase will soon say so.
        _ if node.is_some_and(is_selected_for_update) => 0,
        Phase::Failed => 1,
        Phase::CrashLoopBackOff => 2,
        Phase::Unknown => 3,
        Phase::Pending => 4,
        Phase::Available => 5,
        Phase::Running => 6,
        _ => 0,
    };
    let priority = priority.unwrap_or(DEFAULT_PRIORITY);
    let is_exempt = planned_request::is_exempt(machine, node);
    let is_held_by_others = |node: &Node| {
        node.annotation(annotation::SCALE_DOWN_DISABLED) == Some("true")
            && (!has_our_hold(node) || is_applied_by_others(node))
    };
    DeletionRank {
        is_exempt_from_rollout: is_exempt,
        is_unreadable: view.store.decode_error(machine).is_some(),
        preservation,
        priority: if stand_in::is_awaited(machine) {
            priority.min(PAIR_PRIORITY)
        } else {
            priority
        },
        marked_at: marked_at(machine).unwrap_or(Timestamp::MAX),
        health,
        is_held: is_exempt || node.is_some_and(is_held_by_others),
        is_wanted: planned_request::replace_value(machine, node, &set.spec.template).is_none(),
        created: machine.created(),
        name: machine.name(),
    }
}

/// Whether an in-place update has just moved the machine to its set, which may not have been scaled
/// up for it yet.
pub(crate) fn is_just_moved(machine: &Machine) -> bool {
    machine.label(label::UPDATE_RESULT) == Some(value::RESULT_SUCCESSFUL)
}

/// When the autoscaler last changed the replicas. A deployment copies this to its sets.
pub(crate) fn scaler_time(object: &impl Resource) -> Option<Timestamp> {
    object.annotation(annotation::SCALER_TIME)?.parse().ok()
}

/// Whether the autoscaler's mark is in effect. A mark counts only once the set's `scaler_time` has
/// reached it, which shows that the set has the reduced replicas too.
pub(super) fn is_marked(machine: &Machine, scaler_time: Option<Timestamp>) -> bool {
    machine.annotation(annotation::PRIORITY) == Some(MARKED_PRIORITY)
        && marked_at(machine).zip(scaler_time).is_some_and(|(marked, scaled)| marked <= scaled)
}

fn marked_at(machine: &Machine) -> Option<Timestamp> {
    machine.annotation(annotation::MARKED_FOR_DELETION_TIME)?.parse().ok()
}
