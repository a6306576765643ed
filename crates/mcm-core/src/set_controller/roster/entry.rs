//! What a roster records of one machine.
//!
//! The entry of a usual machine may depend on the Machine, on its Node, and on what [`RosterBasis`]
//! covers. Whatever depends on more, such as the time or another machine, makes the machine unusual.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};
use strum::{EnumCount, EnumIter, IntoEnumIterator};

use super::rank::{DeletionRank, is_just_moved};
use super::{Counted, CountedAs};
use crate::domain::hold::{self, HoldReason};
use crate::domain::node_identity::{has_joined, has_plain_identity, node_of};
use crate::domain::pool_settings::{DisruptionDefaults, DisruptionSettings};
use crate::domain::preservation::protection;
use crate::domain::readiness::{is_available, is_live, is_ready, is_selected_for_update};
use crate::domain::{outage_record, planned_request, retention, stand_in};
use crate::engine::View;
use crate::object::{Meta, Node};
use crate::set_controller::counts;
use crate::set_controller::ownership::ValidSelector;
use crate::set_controller::rollout_record::has_been_unhealthy;
use crate::set_controller::rollout_taint::is_tainted;
use crate::set_controller::template::shares_template;
use crate::set_controller::wanted_spec::WantedSpec;
use crate::store::owner_of;

/// A Machine with any of these is unusual.
const UNUSUAL_ANNOTATIONS: [&str; 10] = [
    annotation::AUTO_PRESERVATION_WITHDRAWN,
    annotation::AWAITING_RETENTION,
    annotation::AWAITING_STAND_IN,
    annotation::KEPT_FROM_CASCADE,
    annotation::LEAVING_FOR_RETENTION,
    annotation::MARKED_FOR_DELETION_TIME,
    annotation::PASSED_OVER,
    annotation::PLANNED_REPLACEMENT,
    annotation::REPLACES,
    annotation::STAND_IN_TRY,
];

/// Why a stage of a reconcile may have to look at a machine. The stage still decides for itself.
#[derive(Clone, Copy, Debug, PartialEq, EnumCount, EnumIter)]
pub(crate) enum Concern {
    /// See [`is_unusual`].
    Unusual,
    /// The set controls it and does not select it. Such a machine has no other concern, and is not
    /// counted.
    Unselected,
    Undeleted,
    Deleting,
    /// It has a disruption mark, and is not being deleted.
    Marked,
    /// A replica that has never been in service.
    Unjoined,
    /// It has failed, or may be about to.
    Failing,
    HasBeenUnhealthy,
    /// It belongs in `status.failedMachines`.
    ReportedFailure,
    /// It lacks a setting of the set's template.
    Outdated,
    Exempt,
    /// This and the rest are about the marks of a rollout on its Node.
    Tainted,
    Untainted,
    HeldForRollout,
    Unheld,
    HeldForReplacement,
    Candidate,
    NoCandidate,
}

/// How a machine counts towards a deployment's minimum of available machines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Availability {
    Available,
    /// Unavailable but not unhealthy: just restored by a migration, being updated in place, or about
    /// to be replaced without surge.
    Transitional,
    Unavailable,
    /// Unreachable under the outage brake, and so possibly at work.
    Braked,
}

impl Availability {
    fn of(machine: &Machine, node: Option<&Node>) -> Self {
        let restored = *machine.phase() == Phase::Unset && !machine.spec.provider_id.is_empty();
        if outage_record::is_braked(machine) {
            Self::Braked
        } else if restored
            || node.is_some_and(is_selected_for_update)
            || stand_in::goes_first(machine)
        {
            Self::Transitional
        } else if is_available(machine) {
            Self::Available
        } else {
            Self::Unavailable
        }
    }

    pub(crate) fn from_counts(counted: CountedAs) -> Self {
        let all = [
            (Counted::InService, Self::Available),
            (Counted::Transitional, Self::Transitional),
            (Counted::Braked, Self::Braked),
        ];
        all.into_iter().find(|(it, _)| counted.has(*it)).map_or(Self::Unavailable, |(_, it)| it)
    }
}

/// What the entries take from the set's deployment. They also read the set's selector and template.
#[derive(Clone, Default)]
pub(crate) struct RosterBasis {
    /// The set's template is not its deployment's.
    pub(crate) is_old_set: bool,
    settings: DisruptionSettings,
}

impl RosterBasis {
    /// `deployment` is the one that controls the set, or is about to adopt it.
    pub(crate) fn of(
        set: &MachineSet,
        deployment: Option<&MachineDeployment>,
        defaults: &DisruptionDefaults,
        view: View<'_>,
    ) -> Self {
        let owner = owner_of::<MachineDeployment, _>(set, view.store);
        Self {
            is_old_set: owner.is_some_and(|owner| !shares_template(owner, set)),
            settings: match deployment {
                Some(deployment) => DisruptionSettings::of(deployment, defaults),
                None => DisruptionSettings::of(set, defaults),
            },
        }
    }
}

pub(super) struct EntryContext<'a> {
    pub(super) set: &'a MachineSet,
    /// Without a valid selector, the owner references alone decide.
    selector: Option<ValidSelector<'a>>,
    pub(super) basis: &'a RosterBasis,
    pub(super) view: View<'a>,
}

