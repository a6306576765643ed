//! Holds: the annotation `scale-down-disabled=true`, which keeps the autoscaler from removing a
//! Node.
//!
//! Both controllers set holds, so a second annotation lists the reasons. Each controller edits only
//! its own reasons, and the hold ends with the last one.

use std::collections::BTreeSet;

use mcm_api::keys::annotation::{
    HELD_FOR, HOLD_NEW_NODES, HOLD_OVERRIDES, SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_MCM,
};
use mcm_api::keys::label;
use mcm_api::{Machine, MachineSet};

use super::preservation;
use super::readiness::{is_live, is_ready};
use crate::object::field_managers::has_our_hold;
use crate::object::{Meta, Node, field_managers};
use crate::store::{Index, Store, children, owner_of};

/// Why a Node is held. A listed reason that this version does not know also keeps the hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HoldReason {
    Rollout,
    Preservation,
    Retention,
    /// The Node is unreachable, and kept by the outage brake or until its stand-in has joined.
    Outage,
    /// The Node is one of a pair, or replaces that of a machine whose pods are still being moved.
    Replacement,
}

impl HoldReason {
    pub(crate) const ALL: [Self; 5] =
        [Self::Rollout, Self::Preservation, Self::Retention, Self::Outage, Self::Replacement];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Rollout => "rollout",
            Self::Preservation => "preservation",
            Self::Retention => "retention",
            Self::Outage => "outage",
            Self::Replacement => "replacement",
        }
    }
}

/// Whether [`hold`] would change the Node.
pub(crate) fn needs_hold(node: &Node, machine: &Machine, reason: HoldReason) -> bool {
    node.annotation(SCALE_DOWN_DISABLED) != Some("true")
        || (has_our_hold(node) && !is_held_for(node, machine, reason))
}

/// Whether our hold on the Node has this reason.
pub(crate) fn is_held_for(node: &Node, machine: &Machine, reason: HoldReason) -> bool {
    reasons(node, machine).contains(reason.as_str())
}

/// Whether the machine controller has yet to write to this new Node, and will then hold it for a
/// rollout. Gardener's set controller would leave the set's annotation for good, so that counts only
/// while another set of the deployment has machines.
pub(crate) fn comes_with_first_write(node: &Node, machine: &Machine, store: &Store) -> bool {
    let is_rolled_to = |set: &MachineSet| {
        let owner = set.controller().into_iter();
        let mut sets = owner.flat_map(|it| store.find::<MachineSet>(Index::Controller, &it.uid));
        set.annotation(HOLD_NEW_NODES).is_some()
            && sets.any(|old| {
                old.id() != set.id() && children::<Machine, MachineSet>(old, store).next().is_some()
            })
    };
    node.label(label::MACHINE_NAME).is_none()
        && is_live(machine)
        && !is_ready(machine)
        && owner_of(machine, store).is_some_and(is_rolled_to)
}

/// Adds a reason. A `true` without our marker is someone else's hold, and is left alone.
///
/// The autoscaler heeds no other value, so any other is overridden until the hold ends.
pub(crate) fn hold(node: &mut Node, machine: &Machine, reason: HoldReason) {
    if needs_hold(node, machine, reason) {
        let mut listed_reasons = reasons(node, machine);
        listed_reasons.insert(reason.as_str());
        let list = Vec::from_iter(listed_reasons).join(",");
        match node.annotation(SCALE_DOWN_DISABLED).map(str::to_owned) {
            Some(value) if value != "true" => node.set_annotation(HOLD_OVERRIDES, value),
            None if !has_our_hold(node) => node.remove_annotation(HOLD_OVERRIDES),
            _ => {}
        }
        node.set_annotation(HELD_FOR, list);
        node.set_annotation(SCALE_DOWN_DISABLED, "true");
        node.set_annotation(SCALE_DOWN_DISABLED_BY_MCM, "true");
    }
}

/// Removes a reason, and with the last one the hold.
pub(crate) fn release(node: &mut Node, machine: &Machine, reason: HoldReason) {
    let mut listed_reasons = reasons(node, machine);
    if !listed_reasons.remove(reason.as_str()) {
        return;
    }
    let list = Vec::from_iter(listed_reasons).join(",");
    if list.is_empty() {
        if node.annotation(SCALE_DOWN_DISABLED) == Some("true")
            && !field_managers::is_applied_by_others(node)
        {
            move_annotation(node, HOLD_OVERRIDES, SCALE_DOWN_DISABLED);
        }
        for key in [HELD_FOR, HOLD_OVERRIDES, SCALE_DOWN_DISABLED_BY_MCM] {
            node.remove_annotation(key);
        }
    } else {
        node.set_annotation(HELD_FOR, list);
    }
}

