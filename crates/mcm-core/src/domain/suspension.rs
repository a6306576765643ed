//! The emergency stop, `suspend-until`: no machine is failed, drained or deleted while it lasts.
//!
//! Only the label `force-deletion=True` passes, so that Gardener can still hibernate a cluster.

use std::fmt;

use jiff::Timestamp;
use mcm_api::keys::annotation::{SUSPEND_UNTIL, SUSPENSION_SEEN};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::pool_settings::{HasTemplate, is_off, suspension_end};
use super::retention;
use crate::engine::View;
use crate::object::{Kind, Meta, Scope};
use crate::plan::{CONTINUE, Flow, Plan, Step};
use crate::store::owner_of;

/// A suspension that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Suspension(Timestamp);

impl Suspension {
    /// An invalid value is read as `forever`.
    pub(crate) fn on(owner: &impl HasTemplate, now: Timestamp) -> Option<Self> {
        let text = owner.setting(SUSPEND_UNTIL).filter(|text| !is_off(text))?;
        let end = suspension_end(text).unwrap_or(Timestamp::MAX);
        (now < end).then_some(Self(end))
    }

    /// The set's own copy or, until that is written, its deployment's.
    pub(crate) fn of_set(set: &MachineSet, view: View<'_>) -> Option<Self> {
        let deployment = owner_of::<MachineDeployment, _>(set, view.store);
        Self::on(set, view.now).max(deployment.and_then(|it| Self::on(it, view.now)))
    }

    /// A retained machine follows the deployment that it has left. For any other machine without a
    /// set, as after a migration, it is not known which pool is its own.
    pub(crate) fn of_machine(machine: &Machine, view: View<'_>) -> Option<Self> {
        if retention::has_force_label_true(machine) {
            return None;
        }
        match (owner_of(machine, view.store), retention::origin_of(machine)) {
            (Some(set), _) => Self::of_set(set, view),
            (None, Some(origin)) => {
                let sets = view.store.all::<MachineSet>();
                let left = sets.filter(|set| retention::origin_of_set(set) == origin);
                left.filter_map(|set| Self::of_set(set, view)).max()
            }
            (None, None) => Self::of_any_pool(view),
        }
    }

    /// For orphans. A driver may list the VMs of every pool under any class.
    pub(crate) fn of_any_pool(view: View<'_>) -> Option<Self> {
        view.store.all::<MachineSet>().filter_map(|set| Self::of_set(set, view)).max()
    }

    /// Stops for a live list of the sets, if their watch may have missed the suspension of this
    /// Machine or, with `None`, of an orphan. A set marks the machines that it is losing while it is
    /// suspended, so that other deletions need no request.
    pub(crate) fn refresh(machine: Option<&Machine>, view: View<'_>, plan: &mut Plan) -> Flow {
        let is_in_doubt = |machine: &Machine| {
            !retention::has_force_label_true(machine)
                && (machine.annotation(SUSPENSION_SEEN).is_some()
                    || owner_of::<MachineSet, _>(machine, view.store).is_none())
        };
        if view.store.all::<MachineSet>().next().is_none() || !machine.is_none_or(is_in_doubt) {
            return CONTINUE;
        }
        view.refresh_all(Scope::All(Kind::MachineSet), plan)
    }

    /// The marks that [`Self::refresh`] goes by.
    pub(crate) fn marks(machines: &[&Machine], view: View<'_>) -> Vec<Step> {
        let held = machines.iter().filter(|it| it.is_deleting());
        held.filter(|machine| Self::of_machine(machine, view).is_some())
            .filter_map(|machine| {
                Step::edit(*machine, |it| it.set_annotation(SUSPENSION_SEEN, "true"))
            })
            .collect()
    }

    /// `None` is `forever`.
    pub(crate) fn end(self) -> Option<Timestamp> {
        (self.0 < Timestamp::MAX).then_some(self.0)
    }
}

impl fmt::Display for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.end() {
            Some(end) => write!(f, "all disruption is suspended until {end}"),
            None => write!(f, "all disruption is suspended until {SUSPEND_UNTIL} is removed"),
        }
    }
}
