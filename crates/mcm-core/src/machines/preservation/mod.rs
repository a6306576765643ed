//! Keeps a machine for a while, or a retained one for good, and sets its Node apart meanwhile.
//!
//! The expiry is written first and cleared last, so that a restart finds all that is left to do.

mod decision;
mod node;
mod protection;

use jiff::Timestamp;
use mcm_api::Phase;
use mcm_api::keys::annotation::{LAST_APPLIED_NODE_PRESERVE, PRESERVE};

use self::decision::{Expiry, Verdict};
use self::node::Keeping;
pub(crate) use self::node::is_drained_for_keeping;
pub(super) use self::protection::{deletion_veto, outlives_its_node};
use super::description::quote;
use super::drain::Drain;
use super::pass::Pass;
use crate::meta::Meta;
use crate::notice::Event;
use crate::preserve::{self, Wish};
use crate::retention;
use crate::time::{after, stamp};

/// True while it drains the Node.
pub(super) fn advance(pass: &mut Pass<'_>, drain: &mut Drain) -> bool {
    warn_of_unknown_values(pass);
    // Its phase is about to be found out again, and until then all stays as it was.
    if preserve::is_restored_failure(pass.machine, pass.node) {
        return false;
    }
    let wish = preserve::effective(pass.machine, pass.node);
    let failed = *pass.phase() == Phase::Failed;
    let until = preserve::expiry(pass.machine);
    let expiry = match until {
        None => Expiry::Unset,
        Some(until) if pass.is_due(until) => Expiry::Past,
        Some(_) => Expiry::Live,
    };
    let verdict = decision::decide(wish, failed, expiry);
    let preserving = matches!(verdict, Verdict::Preserve | Verdict::PreserveAndDrain);
    if preserving && until.is_none() {
        begin(pass);
        return false;
    }

    let keeping = Keeping {
        until: until.filter(|_| preserving),
        automatic: wish == Some(Wish::Automatic),
        failed: verdict == Verdict::PreserveAndDrain,
        retained: retention::is_retained(pass.machine),
        ending: until.is_some() && !preserving,
        // The wish on the Node goes first, which leaves the rest of the clearing without one.
        wish_is_spent: verdict == Verdict::StopAndClear
            || (expiry == Expiry::Past && wish.is_none()),
    };
    let progress = node::converge(pass, &keeping, drain);

    // What the Node says must be settled before the Machine forgets it.
    if progress.node_is_written || preserving {
        let recording = pass.edit(|machine| match (keeping.wish_is_spent, progress.node_wish) {
            (true, _) => {
                machine.remove_annotation(PRESERVE);
                machine.remove_annotation(LAST_APPLIED_NODE_PRESERVE);
            }
            (false, Some(on_node)) => take_over_from_node(machine, on_node),
            (false, None) => {}
        });
        if let Some(until) = until.filter(|_| keeping.ending && !recording) {
            end(pass, until, failed);
        }
    }
    progress.draining
}

/// Once a Node has had a say, the Machine only remembers it, so that its withdrawal is noticed.
fn take_over_from_node(machine: &mut mcm_api::Machine, on_node: Option<Wish>) {
    if on_node.is_none() && preserve::last_applied(machine).is_none() {
        return;
    }
    if on_node.is_some() || Wish::on(machine) != Some(Wish::Automatic) {
        machine.remove_annotation(PRESERVE);
    }
    machine.set_annotation(LAST_APPLIED_NODE_PRESERVE, on_node.map_or("", Wish::word));
}

/// The phase's own time stays, or a running health timeout would start again.
fn begin(pass: &mut Pass<'_>) {
    // After a migration only the Node knows the expiry, which a person may have moved.
    let restored = pass.node.filter(|node| node.created() < pass.machine.created());
    let earlier =
        restored.and_then(|node| node::message_on(node).until).filter(|until| pass.now < *until);
    let until = stamp(earlier.unwrap_or(after(pass.now, pass.limits.preserve)));
    let event = Event::normal(pass.machine, "Preserved", format!("Preserved until {}", until.0));
    let step = pass.status_step(|status| status.current_status.preserve_expiry_time = Some(until));
    pass.plan.push(step.map(|step| step.then(event)));
}

fn end(pass: &mut Pass<'_>, until: Timestamp, failed: bool) {
    let expired = pass.now >= until;
    let how = if expired { "has expired" } else { "has been stopped" };
    let event = Event::normal(pass.machine, "PreservationEnded", format!("The preservation {how}"));
    // The past expiry tells the set that this failure has had its time.
    if expired && failed && pass.machine.controller().is_some() {
        return pass.plan.report(event);
    }
    let step = pass.status_step(|status| status.current_status.preserve_expiry_time = None);
    pass.plan.push(step.map(|step| step.then(event)));
}

fn warn_of_unknown_values(pass: &mut Pass<'_>) {
    let on_node = pass.node.and_then(preserve::unknown_value);
    for (kind, value) in [("Machine", preserve::unknown_value(pass.machine)), ("Node", on_node)] {
        let Some(value) = value else { continue };
        let message = format!(
            "{PRESERVE} on the {kind} is {:?}, and is read as when-failed. Valid values are now, \
             when-failed and false",
            quote(&value)
        );
        pass.warn("InvalidAnnotation", message);
    }
}
