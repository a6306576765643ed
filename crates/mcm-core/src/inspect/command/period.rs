//! `preserve --for`, which decides when a preservation ends.
//!
//! The end is the expiry in the Machine's status, which Gardener's controller reads too. It is
//! written only once the request stands: an expiry without its request is cleared, and one that
//! belongs to another request is replaced.

use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use mcm_api::{Machine, Phase};

use super::{CommandResult, PlannedChange, refuse};
use crate::domain::node_identity::node_of;
use crate::domain::pool_settings::values;
use crate::domain::preservation::{self, PreserveMode, PreserveSource, period};
use crate::inspect::Snapshot;
use crate::object::time::{after, seconds, stamp};
use crate::plan::Step;

const MAX_DAYS: i64 = 3650;

/// How long a preservation is to last: from a second to ten years.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreservationLength {
    span: SignedDuration,
    /// As it was typed, which reads better in an annotation than a computed notation would.
    text: String,
}

impl FromStr for PreservationLength {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, range) = (text.trim(), format!("it must be from 1s to {MAX_DAYS}d"));
        if text.starts_with('-') || values::within_limits(text).is_err() {
            return Err(range);
        }
        match values::duration(text).map_err(|problem| format!("{problem}, and {range}"))? {
            span if span < seconds(1) => Err(format!("{range}; `release` ends a preservation")),
            span if span > seconds(MAX_DAYS * 86_400) => Err(range),
            span => Ok(Self { span, text: text.to_owned() }),
        }
    }
}

impl Snapshot {
    pub(super) fn preserve_for(
        &self,
        machine: &Machine,
        mode: PreserveMode,
        length: &PreservationLength,
        from: Timestamp,
    ) -> CommandResult {
        let is_for_failure = mode == PreserveMode::WhenFailed;
        let node = node_of(&self.store, machine);
        let current = preservation::effective(machine, node);
        // A machine that `when-failed` preserves keeps that mode, and only its expiry moves.
        let mode = match (machine.phase(), current) {
            (Phase::Failed, Some(PreserveMode::WhenFailed)) => PreserveMode::WhenFailed,
            _ => mode,
        };
        // What refuses a plain `preserve` refuses this too.
        self.preserve(machine, mode)?;
        if is_for_failure && current == Some(PreserveMode::Now) {
            let why = "is preserved already; leave out --when-failed to move the end of that";
            return refuse(machine, why);
        }
        let text = is_for_failure.then_some(length.text.as_str());
        let steps = self.write_preserve_mode(machine, Some(mode), text)?;
        let sequel = self.describe_sequel(machine, mode);
        if is_for_failure && *machine.phase() != Phase::Failed {
            let outcome = format!("is preserved for {} whenever it fails{sequel}", length.text);
            return Ok(PlannedChange::new(steps, outcome));
        }
        // Rounded up, so that the preservation is never shorter than asked for.
        let until = stamp(after(from, length.span.saturating_add(seconds(1)))).0;
        if until <= self.now {
            return refuse(machine, &format!("is not changed, because {until} has passed"));
        }
        let unless = if mode == PreserveMode::WhenFailed { ", unless it recovers" } else { "" };
        let outcome = format!("is preserved until {until}{unless}{sequel}");
        let set_expiry = |machine: &mut Machine| {
            let status = machine.status.get_or_insert_default();
            status.current_status.preserve_expiry_time = Some(stamp(until));
        };
        let mut moved = machine.clone();
        set_expiry(&mut moved);
        let change = match steps.is_empty() && self.keeps_its_expiry(&moved) {
            true => PlannedChange::new(Step::edit_status(machine, set_expiry), outcome),
            false => PlannedChange { is_partial: true, ..PlannedChange::new(steps, outcome) },
        };
        let is_followed = mode == PreserveMode::Now && preservation::has_when_failed(machine, node);
        // `when-failed` takes over from `now`, but protects only a failure, and for a time.
        let is_safe = is_followed
            && *machine.phase() != Phase::Failed
            && self.pending_removal(machine).is_none();
        let later = preservation::expiry(machine).filter(|present| until < *present && !is_safe);
        let Some((present, risk)) = later.zip(self.risk_without_preservation(machine)) else {
            return Ok(change);
        };
        let present = match period::is_until_released(present) {
            true => "its release".to_owned(),
            false => present.to_string(),
        };
        let then = if is_followed { " A period of when-failed follows." } else { "" };
        let warning =
            format!("The preservation then ends at {until}, and not at {present}.{then} {risk}");
        Ok(change.risking(&[machine], &warning, &self.store))
    }

    /// Whether the machine controller would take the expiry for that of the request in force.
    fn keeps_its_expiry(&self, machine: &Machine) -> bool {
        let request = preservation::request(machine, node_of(&self.store, machine));
        request.is_some_and(|request| {
            // The controller's cache may lack a request on the Node, until it has made its copy.
            let is_seen = request.source == PreserveSource::Machine
                || preservation::last_applied(machine) == Some(request.mode.as_str());
            is_seen && !period::needs_expiry(machine, request, self.now)
        })
    }
}