/// Calls [`hold`] if `wanted`, and [`release`] otherwise.
pub(crate) fn set_held(node: &mut Node, machine: &Machine, reason: HoldReason, wanted: bool) {
    if wanted { hold(node, machine, reason) } else { release(node, machine, reason) }
}

/// Applies `edit` to the Node as it will be once our hold ends, and leaves the hold in place.
pub(crate) fn edit_without_hold(node: &mut Node, edit: impl FnOnce(&mut Node)) {
    if !has_our_hold(node) || node.annotation(SCALE_DOWN_DISABLED) != Some("true") {
        return edit(node);
    }
    move_annotation(node, HOLD_OVERRIDES, SCALE_DOWN_DISABLED);
    edit(node);
    move_annotation(node, SCALE_DOWN_DISABLED, HOLD_OVERRIDES);
    node.set_annotation(SCALE_DOWN_DISABLED, "true");
}

/// Moves an annotation's value to another key. If `from` is absent, `to` is removed.
fn move_annotation(node: &mut Node, from: &str, to: &str) {
    let value = node.annotation(from).map(str::to_owned);
    node.remove_annotation(from);
    node.set_or_remove_annotation(to, value);
}

/// The reasons of our hold. Gardener's Go implementation sets the marker without a list of reasons,
/// so for an empty list the reason is inferred.
fn reasons<'a>(node: &'a Node, machine: &Machine) -> BTreeSet<&'a str> {
    if !has_our_hold(node) {
        return BTreeSet::new();
    }
    let listed = node.annotation(HELD_FOR).unwrap_or_default().split(',').map(str::trim);
    let mut listed_reasons: BTreeSet<_> = listed.filter(|word| !word.is_empty()).collect();
    if listed_reasons.is_empty() {
        let preserved = preservation::expiry(machine).is_some();
        let inferred = if preserved { HoldReason::Preservation } else { HoldReason::Rollout };
        listed_reasons.insert(inferred.as_str());
    }
    listed_reasons
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// The autoscaler's annotation, our marker and the list.
    type Annotations = [Option<&'static str>; 3];
    const FREE: Annotations = [None; 3];
    const UPSTREAMS: Annotations = [Some("true"), Some("true"), None];

    fn held(list: &'static str) -> Annotations {
        [Some("true"), Some("true"), Some(list)]
    }

    fn node(values: Annotations) -> Node {
        let mut node = Node::default();
        let keys = [SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_MCM, HELD_FOR];
        for (key, value) in keys.into_iter().zip(values) {
            value.into_iter().for_each(|value| node.set_annotation(key, value));
        }
        node
    }

    #[test]
    fn a_rollout_edits_only_its_own_reason() {
        let users = [Some("true"), None, None];
        let both = held("preservation,rollout");
        for (case, preserved, before, after_hold, after_release) in [
            ("free", false, FREE, held("rollout"), FREE),
            ("a user's", false, users, users, users),
            ("preserved", true, held("preservation"), both, held("preservation")),
            ("an unknown reason", false, held("x"), held("rollout,x"), held("x")),
            ("upstream's rollout", false, UPSTREAMS, UPSTREAMS, FREE),
            ("upstream's preservation", true, UPSTREAMS, both, held("preservation")),
            ("a list that upstream left", false, [None, None, Some("x")], held("rollout"), FREE),
            ("half removed", false, [None, Some("true"), Some("rollout")], held("rollout"), FREE),
        ] {
            let expiry = preserved.then_some("2030-01-01T00:00:00Z");
            let status = json!({"currentStatus": {"preserveExpiryTime": expiry}});
            let machine =
                from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
            let mut edited = node(before);
            hold(&mut edited, &machine, HoldReason::Rollout);
            assert_eq!(edited, node(after_hold), "{case}");
            release(&mut edited, &machine, HoldReason::Rollout);
            assert_eq!(edited, node(after_release), "{case}");
        }
    }

    #[test]
    fn a_hold_overrides_any_other_value_and_puts_it_back() {
        for value in ["false", "True", ""] {
            let (before, machine) = (node([Some(value), None, None]), Machine::default());
            let mut edited = before.clone();
            for (reason, wanted) in [
                (HoldReason::Rollout, true),
                (HoldReason::Outage, true),
                (HoldReason::Rollout, false),
            ] {
                set_held(&mut edited, &machine, reason, wanted);
                assert_eq!(edited.annotation(SCALE_DOWN_DISABLED), Some("true"), "{value}");
            }
            release(&mut edited, &machine, HoldReason::Outage);
            assert_eq!(edited, before, "{value}");
        }
    }
}

#[cfg(test)]
mod properties;
