//! Deletes the Machine of a deleted Node.
//!
//! A single deleted Node is acted on at once. Several are subject to the replacement limit. As many
//! as would engage the outage brake look like a mistake, and wait for a person.

use jiff::{SignedDuration, Timestamp};
use mcm_api::Phase;
use mcm_api::keys::annotation::{DELETED_NODE, NOT_MANAGED};

use super::replacement::ReplacementCause;
use super::{HealthContext, group};
use crate::domain::disruption::{Deleter, Disruption, take_out_of_service};
use crate::domain::{conditions, node_identity};
use crate::machine_controller::context::{ReconcileContext, is_being_created};
use crate::machine_controller::deletion_protection;
use crate::object::Meta;
use crate::object::time::{after, minutes, seconds};
use crate::plan::{CONTINUE, DisruptionReason, Event, Flow, STOP, together};

/// The wait for further deletions: `kubectl delete` sends one request after the other.
const BATCH_DELAY: SignedDuration = seconds(2);
/// The values of the annotation [`DELETED_NODE`].
const WAITING: &str = "waiting";
const HELD: &str = "held";

pub(crate) const HELD_TEXT: &str = "Its Node was deleted together with many others, \
    which looks like a mistake. The machine and its VM stay until the Machine is deleted";

#[derive(Default)]
pub(crate) struct DeletedNode {
    /// The watch delivered the Node's deletion. A Node that is only found missing may never have
    /// been deleted by anyone, and is left to the health timeout.
    pub(crate) deletion_seen: bool,
    noticed: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeDeletion {
    /// The Node is not deleted, or the machine stays although it is.
    None,
    Waiting,
    Deleting,
}

/// Whether the machine of a deleted Node waits, for a replacement slot or for a person.
pub(crate) fn is_waiting(ctx: &ReconcileContext<'_>) -> bool {
    ctx.machine.annotation(DELETED_NODE).is_some()
}

/// Whether the machine's Node was deleted, and neither a preservation nor a retention keeps it.
pub(crate) fn takes_machine(ctx: &ReconcileContext<'_>) -> bool {
    DeletedNode::default().deleted_name(ctx).is_some()
        || (is_waiting(ctx) && !deletion_protection::outlives_its_node(ctx))
}

pub(crate) fn waits_for_person(ctx: &ReconcileContext<'_>) -> bool {
    ctx.machine.annotation(DELETED_NODE).is_some_and(|value| value != WAITING)
}

impl DeletedNode {
    pub(crate) fn reconcile(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        health: &mut HealthContext<'_>,
    ) -> NodeDeletion {
        let Some(name) = self.deleted_name(ctx) else {
            *self = Self::default();
            if is_waiting(ctx) {
                _ = ctx.edit(|machine| machine.remove_annotation(DELETED_NODE));
            }
            return NodeDeletion::None;
        };
        let noticed = *self.noticed.get_or_insert_with(|| {
            health.vm_check.get_or_insert_default().expedite(ctx.now);
            ctx.now
        });
        let mut disruption = Disruption::new(DisruptionReason::NodeDeleted, "");
        let reads = if ctx.await_suspension().is_break() {
            // The annotation remembers the deletion, should the Node go or the controller restart.
            let is_held = waits_for_person(ctx) || health.outage.sees_mass_deletion(ctx.machine);
            _ = ctx
                .edit(|it| it.set_annotation(DELETED_NODE, if is_held { HELD } else { WAITING }));
            return NodeDeletion::Waiting;
        } else if *ctx.phase() == Phase::Failed {
            // A cloud-controller-manager deletes the Node of a failed machine by itself.
            disruption = Disruption::of_failure(ctx.machine);
            CONTINUE
        } else if health.outage.could_engage() && !ctx.has_lasted(noticed, BATCH_DELAY) {
            // Record the wait now. The other machine may be gone by the end of the delay, and this
            // Node would then look like the only deleted one.
            if !is_waiting(ctx) && !is_the_only_one(ctx) {
                _ = ctx.edit(|machine| machine.set_annotation(DELETED_NODE, WAITING));
            }
            return NodeDeletion::Waiting;
        } else if check_limits(ctx, health).is_continue() {
            super::refresh_limit_inputs(ctx)
        } else if is_being_created(ctx.machine) || ctx.machine.spec.provider_id.is_empty() {
            // Only a machine with a finished creation is checked for a vanished VM.
            return NodeDeletion::Waiting;
        } else {
            // A ready Node contradicts a driver that finds no VM at all.
            let needs_more_proof = ctx.node.is_some_and(conditions::is_ready);
            if health.vm_check.get_or_insert_default().await_proof(ctx, needs_more_proof).is_break()
            {
                return NodeDeletion::Waiting;
            }
            disruption = Disruption::new(DisruptionReason::VmVanished, "its Node was deleted too");
            CONTINUE
        };
        if reads.is_continue()
            && together([deletion_protection::refresh_policy(ctx), ctx.refresh_node()])
                .is_continue()
        {
            health.replacements.note_deleted_node(ctx);
            let message = format!(
                "Deleting the machine, because its Node {name} was deleted. Reason: {disruption}"
            );
            let event = Event::normal(ctx.machine, "NodeDeleted", message);
            let deletion =
                take_out_of_service(ctx.machine, &disruption, Deleter::MachineController, ctx.now);
            ctx.plan.push([deletion.then(event)]);
        }
        NodeDeletion::Deleting
    }

    fn deleted_name<'a>(&self, ctx: &ReconcileContext<'a>) -> Option<&'a str> {
        let is_deleted = match ctx.node {
            Some(node) => {
                node.is_deleting()
                    && node.annotation(NOT_MANAGED).is_none()
                    && node_identity::has_one_machine(ctx.view.store, node)
            }
            None => self.deletion_seen || is_waiting(ctx),
        };
        ctx.node_name().filter(|_| is_deleted && !deletion_protection::outlives_its_node(ctx))
    }
}

/// Stops if the outage brake or the replacement limit keeps the machine. That is stored in an
/// annotation, so that neither a restart nor the falling count of deleted Nodes releases the rest.
fn check_limits(ctx: &mut ReconcileContext<'_>, health: &mut HealthContext<'_>) -> Flow {
    if waits_for_person(ctx) || health.outage.sees_mass_deletion(ctx.machine) {
        health.replacements.release_slot(ctx.machine);
        ctx.warn("OutageSuspected", HELD_TEXT);
        _ = ctx.edit(|machine| machine.set_annotation(DELETED_NODE, HELD));
        return STOP;
    }
    if is_the_only_one(ctx) && !health.replacements.follows_deleted_node(ctx) {
        return CONTINUE;
    }
    let Err(why) = health.replacements.acquire_slot(ctx, ReplacementCause::DeletedNode) else {
        return CONTINUE;
    };
    ctx.warn("ReplacementWaiting", format!("Its Node was deleted, but the machine stays: {why}"));
    _ = ctx.edit(|machine| machine.set_annotation(DELETED_NODE, WAITING));
    ctx.plan.requeue_at(after(ctx.now, minutes(1)));
    STOP
}

fn is_the_only_one(ctx: &ReconcileContext<'_>) -> bool {
    let store = ctx.view.store;
    let mut members = group::members(store, ctx.machine).into_iter();
    !members.any(|member| {
        member.annotation(DELETED_NODE).is_some()
            || (member.id() != ctx.machine.id()
                && node_identity::node_of(store, member).is_some_and(Meta::is_deleting))
    })
}
