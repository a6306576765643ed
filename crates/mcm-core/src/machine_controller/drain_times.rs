//! The two times that can force a drain: its first eviction, and the death of the Node.
//!
//! They are stored as the conditions `DrainStarted` and `NodeDead` in the Machine's status, where
//! they outlast a change of phase, a restart and the Node. Both come from this controller's clock,
//! and are added to status writes that are made anyway.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeCondition;
use mcm_api::Machine;
use mcm_api::keys::machine_condition::{DRAIN_STARTED, HEALTH_TIMEOUT_PREFIX, NODE_DEAD};

use super::drain_purpose::DrainPurpose;
use crate::domain::conditions;
use crate::domain::description::quote;
use crate::object::time::stamp;
use crate::object::{CachedCondition, Meta, Node};

/// The reason of `DrainStarted` while some pods have not had their turn.
const AWAITS_LAST_CALL: &str = "AwaitsLastCall";

/// What becomes of the condition `DrainStarted`.
pub(super) enum FirstTry {
    AsStored,
    /// The drain is blocked, and was first tried at this time.
    Store {
        purpose: DrainPurpose,
        at: Timestamp,
        awaits_last_call: bool,
    },
    /// The Node is empty. A pod that arrives later gets a whole new timeout.
    Forget,
}

/// Reads and computes the two times of one machine.
#[derive(Clone, Copy)]
pub(super) struct DrainTimes<'a> {
    pub(super) machine: &'a Machine,
    pub(super) node: Option<&'a Node>,
    pub(super) now: Timestamp,
}

impl<'a> DrainTimes<'a> {
    /// The conditions that the Machine's status should have. `None` if it has them.
    pub(super) fn changed_conditions(
        self,
        first_try: &FirstTry,
        health_timeout_starts: Vec<NodeCondition>,
    ) -> Option<Vec<NodeCondition>> {
        let stored = self.machine.status_or_empty().conditions.as_slice();
        let mut wanted = match self.node.filter(|_| !self.machine.is_deleting()) {
            Some(node) => conditions::of(node).iter().map(NodeCondition::from).collect(),
            None => stored.to_vec(),
        };
        let started = match *first_try {
            FirstTry::AsStored => self.drain_started().cloned(),
            FirstTry::Store { purpose, at, awaits_last_call } => self.drain_id(purpose).map(|id| {
                // While the last call is due and cannot run, `at` moves in every reconcile.
                let unmoved = self.first_try(purpose).filter(|_| awaits_last_call);
                let started = condition_at(DRAIN_STARTED, id, unmoved.unwrap_or(at));
                let reason = awaits_last_call.then(|| AWAITS_LAST_CALL.to_owned());
                NodeCondition { reason: reason.or(started.reason), ..started }
            }),
            FirstTry::Forget => None,
        };
        let own: Vec<_> =
            self.node_dead().into_iter().chain(started).chain(health_timeout_starts).collect();
        wanted.retain(|condition| !is_stored_time(condition));
        wanted.iter_mut().for_each(quote_texts);
        wanted.extend_from_slice(&own);
        let has_changed =
            conditions::differ(stored, &wanted) || !own.iter().all(|m| stored.contains(m));
        has_changed.then_some(wanted)
    }

    /// When the controller first saw the Node dead, since it was last alive.
    pub(super) fn dead_since(self) -> Option<Timestamp> {
        Some(self.node_dead()?.last_transition_time?.0)
    }

    /// The stored first try of this drain. The purpose matters, because a machine can have two: a
    /// failed one may still be selected for update.
    pub(super) fn first_try(self, purpose: DrainPurpose) -> Option<Timestamp> {
        let condition = self.drain_started().filter(|it| it.message == self.drain_id(purpose))?;
        Some(condition.last_transition_time.as_ref()?.0)
    }

    /// Whether pods were waiting for their turn when the first try was last stored.
    pub(super) fn awaits_last_call(self) -> bool {
        self.drain_started().is_some_and(|it| it.reason.as_deref() == Some(AWAITS_LAST_CALL))
    }

    /// The `NodeDead` condition. The Node's own transition time only tells one death from the next,
    /// as when it recovered while no controller ran. It measures nothing: the kubelet's clock may
    /// be wrong.
    fn node_dead(self) -> Option<NodeCondition> {
        let stored = self.stored(NODE_DEAD);
        let Some(node) = self.node else { return stored.cloned() };
        let fatal =
            conditions::of(node).iter().filter(|condition| match condition.type_.as_str() {
                conditions::READY => condition.status != "True",
                "ReadonlyFilesystem" => condition.status != "False",
                _ => false,
            });
        let describe = |condition: &CachedCondition| {
            let at =
                condition.last_transition_time.as_ref().map(|time| format!(", dated {}", time.0));
            format!("{}={}{}", condition.type_, quote(&condition.status), at.unwrap_or_default())
        };
        let deaths: Vec<_> = fatal.map(describe).collect();
        let lasts = |it: &&NodeCondition| it.message.as_ref().is_some_and(|m| deaths.contains(m));
        let lasting = stored.filter(lasts).cloned();
        lasting.or_else(|| Some(condition_at(NODE_DEAD, deaths.into_iter().next()?, self.now)))
    }

    /// The stored `DrainStarted` condition, unless it is left from an earlier drain.
    fn drain_started(self) -> Option<&'a NodeCondition> {
        let stored = self.stored(DRAIN_STARTED).filter(|it| it.message.is_some())?;
        let is_current = |purpose| self.drain_id(purpose) == stored.message;
        DrainPurpose::ALL.into_iter().any(is_current).then_some(stored)
    }

    /// An ID that tells this drain from the machine's earlier ones. `None` if none is called for.
    fn drain_id(self, purpose: DrainPurpose) -> Option<String> {
        match (purpose, self.machine.deleted()) {
            (DrainPurpose::Deletion { .. }, deleted) => {
                Some(format!("For the deletion of {}", deleted?))
            }
            (_, Some(_)) => None,
            (_, None) => purpose.id_on(self.node?),
        }
    }

    fn stored(self, kind: &str) -> Option<&'a NodeCondition> {
        self.machine.status_or_empty().conditions.iter().find(|condition| condition.type_ == kind)
    }
}

/// Whoever reports a Node's condition chooses its texts, of any length and with any characters.
fn quote_texts(condition: &mut NodeCondition) {
    condition.message = condition.message.as_ref().map(quote);
    condition.reason = condition.reason.as_ref().map(quote);
    (condition.type_, condition.status) = (quote(&condition.type_), quote(&condition.status));
}

/// Whether the condition is a time that the controller has stored, and not a copy of one of the Node's.
pub(super) fn is_stored_time(condition: &NodeCondition) -> bool {
    [DRAIN_STARTED, NODE_DEAD].contains(&condition.type_.as_str())
        || condition.type_.starts_with(HEALTH_TIMEOUT_PREFIX)
}

pub(super) fn condition_at(kind: &str, message: String, at: Timestamp) -> NodeCondition {
    NodeCondition {
        type_: kind.to_owned(),
        status: "True".to_owned(),
        reason: Some("Observed".to_owned()),
        message: Some(message),
        last_heartbeat_time: None,
        last_transition_time: Some(stamp(at)),
    }
}