impl<'a> EntryContext<'a> {
    pub(super) fn new(set: &'a MachineSet, basis: &'a RosterBasis, view: View<'a>) -> Self {
        Self { set, selector: ValidSelector::of(set.spec.selector.as_ref()).ok(), basis, view }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct RosterEntry {
    pub(super) counted: CountedAs,
    pub(super) concerns: [bool; Concern::COUNT],
    /// Of a live replica.
    pub(super) rank: Option<Arc<DeletionRank>>,
    /// Of a live machine.
    pub(super) created: Option<Timestamp>,
    pub(super) age_limit: Option<Timestamp>,
}

impl RosterEntry {
    pub(super) fn of(
        machine: &Machine,
        name: &Arc<str>,
        is_to_preserve: bool,
        ctx: &EntryContext<'_>,
    ) -> Self {
        if ctx.selector.as_ref().is_some_and(|it| !it.matches(machine.labels())) {
            return Self { concerns: concerns(|it| it == Concern::Unselected), ..Self::default() };
        }
        let (set, store) = (ctx.set, ctx.view.store);
        let node = node_of(store, machine);
        let (live, available) = (is_live(machine), is_available(machine));
        let is_replica = !stand_in::is_stand_in(machine, store);
        let has_arrived = available || has_joined(machine, None);
        let is_exempt = planned_request::is_exempt(machine, node);
        let availability = Availability::of(machine, node);
        let counted = CountedAs::by(|counted| match counted {
            Counted::Machine => true,
            Counted::Replica => is_replica,
            Counted::Live => live,
            Counted::FullyLabelled => {
                let mut labels = set.spec.template.metadata.labels.iter();
                labels.all(|(key, value)| machine.labels().get(key) == Some(value))
            }
            Counted::Ready => is_ready(machine),
            Counted::Available => available,
            Counted::AvailableReplica => available && is_replica,
            Counted::PreservedFailure => counts::is_preserved_failure(machine),
            Counted::AutoPreserved => protection::is_automatic(machine),
            Counted::Served => {
                machine.has_finalizer(finalizer::MANAGER)
                    && !machine.spec.provider_id.is_empty()
                    && machine.spec.class.name == set.spec.template.spec.class.name
            }
            Counted::Arrived => has_arrived,
            Counted::Exempt => is_exempt,
            Counted::InService => availability == Availability::Available,
            Counted::Transitional => availability == Availability::Transitional,
            Counted::Braked => availability == Availability::Braked,
        });
        let live_node = node.filter(|_| live);
        let is_candidate = |node: &Node| node.label(label::CANDIDATE_FOR_UPDATE).is_some();
        let is_held_for = |reason| node.is_some_and(|it| hold::is_held_for(it, machine, reason));
        let concerns = concerns(|concern| match concern {
            Concern::Unusual => is_unusual(machine, node, ctx),
            Concern::Unselected => false,
            Concern::Undeleted => !machine.is_deleting(),
            Concern::Deleting => machine.is_deleting(),
            Concern::Marked => {
                !machine.is_deleting() && machine.annotation(annotation::DISRUPTION).is_some()
            }
            Concern::Unjoined => is_replica && !has_arrived,
            Concern::Failing => !machine.is_deleting() && retention::is_failing(machine, node),
            Concern::HasBeenUnhealthy => has_been_unhealthy(machine),
            Concern::ReportedFailure => counts::is_reported_failure(machine, store),
            Concern::Outdated => WantedSpec::of(set, machine, store).is_some(),
            Concern::Exempt => is_exempt,
            Concern::Tainted => live_node.is_some_and(is_tainted),
            Concern::Untainted => live_node.is_some_and(|node| !is_tainted(node)),
            Concern::HeldForRollout => is_held_for(HoldReason::Rollout),
            Concern::Unheld => {
                live_node.is_some_and(|node| hold::needs_hold(node, machine, HoldReason::Rollout))
            }
            Concern::HeldForReplacement => is_held_for(HoldReason::Replacement),
            Concern::Candidate => live_node.is_some_and(is_candidate),
            Concern::NoCandidate => live_node.is_some_and(|node| !is_candidate(node)),
        });
        let rank = || Arc::new(DeletionRank::of(machine, name, node, is_to_preserve, ctx));
        let max_age = ctx.basis.settings.max_age.filter(|_| available && is_replica);
        let born = planned_request::born(machine, node);
        Self {
            counted,
            concerns,
            rank: (live && is_replica).then(rank),
            created: live.then(|| machine.created()),
            age_limit: max_age.map(|max_age| planned_request::age_limit(machine, born, max_age)),
        }
    }

    pub(super) fn has(&self, concern: Concern) -> bool {
        self.concerns.get(concern as usize) == Some(&true)
    }
}

fn concerns(mut test: impl FnMut(Concern) -> bool) -> [bool; Concern::COUNT] {
    let mut all = Concern::iter();
    std::array::from_fn(|_| all.next().is_some_and(&mut test))
}

/// Whether the machine is judged in every reconcile: it has failed, is kept, marked by the
/// autoscaler, being replaced or updated in place, or it takes a search to tell its Node. A machine
/// that merely starts, runs, is unhealthy or drains is usual.
fn is_unusual(machine: &Machine, node: Option<&Node>, ctx: &EntryContext<'_>) -> bool {
    let (template, settings) = (&ctx.set.spec.template, &ctx.basis.settings);
    let is_node_unusual = |node: &Node| {
        is_selected_for_update(node)
            || node.label(label::UPDATE_RESULT).is_some()
            || (machine.is_deleting() && counts::is_terminating_after_failure(node))
    };
    matches!(machine.phase(), Phase::Failed | Phase::InPlaceUpdateFailed)
        || UNUSUAL_ANNOTATIONS.iter().any(|key| machine.annotation(key).is_some())
        || retention::is_retained(machine)
        || is_just_moved(machine)
        || protection::is_automatic(machine)
        || protection::may_be_preserved(machine, node)
        || planned_request::by_signal(machine, node, template, settings).is_some()
        || node.is_some_and(is_node_unusual)
        || !has_plain_identity(ctx.view.store, machine)
}
