//! What blocks a drain or another step of a deletion, in the form that the status needs.

use mcm_api::OperationState;

use crate::domain::description::quote;
use crate::machine_controller::context::ReconcileContext;
use crate::object::{Kind, Node};
use crate::plan::{ApiError, Cause, Flow, Verb};

#[derive(Clone)]
pub(crate) struct Blocker {
    /// Whole sentences for `lastOperation.description`.
    pub(crate) note: String,
    /// The cause alone, for use in other messages.
    pub(crate) cause: String,
    /// `Failed` aborts Gardener's reconciliation, so it is used only if a person must act.
    pub(crate) state: OperationState,
    pub(crate) quotes_error: bool,
}

impl Blocker {
    pub(crate) fn waiting(cause: String) -> Self {
        let note = format!("{cause}.");
        Self { note, cause, state: OperationState::Processing, quotes_error: false }
    }

    pub(super) fn failed(cause: &str) -> Self {
        let cause = quote(&cause);
        let note = format!("Drain failed due to - {cause}. Will retry in next sync.");
        Self { note, cause, state: OperationState::Failed, quotes_error: false }
    }

    pub(super) fn request_failed(error: &ApiError) -> Self {
        let is_rejected = error.cause == Cause::Rejected;
        let state = if is_rejected { OperationState::Failed } else { OperationState::Processing };
        Self { state, quotes_error: true, ..Self::failed(&error.message) }
    }

    /// The error of the Node's live read, if that is failing.
    pub(crate) fn of_node_read(ctx: &ReconcileContext<'_>) -> Option<Self> {
        ctx.view.failure(Verb::Get, Kind::Node).map(Self::request_failed)
    }

    /// A failed request of any deletion step. `note` builds the description from the error's text.
    pub(crate) fn quoting(error: &ApiError, note: impl FnOnce(&str) -> String) -> Self {
        let blocker = Self::request_failed(error);
        Self { note: note(&blocker.cause), ..blocker }
    }
}

/// Patches the Node, and reports a patch that is failing.
pub(super) fn patch_node(
    ctx: &mut ReconcileContext<'_>,
    edit: impl FnOnce(&mut Node),
) -> Result<Flow, Blocker> {
    let write = ctx.edit_node(edit);
    let failure = ctx.view.failure(Verb::Patch, Kind::Node).filter(|_| write.is_break());
    failure.map_or(Ok(write), |error| Err(Blocker::request_failed(error)))
}
