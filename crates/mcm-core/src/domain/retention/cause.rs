//! When and why a retained machine failed. An annotation keeps that, because the status forgets it
//! when the Node recovers, and in a control plane migration.

use jiff::Timestamp;
use mcm_api::keys::annotation::RETAINED_BECAUSE;
use mcm_api::{Machine, Phase};

use crate::domain::description::quote;
use crate::object::Meta;

pub(crate) struct RetentionCause<'a> {
    pub(crate) at: Timestamp,
    pub(crate) description: &'a str,
}

impl<'a> RetentionCause<'a> {
    /// The stored cause, or else the failure that the status still shows.
    pub(crate) fn of(machine: &'a Machine) -> Option<Self> {
        let stored = machine.annotation(RETAINED_BECAUSE).and_then(|text| {
            let (at, description) = text.split_once(' ')?;
            Some(Self { at: at.parse().ok()?, description })
        });
        stored.or_else(|| Self::in_status(machine))
    }

    fn in_status(machine: &'a Machine) -> Option<Self> {
        let status = machine.status_or_empty();
        let at = status.current_status.last_update_time.as_ref()?.0;
        matches!(machine.phase(), Phase::Failed | Phase::Unknown | Phase::InPlaceUpdateFailed)
            .then_some(Self { at, description: &status.last_operation.description })
    }

    /// Stores the failure that the status shows. A machine that has recovered keeps the earlier one.
    pub(crate) fn record(machine: &mut Machine) {
        let cause = RetentionCause::in_status(machine);
        if let Some(text) = cause.map(|it| format!("{} {}", it.at, quote(&it.description))) {
            machine.set_annotation(RETAINED_BECAUSE, text);
        }
    }
}
