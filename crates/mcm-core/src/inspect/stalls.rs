//! Notices work that no controller has begun. A controller that is down stores no error, so its
//! pools would otherwise look well.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::finalizer;
use mcm_api::{Machine, Phase};

use super::StatusRow;
use crate::object::Meta;
use crate::object::time::{after, minutes};

/// Longer than a change of leader, and than the client's rate limit delays a large scale-up.
const PATIENCE: SignedDuration = minutes(5);

pub(super) fn of_machine(machine: &Machine, now: Timestamp) -> Option<String> {
    let is_untouched = *machine.phase() == Phase::Unset
        && !machine.has_finalizer(finalizer::MANAGER)
        && !machine.is_deleting();
    (is_untouched && now > after(machine.created(), PATIENCE))
        .then(|| "No machine controller has begun to create its VM.".to_owned())
}

/// For a pool without a rollout, whose set makes a missing machine at once.
pub(super) fn of_pool(pool: &StatusRow, now: Timestamp) -> Option<String> {
    let members = || pool.machines().filter(|machine| machine.retention != Some("retained"));
    let lacking = usize::try_from(pool.wanted?).ok()?.checked_sub(members().count())?;
    let newest = members().map(|machine| machine.created).fold(pool.created, Timestamp::max);
    (pool.reason == "Incomplete" && lacking > 0 && now > after(newest, PATIENCE))
        .then(|| format!("It lacks {lacking} of its machines, and none is being made."))
}
