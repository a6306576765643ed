//! The last part of the drain timeout, in which no pod waits for its turn any more.
//!
//! A pod may wait for an earlier wave, for another pod's volumes, or under an invalid rule. It would
//! otherwise be deleted at the timeout, without a grace period and regardless of its budget,
//! although it was never asked to leave.

use jiff::{SignedDuration, Timestamp};

use crate::machine_controller::context::ReconcileContext;
use crate::object::time::{minutes, seconds, stamp};

const LONGEST: SignedDuration = minutes(5);

/// How long after the first try the last call begins. In whole seconds, like the stored first try.
fn delay(timeout: SignedDuration) -> SignedDuration {
    seconds(timeout.as_secs()).saturating_sub(seconds(timeout.as_secs() / 10).min(LONGEST))
}

pub(super) fn has_come(ctx: &mut ReconcileContext<'_>, first_try: Timestamp) -> bool {
    ctx.has_lasted(first_try, delay(ctx.limits.drain))
}

/// The first try of a drain whose pods still wait for their turn. It moves if the last call has
/// passed unseen, as with the controller down, so that they still get it.
pub(super) fn keep_ahead(ctx: &ReconcileContext<'_>, first_try: Timestamp) -> Timestamp {
    let earliest = ctx.now.checked_sub(delay(ctx.limits.drain));
    earliest.map_or(first_try, |earliest| first_try.max(stamp(earliest).0))
}
