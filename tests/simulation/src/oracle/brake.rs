//! The outage brake: when so many machines are unreachable that none may be replaced.

use mcm_core::Kind;

use super::stand_ins::is_outage_ruled_out;
use crate::history::HistorySetup;
use crate::store::Moment;
use crate::stored::Stored;

/// An outage takes at least this many lost machines.
pub(super) const MIN_LOST: usize = 3;

/// The outage brake: the machine and most of its neighbours are silent or have no Node.
pub(super) fn holds(setup: &HistorySetup, machine: &Stored, moment: Moment<'_>) -> bool {
    !is_outage_ruled_out(machine)
        && is_in_outage(setup, machine, moment, |node| node.readiness() == "Unknown")
}

/// Whether the machine says anything about the network.
pub(super) fn counts(machine: &Stored, moment: Moment<'_>) -> bool {
    machine.past.joined
        && !machine.is_deleting()
        && !machine.is_retained()
        && !machine.is_failed()
        && moment.original_of(machine).is_none()
}

/// The machine and most of its neighbours have no Node, or one of which `is_lost` is true.
pub(crate) fn is_in_outage(
    setup: &HistorySetup,
    machine: &Stored,
    moment: Moment<'_>,
    is_lost: impl Fn(&Stored) -> bool,
) -> bool {
    let percent = usize::from(setup.outage_percent);
    let counts = |machine: &Stored| counts(machine, moment);
    let is_lost = |member: &Stored| moment.node_of(member).is_none_or(&is_lost);
    let is_outage = |only_group: bool| {
        let members = moment.all(Kind::Machine).filter(|member| counts(member));
        let members = members.filter(|member| !only_group || moment.share_a_group(machine, member));
        let (joined, lost) = members.fold((0, 0), |(j, l), m| (j + 1, l + usize::from(is_lost(m))));
        lost >= MIN_LOST && lost * 100 >= joined * percent
    };
    percent > 0 && counts(machine) && is_lost(machine) && (is_outage(true) || is_outage(false))
}
