//! Keeps a machine for a while, or a retained one for good, and sets its Node apart meanwhile.
//!
//! The expiry is written first and cleared last, so that a restart finds all that is left to do.

mod node;
mod protection;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use mcm_api::Phase;
use mcm_api::keys::annotation::{LAST_APPLIED_NODE_PRESERVE, PRESERVE, PRESERVED_FOR};

use self::node::Keeping;
pub(super) use self::protection::{
    confirm_policy, deletion_veto, lets_node_go, mark_cascade, outlives_its_node,
};
use super::context::Pass;
use super::drain::Drain;
use crate::domain::description::quote;
use crate::domain::preservation::decision::{Expiry, Verdict};
use crate::domain::preservation::{PreserveRequest, Source, Wish, decision, period};
use crate::domain::{preservation, retention};
use crate::object::Meta;
use crate::object::time::stamp;
use crate::plan::Event;

/// True while it drains the Node.
pub(super) fn advance(pass: &mut Pass<'_>, drain: &mut Drain) -> bool {
    warn_of_unknown_values(pass);
    let (machine, node, now) = (pass.machine, pass.node, pass.now);
    // Its phase is about to be found out again, and until then all stays as it was.
    if preservation::is_restored_failure(machine, node) {
        return false;
    }
    let failed = *pass.phase() == Phase::Failed;
    let request = preservation::request(machine, node);
    let active = request.filter(|it| it.wish == Wish::Now || (failed && it.wish.keeps()));
    let owed = active.filter(|request| period::is_owed(machine, *request, now));
    let until = preservation::expiry(machine);
    let expiry = match until {
        _ if owed.is_some() => Expiry::Unset,
        None => Expiry::Unset,
        Some(until) if pass.is_due(until) => Expiry::Past,
        Some(_) => Expiry::Live,
    };
    let verdict = decision::decide(request.map(|it| it.wish), failed, expiry);

    // The requests are recorded before anything rests on them.
    let spent = request.filter(|it| verdict == Verdict::StopAndClear && !it.is_templated(machine));
    let is_recording = match spent {
        Some(request) => erase(pass, request),
        None => {
            pass.edit(|machine| {
                node.into_iter().for_each(|node| preservation::remember_node(machine, node));
                period::record(machine, active, now);
            }) || (preservation::last_applied(machine).is_some()
                && pass.edit_node(|node| preservation::restore_request(node, machine, now)))
        }
    };
    if is_recording {
        return drain.has_begun();
    }
    if let Some(request) = owed {
        begin(pass, request);
        return drain.has_begun();
    }

    let preserving = matches!(verdict, Verdict::Preserve | Verdict::PreserveAndDrain);
    let keeping = Keeping {
        until: until.filter(|_| preserving),
        automatic: request.is_some_and(|it| it.wish == Wish::Automatic),
        failed: verdict == Verdict::PreserveAndDrain,
        retained: retention::is_retained(machine),
        ending: until.is_some() && !preserving,
    };
    let progress = node::converge(pass, &keeping, drain);
    if let Some(until) = until.filter(|_| keeping.ending && progress.node_is_written) {
        end(pass, until, failed);
    }
    progress.draining
}

/// Removes the one request that has expired, and tells whether that takes a write.
fn erase(pass: &mut Pass<'_>, request: PreserveRequest) -> bool {
    let now = pass.now;
    let key = match request.source {
        Source::Machine => PRESERVE,
        Source::Node => LAST_APPLIED_NODE_PRESERVE,
    };
    // Without a record, the next request in line would be taken for the expired one.
    let is_unrecorded = pass.machine.annotation(PRESERVED_FOR).is_none();
    if request.source == Source::Node
        && ((is_unrecorded && pass.edit(|machine| period::keep_expiry(machine, request)))
            || pass.edit_node(|node| node.remove_annotation(PRESERVE)))
    {
        return true;
    }
    pass.edit(|machine| {
        machine.remove_annotation(key);
        period::record(machine, None, now);
    })
}

/// The phase's own time stays, or a running health timeout would start again.
fn begin(pass: &mut Pass<'_>, request: PreserveRequest) {
    let stored = preservation::expiry(pass.machine);
    // After a migration only the Node knows the expiry, which a person may have moved.
    let is_restored = |node: &&Node| stored.is_none() && node.created() < pass.machine.created();
    let shown = pass.node.filter(is_restored).and_then(|node| preservation::message_on(node).until);
    let earlier = shown.filter(|until| pass.now < *until);
    let until = earlier.unwrap_or(period::end(pass.now, pass.limits.preserve));
    // A new period never shortens the one that runs.
    if stored.is_some_and(|stored| until <= stored) {
        pass.edit(|machine| period::keep_expiry(machine, request));
        return;
    }
    let message = match period::is_until_released(until) {
        true => "Preserved until it is released".to_owned(),
        false => format!("Preserved until {until}"),
    };
    let event = Event::normal(pass.machine, "Preserved", message);
    let step =
        pass.status_step(|status| status.current_status.preserve_expiry_time = Some(stamp(until)));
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
    let on_node = pass.node.and_then(preservation::unknown_value);
    for (kind, value) in [("Machine", preservation::unknown_value(pass.machine)), ("Node", on_node)]
    {
        let Some(value) = value else { continue };
        let message = format!(
            "{PRESERVE} on the {kind} is {:?}, and is read as when-failed. Valid values are now, \
             when-failed and false",
            quote(&value)
        );
        pass.warn("InvalidAnnotation", message);
    }
}
