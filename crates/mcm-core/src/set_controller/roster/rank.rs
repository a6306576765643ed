//! The order in which a scale-down takes a set's machines.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::keys::{annotation, label, value};
use mcm_api::{Machine, Phase};

use super::entry::EntryContext;
use crate::domain::planned_request;
use crate::domain::preservation::protection::{self, PreservationState};
use crate::domain::readiness::is_selected_for_update;
use crate::domain::stand_in::{self, PAIR_PRIORITY};
use crate::object::field_managers::{has_our_hold, is_applied_by_others};
use crate::object::{Meta, Node};

const DEFAULT_PRIORITY: i64 = 3;

/// The order of deletion: the lowest rank goes first. The fields are compared from top to bottom,
/// so their order is the policy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeletionRank {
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
    pub(crate) name: Arc<str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PreservationRank {
    /// A person's request that has not expired outlasts automatic preservation.
    is_requested: bool,
    /// The preservation that ends sooner goes first.
    state: PreservationState,
}

impl DeletionRank {
    pub(super) fn of(
        machine: &Machine,
        name: &Arc<str>,
        node: Option<&Node>,
        is_to_preserve: bool,
        ctx: &EntryContext<'_>,
    ) -> Self {
        let EntryContext { set, basis, view, .. } = *ctx;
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
        Self {
            is_exempt_from_rollout: is_exempt && basis.is_old_set,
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
            name: name.clone(),
        }
    }
}

/// Whether an in-place update has just moved the machine to its set, which may not have been scaled
/// up for it yet.
pub(crate) fn is_just_moved(machine: &Machine) -> bool {
    machine.label(label::UPDATE_RESULT) == Some(value::RESULT_SUCCESSFUL)
}

pub(crate) fn marked_at(machine: &Machine) -> Option<Timestamp> {
    machine.annotation(annotation::MARKED_FOR_DELETION_TIME)?.parse().ok()
}
