//! What preservation and retention forbid the rest of the machine controller to do.

use crate::machines::pass::Pass;
use crate::retention;

/// Whether the machine stays when its Node is deleted.
pub(in crate::machines) fn outlives_its_node(pass: &Pass<'_>) -> bool {
    retention::is_promised(pass.machine)
}

/// Why a deleted Machine keeps its VM for now, as words that continue "The deletion waits: ".
pub(in crate::machines) fn deletion_veto(_: &Pass<'_>) -> Option<String> {
    None
}
