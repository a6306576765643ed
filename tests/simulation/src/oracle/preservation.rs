//! Which machines are preserved, and when their expiry may change.

use mcm_api::keys::annotation;
use mcm_core::Kind;

use super::{Invariant, OracleContext, Violation};
use crate::store::Moment;
use crate::stored::Stored;

pub(super) const AUTOMATIC: &str = "auto-preserved";

/// An unknown value is read as `when-failed`.
fn read(value: &str) -> &'static str {
    let mut known = ["now", "false", AUTOMATIC].into_iter();
    known.find(|known| known.eq_ignore_ascii_case(value.trim())).unwrap_or("when-failed")
}

/// The effective preserve mode: the Node's, which outlasts the Node, or else the Machine's.
pub(super) fn preserve_mode(machine: &Stored, node: Option<&Stored>) -> Option<&'static str> {
    let own = machine.annotation(annotation::PRESERVE);
    let own = own.or(machine.annotation(annotation::PRESERVE_AFTERWARDS)).map(read);
    let remembered = machine.annotation(annotation::LAST_APPLIED_NODE_PRESERVE).map(read);
    let nodes = match node {
        Some(node) => node.annotation(annotation::PRESERVE).map(read),
        None if own.is_some() && !(preserves(own) && preserves(remembered)) => None,
        None => remembered,
    };
    if own == Some("now") && preserves(nodes) { own } else { nodes.or(own) }
}

pub(super) fn preserves(mode: Option<&str>) -> bool {
    mode.is_some_and(|mode| mode != "false")
}

/// Whether the machine has an expiry in the future, or has failed and is about to get one.
pub(super) fn is_preserved(ctx: &OracleContext<'_>, machine: &Stored, moment: Moment<'_>) -> bool {
    // A Node's annotation does not count if its VM was gone before a Machine had the ID.
    let has_vm = || ctx.cloud.existing().any(|(_, vm)| vm.machine == machine.name());
    let node = || moment.node_of(machine).filter(|_| !machine.provider_id().is_empty() || has_vm());
    match machine.expiry() {
        Some(expiry) => ctx.decision.now < expiry,
        None => machine.is_failed() && preserves(preserve_mode(machine, node())),
    }
}

/// Whether a request to preserve is about to yield an expiry. A set may already honour it.
pub(super) fn is_about_to_be_preserved(machine: &Stored, moment: Moment<'_>) -> bool {
    let node = moment.node_of(machine);
    let mode = preserve_mode(machine, node);
    let on_node = node.and_then(|node| node.annotation(annotation::PRESERVE)).map(read);
    let source = if on_node == mode { "node" } else { "machine" };
    let request = format!("{source}={}", mode.unwrap_or_default());
    let is_served = machine.expiry().is_some()
        && machine.annotation(annotation::PRESERVED_FOR) == Some(&request);
    !is_served && (mode == Some("now") || (preserves(mode) && machine.is_unhealthy()))
}

/// Whether the failed machine has no preserve mode, and its set has room to preserve it.
pub(super) fn is_due_for_auto_preservation(
    ctx: &OracleContext<'_>,
    machine: &Stored,
    set: &Stored,
) -> bool {
    let is_automatic = |m: &Stored| m.annotation(annotation::PRESERVE) == Some(AUTOMATIC);
    let cap = |moment: Moment<'_>| {
        let set = moment.owner_of(Kind::MachineSet, machine)?;
        set.json["spec"]["autoPreserveFailedMachineMax"].as_u64()
    };
    let cap = ctx.confirmable().map(|moment| cap(moment).unwrap_or(0)).min().unwrap_or(0);
    machine.expiry().is_none()
        && !ctx.seems_to_have_no_vm(machine)
        && ctx.confirmable().all(|moment| {
            let taken = moment.children(Kind::Machine, set).filter(|m| is_automatic(m)).count();
            (taken as u64) < cap
                && moment.original_of(machine).is_none()
                && preserve_mode(machine, moment.node_of(machine)).is_none()
        })
}

pub(super) fn judge_expiry(
    ctx: &OracleContext<'_>,
    old: &Stored,
    new: &Stored,
) -> Result<(), Violation> {
    let Some(expiry) = old.expiry().filter(|_| old.expiry() != new.expiry()) else { return Ok(()) };
    let is_unwanted = |moment: Moment<'_>| match preserve_mode(old, moment.node_of(old)) {
        Some("now") => false,
        mode => !preserves(mode) || !new.is_failed(),
    };
    let may_end =
        old.is_deleting() || ctx.has_passed(Some(expiry), 0) || ctx.watched().any(is_unwanted);
    let is_renewed = |moment: Moment<'_>| preserve_mode(old, moment.node_of(old)) == Some("now");
    if may_end || (new.expiry() > Some(expiry) && ctx.watched().any(is_renewed)) {
        return Ok(());
    }
    Err(Invariant::Preservation
        .broken(format!("the expiry of {} was shortened, extended or dropped", old.name())))
}
