//! The lines in which driver calls wait for their turn.

use super::Call;
use crate::object::Meta;

/// Each kind has turns reserved for it, so that slow calls of one kind starve no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LaneKind {
    /// Status calls, listings and the rest of what is quick.
    Lookup,
    Deletion,
    /// `CreateMachine`, and the status call that leads up to it.
    Creation,
}

/// The calls of one kind for one class. Classes may be of different accounts or regions, so the
/// throttling of one does not slow down another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallLane {
    pub(crate) kind: LaneKind,
    class: String,
}

impl LaneKind {
    pub(crate) fn of_class(self, class: &str) -> CallLane {
        CallLane { kind: self, class: class.to_owned() }
    }
}

impl CallLane {
    pub(crate) fn of(call: &Call) -> Self {
        match call {
            Call::CreateMachine(request) => LaneKind::Creation.of_class(request.class.name()),
            Call::DeleteMachine(permit) => LaneKind::Deletion.of_class(permit.class().name()),
            Call::InitializeMachine(request) | Call::GetMachineStatus(request) => {
                LaneKind::Lookup.of_class(request.class.name())
            }
            Call::ListMachines(request) => LaneKind::Lookup.of_class(request.class.name()),
            Call::GetVolumeIds(_) => LaneKind::Lookup.of_class(""),
        }
    }
}
