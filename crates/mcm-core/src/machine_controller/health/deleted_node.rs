//! Deleting a Node asks for its machine's deletion. One such request is followed at once, several
//! in turn, and as many as the outage brake needs not at all.

use jiff::{SignedDuration, Timestamp};
use mcm_api::Phase;
use mcm_api::keys::annotation::{DELETED_NODE, NOT_MANAGED};

use super::replacement::{self, Cause};
use super::{Watch, group, outage};
use crate::domain::disruption::take_out_of_service;
use crate::domain::{conditions, node_identity};
use crate::machine_controller::context::Pass;
use crate::machine_controller::{creation, preserved};
use crate::object::Meta;
use crate::object::time::{after, minutes, seconds};
use crate::plan::{DisruptionReason, Event};

/// A command that deletes many Nodes sends one request after the other.
const SETTLING_TIME: SignedDuration = seconds(2);
/// The values of the annotation [`DELETED_NODE`].
const WAITING: &str = "waiting";
const HELD: &str = "held";

pub(crate) const HELD_TEXT: &str = "Its Node was deleted together with many others, \
    which looks like a mistake. The machine and its VM stay until the Machine is deleted";

#[derive(Default)]
pub(crate) struct DeletedNode {
    /// The watch saw the Node go. One that is merely found absent may never have been deleted by
    /// anyone, and is left to the health timeout.
    pub(crate) seen_to_vanish: bool,
    noticed: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Response {
    /// The Node is not deleted, or the machine outlives it.
    None,
    Waiting,
    Deleting,
}

/// Whether the machine waits for a person, if its deleted Node has had to wait at all.
pub(crate) fn is_held(pass: &Pass<'_>) -> Option<bool> {
    pass.machine.annotation(DELETED_NODE).map(|value| value != WAITING)
}

impl DeletedNode {
    pub(crate) fn follow(&mut self, pass: &mut Pass<'_>, watch: &mut Watch<'_>) -> Response {
        let Some(name) = self.deleted_name(pass) else {
            *self = Self::default();
            if is_held(pass).is_some() {
                pass.edit(|machine| machine.remove_annotation(DELETED_NODE));
            }
            return Response::None;
        };
        let noticed = *self.noticed.get_or_insert_with(|| {
            watch.inquiry.get_or_insert_default().hurry(pass.now);
            pass.now
        });
        let is_confirmed = if *pass.phase() == Phase::Failed {
            true
        } else if watch.outage.could_engage() && !pass.has_lasted(noticed, SETTLING_TIME) {
            // The other machine may be gone by then, and this one would pass for the only one.
            if is_held(pass).is_none() && !is_the_only_one(pass) {
                pass.edit(|machine| machine.set_annotation(DELETED_NODE, WAITING));
            }
            return Response::Waiting;
        } else if may_go(pass, watch) {
            outage::confirm_counts(pass) && replacement::confirm_group(pass)
        } else if creation::is_unfinished(pass.machine) || pass.machine.spec.provider_id.is_empty()
        {
            // The driver's answers about this machine belong to its creation.
            return Response::Waiting;
        } else {
            // A Node that still reports contradicts a driver that finds no VM at all.
            let needs_more_proof = pass.node.is_some_and(conditions::is_ready);
            if !watch.inquiry.get_or_insert_default().has_vanished(pass, needs_more_proof) {
                return Response::Waiting;
            }
            true
        };
        if is_confirmed && (preserved::confirm_policy(pass) & pass.confirm_node()) {
            watch.replacements.note_deleted_node(pass);
            let message = format!("Deleting the machine, because its Node {name} was deleted");
            let event = Event::normal(pass.machine, "NodeDeleted", message);
            pass.plan.push([
                take_out_of_service(pass.machine, DisruptionReason::NodeDeleted).then(event)
            ]);
        }
        Response::Deleting
    }

    fn deleted_name<'a>(&self, pass: &Pass<'a>) -> Option<&'a str> {
        let is_deleted = match pass.node {
            Some(node) => {
                node.is_deleting()
                    && node.annotation(NOT_MANAGED).is_none()
                    && node_identity::has_one_machine(pass.view.cluster, node)
            }
            None => self.seen_to_vanish || is_held(pass).is_some(),
        };
        pass.node_name().filter(|_| is_deleted && !preserved::outlives_its_node(pass))
    }
}

/// If the machine may not go yet, that is stored: the count of deleted Nodes falls as their
/// machines go, and neither that nor a restart may set the rest free.
fn may_go(pass: &mut Pass<'_>, watch: &mut Watch<'_>) -> bool {
    if is_held(pass) == Some(true) || watch.outage.sees_mass_deletion(pass.machine) {
        watch.replacements.give_up_turn(pass.machine);
        pass.warn("OutageSuspected", HELD_TEXT);
        pass.edit(|machine| machine.set_annotation(DELETED_NODE, HELD));
        return false;
    }
    if is_the_only_one(pass) && !watch.replacements.follows_deleted_node(pass) {
        return true;
    }
    let Err(why) = watch.replacements.take_turn(pass, Cause::DeletedNode) else { return true };
    pass.warn(
        "ReplacementWaiting",
        format!("Its Node was deleted, but the machine is kept: {why}"),
    );
    pass.edit(|machine| machine.set_annotation(DELETED_NODE, WAITING));
    pass.plan.wake_at(after(pass.now, minutes(1)));
    false
}

fn is_the_only_one(pass: &Pass<'_>) -> bool {
    let cluster = pass.view.cluster;
    let mut members = group::members(cluster, pass.machine).into_iter();
    !members.any(|member| {
        member.annotation(DELETED_NODE).is_some()
            || (member.id() != pass.machine.id()
                && node_identity::node_of(cluster, member).is_some_and(Meta::is_deleting))
    })
}
