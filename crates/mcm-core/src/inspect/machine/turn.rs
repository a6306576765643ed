//! Explains a creation or deletion that waits to call the driver.

use mcm_api::LastOperation;

use crate::domain::description::{self, DeletionStep};
use crate::inspect::Explanation;
use crate::plan::{CONTINUE, Flow, STOP};

/// Stops if the operation waits for its turn, or for a cloud that throttles.
pub(super) fn check_wait(operation: &LastOperation, answer: &mut Explanation) -> Flow {
    let note = DeletionStep::note_in(operation);
    if description::says_throttled(operation) {
        answer.state("Throttled", note).waits_for("The cloud's rate limit.");
        answer.next("The controller calls at the rate that the cloud accepts.");
    } else if description::says_awaits_turn(operation) {
        answer.state("Queued", note).waits_for("Other driver calls to end.");
        answer.next("The controller calls the driver when the machine's turn has come.");
    } else {
        return CONTINUE;
    }
    STOP
}
